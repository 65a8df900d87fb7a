//! What is at one path at one time. These types are a stored format: only ever add variants last.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::os;

/// The BLAKE3 hash of some content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Id(pub [u8; 32]);

impl Id {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// Known not to exist, which is not the same as not captured.
    Absent,
    File {
        id: Id,
        mode: u32,
        inode: Inode,
    },
    /// Its content is its target.
    Link {
        id: Id,
    },
    Folder {
        mode: u32,
    },
    Uncovered(Gap),
}

/// Tells a restore whether a file's hard links are still the same ones. States that differ only in
/// this are equal.
#[derive(Debug, Clone, Copy, Eq, Serialize, Deserialize)]
pub struct Inode(pub u64);

impl PartialEq for Inode {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Why something was not captured.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum Gap {
    #[strum(to_string = "larger than checkpoints.max_file_size_mb")]
    TooLarge,
    #[strum(to_string = "unreadable")]
    Unreadable,
    #[strum(to_string = "an ignored folder")]
    Ignored,
    #[strum(to_string = "a private folder")]
    Private,
    #[strum(to_string = "git's own data")]
    Git,
    #[strum(to_string = "not a regular file")]
    Special,
    #[strum(to_string = "too many files in one folder")]
    Crowded,
    #[strum(to_string = "beyond a snapshot's limits")]
    NoRoom,
    #[strum(to_string = "the snapshot failed")]
    NoSnapshot,
    #[strum(to_string = "its saved copy is missing")]
    Lost,
    #[strum(to_string = "a command on another machine")]
    Afar,
}

impl Gap {
    /// Whether it is left out by design, and so is no news.
    pub fn is_deliberate(self) -> bool {
        matches!(self, Self::Ignored | Self::Private | Self::Git | Self::Special)
    }
}

impl State {
    pub fn id(self) -> Option<Id> {
        match self {
            Self::File { id, .. } | Self::Link { id } => Some(id),
            _ => None,
        }
    }

    pub fn gap(self) -> Option<Gap> {
        if let Self::Uncovered(gap) = self { Some(gap) } else { None }
    }

    pub fn is_folder(self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    pub fn is_same_kind(self, other: Self) -> bool {
        std::mem::discriminant(&self) == std::mem::discriminant(&other)
    }

    /// The same file or link with other content.
    pub fn with_id(self, id: Id) -> Self {
        match self {
            Self::File { mode, inode, .. } => Self::File { id, mode, inode },
            Self::Link { .. } => Self::Link { id },
            other => other,
        }
    }

    /// The state of an absolute path that had no links in it, and its content if it has any.
    ///
    /// What lies behind a link that has since replaced one of its folders is another path.
    pub fn read(path: &Path, max_size: u64) -> (Self, Vec<u8>) {
        let read = || match path.parent() {
            Some(folder) if os::real(folder)? != folder => Ok((Self::Absent, Vec::new())),
            _ => Self::read_as(path, &path.symlink_metadata()?, max_size),
        };
        read().unwrap_or_else(|error| (Self::after(&error), Vec::new()))
    }

    pub(super) fn read_as(
        path: &Path,
        metadata: &Metadata,
        max_size: u64,
    ) -> io::Result<(Self, Vec<u8>)> {
        let (kind, mode) = (metadata.file_type(), os::mode(metadata));
        if kind.is_symlink() {
            let target = fs::read_link(path)?.into_os_string().into_encoded_bytes();
            return Ok((Self::Link { id: Id::of(&target) }, target));
        }
        let mut bytes = Vec::new();
        if kind.is_file() && metadata.len() <= max_size {
            bytes.reserve(metadata.len() as usize + 1);
            os::open_plain(path)?.take(max_size + 1).read_to_end(&mut bytes)?;
        }
        Ok(match metadata.len().max(bytes.len() as u64) {
            _ if kind.is_dir() => (Self::Folder { mode }, bytes),
            _ if !kind.is_file() => (Self::Uncovered(Gap::Special), bytes),
            size if size > max_size => (Self::Uncovered(Gap::TooLarge), Vec::new()),
            _ => {
                (Self::File { id: Id::of(&bytes), mode, inode: Inode(os::inode(metadata)) }, bytes)
            }
        })
    }

    /// What a failure to read a path says about it.
    pub(super) fn after(error: &io::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => Self::Absent,
            _ if os::is_link_loop(error) => Self::Absent,
            _ => Self::Uncovered(Gap::Unreadable),
        }
    }
}
