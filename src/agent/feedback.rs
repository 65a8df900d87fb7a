//! Runs the project's checks around an edit, each as a call of its own.

use std::path::PathBuf;

use futures_util::future::BoxFuture;
use serde_json::json;

use super::road::Road;
use crate::protocol::{Status, ToolCall, ToolOutput};
use crate::text;
use crate::tools::Context;
use crate::tools::diagnostics::{Check, new_lines};

const LINES_TOLD: usize = 40;
const LINE_CHARS: usize = 400;

/// A check with what it printed before the edit, or why it did not run.
pub struct Baseline(Check, Result<String, String>);

impl Road {
    pub async fn baselines(&self, paths: &[PathBuf], context: &Context) -> Vec<Baseline> {
        let mut baselines = Vec::new();
        for check in Check::all_for(paths, context) {
            let known = context.baselines.0.lock().get(&check.command).cloned();
            let printed = match known {
                _ if check.file.as_ref().is_some_and(|file| !file.exists()) => Ok(String::new()),
                Some(printed) => Ok(printed),
                None => self.check(&check, context).await,
            };
            baselines.push(Baseline(check, printed));
        }
        baselines
    }

    pub async fn add_findings(
        &self,
        baselines: Vec<Baseline>,
        output: &mut ToolOutput,
        context: &Context,
    ) {
        for Baseline(check, before) in baselines {
            if output.diffs.is_empty() || check.file.as_ref().is_some_and(|file| !file.exists()) {
                continue;
            }
            let compare = async {
                let (before, after) = (before?, self.check(&check, context).await?);
                let new = new_lines(&before, &after);
                let told = new
                    .iter()
                    .take(LINES_TOLD)
                    .map(|line| format!("\n{}", text::clip(line, LINE_CHARS)));
                let more = new
                    .len()
                    .checked_sub(LINES_TOLD + 1)
                    .map(|more| format!("\nand {} more", more + 1));
                Ok::<String, String>(told.chain(more).collect())
            };
            match compare.await {
                Ok(lines) if lines.is_empty() => {}
                Ok(lines) => output.add_finding(format!("New from `{}`:{lines}", check.command)),
                Err(_) if context.cancel.is_cancelled() => {}
                Err(why) => {
                    output.add_finding(format!("The check `{}` did not run: {why}", check.command))
                }
            }
        }
    }

    fn check<'a>(
        &'a self,
        check: &'a Check,
        context: &'a Context,
    ) -> BoxFuture<'a, Result<String, String>> {
        Box::pin(async {
            let call = ToolCall::own("terminal", &json!({"command": check.command}));
            let output = self.travel(&call, Ok(Box::new(check.clone())), context).await.1.output;
            if output.status != Status::Ok {
                return Err(text::last_lines(&output.text, 2).to_owned());
            }
            context.baselines.0.lock().insert(check.command.clone(), output.text.clone());
            Ok(output.text)
        })
    }
}
