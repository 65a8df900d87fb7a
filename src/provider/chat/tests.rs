use std::convert::Infallible;
use std::sync::Arc;

use futures_util::FutureExt;
use proptest::prelude::*;
use serde_json::{Value, json};
use tokio_util::bytes::Bytes;

use super::*;
use crate::protocol::*;
use crate::provider::sse::Payloads;
use crate::provider::{Error, Kind, history};

/// Parses a body that the network delivers in pieces of this size.
fn parse_in_pieces(body: &str, size: usize) -> Result<Reply, Error> {
    let pieces: Vec<_> = body.as_bytes().chunks(size).map(Bytes::copy_from_slice).collect();
    let mut payloads =
        Payloads::new(futures_util::stream::iter(pieces.into_iter().map(Ok::<_, Infallible>)));
    let mut stream = Accumulator::default();
    while let Some(payload) = payloads.next().now_or_never().unwrap()? {
        stream.push(&payload, &mut drop)?;
    }
    stream.close(&mut drop)?;
    Ok(stream.finish(Issuer::default()))
}

fn parse(body: &str) -> Result<Reply, Error> {
    parse_in_pieces(body, 1)
}

fn chunk(delta: Value, finish: Value) -> String {
    format!("data: {}\n\n", json!({"choices": [{"delta": delta, "finish_reason": finish}]}))
}

fn stream(deltas: impl IntoIterator<Item = Value>) -> String {
    let chunks: String = deltas.into_iter().map(|delta| chunk(delta, Value::Null)).collect();
    chunks + &chunk(json!({}), json!("stop")) + "data: [DONE]\n\n"
}

/// Each call that these items make, as "id name arguments".
fn calls(items: &[Value]) -> Vec<String> {
    let reply = parse(&stream(items.iter().map(|item| json!({"tool_calls": [item]})))).unwrap();
    reply.calls().map(|call| format!("{} {} {}", call.id, call.name, call.arguments)).collect()
}

fn opening(arguments: &str) -> Value {
    json!({"index": 0, "id": "a", "function": {"name": "shell", "arguments": arguments}})
}

#[test]
fn real_servers_streams_parse_however_they_are_split() {
    let captures = [
        (
            include_str!("../../../tests/fixtures/streams/llamacpp-openai-chat-tool-call.sse"),
            "src/main.rs",
            261,
        ),
        (
            include_str!("../../../tests/fixtures/streams/ollama-openai-chat-tool-call.sse"),
            "notes.txt",
            239,
        ),
    ];
    for (capture, path, input_tokens) in captures {
        for size in [1, 2, 3, 7, 64, 100_000] {
            let reply = parse_in_pieces(capture, size).unwrap();
            let [Block::Call(call)] = &reply.blocks[..] else { panic!("{reply:?}") };
            assert_eq!(call.name, "read_file");
            assert_eq!(
                serde_json::from_str::<Value>(&call.arguments).unwrap(),
                json!({"path": path})
            );
            assert_eq!(reply.usage.unwrap().input, input_tokens);
        }
    }
}

#[test]
fn a_new_id_at_the_same_index_is_another_call() {
    let call = |id| json!({"index": 0, "id": id, "function": {"name": "read", "arguments": "{}"}});
    assert_eq!(calls(&[call("a"), call("b")]), ["a read {}", "b read {}"]);
}

#[test]
fn whole_calls_with_neither_index_nor_id_stay_apart() {
    let call = json!({"function": {"name": "read", "arguments": {"n": 1}}});
    assert_eq!(calls(&[call.clone(), call]), [r#" read {"n":1}"#; 2]);
}

#[test]
fn a_fragment_with_no_id_or_a_blank_one_continues_the_call() {
    let bare = json!({"function": {"arguments": "1}"}});
    let blank = json!({"index": 0, "id": "", "function": {"arguments": "1}"}});
    for fragment in [bare, blank] {
        assert_eq!(calls(&[opening(r#"{"n":"#), fragment]), [r#"a shell {"n":1}"#]);
    }
}

#[test]
fn interleaved_calls_are_told_apart_by_index() {
    let part = |index, text| json!({"index": index, "function": {"name": "f", "arguments": text}});
    let items = [part(0, r#"{"a":"#), part(1, r#"{"b":"#), part(0, "1}"), part(1, "2}")];
    assert_eq!(calls(&items), [r#" f {"a":1}"#, r#" f {"b":2}"#]);
}

#[test]
fn a_name_may_come_late_or_every_time() {
    let nameless = json!({"index": 0, "id": "a", "function": {"name": ""}});
    assert_eq!(calls(&[nameless, opening("{}")]), ["a shell {}"]);
    assert_eq!(calls(&[opening(r#"{"n":"#), opening("{}"), opening("}")]), [r#"a shell {"n":{}}"#]);
}

#[test]
fn arguments_may_be_missing_from_the_first_item() {
    let first = json!({"index": 0, "id": "a", "function": {"name": "shell"}});
    let rest = json!({"index": 0, "function": {"arguments": "{}"}});
    assert_eq!(calls(&[first, rest]), ["a shell {}"]);
}

#[test]
fn an_empty_finish_reason_is_not_the_end() {
    let first = chunk(json!({"tool_calls": [opening(r#"{"n":"#)]}), json!(""));
    assert_eq!(parse(&first).unwrap_err().kind, Kind::Passing);
    let reply = parse(&(first + &stream([json!({"tool_calls": [opening("1}")]})]))).unwrap();
    assert_eq!(reply.calls().next().unwrap().arguments, r#"{"n":1}"#);
}

#[test]
fn usage_after_the_finish_is_counted() {
    let body = chunk(json!({"content": "hi"}), json!("stop"))
        + r#"data: {"choices":[],"usage":{"prompt_tokens":61}}"#;
    let reply = parse(&body).unwrap();
    assert_eq!((reply.stop, reply.usage.unwrap().input), (Stop::Complete, 61));
}

#[test]
fn a_stream_that_ends_early_is_an_error() {
    let in_arguments = chunk(json!({"tool_calls": [opening(r#"{"command":"rm"#)]}), Value::Null);
    let in_text = chunk(json!({"content": "The fix is"}), Value::Null);
    for body in [in_arguments.clone() + "data: [DONE]\n\n", in_arguments, in_text] {
        assert_eq!(parse(&body).unwrap_err().kind, Kind::Passing);
    }
}

#[test]
fn an_error_behind_http_200_is_classified() {
    let json = r#"{"choices":null,"error_message":"maximum context length is 8192"}"#;
    for body in [json.to_owned(), format!("data: {json}\n\n"), json.replace(',', ",\n  ")] {
        let error = parse(&body).unwrap_err();
        assert_eq!(
            (error.kind, &*error.message),
            (Kind::Overflow, "maximum context length is 8192")
        );
    }
    let error = parse(r#"data: {"error":{"code":402,"message":"pay"}}"#).unwrap_err();
    assert_eq!(error.kind, Kind::Billing);
}

#[test]
fn done_alone_is_retried_and_suggests_an_overflow() {
    let kind = parse("data: [DONE]").unwrap_err().kind;
    assert!(kind.is_worth_retrying() && kind.advice().contains("overflowed"));
}

#[test]
fn characters_split_by_the_network_are_whole() {
    let body = "\u{feff}: hello\r\n".to_owned()
        + &stream([json!({"content": "你"})]).replace('\n', "\r\n");
    assert_eq!(parse(&body).unwrap().text(), "你");
}

#[test]
fn inline_thinking_is_reasoning_but_a_later_tag_is_text() {
    let blocks = |parts: &[&str]| {
        parse(&stream(parts.iter().map(|p| json!({"content": p})))).unwrap().blocks
    };
    let text = |text: &str| Block::Text { text: text.into() };
    let expected = [Block::Reasoning { text: "a".into() }, text("b")];
    assert_eq!(blocks(&["<thi", "nk>a</think>b"]), expected);
    assert_eq!(blocks(&["\n<think>a</", "think>\n\n", "b"]), expected);
    assert_eq!(blocks(&["Use <think>", " tags"]), [text("Use <think> tags")]);
    assert_eq!(blocks(&["<t"]), [text("<t")]);
}

#[test]
fn opaque_state_goes_back_to_its_issuer_alone() {
    let detail = |text, signature| json!({"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": text, "signature": signature}]});
    let mut call = opening("{}");
    call["extra_content"] = json!({"google": {"thought_signature": "g"}});
    let deltas = [
        detail("a", ""),
        detail("b", "sig"),
        json!({"reasoning_content": "r", "tool_calls": [call]}),
    ];
    let stored = serde_json::to_string(&Entry::Reply(parse(&stream(deltas)).unwrap())).unwrap();
    let entries = [Arc::new(serde_json::from_str(&stored).unwrap())];
    let sent_to =
        |issuer| request(&prefix(), &history::repair(&entries), &issuer)["messages"][2].clone();

    let own = sent_to(Issuer::default());
    assert_eq!(own["reasoning_details"], detail("ab", "sig")["reasoning_details"]);
    assert_eq!(own["reasoning_content"], "r");
    assert_eq!(own["tool_calls"][0]["extra_content"]["google"]["thought_signature"], "g");
    let foreign = sent_to(Issuer { model: "other".into(), ..Issuer::default() }).to_string();
    assert!(!foreign.contains("reasoning") && !foreign.contains("signature"), "{foreign}");
}

fn prefix() -> Prefix {
    Prefix { system: "system".into(), ..Prefix::default() }
}

fn any_entry() -> impl Strategy<Value = Entry> {
    let call = ("[a-c]", "[a-z. ]{0,3}", prop_oneof![Just("{}"), Just("{\"a"), Just("")]);
    let calls = prop::collection::btree_map("[a-c]", call, 0..3);
    let reply = ("[a ]{0,2}", calls, any::<bool>()).prop_map(|(text, calls, is_cut)| {
        let calls = calls.into_iter().map(|(id, (_, name, arguments))| {
            Block::Call(ToolCall { id, name, arguments: arguments.into(), opaque: None })
        });
        let stop = if is_cut { Stop::Cut } else { Stop::Complete };
        let blocks = [Block::Text { text }].into_iter().chain(calls).collect();
        Entry::Reply(Reply { blocks, stop, ..Reply::default() })
    });
    let result = "[a-d]".prop_map(|call_id| {
        Entry::ToolResult(ToolResult { call_id, millis: 0, output: ToolOutput::ok("done", "") })
    });
    let prompt = Just(Entry::Prompt(Prompt { text: "go".into(), attachments: vec![] }));
    prop_oneof![reply, result, prompt]
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn any_history_makes_a_valid_request(entries in prop::collection::vec(any_entry(), 0..12)) {
        let entries: Vec<_> = entries.into_iter().map(Arc::new).collect();
        let body = request(&prefix(), &history::repair(&entries), &Issuer::default());
        let mut waiting: Vec<Value> = Vec::new();
        for message in body["messages"].as_array().unwrap() {
            if message["role"] == "tool" {
                prop_assert_eq!(&waiting.remove(0), &message["tool_call_id"]);
                continue;
            }
            prop_assert!(waiting.is_empty());
            for call in message["tool_calls"].as_array().into_iter().flatten() {
                waiting.push(call["id"].clone());
                let arguments = call["function"]["arguments"].as_str().unwrap();
                prop_assert!(serde_json::from_str::<Value>(arguments).unwrap().is_object());
                prop_assert_ne!(&call["function"]["name"], "");
            }
            prop_assert!(!waiting.is_empty() || !message["content"].as_str().unwrap().trim().is_empty());
        }
        prop_assert!(waiting.is_empty());
    }
}
