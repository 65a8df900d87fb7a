//! `hermes update` and `hermes uninstall`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::{fmt, fs};

use anyhow::{Context, ensure};
use serde_json::json;

use super::console::{self, remark, say};
use crate::admin::installation::{Installation, VERSION};
use crate::admin::profiles::{self, Profiles};
use crate::config::{Config, Home};
use crate::gateway::PARTING;
use crate::gateway::presence::{self, Order};
use crate::gateway::service::Service;
use crate::{files, session};

#[derive(clap::Args)]
pub struct Update {
    /// Only say how it was installed, and what would be run
    #[arg(long, visible_alias = "check")]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct Uninstall {
    /// Also delete each profile's workbench folder: sessions, checkpoints, jobs and boards
    #[arg(long, alias = "full")]
    purge: bool,
    /// Only show what would go
    #[arg(long)]
    dry_run: bool,
    /// Go ahead without asking
    #[arg(short, long)]
    yes: bool,
}

/// In the order in which they go.
enum Trace {
    Gateway(Home),
    Service(Service),
    Alias(PathBuf),
    SystemService(Service),
    Data(Home),
}

pub fn update(config: &Config, flags: &Update, is_json: bool) -> anyhow::Result<ExitCode> {
    let installation = Installation::find()?;
    if !is_json {
        say(&installation.to_string())?;
    }
    let tasks = installation.tasks(config);
    if is_json {
        let commands = Vec::from_iter(tasks.iter().flatten().map(ToString::to_string));
        let output =
            (!flags.dry_run).then(|| installation.update_unattended(config)).transpose()?;
        return console::object(&json!({
            "version": VERSION,
            "program": installation.program,
            "installer": <&str>::from(&installation.installer),
            "commands": commands,
            "output": output,
        }));
    }
    match tasks {
        Err(advice) if flags.dry_run => say(&crate::text::explain(advice))?,
        Ok(tasks) if flags.dry_run => {
            tasks.iter().try_for_each(|task| say(&format!("It would run: {task}")))?;
        }
        tasks => {
            for task in tasks? {
                remark(&format!("Running: {task}"))?;
                task.run(config)?;
            }
            say("The update has finished.")?;
            if presence::status(&config.home)?.is_some() {
                remark("The gateway runs the old program until `hermes gateway restart`.")?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn uninstall(config: &Config, flags: &Uninstall) -> anyhow::Result<ExitCode> {
    let (traces, removal) = (traces(config, flags)?, Installation::find()?.removal());
    if traces.is_empty() {
        say("There is no service and no alias to remove.")?;
    } else {
        say("This removes:")?;
        traces.iter().try_for_each(|trace| say(&format!("  {trace}")))?;
        if flags.dry_run {
            return Ok(say("A dry run, so nothing was changed.").map(|()| ExitCode::SUCCESS)?);
        } else if !flags.yes {
            console::confirm()?;
        }
        for trace in &traces {
            trace.remove(config).await.with_context(|| format!("cannot remove {trace}"))?;
        }
        say("Removed.")?;
    }
    let kept = match flags.purge {
        true => "Your settings, keys, memories and skills stay",
        false => "All your data stays",
    };
    say(&format!("{kept} in {}.", files::abbreviate(config.home.base().path())))?;
    say(&format!("To remove the program itself, {removal}."))?;
    Ok(ExitCode::SUCCESS)
}

/// Those of every profile.
fn traces(config: &Config, flags: &Uninstall) -> anyhow::Result<Vec<Trace>> {
    let (mut first, mut system, mut data) = (Vec::new(), Vec::new(), Vec::new());
    // A service is found by its home alone, so a profile's own settings may well be broken.
    let mut own = config.clone();
    for name in Profiles::around(&config.home).names() {
        let home = config.home.of_profile(&name);
        own.home = home.clone();
        first.extend(presence::status(&home)?.map(|_| Trace::Gateway(home.clone())));
        first.extend(
            Some(Service::of(&own, false)?).filter(Service::is_installed).map(Trace::Service),
        );
        if cfg!(target_os = "linux") && config.env.get("USER").is_some() {
            match Service::of(&own, true) {
                Ok(service) => {
                    system.extend(service.is_installed().then_some(Trace::SystemService(service)))
                }
                Err(error) => {
                    remark(&format!("No service of the system was looked for: {error:#}."))?
                }
            }
        }
        data.extend((flags.purge && home.state().exists()).then_some(Trace::Data(home)));
    }
    Ok(first
        .into_iter()
        .chain(profiles::aliases().map(Trace::Alias))
        .chain(system)
        .chain(data)
        .collect())
}

impl Trace {
    async fn remove(&self, config: &Config) -> anyhow::Result<()> {
        match self {
            Self::Gateway(home) => {
                presence::give(home, Order::Stop, config.gateway.drain + 3 * PARTING).await
            }
            Self::Service(service) => service.uninstall(),
            Self::Alias(path) => Ok(fs::remove_file(path)?),
            Self::SystemService(service) => {
                service.uninstall().context("it needs `sudo hermes gateway uninstall --system`")
            }
            Self::Data(home) => {
                ensure!(
                    !session::is_any_open(home),
                    "a workbench has a session open; close it first"
                );
                Ok(fs::remove_dir_all(home.state())?)
            }
        }
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Gateway(home) => {
                write!(f, "the running gateway of the profile {}", home.profile())
            }
            Self::Service(service) => write!(f, "the service {}", service.name),
            Self::Alias(path) => write!(f, "the alias {}", files::abbreviate(path)),
            Self::SystemService(service) => write!(f, "the system's service {}", service.name),
            Self::Data(home) => write!(
                f,
                "{}, with its sessions, checkpoints, snapshots, jobs and boards",
                files::abbreviate(&home.state())
            ),
        }
    }
}
