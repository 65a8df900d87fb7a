//! The gateway's HTTP API.

use std::io::Write;

use serde_json::Value;

use crate::support::{Answer, Bench, Gateway, Reply, eventually, json, process_state, request, run, say};
use crate::{assert_has, assert_lacks};

const API_KEY: &str = "api-key-of-the-tests";
const BEARER: (&str, &str) = ("authorization", "Bearer api-key-of-the-tests");

fn serving(variables: &str) -> (Bench, Gateway, String) {
    let bench = Bench::new();
    bench.set_variables(&format!("API_SERVER_ENABLED=true\nAPI_SERVER_KEY={API_KEY}\nAPI_SERVER_PORT=0\nMESSAGING_CWD=~/tide\n{variables}"));
    let gateway = bench.gateway();
    let url = gateway.url("API server");
    (bench, gateway, url)
}

/// The texts are the user's and the assistant's by turns.
fn chat(url: &str, headers: &[(&str, &str)], texts: &[&str]) -> Answer {
    let messages = texts.iter().zip(["user", "assistant"].iter().cycle()).map(|(text, role)| json!({"role": role, "content": text}));
    let body = json!({"model": "any", "messages": Value::from_iter(messages)}).to_string();
    request(&format!("{url}/v1/chat/completions"), &[headers, &[BEARER]].concat(), &body)
}

#[test]
fn it_does_not_start_without_a_key() {
    for key in ["", "short"] {
        let bench = Bench::new();
        bench.set_variables(&format!("API_SERVER_ENABLED=true\nAPI_SERVER_PORT=0\nAPI_SERVER_KEY={key}"));
        assert_has!(bench.hermes(&["gateway"]).failure(), "needs API_SERVER_KEY");
    }
}

#[test]
fn what_is_refused_has_openais_shape_and_reaches_no_model() {
    let (bench, _gateway, url) = serving("API_SERVER_CORS_ORIGINS=https://ui.example");
    assert_has!(url, "127.0.0.1");
    let (good, huge) = (r#"{"messages": [{"role": "user", "content": "go"}]}"#, " ".repeat((32 << 20) + 1));
    let image = |url| json!({"input": [{"role": "user", "content": [{"type": "input_image", "image_url": url}]}]}).to_string();
    let cases: [(&str, &[_], &str, u16); 11] = [
        ("responses", &[BEARER], r#"{"input": [{"role": "user", "content": "go"}, {"type": "function_call_output"}]}"#, 400),
        ("chat/completions", &[], good, 401),
        ("models", &[("authorization", "Bearer wrong")], "", 401),
        ("chat/completions", &[BEARER, ("origin", "https://other.example")], good, 403),
        ("nothing", &[BEARER], "", 404),
        ("chat/completions", &[BEARER], "{", 400),
        ("chat/completions", &[BEARER], r#"{"messages": []}"#, 400),
        ("chat/completions", &[BEARER], &huge, 413),
        ("responses", &[BEARER], r#"{"input": "go", "previous_response_id": "resp_0"}"#, 404),
        ("responses", &[BEARER], &image("data:image/png;base64,AAAA".to_owned()), 400),
        ("responses", &[BEARER], &image(format!("{}/a.png", bench.model.origin())), 400),
    ];
    for (path, headers, body, status) in cases {
        let answer = request(&format!("{url}/v1/{path}"), headers, body);
        assert_eq!((answer.status, &answer.json()["error"]["type"]), (status, &json!("invalid_request_error")), "{}", answer.text);
        assert!(!answer.headers.contains_key("access-control-allow-origin"));
    }
    assert!(bench.model.requests().is_empty());
    assert_eq!(request(&format!("{url}/health"), &[], "").json()["status"], "ok");
    let allowed = request(&format!("{url}/v1/models"), &[BEARER, ("origin", "https://ui.example")], "");
    assert_eq!(allowed.headers["access-control-allow-origin"], "https://ui.example");
}

#[test]
fn a_session_goes_on_by_its_header_or_by_its_history_and_branches_for_another_try() {
    let (bench, _gateway, url) = serving("");
    let session = |answer: Answer| answer.headers["x-hermes-session-id"].to_str().unwrap().to_owned();
    let terminals = bench.session_in("", "private", "Quite.");
    bench.model.script([run("echo tide")]);
    let first = session(chat(&url, &[], &["one"]));
    assert_eq!(session(chat(&url, &[], &["one", "Done.", "two"])), first);
    assert_ne!(session(chat(&url, &[], &["one", "Done.", "deux"])), first);
    assert_eq!((bench.model.last().said_by("user").len(), bench.model.results().len()), (2, 1));
    chat(&url, &[("x-hermes-session-id", &first)], &["three"]);
    assert_has!(bench.model.last().said_by("user").concat(), "one", "two", "three");
    for name in ["my own name", &terminals] {
        let [a, b] = ["a", "b"].map(|text| session(chat(&url, &[("x-hermes-session-id", name)], &[text])));
        assert!(a == b && a != terminals && bench.model.last().said_by("user") == ["a", "b"]);
    }
    chat(&url, &[], &["elsewhere", "An answer.", "and @../.hermes/config.yaml?"]);
    assert_eq!(bench.model.last().said_by("assistant"), ["An answer."]);
    assert_lacks!(bench.model.last().body.to_string(), "base_url");
}

#[test]
fn a_failure_is_an_error_and_never_half_an_answer() {
    let (bench, _gateway, url) = serving("");
    bench.model.script([Reply::error(400, "No such model"), say("Hal").cut()]);
    let answer = chat(&url, &[], &["go"]);
    assert_eq!((answer.status, answer.headers["x-should-retry"].to_str().unwrap()), (502, "false"));
    assert_has!(answer.text, "No such model");
    assert!(answer.headers.contains_key("x-hermes-session-id"));
    let stream = request(&format!("{url}/v1/responses"), &[BEARER], r#"{"input": "go", "stream": true}"#).text;
    assert_has!(stream, "response.failed");
    assert_lacks!(stream, "Done.", "response.completed");
}

#[test]
fn a_client_that_hangs_up_cancels_its_turn() {
    let (bench, _gateway, url) = serving("");
    for is_streamed in [false, true] {
        bench.model.script([run(&format!("echo $$ > {is_streamed}; sleep 100"))]);
        let body = json!({"input": "go", "stream": is_streamed}).to_string();
        let mut client = std::net::TcpStream::connect(url.trim_start_matches("http://")).unwrap();
        write!(client, "POST /v1/responses HTTP/1.1\r\nauthorization: {}\r\ncontent-length: {}\r\n\r\n{body}", BEARER.1, body.len()).unwrap();
        let pid = bench.await_line(&is_streamed.to_string());
        drop(client);
        assert!(eventually(|| process_state(&pid).is_none()));
    }
    assert_eq!(bench.model.requests().len(), 2);
}

#[test]
#[ignore = "needs OpenAI's client for Python, in the interpreter that PEER_PYTHON names"]
fn openais_own_client_works_on_both_endpoints() {
    let (bench, _gateway, url) = serving("");
    bench.write("chart.png", crate::images::png(4, 4));
    bench.model.respond(|request| {
        let body = request.body.to_string();
        let facts = (request.said_by("user").len(), body.matches("data:image/png").count(), body.contains("Speak of tides"));
        Some(say("Messages, images, instructions: ").say(&format!("{facts:?}")))
    });
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/openai_client.py");
    let output = bench.program(std::env::var("PEER_PYTHON").unwrap()).args([script, &format!("{url}/v1"), API_KEY]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(bench.model.requests().len(), 5);
}
