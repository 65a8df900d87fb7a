//! From a stream's chunks to a reply. Compatible servers differ in many small ways, and all of
//! those are accepted; but a stream that did not end properly is an error, never a reply.

use serde_json::Value;

use crate::protocol::{Block, Issuer, Reply, Stop, ToolCall, Usage};
use crate::provider::think::Splitter;
use crate::provider::{Delta, Error, Kind};
use crate::text;

/// Far above any model's output limit, so only a server that never stops can reach these.
const MAX_STREAM: usize = 512 << 20;
const MAX_CALLS: usize = 1000;

#[derive(Default)]
pub struct Accumulator {
    text: String,
    reasoning: String,
    think: Splitter,
    calls: Vec<OpenCall>,
    /// DeepSeek and Kimi want this field back on a step that called tools.
    reasoning_content: Option<String>,
    /// OpenRouter's signed reasoning.
    reasoning_details: Vec<Value>,
    usage: Option<Usage>,
    stop: Option<Stop>,
    is_done: bool,
    received: usize,
}

struct OpenCall {
    index: Option<u64>,
    call: ToolCall,
}

impl Accumulator {
    /// Whether the server has said that nothing more will come.
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// Whether the model has finished, though its usage may still follow.
    pub fn is_whole(&self) -> bool {
        self.is_done || self.stop.is_some()
    }

    pub fn push(&mut self, payload: &str, emit: &mut impl FnMut(Delta)) -> Result<(), Error> {
        self.received += payload.len();
        if self.received > MAX_STREAM || self.calls.len() > MAX_CALLS {
            return Err(Error::new(Kind::Refused, "the reply does not end"));
        }
        if payload == "[DONE]" {
            self.is_done = true;
            return Ok(());
        }
        let chunk: Value = serde_json::from_str(payload).map_err(|_| {
            Error::new(
                Kind::Passing,
                format!("the stream is garbled: {}", text::clip(payload, 200)),
            )
        })?;
        if let Some(error) = Error::in_payload(&chunk) {
            return Err(error);
        }
        let choice = &chunk["choices"][0];
        self.usage = usage(&chunk["usage"]).or_else(|| usage(&choice["usage"])).or(self.usage);
        // A server that does not stream sends the whole `message` at once.
        self.take_delta(choice.get("delta").unwrap_or(&choice["message"]), emit);
        self.stop = match choice["finish_reason"].as_str() {
            None | Some("") => self.stop,
            Some("error") => {
                return Err(Error::new(Kind::Passing, "the model failed in mid-reply"));
            }
            Some("length") => Some(Stop::Length),
            Some("content_filter") => Some(Stop::Filtered),
            Some(_) => self.stop.or(Some(Stop::Complete)),
        };
        Ok(())
    }

    /// Judges the stream once it has ended.
    pub fn close(&mut self, emit: &mut impl FnMut(Delta)) -> Result<(), Error> {
        if let Some(delta) = self.think.flush() {
            self.record(delta, emit);
        }
        let is_empty = self.text.trim().is_empty() && self.calls.is_empty();
        let is_cut_call = |open: &OpenCall| !is_json(&open.call.arguments);
        if !self.is_whole() || (self.stop.is_none() && self.calls.iter().any(is_cut_call)) {
            Err(Error::new(Kind::Passing, "the stream ended before the reply did"))
        } else if is_empty && self.stop.is_none_or(|stop| stop == Stop::Complete) {
            Err(Error::new(Kind::Empty, "the model sent an empty reply"))
        } else {
            Ok(())
        }
    }

    pub fn finish(self, issuer: Issuer) -> Reply {
        let mut blocks = Vec::new();
        if !self.reasoning.trim().is_empty() {
            blocks.push(Block::Reasoning { text: self.reasoning });
        }
        if let Some(text) = self.reasoning_content.filter(|_| !self.calls.is_empty()) {
            blocks.push(Block::Opaque { name: "reasoning_content".into(), value: text.into() });
        }
        if !self.reasoning_details.is_empty() {
            let value = self.reasoning_details.into();
            blocks.push(Block::Opaque { name: "reasoning_details".into(), value });
        }
        if !self.text.is_empty() {
            blocks.push(Block::Text { text: self.text });
        }
        blocks.extend(self.calls.into_iter().map(|open| Block::Call(open.call)));
        Reply { blocks, issuer, stop: self.stop.unwrap_or_default(), usage: self.usage }
    }

    fn take_delta(&mut self, delta: &Value, emit: &mut impl FnMut(Delta)) {
        if let Some(text) = delta["reasoning_content"].as_str() {
            self.reasoning_content.get_or_insert_default().push_str(text);
        }
        // Some servers send the same reasoning under both names.
        if let Some(text) = filled(&delta["reasoning_content"]).or(filled(&delta["reasoning"])) {
            self.record(Delta::Reasoning(text.to_owned()), emit);
        }
        for detail in items(&delta["reasoning_details"]) {
            self.take_detail(detail);
        }
        let parts = items(&delta["content"]).map(|part| &part["text"]);
        for text in
            [&delta["content"], &delta["refusal"]].into_iter().chain(parts).filter_map(filled)
        {
            for delta in self.think.push(text) {
                self.record(delta, emit);
            }
        }
        for item in items(&delta["tool_calls"]) {
            self.take_call(item);
        }
    }

    fn record(&mut self, delta: Delta, emit: &mut impl FnMut(Delta)) {
        let (whole, text) = match &delta {
            Delta::Text(text) => (&mut self.text, text),
            Delta::Reasoning(text) => (&mut self.reasoning, text),
        };
        if !text.is_empty() {
            whole.push_str(text);
            emit(delta);
        }
    }

    fn take_call(&mut self, item: &Value) {
        let (index, id) = (item["index"].as_u64(), filled(&item["id"]));
        let name = filled(&item["function"]["name"]);
        let arguments = match &item["function"]["arguments"] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            parsed => parsed.to_string(),
        };
        // Whole arguments followed by a fresh name and object can only be another call.
        let starts_anew = |open: &OpenCall| {
            name.is_some()
                && arguments.trim_start().starts_with('{')
                && is_json(&open.call.arguments)
        };
        let continues = |open: &OpenCall| {
            let fits_index = index.is_none() || open.index.is_none() || index == open.index;
            fits_index && (open.call.id.is_empty() || id.is_none_or(|id| id == open.call.id))
        };
        let found =
            self.calls.iter().rposition(continues).filter(|&at| !starts_anew(&self.calls[at]));
        let at = found.unwrap_or_else(|| {
            self.calls.push(OpenCall { index, call: ToolCall::default() });
            self.calls.len() - 1
        });
        let call = &mut self.calls[at].call;
        if let Some(id) = id {
            id.clone_into(&mut call.id);
        }
        if let Some(name) = name {
            name.clone_into(&mut call.name);
        }
        call.arguments.push_str(&arguments);
        if !item["extra_content"].is_null() {
            call.opaque = Some(item["extra_content"].clone());
        }
    }

    /// Fragments of one piece of reasoning must go back joined, with the signature that came last.
    fn take_detail(&mut self, detail: &Value) {
        let is_same = |last: &&mut Value| {
            last["type"] == detail["type"]
                && last["index"] == detail["index"]
                && last["type"] != "reasoning.encrypted"
        };
        let last = self.reasoning_details.last_mut().filter(is_same).and_then(Value::as_object_mut);
        let (Some(last), Some(fields)) = (last, detail.as_object()) else {
            return self.reasoning_details.push(detail.clone());
        };
        for (name, value) in fields.iter().filter(|(_, value)| !value.is_null() && *value != "") {
            match (name.as_str(), last.get_mut(name), value) {
                ("text" | "summary", Some(Value::String(text)), Value::String(more)) => {
                    text.push_str(more)
                }
                _ => _ = last.insert(name.clone(), value.clone()),
            }
        }
    }
}

fn filled(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn is_json(text: &str) -> bool {
    text.trim_end().ends_with('}') && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

fn usage(usage: &Value) -> Option<Usage> {
    let cached = usage["prompt_tokens_details"]["cached_tokens"].as_u64();
    Some(Usage {
        input: usage["prompt_tokens"].as_u64()?,
        cached: cached.or(usage["prompt_cache_hit_tokens"].as_u64()).unwrap_or(0),
        output: usage["completion_tokens"].as_u64().unwrap_or(0),
        cost: usage["cost"].as_f64(),
    })
}
