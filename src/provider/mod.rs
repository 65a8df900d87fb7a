//! Talks to model providers, in the neutral types of [`crate::protocol`].

mod chat;
mod error;
mod history;
mod retry;
mod sse;
mod think;

use std::sync::Arc;
use std::time::Duration;

use reqwest::{Method, RequestBuilder, Response};
use serde_json::Value;
use url::Host;

use crate::config::{Endpoint, Model};
use crate::protocol::{Entry, Issuer, Prefix, Reply, Stop};
pub use error::{Error, Kind};
pub use retry::Backoff;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// A local model can take many minutes over a long prompt before its first token.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// A piece of a reply, as it arrives.
#[derive(Debug, PartialEq)]
pub enum Delta {
    Text(String),
    Reasoning(String),
}

pub struct Client {
    http: reqwest::Client,
    endpoint: Endpoint,
}

/// One request's reply so far. It outlives the request, so an interrupt keeps what has arrived.
pub struct Draft {
    issuer: Issuer,
    stream: chat::Accumulator,
}

impl Draft {
    pub fn new(model: &Model) -> Self {
        let issuer = Issuer { host: model.endpoint.host(), model: model.name.clone() };
        Self { issuer, stream: chat::Accumulator::default() }
    }

    pub fn finish(self) -> Reply {
        self.stream.finish(self.issuer)
    }

    /// The words of a reply that was not finished, if it had any. Its calls must never run.
    pub fn abandon(self, stop: Stop) -> Option<Reply> {
        use crate::protocol::Block;
        let mut reply = Reply { stop, ..self.finish() };
        reply.blocks.retain(|block| matches!(block, Block::Text { .. } | Block::Reasoning { .. }));
        (!reply.blocks.is_empty()).then_some(reply)
    }
}

impl Client {
    /// For an `https` address, this loads the system's trusted roots, which is slow.
    pub fn new(endpoint: Endpoint) -> Result<Self, Error> {
        let mut http = reqwest::Client::builder()
            .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
            // A redirect could take the key and the conversation to another host.
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(SILENCE_TIMEOUT);
        if endpoint.base_url.host().is_some_and(is_loopback) {
            http = http.no_proxy();
            if endpoint.base_url.scheme() == "http" {
                http = http.tls_certs_only([]);
            }
        }
        Ok(Self { http: http.build()?, endpoint })
    }

    /// Makes one request, and fills `draft` as the reply arrives.
    pub async fn stream(
        &self,
        prefix: &Prefix,
        entries: &[Arc<Entry>],
        draft: &mut Draft,
        mut on_delta: impl FnMut(Delta),
    ) -> Result<(), Error> {
        let body = chat::request(prefix, &history::repair(entries), &draft.issuer);
        let response = send(self.request(Method::POST, "chat/completions").json(&body)).await?;
        drop(body);
        let mut payloads = sse::Payloads::new(response.bytes_stream());
        loop {
            match payloads.next().await {
                Ok(Some(payload)) => draft.stream.push(&payload, &mut on_delta)?,
                // Once the reply is whole, no more than its usage can be lost.
                Err(error) if !draft.stream.is_whole() => return Err(error),
                Ok(None) | Err(_) => break,
            }
            if draft.stream.is_done() {
                break;
            }
        }
        draft.stream.close(&mut on_delta)
    }

    /// The names of the models that the server offers.
    pub async fn models(&self) -> Result<Vec<String>, Error> {
        let request = self.request(Method::GET, "models").timeout(CONNECT_TIMEOUT);
        let listing: Value = send(request).await?.json().await?;
        let models = listing["data"].as_array().into_iter().flatten();
        Ok(models.filter_map(|model| Some(model["id"].as_str()?.to_owned())).collect())
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, self.endpoint.url(path));
        match &self.endpoint.key {
            Some(key) => request.bearer_auth(key),
            None => request,
        }
    }
}

async fn send(request: RequestBuilder) -> Result<Response, Error> {
    let response = request.send().await?;
    if response.status().is_success() {
        Ok(response)
    } else {
        Err(Error::from_response(response).await)
    }
}

fn is_loopback(host: Host<&str>) -> bool {
    match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    }
}
