//! What the names in `-t`, `toolsets` and `platform_toolsets` select.

use super::{Definition, TOOLS};
use crate::config::Toolsets;

const EVERYTHING: [&str; 2] = ["all", "*"];
const USUAL: &str = "hermes-cli";
/// It costs several answers for one.
const OFF_UNLESS_NAMED: &str = "moa";
/// Each with its toolsets and tools.
const GROUPS: [(&str, &[&str]); 3] = [
    ("search", &["web_search"]),
    ("safe", &["web", "vision", "image_gen"]),
    ("debugging", &["terminal", "file", "web"]),
];

pub fn is_on(Toolsets { enabled, disabled }: &Toolsets, tool: &Definition) -> bool {
    let any = |names: &[String]| names.iter().any(|name| selects(name, tool));
    any(enabled) && !any(disabled)
}

pub fn selects(name: &str, tool: &Definition) -> bool {
    let name = name.to_lowercase();
    match GROUPS.iter().find(|(group, _)| *group == name) {
        Some((_, members)) => {
            members.contains(&tool.toolset) || members.contains(&&*tool.spec.name)
        }
        None if name == USUAL => tool.toolset != OFF_UNLESS_NAMED,
        None => name == tool.toolset || EVERYTHING.contains(&&*name),
    }
}

pub fn names() -> Vec<&'static str> {
    let own = TOOLS.iter().map(|tool| tool.toolset);
    let mut names: Vec<_> = own.chain(GROUPS.map(|(name, _)| name)).chain([USUAL]).collect();
    names.dedup();
    names
}

pub fn is_known(name: &str) -> bool {
    TOOLS.iter().any(|tool| selects(name, tool))
}

/// Whether any of these names selects the tool with that name.
pub fn include(names: &[String], tool: &str) -> bool {
    Definition::named(tool).is_some_and(|tool| names.iter().any(|name| selects(name, tool)))
}
