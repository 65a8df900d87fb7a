//! Anthropic's Messages wire.

use serde_json::{Value, json};

use super::history::{self, Call, Message, Piece, Said};
use super::{Encoded, Parsed, Parser, Request, alternate, budget, count, filled, is_claude, owned};
use crate::config::Quirk;
use crate::protocol::{Block, Effort, Image, Stop, ToolCall, Usage};
use crate::provider::{Controls, Delta, Error, Kind};

/// The name of a stored thinking block.
const THINKING: &str = "thinking_block";
const MIN_BUDGET: u64 = 1024;
/// Generations of Claude.
const FIRST_THINKING: (u8, u8) = (3, 7);
const FIRST_ADAPTIVE: (u8, u8) = (4, 6);

pub fn encode(request: &Request, history: &[Message]) -> Encoded {
    let mut messages = Vec::new();
    for message in history {
        match message {
            Message::User(said) => alternate(&mut messages, "user", "content", content(said)),
            Message::Step(reply, calls) => {
                let block = |piece| match piece {
                    Piece::Text(text) => Some(json!({"type": "text", "text": text})),
                    Piece::Call(call) => Some(
                        json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.input()}),
                    ),
                    Piece::Opaque(THINKING, block)
                        if request.is_issuer_of(reply) && is_signed(block) =>
                    {
                        Some(block.clone())
                    }
                    Piece::Opaque(..) => None,
                };
                alternate(
                    &mut messages,
                    "assistant",
                    "content",
                    history::pieces(reply, calls).filter_map(block).collect(),
                );
                alternate(&mut messages, "user", "content", calls.iter().map(result).collect());
            }
        }
    }
    // The second mark is where the last request ended, however many blocks have come since.
    let mark = json!({"type": "ephemeral"});
    for message in messages.iter_mut().rev().step_by(2).take(2) {
        if let Some(last) = message["content"].as_array_mut().and_then(|blocks| blocks.last_mut()) {
            last["cache_control"] = mark.clone();
        }
    }
    let max_tokens = request.max_tokens.unwrap_or(MIN_BUDGET);
    let mut body = json!({
        "model": request.model.name, "stream": true, "max_tokens": max_tokens,
        "system": [{"type": "text", "text": request.system, "cache_control": mark}],
    });
    if !request.tools.is_empty() {
        let tools = request.tools.iter().map(|tool| {
            let mut json = json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters});
            // Without this, a long call is a long silence.
            if request.has(Quirk::Betas) {
                json["eager_input_streaming"] = true.into();
            }
            json
        });
        body["tools"] = tools.collect();
    }
    think(request, max_tokens, &mut body);
    let mut betas = Vec::new();
    if request.has(Quirk::Betas) {
        if request.is_edited && body["thinking"]["type"] == "adaptive" {
            betas.push("thinking-binding-controls-2026-08-01");
            body["thinking"]["block_binding"] = json!({"prefix_mismatch_behavior": "drop_block"});
        }
        match request.service_tier {
            Some("priority") => {
                betas.push("fast-mode-2026-02-01");
                body["speed"] = "fast".into();
            }
            Some(tier @ ("auto" | "standard_only")) => body["service_tier"] = tier.into(),
            _ => {}
        }
    }
    body["messages"] = messages.into();
    Encoded { path: "messages".to_owned(), body, betas }
}

fn think(request: &Request, max_tokens: u64, body: &mut Value) {
    let known = request.facts.reasoning.as_ref();
    let generation = generation(&request.model.name);
    let is_adaptive = is_claude(&request.model.name)
        && known.map_or(generation.is_none_or(|own| own >= FIRST_ADAPTIVE), |known| {
            known.efforts.contains(&Effort::Max)
        });
    let can_stop = known.is_some_and(|known| known.has_switch || known.has_budget);
    match request.effort {
        _ if known
            .map_or(generation.is_some_and(|own| own < FIRST_THINKING), Controls::is_fixed) => {}
        Some(Effort::None) if known.is_none() => {}
        Some(Effort::None) if can_stop => body["thinking"] = json!({"type": "disabled"}),
        _ if is_adaptive => {
            body["thinking"] = json!({"type": "adaptive", "display": "summarized"});
            if let Some(level) = request.level() {
                body["output_config"] = json!({"effort": level.max(Effort::Low)});
            }
        }
        Some(effort) if effort != Effort::None && max_tokens / 2 >= MIN_BUDGET => {
            body["thinking"] =
                json!({"type": "enabled", "budget_tokens": budget(effort).min(max_tokens / 4 * 3)});
        }
        Some(_) | None => {}
    }
}

/// From such names as `claude-3-5-haiku` and `claude-opus-4-20250514`, for one that the catalogue lacks.
fn generation(name: &str) -> Option<(u8, u8)> {
    let numbers = name.split_once("claude")?.1.split(|c: char| !c.is_ascii_digit());
    let mut numbers =
        numbers.filter(|digits| !digits.is_empty()).map_while(|digits| digits.parse().ok());
    Some((numbers.next()?, numbers.next().unwrap_or(0)))
}

fn content(said: &Said) -> Vec<Value> {
    let image = |image: &&Image| json!({"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.data}});
    said.texts
        .iter()
        .map(|text| json!({"type": "text", "text": text}))
        .chain(said.images.iter().map(image))
        .collect()
}

fn result(Call { id, result, has_failed, .. }: &Call) -> Value {
    let content =
        if result.images.is_empty() { result.text().into() } else { Value::from(content(result)) };
    json!({"type": "tool_result", "tool_use_id": id, "content": content, "is_error": has_failed})
}

fn is_signed(block: &Value) -> bool {
    [&block["signature"], &block["data"]]
        .iter()
        .any(|proof| proof.as_str().is_some_and(|proof| !proof.trim().is_empty()))
}

#[derive(Default)]
pub struct Stream {
    /// The blocks that have begun and not ended, by index.
    open: Vec<(Value, Open)>,
    /// Uncached input, cache reads, cache writes and output. Later counts replace earlier ones.
    counts: [u64; 4],
}

enum Open {
    Thinking {
        text: String,
        signature: String,
    },
    /// With the input that its start had, which counts if no more comes.
    Call(ToolCall, Value),
}

impl Parser for Stream {
    fn take(&mut self, event: &Value, parsed: &mut Parsed) -> Result<(), Error> {
        let index = &event["index"];
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => self.count(&event["message"]["usage"], parsed),
            "content_block_start" if self.open.len() > super::MAX_CALLS => {
                return Err(super::endless());
            }
            "content_block_start" => self.start(index, &event["content_block"], parsed),
            "content_block_delta" => self.extend(index, &event["delta"], parsed),
            "content_block_stop" => self.end(|own| own == index, parsed),
            "message_delta" => {
                self.count(&event["usage"], parsed);
                parsed.stop = match filled(&event["delta"]["stop_reason"]) {
                    None => parsed.stop,
                    Some("max_tokens" | "model_context_window_exceeded") => Some(Stop::Length),
                    Some("refusal") => Some(Stop::Filtered),
                    Some(reason @ ("pause_turn" | "schema_enforcement_failed")) => {
                        return Err(Error::new(
                            Kind::Passing,
                            format!("the model stopped with {reason}"),
                        ));
                    }
                    Some(_) => Some(Stop::Complete),
                };
            }
            "message_stop" => parsed.is_done = true,
            _ => {}
        }
        Ok(())
    }

    fn flush(&mut self, parsed: &mut Parsed) {
        self.end(|_| true, parsed);
    }
}

impl Stream {
    fn start(&mut self, index: &Value, block: &Value, parsed: &mut Parsed) {
        let open = match block["type"].as_str().unwrap_or_default() {
            "text" => return parsed.say(Delta::Text(owned(&block["text"]))),
            "redacted_thinking" => return parsed.keep(THINKING, block.clone()),
            "thinking" => {
                parsed.say(Delta::Reasoning(owned(&block["thinking"])));
                Open::Thinking {
                    text: owned(&block["thinking"]),
                    signature: owned(&block["signature"]),
                }
            }
            "tool_use" => Open::Call(
                ToolCall {
                    id: owned(&block["id"]),
                    name: owned(&block["name"]),
                    ..ToolCall::default()
                },
                block["input"].clone(),
            ),
            _ => return,
        };
        self.open.push((index.clone(), open));
    }

    fn extend(&mut self, index: &Value, delta: &Value, parsed: &mut Parsed) {
        let open = self.open.iter_mut().rfind(|(own, _)| own == index).map(|(_, open)| open);
        match (delta["type"].as_str().unwrap_or_default(), open) {
            ("text_delta", _) => parsed.say(Delta::Text(owned(&delta["text"]))),
            ("thinking_delta", Some(Open::Thinking { text, .. })) => {
                text.push_str(delta["thinking"].as_str().unwrap_or_default());
                parsed.say(Delta::Reasoning(owned(&delta["thinking"])));
            }
            ("signature_delta", Some(Open::Thinking { signature, .. })) => {
                *signature = owned(&delta["signature"])
            }
            ("input_json_delta", Some(Open::Call(call, _))) => {
                call.arguments += delta["partial_json"].as_str().unwrap_or_default()
            }
            _ => {}
        }
    }

    fn end(&mut self, is_ending: impl Fn(&Value) -> bool, parsed: &mut Parsed) {
        for (_, open) in self.open.extract_if(.., |(index, _)| is_ending(index)) {
            match open {
                Open::Thinking { text, signature } => parsed.keep(
                    THINKING,
                    json!({"type": "thinking", "thinking": text, "signature": signature}),
                ),
                Open::Call(mut call, input) => {
                    if call.arguments.is_empty() {
                        call.arguments =
                            if input.is_object() { input.to_string() } else { "{}".to_owned() };
                    }
                    parsed.blocks.push(Block::Call(call));
                }
            }
        }
    }

    fn count(&mut self, usage: &Value, parsed: &mut Parsed) {
        let names = [
            "input_tokens",
            "cache_read_input_tokens",
            "cache_creation_input_tokens",
            "output_tokens",
        ];
        for (own, name) in
            self.counts.iter_mut().zip(names).filter(|(_, name)| !usage[name].is_null())
        {
            *own = count(&usage[name]);
        }
        let [uncached, cached, written, output] = self.counts;
        let input = uncached.saturating_add(cached).saturating_add(written);
        (parsed.usage, parsed.cache_writes) =
            ((input > 0).then_some(Usage { input, cached, output, cost: None }), written);
    }
}
