//! The model, its fallbacks, and providers of the user's own.

use anyhow::Context;
use yaml_serde::{Mapping, Value};

use super::keys::{self, ALLOWLIST};
use super::planner::{Planner, Present};
use super::source::{Found, Source};
use super::step::{Change, Fate};
use crate::config::{PROVIDERS, Provider, Wire, parse_address};

/// A model as the workbench names it.
struct Choice {
    provider: Option<String>,
    name: String,
}

impl Planner<'_> {
    pub fn models(&mut self) {
        let source = self.source;
        for (name, provider) in source.entries("models.providers") {
            if provider.get("baseUrl").is_none() {
                continue;
            }
            match self.custom_provider(name, &provider) {
                Ok(entry) => self.item(&provider.key, "custom_providers", name, entry.into()),
                Err(error) => self.skip(&provider.key, &error.to_string()),
            };
        }
        let main = source.first(["agents.defaults.model.primary", "agents.defaults.model"]);
        for (from, choice) in self.choices(main) {
            self.main_model(&from, choice);
        }
        for (from, Choice { provider, name }) in
            self.choices(source.get("agents.defaults.model.fallbacks"))
        {
            let Some(provider) = provider else {
                self.skip(&from, &format!("{name} names no provider"));
                continue;
            };
            let label = format!("{provider}:{name}");
            let entry = [("provider".into(), provider.into()), ("model".into(), name.into())];
            self.item(&from, "fallback_providers", &label, Mapping::from_iter(entry).into());
        }
        for (from, Choice { provider, name }) in
            self.choices(source.get("agents.defaults.compaction.model"))
        {
            self.setting(&from, "compression.summary_model", name);
            if let Some(provider) = provider {
                self.setting(&from, "compression.summary_provider", provider);
            }
        }
    }

    fn main_model(&mut self, from: &str, Choice { provider, name }: Choice) {
        let own = |key| {
            let value = self.config.inventory.find(key)?.value.as_deref();
            value.filter(|value| !["", "auto"].contains(value))
        };
        let is_same_provider = provider.is_none() || own("model.provider") == provider.as_deref();
        let has_address = own("model.base_url").is_some();
        let is_open = own("model.provider").is_none() && !has_address;
        let present = match own("model.default") {
            Some(old) if old == name && is_same_provider => Present::Same,
            None if is_same_provider || is_open => Present::Nothing,
            _ => Present::Other,
        };
        let to =
            provider.as_ref().map_or(format!("model: {name}"), |id| format!("model: {id}:{name}"));
        let step = self.propose(from, &to, present, Change::Model { provider, name });
        if step.fate == Fate::Replace && has_address && !is_same_provider {
            step.note("your former address and key are kept in `providers`");
        }
    }

    /// The models that a setting names, each with its key. One that cannot be had here is reported.
    fn choices(&mut self, found: Option<Found>) -> Vec<(String, Choice)> {
        let Some(found) = found else { return Vec::new() };
        let mut choices = Vec::new();
        for reference in found.items() {
            match self.choice(&self.source.env.expand(&reference)) {
                Ok(choice) => choices.push((found.key.clone(), choice)),
                Err(error) => _ = self.skip(&found.key, &error.to_string()),
            }
        }
        choices
    }

    /// From `PROVIDER/NAME`, or from an alias of that.
    fn choice(&self, reference: &str) -> anyhow::Result<Choice> {
        let catalogue = self.source.entries("agents.defaults.models");
        let aliased = catalogue.iter().find(|(_, model)| model.value["alias"] == reference);
        let reference = aliased.map_or(reference, |&(whole, _)| whole);
        let Some((id, name)) = reference.split_once('/') else {
            return Ok(Choice { provider: None, name: reference.to_owned() });
        };
        let mut providers = self.source.entries("models.providers").into_iter();
        let own =
            providers.find(|(own, it)| own.eq_ignore_ascii_case(id) && it.get("baseUrl").is_some());
        let provider = match own {
            Some((own, entry)) => {
                self.custom_provider(own, &entry).ok().map(|_| format!("custom:{own}"))
            }
            None => Provider::named(id).map(|provider| provider.id.clone()),
        };
        let provider = provider.with_context(|| format!("the workbench has no provider {id}"))?;
        Ok(Choice { provider: Some(provider), name: name.to_owned() })
    }

    fn custom_provider(&self, name: &str, provider: &Found) -> anyhow::Result<Mapping> {
        let field = |name| self.source.text(&provider.get(name)?);
        let mut address = field("baseUrl").unwrap_or_default();
        anyhow::ensure!(parse_address(&address).is_some(), "its baseUrl is not an address");
        anyhow::ensure!(self.mask(&address) == address, "its baseUrl holds a secret");
        let api = field("api").or(field("apiType")).map(|api| api.to_lowercase());
        let wire = match api.as_deref() {
            None | Some("openai" | "openai-completions") => Wire::Chat,
            Some("openai-responses") => Wire::Responses,
            Some("anthropic" | "anthropic-messages") => Wire::Messages,
            Some("google-generative-ai") => Wire::Gemini,
            // OpenClaw speaks Ollama's own protocol, and we the one below `/v1`.
            Some("ollama") => {
                address = format!("{}/v1", address.trim_end_matches('/').trim_end_matches("/v1"));
                Wire::Chat
            }
            Some(other) => anyhow::bail!("the workbench does not speak {other}"),
        };
        let listed = provider.value["models"].as_array().into_iter().flatten();
        let listed = Vec::from_iter(listed.filter_map(|model| model["id"].as_str()));
        let fields: [(_, Option<Value>); 5] = [
            ("name", Some(name.into())),
            ("base_url", Some(address.into())),
            ("api_mode", Some(wire.to_string().into())),
            ("key_env", key_variable(self.source, name, provider).map(Value::from)),
            ("models", (!listed.is_empty()).then(|| listed.into())),
        ];
        Ok(fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect())
    }
}

/// Where a provider's key goes. That for a host of the user's own never gets a service's variable,
/// since it would then be sent to that service.
pub fn key_variable(source: &Source, name: &str, provider: &Found) -> Option<String> {
    let Some(address) = provider.get("baseUrl").and_then(|found| source.text(&found)) else {
        return Provider::named(name).and_then(keys::allowed_for).map(str::to_owned);
    };
    if let Some(allowed) = Provider::at(&parse_address(&address)?).and_then(keys::allowed_for) {
        return Some(allowed.to_owned());
    }
    let own = format!("{}_API_KEY", name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
        .to_uppercase();
    let is_taken = ALLOWLIST.contains(&&*own) || PROVIDERS.iter().any(|it| it.keys.contains(&own));
    let is_free = !is_taken && own.starts_with(|c: char| c.is_ascii_alphabetic());
    Some(if is_free { own } else { format!("OPENCLAW_{own}") })
}
