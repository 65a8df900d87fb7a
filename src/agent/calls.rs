//! The one road of every tool call: parse, policy, checkpoint, run, checkpoint, mask, store, announce.

use std::time::Instant;

use anyhow::{Context as _, anyhow};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use serde_json::json;
use tokio::task::block_in_place;

use super::repeats::Repeats;
use super::tracking::Tracking;
use super::{Agent, approval};
use crate::aside::Aside;
use crate::config::HookEvent;
use crate::policy::{Effect, Held};
use crate::protocol::{
    ApprovalMode, Entry, Event, Status, Stop, ToolCall, ToolOutput, ToolResult, ToolSpec,
};
use crate::session::EntryId;
use crate::shell::Confinement;
use crate::text;
use crate::tools::{Context, Definition, Invocation, Label};

const MAX_PARALLEL: usize = 16;
const SANDBOX_HINT: &str = "\n[If the sandbox caused a refusal above, use `outside_sandbox`.]";

type Parsed = anyhow::Result<Box<dyn Invocation>>;

/// What every call of a step passes on its way.
struct Road<'a> {
    context: &'a Context,
    aside: &'a Aside,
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
        let (aside, tracking) = (self.aside.clone(), self.tracking.clone());
        let road = Road { context, aside: &aside, tracking: &tracking, turn: self.session.turn() };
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
                    Effect::None | Effect::Types { .. } | Effect::Learns(_) => Vec::new(),
                });
            }
        }
        for note in self.instructions.discover(&visited, &context.config, &self.events) {
            self.record(Entry::Note(note)).await?;
        }
        Ok(())
    }

    /// For a call that no reply has made, and whose result is not stored.
    pub(super) async fn run_call(&self, call: &ToolCall, context: &Context) -> ToolOutput {
        let offered = self.session.prefix().map(|prefix| &prefix.tools[..]).unwrap_or_default();
        let road = Road {
            context,
            aside: &self.aside,
            tracking: &self.tracking,
            turn: self.session.turn(),
        };
        travel(call, parse(call, Stop::Complete, offered), &road).await.2.output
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
    road: &Road<'_>,
) -> (&'a ToolCall, Effect, ToolResult) {
    let context = road.context;
    let effect = parsed.as_ref().map_or(Effect::None, |tool| tool.effect(context));
    let mut started = Instant::now();
    let output = async {
        let (tool, folder) = (parsed?, context.shell.folder());
        let permit = approval::permit(call, &*tool, &effect, road.aside, context).await?;
        // Time spent waiting for a person is not the tool's.
        started = Instant::now();
        let mut output = match permit {
            Ok(confinement) => road.run(call, &*tool, &effect, confinement).await?,
            Err(refusal) => return Ok(refusal),
        };
        if let Effect::Runs { command, folder: place, .. } = &effect
            && permit == Ok(Confinement::Sandboxed)
            && context.shell.sandbox.may_have_stopped(&output.text)
        {
            if output.status != Status::Failed {
                // A pipe such as `2>&1 | tail` hides the failure's status.
                output.text.extend(command.contains("2>&1").then_some(SANDBOX_HINT));
                return Ok(output);
            }
            let after = context.shell.folder();
            let outside = Effect::Runs {
                command: command.clone(),
                folder: place.clone(),
                wanted: Confinement::Free,
            };
            context.shell.return_to(folder);
            match approval::permit_outside(&*tool, &outside, context).await? {
                Ok(confinement) => {
                    started = Instant::now();
                    output = road.run(call, &*tool, &outside, confinement).await?;
                }
                Err(refusal) => {
                    context.shell.return_to(after);
                    output.text += &format!(
                        "\n[The sandbox may have stopped this. Running it outside: {}]",
                        refusal.text
                    );
                }
            }
        }
        Ok(output)
    };
    let (output, millis) = (settle(output.await, context), millis_since(started));
    if output.status != Status::Denied {
        let extra = || json!({"tool_call_id": call.id, "result": output.text, "status": output.status, "duration_ms": millis});
        context.hooks.fire(HookEvent::PostToolCall, Some(call), extra, &context.cancel).await;
    }
    (call, effect, ToolResult { call_id: call.id.clone(), millis, output })
}

impl Road<'_> {
    /// Runs a call that has been permitted, between two checkpoints.
    async fn run(
        &self,
        call: &ToolCall,
        tool: &dyn Invocation,
        effect: &Effect,
        confinement: Confinement,
    ) -> anyhow::Result<ToolOutput> {
        let &Self { context, aside, tracking, turn } = self;
        aside.events.send(Event::ToolStarted { call_id: call.id.clone() });
        let Label { verb, subject } = Label::of(call);
        let label =
            format!("{verb} {}", text::headline(&context.config.secrets.mask(&subject), 200));
        let run = async |is_covered: bool| {
            if !is_covered && context.policy.mode() != ApprovalMode::Off {
                let held = Held {
                    reason: "it cannot be taken back".to_owned(),
                    rules: Vec::new(),
                    is_grave: true,
                    confinement,
                };
                if let Err(refusal) = approval::ask(held, tool, effect, context).await? {
                    return Ok(refusal);
                }
            }
            if matches!(effect, Effect::Runs { .. }) {
                block_in_place(|| tracking.git.start(&context.project));
            }
            let own = Definition::named(&call.name)
                .context("the tool is gone")?
                .parse(&call.arguments)?;
            // As a task of its own, a tool that panics fails alone.
            let output = tokio::spawn(own.run(Context { confinement, ..context.clone() }))
                .await
                .context("the tool crashed")?;
            tracking.report_git(context);
            output
        };
        Ok(match tracking.around(turn, label, effect, context, run).await {
            Some((output, touched)) => ToolOutput { touched, ..output? },
            None => approval::not_run(),
        })
    }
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
