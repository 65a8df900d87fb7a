//! What keys do, from `keymaps/`. Hints, the palette and help all read it.

use std::collections::HashMap;

use anyhow::Context as _;
use crokey::KeyCombination;
use crossterm::event::KeyEvent;
use serde::Deserialize;
use strum::{EnumMessage, VariantArray};

/// A part of the screen with keys of its own. The doc comments are headings in help.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize, EnumMessage, VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum Context {
    /// Everywhere
    Global,
    /// Conversation
    Chat,
    /// Composer
    Composer,
    /// Review
    Review,
    /// Sessions
    Sessions,
    /// Finding in the conversation
    Find,
    /// Rollback
    Rollback,
    /// Approvals
    Approval,
    /// Editing text
    Text,
    /// Lists
    Menu,
    /// Help
    Pager,
}

/// The doc comments are what help and the palette say.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, EnumMessage)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Show the commands and the keys
    Help,
    /// Open the palette
    Palette,
    /// Show the conversation
    Chat,
    /// Review the changes
    Review,
    /// Browse the sessions
    Sessions,
    /// Close what is open, or stop the agent
    Cancel,
    /// Stop the agent, or clear the draft; twice quits
    Interrupt,
    /// Redraw the screen
    Redraw,
    /// Suspend to the shell
    Suspend,

    /// Page up
    PageUp,
    /// Page down
    PageDown,
    /// Scroll up
    ScrollUp,
    /// Scroll down
    ScrollDown,
    /// Go to the start
    Top,
    /// Go to the end
    Bottom,
    /// Unfold or fold reasoning and tool output
    Unfold,
    /// Show or hide the side pane
    SidePane,
    /// Type into a running command
    Attach,
    /// Find in the conversation
    Find,

    /// This project's sessions, or all
    AllProjects,
    /// Go on in a copy
    Fork,
    /// Rename
    Rename,
    /// Save as Markdown
    Export,
    /// Delete; in a list, remove
    Remove,

    /// Send, or choose
    Submit,
    /// Add a line
    Newline,
    /// Complete, or move to a waiting prompt
    Complete,
    /// Search what you have sent
    SearchHistory,
    /// Edit the draft in $EDITOR
    Editor,
    /// Open a folded paste
    OpenPaste,
    /// Delete forwards; quit if the draft is empty
    DeleteOrQuit,

    /// Next hunk
    NextHunk,
    /// Previous hunk
    PreviousHunk,
    /// Next file
    NextFile,
    /// Previous file
    PreviousFile,
    /// Show more unchanged lines
    Expand,
    /// Show the whole file, or only its hunks
    ExpandAll,
    /// Side by side, or unified
    Split,
    /// Choose a turn, the session, or git
    Scope,
    /// Search the diffs and the names
    Search,
    /// Next match
    NextMatch,
    /// Previous match
    PreviousMatch,
    /// Mark the file as reviewed, and go on
    MarkReviewed,
    /// Start or drop a range of lines
    Select,
    /// Comment on the line or the range
    Comment,
    /// Send all comments to the agent
    SendComments,
    /// Revert the hunk
    RevertHunk,
    /// Revert the file
    RevertFile,
    /// Go back to before a turn or a step
    Timeline,
    /// Open the line in $EDITOR
    OpenInEditor,
    /// Save as a patch
    SavePatch,
    /// Read the files again
    Reload,
    /// Tick or untick the file
    Tick,
    /// Files, conversation or both
    NextExtent,
    /// The same, backwards
    PreviousExtent,

    /// Allow it once
    Allow,
    /// Allow it for this session
    AllowForSession,
    /// Allow it always, in this project
    AllowAlways,
    /// Deny it
    Deny,

    /// Left
    Left,
    /// Right
    Right,
    /// Up; in the composer, a waiting message or an earlier input
    Up,
    /// Down
    Down,
    /// A word left
    WordLeft,
    /// A word right
    WordRight,
    /// Start of the line
    LineStart,
    /// End of the line
    LineEnd,
    /// Delete backwards
    DeleteLeft,
    /// Delete forwards
    DeleteRight,
    /// Cut the word before
    CutWordLeft,
    /// Cut the word after
    CutWordRight,
    /// Cut to the start of the line
    CutToStart,
    /// Cut to the end of the line
    CutToEnd,
    /// Paste what was cut
    PasteCut,
    /// Undo
    Undo,
    /// Redo
    Redo,
}

impl Context {
    pub fn title(self) -> &'static str {
        self.get_documentation().unwrap_or_default()
    }
}

impl Action {
    pub fn help(self) -> &'static str {
        self.get_documentation().unwrap_or_default()
    }
}

struct Binding {
    key: KeyCombination,
    name: String,
    action: Action,
}

pub struct Keymap(HashMap<Context, Vec<Binding>>);

impl Keymap {
    pub fn built_in() -> anyhow::Result<Self> {
        let file: HashMap<Context, yaml_serde::Mapping> =
            yaml_serde::from_str(include_str!("../../keymaps/default.yaml"))?;
        let bind = |(key, action)| {
            let name: String = yaml_serde::from_value(key)?;
            let key = crokey::parse(&name.replace('+', "-"))?.normalized();
            let action = yaml_serde::from_value(action).with_context(|| name.clone())?;
            anyhow::Ok(Binding { key, name, action })
        };
        let contexts = file.into_iter().map(|(context, keys)| {
            Ok((context, keys.into_iter().map(bind).collect::<anyhow::Result<_>>()?))
        });
        contexts.collect::<anyhow::Result<_>>().map(Self)
    }

    /// The first of these contexts that binds the key decides.
    pub fn action(&self, contexts: &[Context], key: KeyEvent) -> Option<Action> {
        let key = KeyCombination::from(key);
        let mut bindings = contexts.iter().flat_map(|&context| self.bindings(context));
        bindings.find(|binding| binding.key == key).map(|binding| binding.action)
    }

    pub fn keys(&self, context: Context, action: Action) -> impl Iterator<Item = &str> {
        let bound = self.bindings(context).iter().filter(move |binding| binding.action == action);
        bound.map(|binding| binding.name.as_str())
    }

    pub fn key(&self, context: Context, action: Action) -> Option<&str> {
        self.keys(context, action).next()
    }

    /// A context's actions, each once, in the order of the file.
    pub fn actions(&self, context: Context) -> Vec<Action> {
        let mut actions = Vec::new();
        for binding in self.bindings(context) {
            if !actions.contains(&binding.action) {
                actions.push(binding.action);
            }
        }
        actions
    }

    fn bindings(&self, context: Context) -> &[Binding] {
        self.0.get(&context).map_or(&[], Vec::as_slice)
    }
}
