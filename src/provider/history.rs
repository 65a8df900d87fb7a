//! The one place where a session's entries become a history that providers accept.

use std::sync::Arc;

use crate::protocol::{Entry, Prompt, Reply, ShellRun, Stop, ToolCall};

const NO_RESULT: &str = "Interrupted: the workbench stopped before this call had a result. \
    It may have run in part, so check before you repeat it.";
const GO_ON: &str = "<note>Go on.</note>";
const WAS_CUT: &str = "<note>Your last reply was stopped before its end.</note>";

#[derive(Debug)]
pub enum Message<'a> {
    /// All that was said between two replies. Some servers refuse two user messages in a row.
    User(Vec<String>),
    /// A reply, and exactly one result for each of its calls.
    Step(&'a Reply, Vec<(&'a ToolCall, &'a str)>),
}

pub fn repair(entries: &[Arc<Entry>]) -> Vec<Message<'_>> {
    let mut messages = Vec::new();
    for entry in entries {
        match &**entry {
            Entry::Prompt(prompt) => say(&mut messages, with_attachments(prompt)),
            Entry::Shell(run) => say(&mut messages, transcript(run)),
            Entry::Note(note) if note.text.is_empty() => {}
            Entry::Note(note) => say(&mut messages, format!("<note>\n{}\n</note>", note.text)),
            Entry::Reply(reply) => {
                let results: Vec<_> = reply.calls().map(|call| (call, NO_RESULT)).collect();
                if results.is_empty() && reply.text().trim().is_empty() {
                    continue;
                }
                if !is_reply_due(&messages) {
                    say(&mut messages, GO_ON.to_owned());
                }
                messages.push(Message::Step(reply, results));
                if matches!(reply.stop, Stop::Cut | Stop::Interrupted) {
                    say(&mut messages, WAS_CUT.to_owned());
                }
            }
            Entry::ToolResult(result) => {
                let step = messages.iter_mut().rev().find_map(|message| match message {
                    Message::Step(_, results) => Some(results),
                    Message::User(_) => None,
                });
                let mut slots = step.into_iter().flatten();
                if let Some((_, text)) = slots.find(|(call, _)| call.id == result.call_id) {
                    *text = &result.output.text;
                }
            }
            Entry::Prefix(_) | Entry::Notice(_) | Entry::Compaction(_) | Entry::Restoration => {}
        }
    }
    messages
}

/// An imported history can start with a reply, or have two in a row.
fn is_reply_due(messages: &[Message]) -> bool {
    match messages.last() {
        Some(Message::User(_)) => true,
        Some(Message::Step(_, results)) => !results.is_empty(),
        None => false,
    }
}

fn say(messages: &mut Vec<Message>, text: String) {
    match messages.last_mut() {
        Some(Message::User(parts)) => parts.push(text),
        _ => messages.push(Message::User(vec![text])),
    }
}

fn with_attachments(prompt: &Prompt) -> String {
    let attachments = prompt.attachments.iter().map(|attachment| {
        format!("\n\n<attached path={:?}>\n{}\n</attached>", attachment.label, attachment.text)
    });
    std::iter::once(prompt.text.clone()).chain(attachments).collect()
}

fn transcript(run: &ShellRun) -> String {
    format!("<note>\nThe user ran this command:\n$ {}\n{}\n</note>", run.command, run.output.text)
}
