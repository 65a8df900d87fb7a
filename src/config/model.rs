//! From the `model` settings to the one address, key and model that requests go to.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{anyhow, bail};
use url::Url;

use super::env::first_reference;
use super::reader::{Reader, Setting};
use super::{Env, Flags, PROVIDERS, Provider};

#[derive(Clone, PartialEq)]
pub struct Model {
    pub name: String,
    pub endpoint: Endpoint,
    pub context_length: Option<u64>,
}

/// Has no `Debug`, so that the key cannot slip into a log.
#[derive(Clone, PartialEq)]
pub struct Endpoint {
    pub provider: &'static Provider,
    pub base_url: Url,
    pub key: Option<String>,
}

impl Endpoint {
    /// A hosted provider's own address, with the key that the environment has for it.
    pub fn hosted(provider: &'static Provider, env: &Env) -> Option<Self> {
        let base_url = parse_address(provider.base_url.as_deref()?)?;
        Some(Self { provider, base_url, key: env.get(&provider.key_env).map(str::to_owned) })
    }

    /// The host and port, for messages and for telling issuers apart.
    pub fn host(&self) -> String {
        self.base_url[url::Position::BeforeHost..url::Position::AfterPort].to_owned()
    }

    pub fn url(&self, path: &str) -> Url {
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}/{path}", self.base_url.path().trim_end_matches('/')));
        url
    }
}

/// An `http` or `https` address.
pub fn parse_address(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

impl Setting for Url {
    fn expected() -> String {
        "an address such as http://localhost:11434/v1".to_owned()
    }

    fn from_text(text: &str) -> Option<Self> {
        parse_address(text)
    }
}

/// What the file says, before the flags and the environment have their turn.
#[derive(Default)]
pub(super) struct Settings {
    name: Option<String>,
    provider: Option<String>,
    base_url: Option<Url>,
    api_key: Option<String>,
    context_length: Option<NonZeroU32>,
}

impl Settings {
    pub fn read(file: &Reader) -> anyhow::Result<Self> {
        let provider: Option<String> = file.first(&["model.provider", "provider"])?;
        Ok(Self {
            name: file.first(&["model.default", "model.model", "model.name"])?,
            provider: provider.filter(|id| !id.eq_ignore_ascii_case("auto")),
            base_url: file.first(&["model.base_url", "model.api_base", "base_url"])?,
            api_key: file.get("model.api_key")?,
            context_length: file.first(&["model.context_length", "context_length"])?,
        })
    }

    /// `None` means that something is still to be set up.
    pub fn resolve(self, file: &Reader, env: &Env, flags: &Flags) -> anyhow::Result<Option<Model>> {
        let Some(name) = flags.model.as_deref().or(self.name.as_deref()) else { return Ok(None) };
        let (prefixed, name) = match name.strip_prefix("openrouter/") {
            Some(rest) if rest.contains('/') => (Some("openrouter"), rest),
            _ => (None, name),
        };
        let configured = self.provider.as_deref().or(prefixed).unwrap_or_else(|| self.imply(env));
        let flag = flags.provider.as_deref().filter(|id| !id.eq_ignore_ascii_case("auto"));
        let id = flag.unwrap_or(configured);
        let is_in_section = file.get::<String>("model.provider")?.is_some();
        let provider = Provider::named(id).ok_or_else(|| match flag {
            Some(_) => anyhow!("--provider: {}", unknown(id)),
            None if is_in_section => file.fault("model.provider", unknown(id)),
            None => file.fault("provider", unknown(id)),
        })?;

        // The file's address, key and window belong to the file's provider, and to no other.
        let own = if id.eq_ignore_ascii_case(configured) { &self } else { &Self::default() };
        if let Some((_, variable)) = own.api_key.as_deref().and_then(first_reference) {
            let advice = format!("{variable} is not set; add it to the .env beside this file");
            return Err(file.fault("model.api_key", advice));
        }
        let endpoint = match Endpoint::hosted(provider, env) {
            Some(hosted) => Some(own.adjust(hosted)).filter(|endpoint| endpoint.key.is_some()),
            None => own.custom(provider, file, env)?,
        };
        if endpoint.is_none() && flag.is_some() {
            let needed =
                if provider.base_url.is_some() { &provider.key_env } else { "OPENAI_BASE_URL" };
            bail!("--provider {id} needs {needed}, in the environment or in .env");
        }
        let is_configured_model = flags.model.is_none() || flags.model == self.name;
        let context_length = own.context_length.filter(|_| is_configured_model);
        Ok(endpoint.map(|endpoint| Model {
            name: name.to_owned(),
            endpoint,
            context_length: context_length.map(|tokens| tokens.get().into()),
        }))
    }

    /// The provider that the address points to, where none is named.
    fn imply(&self, env: &Env) -> &'static str {
        match &self.base_url {
            Some(url) => {
                let mut hosted = PROVIDERS.iter().filter_map(|p| Endpoint::hosted(p, env));
                let known = hosted.find(|known| known.base_url.origin() == url.origin());
                known.map_or("custom", |known| &known.provider.id)
            }
            None if env.get("OPENAI_BASE_URL").is_some() => "custom",
            None => "openrouter",
        }
    }

    /// A provider's key from the environment goes to that provider's own host alone.
    fn adjust(&self, hosted: Endpoint) -> Endpoint {
        let base_url = self.base_url.clone().unwrap_or(hosted.base_url.clone());
        let usual_key = hosted.key.filter(|_| base_url.origin() == hosted.base_url.origin());
        Endpoint { provider: hosted.provider, base_url, key: self.api_key.clone().or(usual_key) }
    }

    fn custom(
        &self,
        provider: &'static Provider,
        file: &Reader,
        env: &Env,
    ) -> anyhow::Result<Option<Endpoint>> {
        let from_env: Option<Url> = file.variable("OPENAI_BASE_URL")?;
        let Some(base_url) = self.base_url.clone().or(from_env.clone()) else { return Ok(None) };
        // OPENAI_API_KEY goes with OPENAI_BASE_URL, and to OpenAI where that is unset.
        let openai = from_env.or_else(|| parse_address("https://api.openai.com"));
        let is_openai = openai.is_some_and(|url| url.origin() == base_url.origin());
        let openai_key = env.get("OPENAI_API_KEY").filter(|_| is_openai).map(str::to_owned);
        Ok(Some(Endpoint { provider, base_url, key: self.api_key.clone().or(openai_key) }))
    }
}

/// A model for work on the side.
#[derive(Clone)]
pub struct Auxiliary {
    pub model: Model,
    pub timeout: Duration,
}

/// What the keys with these starts set, and for the rest what the main model has.
pub(super) fn auxiliary(
    file: &Reader,
    env: &Env,
    starts: &[&str],
    main: Option<&Model>,
    default_seconds: u32,
) -> anyhow::Result<Option<Auxiliary>> {
    fn get<T: Setting>(file: &Reader, starts: &[&str], name: &str) -> anyhow::Result<Option<T>> {
        starts.iter().find_map(|start| file.get(&format!("{start}{name}")).transpose()).transpose()
    }
    let text = |name| get::<String>(file, starts, name);
    let (name, api_key, provider) = (text("model")?, text("api_key")?, text("provider")?);
    let provider =
        provider.filter(|id| !["auto", "main", "custom"].contains(&&*id.to_ascii_lowercase()));
    let endpoint = match (get::<Url>(file, starts, "base_url")?, provider) {
        (Some(base_url), _) => Provider::named("custom").map(|provider| {
            let same_host =
                main.filter(|main| main.endpoint.base_url.origin() == base_url.origin());
            Endpoint {
                provider,
                base_url,
                key: same_host.and_then(|main| main.endpoint.key.clone()),
            }
        }),
        (None, Some(id)) => {
            Provider::named(&id).and_then(|provider| Endpoint::hosted(provider, env))
        }
        (None, None) => main.map(|main| main.endpoint.clone()),
    };
    let seconds = get(file, starts, "timeout")?.map_or(default_seconds, NonZeroU32::get);
    Ok(endpoint.zip(name.or(main.map(|main| main.name.clone()))).map(|(endpoint, name)| {
        let endpoint = Endpoint { key: api_key.or(endpoint.key.clone()), ..endpoint };
        let model = Model { name, endpoint, context_length: None };
        Auxiliary { model, timeout: Duration::from_secs(seconds.into()) }
    }))
}

fn unknown(id: &str) -> String {
    let known: Vec<_> = PROVIDERS.iter().map(|provider| provider.id.as_str()).collect();
    format!(
        "`{id}` is not a provider here; use {} (custom takes any Chat Completions `base_url`)",
        known.join(" or ")
    )
}
