//! The one road of every tool call: parse, policy, checkpoint, run, checkpoint, mask, store, announce.

use std::time::Instant;

use anyhow::{Context as _, anyhow};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;

use super::Agent;
use super::repeats::Repeats;
use super::tracking::Tracking;
use crate::policy::{self, Effect, Verdict};
use crate::protocol::{
    Answer, Ask, Entry, Event, Events, Status, Stop, ToolCall, ToolOutput, ToolResult, ToolSpec,
};
use crate::session::EntryId;
use crate::tools::{Context, Definition, Invocation, Label};
use crate::{files, text};

const MAX_PARALLEL: usize = 16;

type Parsed = anyhow::Result<Box<dyn Invocation>>;

/// What every call of a step passes on its way.
struct Road<'a> {
    context: &'a Context,
    events: &'a Events,
    tracking: &'a Tracking,
    turn: Option<EntryId>,
}

impl Agent {
    /// Gives every call a result. Neighbouring reads run together, and all else runs in order.
    pub(super) async fn run_calls(
        &mut self,
        calls: &[ToolCall],
        stop: Stop,
        context: &Context,
        repeats: &mut Repeats,
    ) -> anyhow::Result<()> {
        let offered = self.session.prefix().map(|prefix| &prefix.tools[..]).unwrap_or_default();
        let parsed: Vec<_> = calls.iter().map(|call| (call, parse(call, stop, offered))).collect();
        let only_reads = |(_, parsed): &(_, Parsed)| {
            parsed.as_ref().is_ok_and(|tool| matches!(tool.effect(context), Effect::Reads(_)))
        };
        let (events, tracking) = (self.events.clone(), self.tracking.clone());
        let road =
            Road { context, events: &events, tracking: &tracking, turn: self.session.turn() };
        let mut visited = Vec::new();
        let mut waiting = parsed.into_iter().peekable();
        while let Some(first) = waiting.next() {
            let mut batch = vec![first];
            if only_reads(&batch[0]) {
                batch.extend(
                    std::iter::from_fn(|| waiting.next_if(only_reads)).take(MAX_PARALLEL - 1),
                );
            }
            let mut running: FuturesOrdered<_> =
                batch.into_iter().map(|(call, parsed)| travel(call, parsed, &road)).collect();
            while let Some((call, effect, mut result)) = running.next().await {
                repeats.observe(call, &effect, &mut result.output);
                log::info!("{} {:?} in {} ms", call.name, result.output.status, result.millis);
                self.record(Entry::ToolResult(result)).await?;
                visited.extend(match effect {
                    Effect::Reads(path) => vec![path],
                    Effect::Writes(paths) => paths,
                    Effect::Runs { folder, .. } => vec![folder, context.shell.folder()],
                    Effect::None | Effect::Types { .. } => Vec::new(),
                });
            }
        }
        for note in self.instructions.discover(&visited, &context.config, &self.events) {
            self.record(Entry::Note(note)).await?;
        }
        Ok(())
    }
}

fn parse(call: &ToolCall, stop: Stop, offered: &[ToolSpec]) -> Parsed {
    if stop != Stop::Complete {
        return Err(anyhow!(
            "your reply was cut off, so this call did not run; send less at a time"
        ));
    }
    let names: Vec<_> = offered.iter().map(|tool| tool.name.as_str()).collect();
    let tool = Definition::named(&call.name).filter(|_| names.contains(&&*call.name));
    let unknown =
        || format!("there is no tool `{}`; the tools are: {}", call.name, names.join(", "));
    tool.with_context(unknown)?.parse(&call.arguments).context("bad arguments")
}

async fn travel<'a>(
    call: &'a ToolCall,
    parsed: Parsed,
    &Road { context, events, tracking, turn }: &Road<'_>,
) -> (&'a ToolCall, Effect, ToolResult) {
    let effect = parsed.as_ref().map_or(Effect::None, |tool| tool.effect(context));
    let mut started = Instant::now();
    let output = async {
        let tool = parsed?;
        let refusal = permit(&*tool, &effect, context).await?;
        // Time spent waiting for a person is not the tool's.
        started = Instant::now();
        if let Some(refusal) = refusal {
            return Ok(refusal);
        }
        events.send(Event::ToolStarted { call_id: call.id.clone() });
        let Label { verb, subject } = Label::of(call);
        let label =
            format!("{verb} {}", text::headline(&context.config.secrets.mask(&subject), 200));
        // As a task of its own, a tool that panics fails alone.
        let run =
            async { tokio::spawn(tool.run(context.clone())).await.context("the tool crashed")? };
        Ok(match tracking.around(turn, label, &effect, context, run).await {
            Some((output, touched)) => ToolOutput { touched, ..output? },
            None => not_run(),
        })
    };
    let output = settle(output.await, context);
    (call, effect, ToolResult { call_id: call.id.clone(), millis: millis_since(started), output })
}

/// The result that stands in for the call's own, if it may not run.
async fn permit(
    tool: &dyn Invocation,
    effect: &Effect,
    context: &Context,
) -> anyhow::Result<Option<ToolOutput>> {
    let denied = |text: String| Ok(Some(ToolOutput::new(Status::Denied, text)));
    if context.cancel.is_cancelled() {
        return Ok(Some(not_run()));
    }
    let reason = match policy::judge(effect, &context.config, &context.project) {
        Verdict::Allow => return Ok(None),
        Verdict::Deny(reason) => return denied(format!("Denied: {reason}.")),
        Verdict::Ask(reason) if !context.asker.is_attended() => {
            return denied(format!(
                "Denied: {reason}, and nobody is here to approve that (--yolo would allow it)."
            ));
        }
        Verdict::Ask(reason) => reason,
    };
    let ask = match effect {
        Effect::Runs { command, folder } => {
            Ask::Command { command: command.clone(), folder: files::abbreviate(folder) }
        }
        Effect::Types { text, command } => {
            Ask::Input { text: text.clone(), command: command.clone() }
        }
        _ => Ask::Write { reason, diffs: tokio::task::block_in_place(|| tool.preview(context))? },
    };
    match context.asker.ask(ask, &context.cancel).await {
        Some(Answer::Allow) => Ok(None),
        Some(Answer::Deny) => denied("Denied by the user.".to_owned()),
        Some(Answer::Text(advice)) => denied(format!("Denied by the user, who says: {advice}")),
        None => Ok(Some(not_run())),
    }
}

fn not_run() -> ToolOutput {
    ToolOutput::new(Status::Interrupted, "Not run: the user interrupted.")
}

/// Turns an error into a result that the model can act on, and masks our keys.
pub(super) fn settle(output: anyhow::Result<ToolOutput>, context: &Context) -> ToolOutput {
    let mut output =
        output.unwrap_or_else(|error| ToolOutput::new(Status::Failed, format!("Error: {error:#}")));
    context.config.secrets.mask_in_place(&mut output.text);
    context.config.secrets.mask_in_place(&mut output.summary);
    output
}

pub(super) fn millis_since(start: Instant) -> u64 {
    start.elapsed().as_millis() as u64
}
