//! What a front end is told of those that work for the agent.

use serde::{Deserialize, Serialize};

use super::{Outcome, Usage};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Subagent {
    /// That of its own session.
    pub id: String,
    /// That of the session which has started it.
    pub parent: String,
    /// 1 for one that the user's own session has started.
    pub depth: usize,
    pub goal: String,
    /// Its latest call: "read src/tide.rs".
    pub doing: String,
    pub calls: usize,
    /// Without what its own subagents have used.
    pub spent: Usage,
    /// `None` while it works.
    pub outcome: Option<Outcome>,
}

impl Subagent {
    /// Takes its place in a list that has each subagent below its parent.
    pub fn enter(self, tree: &mut Vec<Self>) {
        if let Some(known) = tree.iter_mut().find(|known| known.id == self.id) {
            return *known = self;
        }
        let below =
            tree.iter().position(|other| other.id == self.parent).map_or(tree.len(), |at| at + 1);
        let elders = tree[below..].iter().take_while(|other| other.depth >= self.depth).count();
        tree.insert(below + elders, self);
    }
}
