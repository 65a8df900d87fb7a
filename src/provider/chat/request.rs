//! From a repaired history to a request's body.

use serde_json::{Map, Value, json};

use crate::protocol::{Block, Issuer, Prefix, Reply, ToolCall};
use crate::provider::history::Message;
use crate::text;

pub fn request(prefix: &Prefix, history: &[Message], to: &Issuer) -> Value {
    let mut messages = vec![json!({"role": "system", "content": prefix.system})];
    for message in history {
        match message {
            Message::User(parts) => {
                messages.push(json!({"role": "user", "content": parts.join("\n\n")}));
            }
            Message::Step(reply, results) => {
                messages.push(assistant(reply, reply.issuer == *to));
                messages.extend(results.iter().map(
                    |(call, text)| json!({"role": "tool", "tool_call_id": call.id, "content": text}),
                ));
            }
        }
    }
    let mut body =
        json!({"model": to.model, "stream": true, "stream_options": {"include_usage": true}});
    if !prefix.tools.is_empty() {
        let tools = prefix.tools.iter().map(|tool| json!({"type": "function", "function": tool}));
        body["tools"] = tools.collect();
    }
    body["messages"] = messages.into();
    body
}

fn assistant(reply: &Reply, to_its_issuer: bool) -> Value {
    let content = Some(reply.text()).filter(|text| !text.trim().is_empty());
    let mut message = json!({"role": "assistant", "content": content});
    let calls: Vec<_> = reply.calls().map(|call| tool_call(call, to_its_issuer)).collect();
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    for block in reply.blocks.iter().filter(|_| to_its_issuer) {
        if let Block::Opaque { name, value } = block {
            message[name] = value.clone();
        }
    }
    message
}

/// Servers check the calls in a history too, so one that the model garbled is made well-formed.
/// It never ran: its result says so.
fn tool_call(call: &ToolCall, to_its_issuer: bool) -> Value {
    let arguments = match serde_json::from_str::<Map<String, Value>>(&call.arguments) {
        Ok(_) => call.arguments.clone(),
        Err(_) if call.arguments.trim().is_empty() => "{}".to_owned(),
        Err(_) => json!({"malformed": text::clip(&call.arguments, 500)}).to_string(),
    };
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-';
    let name: String =
        call.name.chars().map(|c| if is_allowed(c) { c } else { '_' }).take(64).collect();
    let name = if name.is_empty() { "unnamed" } else { &name };
    let function = json!({"name": name, "arguments": arguments});
    let mut json = json!({"id": call.id, "type": "function", "function": function});
    if let Some(opaque) = call.opaque.as_ref().filter(|_| to_its_issuer) {
        json["extra_content"] = opaque.clone();
    }
    json
}
