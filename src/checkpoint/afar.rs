//! The files that the edit tools touch on another machine. Its folders are not recorded.

use std::path::Path;

use anyhow::Context;

use super::ledger::Change;
use super::state::{Gap, Id, Inode, State};
use super::{Checkpoints, objects};
use crate::remote::{Disk, Machine, Node};

impl State {
    /// A machine that cannot be reached is an error, and says nothing of its files.
    pub(super) fn read_on(
        disk: &Disk,
        place: &Path,
        max_size: u64,
    ) -> anyhow::Result<(Self, Vec<u8>)> {
        let Some(machine) = disk.owner(place)? else { return Ok(Self::read(place, max_size)) };
        // What lies behind a link that has since replaced one of its folders is another path.
        let is_itself = disk.resolve_folder(place)? == place;
        Ok(match machine.look(place, max_size)? {
            _ if !is_itself => (Self::Uncovered(Gap::Unreadable), Vec::new()),
            Node::File { mode, bytes } => {
                (Self::File { id: Id::of(&bytes), mode, inode: Inode(0) }, bytes)
            }
            Node::Link(target) => (Self::Link { id: Id::of(&target) }, target),
            Node::Absent => (Self::Absent, Vec::new()),
            Node::TooLarge => (Self::Uncovered(Gap::TooLarge), Vec::new()),
            Node::Folder | Node::Special => (Self::Uncovered(Gap::Special), Vec::new()),
        })
    }
}

impl Checkpoints {
    /// Says whether it was in one of its two states, and so is in the second now.
    pub(super) fn put_afar(&self, machine: &Machine, write: &Change) -> anyhow::Result<bool> {
        let place = &write.path;
        let (present, _) = State::read_on(&self.disk, place, self.settings.max_file_size)?;
        if present != write.before {
            return Ok(present == write.after);
        }
        let content = write
            .after
            .id()
            .map(|id| objects::get(&self.objects, id)?.context("its saved copy is missing"));
        let content = content.transpose()?.unwrap_or_default();
        if !matches!(
            (present, write.after),
            (State::File { .. } | State::Absent, State::File { .. })
        ) {
            self.disk.remove(place)?;
        }
        match write.after {
            State::File { mode, .. } => {
                let is_set = matches!(present, State::File { mode: old, .. } if old == mode);
                machine.put(place, &content, (!is_set).then_some(mode))?;
            }
            State::Link { .. } => machine.link(&content, place)?,
            _ => {}
        }
        Ok(true)
    }
}
