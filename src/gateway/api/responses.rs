//! `/v1/responses`. A response has one message, with one part.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use axum::response::sse::Event as Frame;
use serde::Deserialize;
use serde_json::{Value, json};

use super::content::Talk;
use super::exchange::{Answer, Exchange, Order, Step};
use super::{Api, Fault};
use crate::config::merge;
use crate::protocol::{Stop, Usage};
use crate::store::desk::now;

#[derive(Deserialize)]
struct Request {
    input: Value,
    instructions: Option<String>,
    previous_response_id: Option<String>,
    stream: Option<bool>,
    store: Option<bool>,
}

struct Writer {
    /// The response as it begins.
    head: Value,
    item: String,
    frames: u32,
}

pub(super) async fn serve(
    State(api): State<Arc<Api>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Fault> {
    let Request { input, instructions, previous_response_id: previous, stream, store } =
        super::read(body).await?;
    let messages = match input {
        Value::Array(items) => items,
        text => vec![json!({"role": "user", "content": text})],
    };
    let (mut talk, is_streamed) =
        (Talk::read(&messages, instructions.clone())?, stream == Some(true));
    if previous.is_some() {
        talk.join_history();
    }
    let number = fastrand::u128(..);
    let id = format!("resp_{number:032x}");
    let head = json!({
        "id": id, "object": "response", "created_at": now(), "model": api.model, "status": "in_progress", "output": [],
        "instructions": instructions, "previous_response_id": previous, "error": null, "incomplete_details": null,
        "tools": [], "tool_choice": "auto", "parallel_tool_calls": false,
    });
    let order = Order { talk, is_streamed, previous, id: (store != Some(false)).then_some(id) };
    let exchange = Exchange::begin(&api, &headers, order).await?;
    let mut writer = Writer { head, item: format!("msg_{number:032x}"), frames: 0 };
    match is_streamed {
        true => Ok(exchange.stream(writer.open(), move |step| writer.follow(step))),
        false => exchange.respond(|answer| writer.response(&answer)).await,
    }
}

fn part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": []})
}

impl Writer {
    fn message(&self, status: &str, parts: &[Value]) -> Value {
        json!({"id": self.item, "type": "message", "role": "assistant", "status": status, "content": parts})
    }

    fn response(&self, Answer { text, usage, stop }: &Answer) -> Value {
        let Usage { input, cached, output, .. } = *usage;
        let reason = match stop {
            Stop::Length => Some("max_output_tokens"),
            Stop::Filtered => Some("content_filter"),
            Stop::Complete | Stop::Cut | Stop::Interrupted => None,
        };
        let status = if reason.is_some() { "incomplete" } else { "completed" };
        self.with(&json!({
            "status": status,
            "incomplete_details": reason.map(|reason| json!({"reason": reason})),
            "output": [self.message(status, &[part(text)])],
            "usage": {
                "input_tokens": input, "output_tokens": output, "total_tokens": input.saturating_add(output),
                "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0},
            },
        }))
    }

    fn with(&self, fields: &Value) -> Value {
        let mut response = self.head.clone();
        merge(&mut response, fields);
        response
    }

    fn open(&mut self) -> Vec<Frame> {
        let (response, message) =
            (json!({"response": self.head}), self.message("in_progress", &[]));
        vec![
            self.frame("created", response.clone()),
            self.frame("in_progress", response),
            self.frame("output_item.added", json!({"output_index": 0, "item": message})),
            self.frame_of_part("content_part.added", json!({"part": part("")})),
        ]
    }

    fn follow(&mut self, step: Step) -> Vec<Frame> {
        match step {
            Step::Text(delta) => vec![
                self.frame_of_part("output_text.delta", json!({"delta": delta, "logprobs": []})),
            ],
            Step::Failed(Fault { message, .. }) => {
                let response = self.with(&json!({"status": "failed", "error": {"code": "server_error", "message": message}}));
                vec![self.frame("failed", json!({"response": response}))]
            }
            Step::Done(answer) => {
                let response = self.response(&answer);
                vec![
                    self.frame_of_part(
                        "output_text.done",
                        json!({"text": answer.text, "logprobs": []}),
                    ),
                    self.frame_of_part("content_part.done", json!({"part": part(&answer.text)})),
                    self.frame(
                        "output_item.done",
                        json!({"output_index": 0, "item": response["output"][0]}),
                    ),
                    self.frame(
                        response["status"].as_str().unwrap_or_default(),
                        json!({"response": response}),
                    ),
                ]
            }
        }
    }

    fn frame_of_part(&mut self, kind: &str, mut fields: Value) -> Frame {
        merge(&mut fields, &json!({"item_id": self.item, "output_index": 0, "content_index": 0}));
        self.frame(kind, fields)
    }

    fn frame(&mut self, kind: &str, mut fields: Value) -> Frame {
        let kind = format!("response.{kind}");
        merge(&mut fields, &json!({"type": kind, "sequence_number": self.frames}));
        self.frames += 1;
        Frame::default().event(kind).data(fields.to_string())
    }
}
