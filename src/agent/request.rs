//! One step's request to the model, with its retries.

use std::collections::HashSet;

use anyhow::Context;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Agent;
use crate::config::HookEvent;
use crate::protocol::{Block, Entry, Event, Reply, Stop};
use crate::provider::{self, Backoff, Client, Delta, Draft, Kind};
use crate::session::Window;
use crate::text;

/// The reply, `None` after an interrupt, or why there is none and what the user can do.
type Response = Result<Option<Reply>, String>;

impl Agent {
    /// What arrived of a reply that was not finished is stored as such.
    pub(super) async fn request(&mut self, cancel: &CancellationToken) -> anyhow::Result<Response> {
        self.make_room(cancel).await?;
        let (mut backoff, mut overflows) = (Backoff::new(self.workspace.config.max_retries), 0);
        let mut draft = Draft::new(&self.model);
        let (workspace, model) = (self.workspace.clone(), self.model.name.clone());
        let fire = async |event, extra: Value| {
            _ = workspace.hooks.fire(event, None, || extra.clone(), cancel).await
        };
        let (stop, response) = loop {
            fire(HookEvent::PreApiRequest, json!({"model": model})).await;
            let error =
                match cancel.run_until_cancelled(self.attempt(&mut draft)).await.transpose()? {
                    Some(Ok(())) => {
                        let reply = self.with_unique_ids(draft.finish());
                        let (usage, stop) = (reply.usage, reply.stop);
                        let extra = json!({"model": model, "usage": usage, "finish_reason": stop});
                        fire(HookEvent::PostApiRequest, extra).await;
                        return Ok(Ok(Some(reply)));
                    }
                    Some(Err(error)) => error,
                    None => break (Stop::Interrupted, Ok(None)),
                };
            let reason = self.workspace.config.secrets.mask(&error.message);
            let reason = format!("{}: {reason}", self.model.endpoint.host());
            log::warn!("{reason}");
            fire(HookEvent::ApiRequestError, json!({"model": model, "error": reason})).await;
            if error.kind == Kind::Overflow {
                (overflows, draft) = (overflows + 1, Draft::new(&self.model));
                if self.recover_from_overflow(overflows, cancel).await? || cancel.is_cancelled() {
                    continue;
                }
            }
            let Some(wait) = backoff.after(&error) else {
                break (Stop::Cut, Err(explain(&reason, &error)));
            };
            self.events.send(Event::Retrying {
                attempt: backoff.retries,
                attempts: backoff.max_retries,
                wait_ms: wait.as_millis() as u64,
                reason,
            });
            if cancel.run_until_cancelled(tokio::time::sleep(wait)).await.is_none() {
                break (Stop::Cut, Ok(None));
            }
            draft = Draft::new(&self.model);
        };
        if let Some(reply) = draft.abandon(stop) {
            self.record(Entry::Reply(reply)).await?;
        }
        Ok(response)
    }

    async fn attempt(&mut self, draft: &mut Draft) -> anyhow::Result<Result<(), provider::Error>> {
        self.events.send(Event::Requested);
        let client = match &mut self.client {
            Some(client) => client,
            empty => {
                let endpoint = self.model.endpoint.clone();
                empty.insert(tokio::task::spawn_blocking(|| Client::new(endpoint)).await??)
            }
        };
        let prefix = self.session.prefix().context("the session has no system prompt")?;
        let entries = Window::of(self.session.entries()).visible();
        log::debug!("asking {} with {} entries", self.model.name, entries.len());
        let on_delta = |delta| {
            self.events.send(match delta {
                Delta::Text(delta) => Event::Text { delta },
                Delta::Reasoning(delta) => Event::Reasoning { delta },
            });
        };
        Ok(client.stream(prefix, &entries, draft, on_delta).await)
    }

    /// Some servers give a call no id, or the same one in every step.
    fn with_unique_ids(&self, mut reply: Reply) -> Reply {
        let earlier = self.session.entries().iter().filter_map(|entry| match &**entry {
            Entry::Reply(reply) => Some(reply.calls()),
            _ => None,
        });
        let mut taken: HashSet<_> = earlier.flatten().map(|call| call.id.clone()).collect();
        for block in &mut reply.blocks {
            if let Block::Call(call) = block {
                while call.id.is_empty() || !taken.insert(call.id.clone()) {
                    call.id = std::iter::repeat_with(fastrand::alphanumeric).take(9).collect();
                }
            }
        }
        reply
    }
}

fn explain(reason: &str, error: &provider::Error) -> String {
    let advice = match error.retry_after.filter(|_| error.kind.is_worth_retrying()) {
        Some(wait) if !wait.is_zero() => {
            format!("The server asks you to wait {}.", text::duration(wait))
        }
        _ => error.kind.advice().to_owned(),
    };
    format!("{reason}\n{advice}")
}
