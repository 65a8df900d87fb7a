//! A scripted Chat Completions server. Like hosted ones, it rejects a history that is not valid.

use std::collections::{HashSet, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use serde_json::{Value, json};

#[derive(Default)]
pub struct Reply {
    deltas: Vec<Value>,
    calls: usize,
    /// Sent instead of a stream: the status, further headers and the body.
    raw: Option<(u16, String, String)>,
    /// More text, for as long as the test holds the sender.
    live: Option<mpsc::Receiver<String>>,
    is_cut: bool,
    usage: Option<Value>,
    hook: Option<Box<dyn FnOnce() + Send>>,
}

pub fn say(text: &str) -> Reply {
    Reply::default().say(text)
}

pub fn call(name: &str, arguments: Value) -> Reply {
    Reply::default().call(name, arguments)
}

pub fn run(command: &str) -> Reply {
    call("terminal", json!({"command": command}))
}

pub fn replace(path: &str, old: &str, new: &str) -> Reply {
    call("patch", json!({"path": path, "old_string": old, "new_string": new}))
}

pub fn write(path: &str, content: &str) -> Reply {
    call("write_file", json!({"path": path, "content": content}))
}

pub fn read(path: &str) -> Reply {
    call("read_file", json!({"path": path}))
}

impl Reply {
    pub fn raw(status: u16, headers: &str, body: &str) -> Self {
        Self { raw: Some((status, headers.to_owned(), body.to_owned())), ..Self::default() }
    }

    pub fn delta(mut self, delta: Value) -> Self {
        self.deltas.push(delta);
        self
    }

    pub fn say(self, text: &str) -> Self {
        self.delta(json!({"content": text}))
    }

    pub fn call(self, name: &str, arguments: Value) -> Self {
        self.call_with(name, &arguments.to_string())
    }

    /// Every step uses the same ids, as some servers do.
    pub fn call_with(mut self, name: &str, arguments: &str) -> Self {
        self.calls += 1;
        let function = json!({"name": name, "arguments": arguments});
        let call = json!({"index": self.calls - 1, "id": format!("c{}", self.calls), "function": function});
        self.delta(json!({"tool_calls": [call]}))
    }

    pub fn live(self) -> (Self, mpsc::Sender<String>) {
        let (sender, live) = mpsc::channel();
        (Self { live: Some(live), ..self }, sender)
    }

    /// Drops the connection before the stream's end.
    pub fn cut(self) -> Self {
        Self { is_cut: true, ..self }
    }

    pub fn usage(self, usage: Value) -> Self {
        Self { usage: Some(usage), ..self }
    }

    /// Runs when the request has arrived, before any reply.
    pub fn after(self, hook: impl FnOnce() + Send + 'static) -> Self {
        Self { hook: Some(Box::new(hook)), ..self }
    }

    fn send(self, mut to: TcpStream) -> io::Result<()> {
        self.hook.into_iter().for_each(|hook| hook());
        if let Some((status, headers, body)) = self.raw {
            return write!(to, "HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}\r\n{body}");
        }
        write!(
            to,
            "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n"
        )?;
        let mut send = |payload: Value| to.write_all(format!("data: {payload}\n\n").as_bytes());
        let live = self.live.into_iter().flatten().map(|text| json!({"content": text}));
        for delta in self.deltas.into_iter().chain(live) {
            send(json!({"choices": [{"delta": delta}]}))?;
        }
        if self.is_cut {
            return Ok(());
        }
        send(json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}))?;
        let usual = json!({"prompt_tokens": 24_000, "completion_tokens": 10});
        send(json!({"choices": [], "usage": self.usage.unwrap_or(usual)}))?;
        to.write_all(b"data: [DONE]\n\n")
    }
}

#[derive(Clone)]
pub struct Request {
    pub head: String,
    pub body: Value,
}

impl Request {
    pub fn messages(&self) -> &[Value] {
        self.body["messages"].as_array().unwrap()
    }

    pub fn said_by(&self, role: &str) -> Vec<String> {
        let messages = self.messages().iter().filter(|message| message["role"] == role);
        messages.map(|message| message["content"].as_str().unwrap_or_default().to_owned()).collect()
    }

    /// By a tokenizer that is less thrifty than the workbench's estimate.
    pub fn tokens(&self) -> usize {
        self.body.to_string().len() / 3
    }

    pub fn tools(&self) -> Vec<&str> {
        let tools = self.body["tools"].as_array().into_iter().flatten();
        tools.map(|tool| tool["function"]["name"].as_str().unwrap()).collect()
    }

    fn fault(&self) -> Option<&'static str> {
        let (mut waiting, mut ids, mut previous) = (HashSet::new(), HashSet::new(), "");
        for message in self.messages() {
            let role = message["role"].as_str().unwrap();
            let calls = message["tool_calls"].as_array().map_or(&[][..], Vec::as_slice);
            match role {
                "tool" if waiting.remove(&message["tool_call_id"]) => {}
                "tool" => return Some("a result answers no call"),
                _ if !waiting.is_empty() => return Some("a call has no result"),
                _ if role == previous => return Some("one role speaks twice in a row"),
                _ if calls.is_empty() && message["content"].as_str().is_none_or(str::is_empty) => {
                    return Some("a message is empty");
                }
                _ => waiting.extend(calls.iter().map(|call| &call["id"])),
            }
            for call in calls {
                let arguments = call["function"]["arguments"].as_str().unwrap();
                if !ids.insert(&call["id"]) || serde_json::from_str::<Value>(arguments).is_err() {
                    return Some("a call has a used id, or arguments that are not JSON");
                }
            }
            previous = role;
        }
        (!waiting.is_empty() || previous == "assistant").then_some("nothing is left to reply to")
    }
}

#[derive(Default)]
struct State {
    script: VecDeque<Reply>,
    requests: Vec<Request>,
    responder: Option<Responder>,
    window: Option<usize>,
}

type Responder = Box<dyn FnMut(&Request) -> Option<Reply> + Send>;

pub struct Model {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Model {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = shared.clone();
                // An interrupted client hangs up, which is no fault.
                std::thread::spawn(move || serve(stream, &state).is_ok());
            }
        });
        Self { url, state }
    }

    /// Once the script has run out, every reply is "Done."
    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        self.state.lock().script.extend(replies);
    }

    /// It is asked before the script.
    pub fn respond(&self, responder: impl FnMut(&Request) -> Option<Reply> + Send + 'static) {
        self.state.lock().responder = Some(Box::new(responder));
    }

    /// Counts each request's tokens, and refuses one that has more than this.
    pub fn set_window(&self, tokens: usize) {
        self.state.lock().window = Some(tokens);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().requests.clone()
    }

    pub fn last(&self) -> Request {
        self.requests().pop().expect("no request came")
    }

    /// The tool results in the last request.
    pub fn results(&self) -> Vec<String> {
        self.last().said_by("tool")
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            for request in self.requests() {
                assert_eq!(request.fault(), None, "{:#}", request.body["messages"]);
            }
        }
    }
}

fn serve(stream: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut reader, mut head) = (BufReader::new(&stream), String::new());
    while reader.read_line(&mut head)? > 2 {}
    if head.starts_with("GET /v1/models ") {
        return Reply::raw(200, "", r#"{"data": [{"id": "big"}, {"id": "small"}]}"#).send(stream);
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let request =
        Request { body: serde_json::from_reader(reader.take(length.unwrap_or(0)))?, head };
    let mut state = state.lock();
    let reply = match request.fault() {
        Some(fault) => Reply::raw(400, "", fault),
        None if state.window.is_some_and(|window| request.tokens() > window) => {
            Reply::raw(400, "", r#"{"error": {"code": "context_length_exceeded"}}"#)
        }
        None => {
            let responded = state.responder.as_mut().and_then(|respond| respond(&request));
            responded.or_else(|| state.script.pop_front()).unwrap_or_else(|| say("Done."))
        }
    };
    let counted =
        state.window.map(|_| json!({"prompt_tokens": request.tokens(), "completion_tokens": 10}));
    let reply = Reply { usage: reply.usage.or(counted), ..reply };
    state.requests.push(request);
    drop(state);
    reply.send(stream)
}
