//! What a server tells of its models.

use serde_json::{Value, json};

use super::facts::{Facts, Price};
use super::{Client, Error};
use crate::config::Wire;

/// A model as its server lists it.
struct Listed {
    name: String,
    facts: Facts,
    /// For a server of the user's own, this tells which program it is.
    owner: String,
}

impl Client {
    /// Those that may be able to call tools, in the server's order.
    pub async fn models(&self) -> Result<Vec<(String, Facts)>, Error> {
        Ok(self.list().await?.into_iter().map(|Listed { name, facts, .. }| (name, facts)).collect())
    }

    /// For a server of the user's own, whose window is whatever it was started with.
    pub async fn facts_of(&self, model: &str) -> Result<Facts, Error> {
        let mut all = self.list().await?;
        let index = all
            .iter()
            .position(|it| it.name == model || it.name.strip_suffix(":latest") == Some(model));
        // llama.cpp answers to any name.
        let Some(Listed { name, facts, owner }) =
            index.or((all.len() == 1).then_some(0)).map(|index| all.swap_remove(index))
        else {
            return Ok(Facts::default());
        };
        let among =
            |list: &Value, field| list.as_array()?.iter().find(|it| it[field] == *name).cloned();
        let loaded = match (&*self.endpoint.provider.id, &*owner) {
            (_, "llamacpp") => {
                self.fetch("/props", None).await?["default_generation_settings"]["n_ctx"].as_u64()
            }
            ("lmstudio", _) | (_, "organization_owner") => {
                let model = among(&self.fetch("/api/v1/models", None).await?["models"], "key");
                model.and_then(|model| {
                    model["loaded_instances"][0]["config"]["context_length"].as_u64()
                })
            }
            ("ollama", _) | (_, "library") => {
                match among(&self.fetch("/api/ps", None).await?["models"], "name") {
                    Some(running) => running["context_length"].as_u64(),
                    None => {
                        let shown = self.fetch("/api/show", Some(json!({"model": name}))).await?;
                        let mut parameters =
                            shown["parameters"].as_str().unwrap_or_default().lines();
                        parameters
                            .find_map(|line| line.strip_prefix("num_ctx")?.trim().parse().ok())
                    }
                }
            }
            _ => None,
        };
        Ok(Facts { context: loaded.filter(|&size| size > 0).or(facts.context), ..facts })
    }

    async fn list(&self) -> Result<Vec<Listed>, Error> {
        let page = match self.wire(None) {
            Wire::Messages => "models?limit=1000",
            Wire::Gemini => "models?pageSize=1000",
            Wire::Chat | Wire::Responses => "models",
        };
        let listing = self.fetch(page, None).await?;
        let models = listing["data"].as_array().or(listing["models"].as_array());
        Ok(models.into_iter().flatten().filter_map(listed).collect())
    }
}

fn listed(model: &Value) -> Option<Listed> {
    let lacks = |field, item| {
        model[field].as_array().is_some_and(|items| !items.iter().any(|it| it == item))
    };
    if lacks("supported_parameters", "tools")
        || lacks("supportedGenerationMethods", "generateContent")
        || model["capabilities"]["function_calling"] == false
    {
        return None;
    }
    let size = |places: &[&str]| {
        places.iter().find_map(|place| model.pointer(place)?.as_u64().filter(|&size| size > 0))
    };
    // These are texts, in dollars for one token.
    let rate = |name| Some(model["pricing"][name].as_str()?.parse::<f64>().ok()? * 1e6);
    let facts = Facts {
        context: size(&[
            "/context_length",
            "/max_input_tokens",
            "/inputTokenLimit",
            "/max_context_length",
            "/context_window",
            "/max_model_len",
        ]),
        output: size(&[
            "/top_provider/max_completion_tokens",
            "/max_tokens",
            "/outputTokenLimit",
            "/max_completion_tokens",
        ]),
        prices: Price::new(
            0,
            ["prompt", "completion", "input_cache_read", "input_cache_write"].map(rate),
        )
        .into_iter()
        .collect(),
        sees: model["architecture"]["input_modalities"]
            .as_array()
            .map(|kinds| kinds.iter().any(|kind| kind == "image")),
        ..Facts::default()
    };
    let name =
        model["id"].as_str().or(model["name"].as_str())?.trim_start_matches("models/").to_owned();
    Some(Listed { name, facts, owner: model["owned_by"].as_str().unwrap_or_default().to_owned() })
}
