//! What a guest of the gateway, or a webhook, can never do. A guest answers their own approvals, so
//! here a question would protect nothing.

use super::{Effect, Held, Policy, Verdict};
use crate::shell::{Confinement, Shell};

const OUTSIDE: &str = "would leave the sandbox";

impl Policy {
    pub(super) fn judge_for_guest(
        &self,
        effect: &Effect,
        shell: &Shell,
    ) -> anyhow::Result<Verdict> {
        let deny = |what: &str| Verdict::Deny(format!("it {what}, which only the owner may do"));
        if let Some(machine) = super::afar::machine_of(effect, shell) {
            return match machine.is_sealed() {
                true => self.judge_for_owner(effect, shell),
                false => Ok(deny(&format!("acts on {}", machine.label))),
            };
        } else if let Some(what) = self.trespass(effect) {
            return Ok(deny(&what));
        }
        Ok(match self.judge_for_owner(effect, shell)? {
            // Neither the owner's rules nor `approvals.mode: off` open the sandbox.
            Verdict::Allow(_) => Verdict::Allow(Confinement::Sandboxed),
            Verdict::Ask(Held { confinement: Confinement::Free, .. }) => deny(OUTSIDE),
            verdict => verdict,
        })
    }

    fn trespass(&self, effect: &Effect) -> Option<String> {
        let what = match effect {
            Effect::None | Effect::Fetches => return None,
            // A job runs with its maker's standing, and a webhook is nobody.
            Effect::Schedules { .. } if self.config.flags.via.visitor().is_some() => return None,
            Effect::Schedules { .. } => "changes a job",
            Effect::Reads(path) => {
                self.reading(path, false)?;
                "reads a private file"
            }
            Effect::Writes(paths) => {
                return paths.iter().find_map(|path| self.editing(path)).map(|it| it.reason);
            }
            Effect::Learns(_) => "changes what the agent has learned",
            Effect::Enters { .. } => "fetches from a private address",
            Effect::Calls { .. } => "calls an MCP server",
            Effect::Sends { to, .. } => {
                if self.config.flags.via.visitor().is_some_and(|visitor| visitor.address == *to) {
                    return None;
                }
                "writes to another chat"
            }
            Effect::Runs { wanted: Confinement::Free, .. } => OUTSIDE,
            Effect::Runs { .. } | Effect::Types { .. } => {
                return self
                    .sandbox
                    .lack()
                    .map(|lack| format!("runs a command without a sandbox ({lack})"));
            }
        };
        Some(what.to_owned())
    }
}
