//! A model that is ready to be asked, and what has been learnt from asking it.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::block_in_place;

use super::catalog::Table;
use super::pool::{self, Failure, Member};
use super::wire::{Draft, Request};
use super::{Client, Delta, Error, Facts, Kind, local};
use crate::config::{Config, Credential, Endpoint, Model, ProviderKind, Quirk, Wire};
use crate::protocol::{Effort, Entry, Prefix};

/// A server that is slow to tell of its models is asked without that.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// For a wire that needs a cap: ample for any one step, and for a model that is not known.
const USUAL_CAP: u64 = 32_000;
const CAUTIOUS_CAP: u64 = 8192;
const MIN_CAP: u64 = 256;

pub struct Link {
    config: Arc<Config>,
    pub model: Model,
    pub facts: Facts,
    client: Client,
    member: Option<Member>,
    /// Keeps a local model loaded.
    server: Option<Arc<local::Server>>,
    /// What the server has turned out to allow.
    cap: Option<u64>,
    returns_state: bool,
}

/// What one request asks.
#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub prefix: &'a Prefix,
    pub entries: &'a [Arc<Entry>],
    pub session: &'a str,
    pub effort: Option<Effort>,
    pub service_tier: Option<&'a str>,
    /// Whether anything that was sent earlier has since been changed.
    pub is_edited: bool,
}

impl<'a> Question<'a> {
    /// With every choice left to the model.
    pub fn plain(prefix: &'a Prefix, entries: &'a [Arc<Entry>], session: &'a str) -> Self {
        Self { prefix, entries, session, effort: None, service_tier: None, is_edited: false }
    }
}

impl Link {
    pub async fn open(config: Arc<Config>, model: Model) -> Result<Self, Error> {
        let client = Client::new(&config, model.endpoint.clone()).await?;
        let mut link = Self {
            config,
            model,
            facts: Facts::default(),
            client,
            member: None,
            server: None,
            cap: None,
            returns_state: true,
        };
        link.choose_key()?;
        link.learn().await;
        Ok(link)
    }

    /// Asks the server, and then the catalogue.
    pub async fn learn(&mut self) {
        let (home, Model { name, endpoint, context_length, .. }) = (&self.config.home, &self.model);
        let told = async {
            match endpoint.provider.kind {
                ProviderKind::Local => {
                    Ok(Facts { context: Some(local::context(&self.model)), ..Facts::default() })
                }
                ProviderKind::Hosted if !endpoint.provider.has(Quirk::ListsFacts) => {
                    Ok(Facts::default())
                }
                ProviderKind::Hosted => match block_in_place(|| Table::served(home, endpoint)) {
                    Some(served) => Ok(served.find(endpoint.provider, name).unwrap_or_default()),
                    None => {
                        let mut models = models(&self.config, &self.client).await?.into_iter();
                        Ok(models.find(|(listed, _)| listed == name).unwrap_or_default().1)
                    }
                },
                ProviderKind::Server | ProviderKind::Custom => self.client.facts_of(name).await,
            }
        };
        let told = tokio::time::timeout(PROBE_TIMEOUT, told)
            .await
            .unwrap_or_else(|late| Err(Error::transport(&late)));
        let told = told
            .inspect_err(|error| {
                log::debug!("{} tells nothing of {name}: {error}", endpoint.host())
            })
            .unwrap_or_default();
        let known =
            endpoint.provider.catalog.as_ref().and_then(|_| {
                block_in_place(|| Table::catalog(home).find(endpoint.provider, name))
            });
        // A server of the user's own cannot hold more than it was started with, whatever they have set.
        let served = told.context.filter(|_| endpoint.provider.kind != ProviderKind::Hosted);
        let own = context_length.map(|own| served.map_or(own, |served| served.min(own)));
        self.facts =
            Facts { context: own, ..Facts::default() }.or(told).or(known.unwrap_or_default());
    }

    /// At the start of a turn, so that a turn's steps share a cache.
    pub fn choose_key(&mut self) -> Result<(), Error> {
        if self.model.endpoint.pool.has_keys {
            let member = block_in_place(|| pool::choose(&self.config.home, &self.model.endpoint));
            self.take_key(member.map_err(Error::ours)?);
        }
        Ok(())
    }

    /// Downloads and loads a local model, unless that has been done.
    pub async fn prepare(&mut self, progress: impl Fn(String)) -> Result<(), Error> {
        if self.model.endpoint.provider.kind == ProviderKind::Local
            && !self.server.as_ref().is_some_and(|server| server.is_running())
        {
            let server =
                local::serve(&self.config, &self.model, progress).await.map_err(Error::ours)?;
            self.client.endpoint =
                Endpoint { base_url: server.address.clone(), ..self.model.endpoint.clone() };
            (self.client.key, self.server) = (Some(server.key.clone()), Some(server));
        }
        Ok(())
    }

    pub async fn stream(
        &self,
        question: Question<'_>,
        draft: &mut Draft,
        on_delta: impl FnMut(Delta),
    ) -> Result<(), Error> {
        let Question { prefix, entries, session, effort, service_tier, is_edited } = question;
        let request = Request {
            model: &self.model,
            facts: &self.facts,
            wire: self.wire(),
            system: &prefix.system,
            tools: &prefix.tools,
            max_tokens: self.max_tokens(),
            returns_state: self.returns_state,
            entries,
            session,
            effort,
            service_tier,
            is_edited,
        };
        let streamed = self.client.stream(&request, draft, on_delta).await;
        // The catalogue's prices are those of the usual tier.
        if matches!(service_tier, None | Some("auto" | "default" | "standard" | "standard_only")) {
            draft.price(&self.facts);
        }
        streamed.map_err(|mut error| {
            self.config.secrets.mask_in_place(&mut error.message);
            // Many servers refuse an image without a word about it.
            let is_bare_refusal = error.status == Some(413)
                || (error.kind == Kind::Refused && matches!(error.status, Some(400 | 415 | 422)));
            error.blames_image = (error.blames_image && request.has_images())
                || (is_bare_refusal && request.has_untried_images());
            error
        })
    }

    /// Changes whatever would make the request fail again, if it can. Returns what it did, as a clause.
    pub fn adapt(&mut self, error: &Error) -> Result<Option<String>, Error> {
        if let Some(cap) = self.lower_cap(error) {
            self.cap = Some(cap);
            return Ok(Some(format!("the reply is now limited to {cap} tokens")));
        } else if error.kind == Kind::State && std::mem::take(&mut self.returns_state) {
            return Ok(Some("earlier reasoning is now left out".to_owned()));
        }
        let failure = match error.kind {
            Kind::Key => (Credential::SHORT_REST, true),
            Kind::Billing => (Credential::LONG_REST, true),
            _ if error.status == Some(429) => (
                error.retry_after.unwrap_or(Credential::LONG_REST).max(Duration::from_mins(1)),
                false,
            ),
            _ => return Ok(None),
        };
        let (Some(failed), (rest, is_lasting)) = (&self.member, failure) else { return Ok(None) };
        let failure = Failure { status: error.status, rest, is_lasting };
        let next = block_in_place(|| {
            pool::replace(&self.config.home, &self.model.endpoint, failed, failure)
        })
        .map_err(Error::ours)?;
        let news = next.as_ref().map(|next| {
            format!(
                "the key “{}” takes over from “{}”",
                next.credential.label, failed.credential.label
            )
        });
        self.take_key(next);
        Ok(news)
    }

    pub fn wire(&self) -> Wire {
        self.client.wire(Some(&self.facts))
    }

    fn take_key(&mut self, member: Option<Member>) {
        if let Some(member) = member {
            (self.client.key, self.member) = (Some(member.key.clone()), Some(member));
        }
    }

    fn max_tokens(&self) -> Option<u64> {
        let usual = self.facts.output.map_or(CAUTIOUS_CAP, |most| most.min(USUAL_CAP));
        let usual = usual.min(self.facts.context.map_or(u64::MAX, |size| size / 2));
        self.cap
            .or(self.model.max_tokens)
            .or(matches!(self.wire(), Wire::Messages | Wire::Gemini).then_some(usual))
    }

    /// To the limit that the message names, or else to half.
    fn lower_cap(&self, error: &Error) -> Option<u64> {
        let sent = self.max_tokens();
        // In an overflow the numbers are those of the window, and less output may well not help.
        let floor = if error.kind == Kind::Overflow { CAUTIOUS_CAP } else { MIN_CAP };
        let message = error.message.splitn(3, ": ").last().unwrap_or_default().replace(',', "");
        let numbers = message.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse::<u64>);
        let named = numbers
            .filter(|&limit| {
                error.kind != Kind::Overflow
                    && limit >= floor
                    && sent.is_none_or(|sent| limit < sent)
            })
            .max();
        named.or(sent.map(|sent| sent / 2)).filter(|&cap| error.blames_cap && cap >= floor)
    }
}

/// A server's models. What it does not tell of them comes from the catalogue.
pub async fn models(config: &Config, client: &Client) -> Result<Vec<(String, Facts)>, Error> {
    let (mut models, Endpoint { provider, .. }) = (client.models().await?, &client.endpoint);
    block_in_place(|| {
        if provider.has(Quirk::ListsFacts) {
            Table::keep_served(&config.home, &client.endpoint, &models)
                .unwrap_or_else(|error| log::warn!("{error:#}"));
        }
        let known = Table::catalog(&config.home).models(provider);
        let rank = |name: &str| known.iter().position(|(own, _)| own == name);
        for (name, facts) in &mut models {
            *facts = std::mem::take(facts)
                .or(rank(name).map(|at| known[at].1.clone()).unwrap_or_default());
        }
        // What the catalogue lacks may be no model for chat at all.
        models.sort_by_cached_key(|(name, _)| {
            (Some(name) != provider.default_model.as_ref(), rank(name).unwrap_or(usize::MAX))
        });
    });
    Ok(models)
}
