//! Google's Gemini wire.

use serde_json::{Value, json};

use super::history::{self, Call, Message, Piece, Said};
use super::{Encoded, Parsed, Parser, Request, alternate, budget, count, filled, items, owned};
use crate::protocol::{Block, Effort, Image, Stop, ToolCall, Usage};
use crate::provider::{Delta, Error, Kind};

/// What Gemini takes in place of a signature, on a call that it did not make.
pub const UNSIGNED: &str = "skip_thought_signature_validator";
/// It follows the text that it signs.
const SIGNATURE: &str = "thoughtSignature";

/// A call's signature, as the compatible endpoint has it, so that either wire can return it.
pub fn signed(signature: &str) -> Value {
    json!({"google": {"thought_signature": signature}})
}

pub fn encode(request: &Request, history: &[Message]) -> Encoded {
    let mut contents = Vec::new();
    for message in history {
        match message {
            Message::User(Said { texts, images }) => {
                let parts =
                    texts.iter().map(|text| json!({"text": text})).chain(images.iter().map(inline));
                alternate(&mut contents, "user", "parts", parts.collect());
            }
            Message::Step(reply, calls) => {
                let (mut parts, is_own) = (Vec::<Value>::new(), request.is_issuer_of(reply));
                for piece in history::pieces(reply, calls) {
                    match piece {
                        Piece::Text(text) => parts.push(json!({"text": text})),
                        Piece::Call(call) => {
                            let own = call.original.opaque.as_ref().filter(|_| is_own);
                            let own =
                                own.and_then(|extra| filled(&extra["google"]["thought_signature"]));
                            let part = parts.push_mut(json!({"functionCall": {"id": call.id, "name": call.name, "args": call.input()}}));
                            let signature = own.or((call.id == calls[0].id).then_some(UNSIGNED));
                            signature
                                .into_iter()
                                .for_each(|signature| part[SIGNATURE] = signature.into());
                        }
                        Piece::Opaque(SIGNATURE, signature) if is_own => {
                            parts
                                .last_mut()
                                .filter(|last| last["text"].is_string())
                                .into_iter()
                                .for_each(|last| last[SIGNATURE] = signature.clone());
                        }
                        Piece::Opaque(..) => {}
                    }
                }
                alternate(&mut contents, "model", "parts", parts);
                let images = calls.iter().flat_map(|call| &call.result.images).map(inline);
                alternate(
                    &mut contents,
                    "user",
                    "parts",
                    calls.iter().map(result).chain(images).collect(),
                );
            }
        }
    }
    let mut body = json!({"systemInstruction": {"parts": [{"text": request.system}]}, "generationConfig": {"maxOutputTokens": request.max_tokens}});
    if !request.tools.is_empty() {
        let tools = request.tools.iter().map(|tool| json!({"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}));
        body["tools"] = json!([{"functionDeclarations": Value::from_iter(tools)}]);
    }
    let known = request.facts.reasoning.as_ref();
    if known.is_none_or(|known| !known.is_fixed()) {
        let thinking = &mut body["generationConfig"]["thinkingConfig"];
        *thinking = json!({"includeThoughts": true});
        match (request.level(), request.effort) {
            (Some(level), _) => {
                thinking["thinkingLevel"] =
                    level.clamp(Effort::Minimal, Effort::XHigh).to_string().to_uppercase().into()
            }
            (None, Some(Effort::None)) if known.is_some_and(|known| known.has_switch) => {
                *thinking = json!({"thinkingBudget": 0})
            }
            (None, Some(effort)) => {
                thinking["thinkingBudget"] = budget(effort.max(Effort::Minimal)).into()
            }
            (None, None) => {}
        }
    }
    if let Some(tier @ ("flex" | "standard" | "priority")) = request.service_tier {
        body["serviceTier"] = tier.into();
    }
    body["contents"] = contents.into();
    let path = format!(
        "models/{}:streamGenerateContent",
        request.model.name.trim_start_matches("models/")
    );
    Encoded { path, body, betas: Vec::new() }
}

fn inline(image: &&Image) -> Value {
    json!({"inlineData": {"mimeType": image.media_type, "data": image.data}})
}

fn result(Call { id, name, result, has_failed, .. }: &Call) -> Value {
    let field = if *has_failed { "error" } else { "output" };
    json!({"functionResponse": {"id": id, "name": name, "response": {field: result.text()}}})
}

pub struct Stream;

impl Parser for Stream {
    fn take(&mut self, event: &Value, parsed: &mut Parsed) -> Result<(), Error> {
        let candidate = &event["candidates"][0];
        for part in items(&candidate["content"]["parts"]) {
            let (call, signature) = (&part["functionCall"], filled(&part[SIGNATURE]));
            if call.is_object() {
                let arguments =
                    if call["args"].is_null() { "{}".to_owned() } else { call["args"].to_string() };
                let (id, name) = (owned(&call["id"]), owned(&call["name"]));
                parsed.blocks.push(Block::Call(ToolCall {
                    id,
                    name,
                    arguments,
                    opaque: signature.map(signed),
                }));
                continue;
            }
            let kind = if part["thought"] == true { Delta::Reasoning } else { Delta::Text };
            parsed.say(kind(owned(&part["text"])));
            signature.into_iter().for_each(|signature| parsed.keep(SIGNATURE, signature.into()));
        }
        let usage = &event["usageMetadata"];
        if let Some(input) = usage["promptTokenCount"].as_u64() {
            let output = count(&usage["candidatesTokenCount"])
                .saturating_add(count(&usage["thoughtsTokenCount"]));
            parsed.usage = Some(Usage {
                input,
                cached: count(&usage["cachedContentTokenCount"]),
                output,
                cost: None,
            });
        }
        parsed.stop = match filled(&candidate["finishReason"]) {
            _ if filled(&event["promptFeedback"]["blockReason"]).is_some() => Some(Stop::Filtered),
            None | Some("FINISH_REASON_UNSPECIFIED") => parsed.stop,
            Some("STOP") => Some(Stop::Complete),
            Some("MAX_TOKENS" | "CONTINUATION") => Some(Stop::Length),
            Some("MISSING_THOUGHT_SIGNATURE") => {
                return Err(Error::new(Kind::State, "a thought signature is missing"));
            }
            Some(reason)
                if reason.contains("CALL") || reason.contains("MALFORMED") || reason == "OTHER" =>
            {
                return Err(Error::new(Kind::Passing, format!("the model stopped with {reason}")));
            }
            Some(_) => Some(Stop::Filtered),
        };
        Ok(())
    }
}
