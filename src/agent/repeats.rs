//! Notices a model that keeps making the same failing call.

use std::collections::HashMap;

use crate::policy::Effect;
use crate::protocol::{Status, ToolCall, ToolOutput};

const GIVE_UP_AT: u32 = 5;

/// Failures by tool and arguments, since the last call that may have changed anything.
#[derive(Default)]
pub struct Repeats(HashMap<(String, String), u32>);

impl Repeats {
    /// Adds a warning to the output of a call that has failed before.
    pub fn observe(&mut self, call: &ToolCall, effect: &Effect, output: &mut ToolOutput) {
        match (output.status, effect) {
            (Status::Ok, Effect::Reads(_) | Effect::None) | (Status::Interrupted, _) => {}
            // Rerunning a test after an edit is progress, and no repeat.
            (Status::Ok, _) => self.0.clear(),
            (Status::Failed | Status::Denied, _) => {
                let parsed = serde_json::from_str::<serde_json::Value>(&call.arguments);
                let arguments = parsed.map_or(call.arguments.clone(), |mut value| {
                    value.sort_all_objects();
                    value.to_string()
                });
                let count = self.0.entry((call.name.clone(), arguments)).or_default();
                *count += 1;
                if *count > 1 {
                    output.text += &format!(
                        "\n[This same call has now failed {count} times. Change your approach, or \
                         tell the user what is in the way.]"
                    );
                }
            }
        }
    }

    /// The tool of a call that has failed so often that the turn should end.
    pub fn hopeless(&self) -> Option<&str> {
        self.0.iter().find(|(_, count)| **count >= GIVE_UP_AT).map(|((tool, _), _)| tool.as_str())
    }
}
