//! The services that transcribe and speak.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::multipart::{Form, Part};
use reqwest::redirect::Policy;
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};

use super::RATE;
use crate::audio::Sound;
use crate::config::{Config, Service, SpeechApi};
use crate::provider::client;

const PATIENCE: Duration = Duration::from_mins(2);

pub struct Client<'a> {
    http: reqwest::Client,
    config: &'a Config,
    service: &'a Service,
}

impl<'a> Client<'a> {
    pub async fn new(config: &'a Config, service: &'a Service) -> anyhow::Result<Self> {
        // A redirect could take the key and the user's voice to another host.
        let http =
            client::http(config, &service.base_url).redirect(Policy::none()).timeout(PATIENCE);
        Ok(Self { http: client::build(http).await?, config, service })
    }

    pub async fn transcribe(&self, samples: Vec<f32>) -> anyhow::Result<String> {
        let (model, file) =
            (&self.service.model, Part::bytes(Sound { rate: RATE, samples }.wav()?));
        let form = Form::new()
            .text("model", model.clone())
            .part("file", file.file_name("speech.wav").mime_str("audio/wav")?);
        let field = if model.starts_with("gpt-transcribe") { "languages[]" } else { "language" };
        let form = self
            .config
            .voice
            .language
            .iter()
            .fold(form, |form, code| form.text(field, code.clone()));
        let request = self.with_bearer(self.post(&["audio", "transcriptions"])?).multipart(form);
        field_of(&self.send(request).await?.json().await?, "/text").map(str::to_owned)
    }

    /// As MP3.
    pub async fn speak(&self, api: SpeechApi, voice: &str, text: &str) -> anyhow::Result<Vec<u8>> {
        let Service { base_url, key, model } = self.service;
        let request = match api {
            SpeechApi::OpenAi => self.with_bearer(self.post(&["audio", "speech"])?).json(&json!({"model": model, "input": text, "voice": voice, "response_format": "mp3"})),
            SpeechApi::Mistral => self.with_bearer(self.post(&["audio", "speech"])?).json(&json!({"model": model, "input": text, "voice_id": voice, "response_format": "mp3"})),
            SpeechApi::ElevenLabs => {
                let post = self.post(&["text-to-speech", voice])?.header("xi-api-key", key.as_deref().unwrap_or_default());
                post.json(&json!({"model_id": model, "text": text}))
            }
            SpeechApi::MiniMax => {
                let body = json!({"model": model, "text": text, "voice_setting": {"voice_id": voice}, "audio_setting": {"format": "mp3"}});
                self.with_bearer(self.http.post(base_url.join("/v1/t2a_v2")?)).json(&body)
            }
        };
        let response = self.send(request).await?;
        match api {
            SpeechApi::OpenAi | SpeechApi::ElevenLabs => Ok(response.bytes().await?.into()),
            SpeechApi::Mistral => {
                Ok(STANDARD.decode(field_of(&response.json().await?, "/audio_data")?)?)
            }
            SpeechApi::MiniMax => {
                let body: Value = response.json().await?;
                ensure!(
                    body["base_resp"]["status_code"] == 0,
                    "MiniMax says {}",
                    body["base_resp"]["status_msg"]
                );
                Ok(hex::decode(field_of(&body, "/data/audio")?)?)
            }
        }
    }

    fn post(&self, path: &[&str]) -> anyhow::Result<RequestBuilder> {
        let mut address = self.service.base_url.clone();
        address
            .path_segments_mut()
            .ok()
            .context("the address has no path")?
            .pop_if_empty()
            .extend(path);
        Ok(self.http.post(address))
    }

    fn with_bearer(&self, request: RequestBuilder) -> RequestBuilder {
        self.service.key.iter().fold(request, RequestBuilder::bearer_auth)
    }

    async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let host = self.service.base_url.host_str().unwrap_or_default();
        client::send(request)
            .await
            .map_err(|error| anyhow!("{host}: {}", self.config.secrets.mask(&error.message)))
    }
}

fn field_of<'a>(body: &'a Value, place: &str) -> anyhow::Result<&'a str> {
    body.pointer(place)
        .and_then(Value::as_str)
        .with_context(|| format!("the service's answer has no {place}"))
}
