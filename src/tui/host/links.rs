//! Follows a link that was clicked. It blocks.

use anyhow::Context;

use crate::config::Config;
use crate::desktop::{copy, is_remote};
use crate::project::Project;
use crate::tui::effect::Report;
use crate::tui::link::Link;
use crate::{files, picture};

/// A file of text is left to the editor, since the system might run it.
pub fn follow(config: &Config, project: &Project, link: Link) -> anyhow::Result<Report> {
    let (path, line) = match link {
        Link::Address(address) if is_remote(&config.env) => {
            return Ok(Report::Copied {
                is_certain: copy(config, address.as_str()),
                text: address.into(),
            });
        }
        Link::Address(address) => {
            return config.env.show(address.as_str()).map(|()| Report::Nothing);
        }
        Link::File { path, line } => (path, line.unwrap_or(1)),
    };
    let found = [&project.folder, &project.root]
        .into_iter()
        .map(|folder| files::locate(folder, &path))
        .find(|path| path.is_file());
    match found.with_context(|| format!("there is no file {path}"))? {
        path if picture::is_named_so(&path) => {
            config.env.show(&path.to_string_lossy()).map(|()| Report::Nothing)
        }
        path => Ok(Report::Edit(path, line)),
    }
}
