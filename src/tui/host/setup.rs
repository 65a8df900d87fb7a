//! The errands of the setup screen, and those that look after the home.

use std::sync::Arc;

use tokio::task::block_in_place;

use crate::admin::learning::Answer;
use crate::admin::profiles::Profiles;
use crate::admin::{self, reports, settings, snapshots, toolsets};
use crate::commands::{HomeRequest, Sheet, SnapshotRequest};
use crate::config::{Config, Endpoint, Model, ProviderKind, Secrets, edit};
use crate::provider::{self, Kind, local};
use crate::tui::effect::{Report, SetupErrand, SetupNews};
use crate::tui::lookup::Outcome;
use crate::{files, text};

pub async fn run(errand: SetupErrand, config: Arc<Config>, tell: impl Fn(SetupNews)) -> Report {
    let saved = match errand {
        SetupErrand::Abort => return Report::Nothing,
        SetupErrand::FindServers => {
            return Report::SetUp(SetupNews::Servers(admin::find_servers(&config).await));
        }
        SetupErrand::ListModels(endpoint) => return Report::SetUp(list(&config, &endpoint).await),
        SetupErrand::Save(model) => save(&config, model),
        SetupErrand::Test(model) => match provider::test(config.clone(), model.clone(), |doing| {
            tell(SetupNews::Progress(doing))
        })
        .await
        {
            Ok(_) => save(&config, model),
            Err(error) => {
                return Report::SetUp(SetupNews::Failed(hide_key(&model.endpoint, &error.message)));
            }
        },
    };
    saved.unwrap_or_else(|error| Report::SetUp(SetupNews::Failed(format!("{error:#}"))))
}

async fn list(config: &Config, endpoint: &Endpoint) -> SetupNews {
    if endpoint.provider.kind == ProviderKind::Local {
        let offers = || {
            local::Offer::fitting()
                .map(|offer| (offer.name.clone(), format!("{} GB to download", offer.size)))
                .collect()
        };
        return block_in_place(|| {
            local::program(config).map_or_else(
                |error| SetupNews::Failed(error.to_string()),
                |_| SetupNews::Models(offers(), None),
            )
        });
    }
    let (models, error) = admin::models_at(config, endpoint).await;
    let problem =
        error.as_ref().map(|error| hide_key(endpoint, &format!("{}: {error}", endpoint.host())));
    match (problem, error.map(|error| error.kind)) {
        (Some(problem), Some(Kind::Key | Kind::Unreachable)) => SetupNews::Failed(problem),
        (problem, _) => {
            let models = models
                .into_iter()
                .map(|(name, facts)| (name, facts.summary(endpoint.is_own_server())));
            SetupNews::Models(
                models.collect(),
                problem.map(|problem| format!("It lists no models. {problem}")),
            )
        }
    }
}

/// A key that has just been typed is not yet among those that are masked.
fn hide_key(endpoint: &Endpoint, text: &str) -> String {
    let secrets = Secrets::new(endpoint.key.as_ref().map(|key| ("key", &*key.secret)));
    secrets.map_or_else(|error| error.to_string(), |secrets| secrets.mask(text).into_owned())
}

fn save(config: &Config, model: Model) -> anyhow::Result<Report> {
    block_in_place(|| {
        let news = edit::save_model(config, &model)?.map(|aside| aside.to_string());
        let mut config = config.clone();
        // What was just chosen is newer than what the command line said.
        (config.flags.model, config.flags.provider) = (None, None);
        Ok(Report::Reloaded(Arc::new(config.reload()?), news.unwrap_or_default()))
    })
}

/// Blocks.
pub fn look_after(request: HomeRequest, config: &Config) -> anyhow::Result<Report> {
    let home = &config.home;
    let reloaded = |news: String| Ok(Report::Reloaded(Arc::new(config.reload()?), news));
    let outcome = match request {
        HomeRequest::Reload => {
            return reloaded("The settings and .env have been read again.".to_owned());
        }
        HomeRequest::Set { key, value } => {
            return reloaded(settings::set(home, &config.env, &key, &value, false)?);
        }
        HomeRequest::Toolsets { names, is_on } => {
            toolsets::switch(config, &names, is_on)?;
            let mut config = config.reload()?;
            config.flags.renews_tools = true;
            return Ok(Report::Reloaded(
                Arc::new(config),
                format!("{} is {}.", names.join(", "), if is_on { "on" } else { "off" }),
            ));
        }
        HomeRequest::Snapshot(SnapshotRequest::Restore(wanted)) => {
            let (name, present) = snapshots::restore(home, &wanted)?;
            return reloaded(format!("Restored {name}. What was there is in {present}."));
        }
        HomeRequest::Snapshot(SnapshotRequest::Create(label)) => {
            Outcome::Done(format!("Saved the snapshot {}.", snapshots::create(home, &label)?))
        }
        HomeRequest::Snapshot(SnapshotRequest::Prune(kept)) => Outcome::Done(format!(
            "Removed {}.",
            text::counted(snapshots::prune(home, kept)?, "snapshot")
        )),
        HomeRequest::Snapshot(SnapshotRequest::List) => match snapshots::list(home)? {
            names if names.is_empty() => {
                Outcome::Done("There are no snapshots. /snapshot create saves one.".to_owned())
            }
            names => Outcome::Sheet(Sheet::of("Snapshots: /snapshot restore N", (1..).zip(names))),
        },
        HomeRequest::Curator(order) => match admin::learning::order_curator(config, &order)? {
            Answer::Sentence(sentence) => Outcome::Done(sentence),
            Answer::Sheet(sheet) => Outcome::Sheet(sheet),
        },
        HomeRequest::Profile => {
            let all = ("all profiles", Profiles::around(home).names().join(", "));
            Outcome::Sheet(Sheet::of("Profile", reports::status(config)?.into_iter().chain([all])))
        }
        HomeRequest::Debug => Outcome::Done(format!(
            "Wrote {}, with secrets masked. It was sent nowhere.",
            files::abbreviate(&reports::debug(config)?)
        )),
    };
    Ok(Report::LookedUp(outcome))
}
