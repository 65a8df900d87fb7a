//! A profile as a `.tar.gz`, with one folder at its top. All of it blocks.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, bail, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use regex::Regex;
use tar::EntryType;

use super::profiles::Profiles;
use super::tree;
use crate::config::{Config, Home};
use crate::files;

const MAX_BYTES: u64 = 8 << 30;
const MAX_ENTRIES: usize = 200_000;
/// Consent is given on one machine, and does not come along.
const CONSENTS: [&str; 3] =
    ["shell-hooks-allowlist.json", "workbench/trust.yaml", "workbench/rules.yaml"];

/// Without secrets, a key that is written in a file becomes `${NAME}`.
pub fn export(config: &Config, to: &Path, has_secrets: bool) -> anyhow::Result<()> {
    let home = &config.home;
    let draft = tempfile::tempdir_in(home.state_folder("scratch")?)?;
    let secrets = if has_secrets { &tree::SECRETS[..] } else { &[] };
    let paths = tree::files(home.path(), tree::SET_UP.iter().chain(secrets))?;
    let is_env = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"))
    };
    let paths: Vec<_> = paths.into_iter().filter(|path| has_secrets || !is_env(path)).collect();
    tree::copy(home.path(), draft.path(), &paths)?;
    let (secrets, mask) = (config.secrets.redacting(true), Regex::new(r"\[masked:([\w-]+)\]")?);
    for path in paths.iter().filter(|_| !has_secrets).map(|path| draft.path().join(path)) {
        let Ok(text) = String::from_utf8(fs::read(&path)?) else { continue };
        let masked = secrets.mask(&text);
        if masked != text {
            let variable = |found: &regex::Captures| {
                format!("${{{}}}", found[1].to_uppercase().replace('-', "_"))
            };
            files::replace(&path, mask.replace_all(&masked, variable).as_bytes(), 0o600)?;
        }
    }
    tree::copy_sessions(home, draft.path())?;

    let file = File::options().write(true).create_new(true).mode(0o600).open(to);
    let file = file.with_context(|| format!("cannot write {}", to.display()))?;
    let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::default()));
    for path in tree::files(draft.path(), &[""])?
        .iter()
        .filter(|path| path.extension().is_none_or(|end| end != "lock"))
    {
        archive.append_path_with_name(
            draft.path().join(path),
            Path::new(&home.profile()).join(path),
        )?;
    }
    Ok(archive.into_inner()?.finish()?.sync_all()?)
}

/// Into a new profile, named as the archive's folder unless `name` is given.
pub fn import(profiles: &Profiles, from: &Path, name: Option<&str>) -> anyhow::Result<Home> {
    let open = || File::open(from).map(|file| tar::Archive::new(GzDecoder::new(file)));
    let import = || {
        let top = split(&open()?.entries()?.next().context("it is empty")??.path()?)?.0;
        ensure!(
            name.is_some() || top != "default",
            "it holds a default profile; give that a name with --name"
        );
        profiles.install(name.unwrap_or(&top), |folder| {
            let mut room = MAX_BYTES;
            for (count, entry) in open()?.entries()?.enumerate() {
                let mut entry = entry?;
                let ((own_top, path), header) = (split(&entry.path()?)?, entry.header());
                ensure!(own_top == top, "it has more than one folder at its top");
                room = room
                    .checked_sub(entry.size())
                    .filter(|_| count < MAX_ENTRIES)
                    .context("it is over the limit of 8 GiB or 200,000 files")?;
                match header.entry_type() {
                    _ if CONSENTS.iter().any(|consent| path == Path::new(consent)) => {}
                    EntryType::Directory => fs::create_dir_all(folder.join(path))?,
                    EntryType::Regular => {
                        let (mode, path) = (0o600 | (header.mode()? & 0o100), folder.join(path));
                        path.parent().map_or(Ok(()), fs::create_dir_all)?;
                        io::copy(
                            &mut entry,
                            &mut File::options()
                                .write(true)
                                .create(true)
                                .truncate(true)
                                .mode(mode)
                                .open(path)?,
                        )?;
                    }
                    _ => bail!(
                        "{} is a link or a device, which could lead outside the profile",
                        path.display()
                    ),
                }
            }
            Ok(())
        })
    };
    import().with_context(|| format!("cannot import {}", from.display()))
}

/// An entry's top folder, and its path below that.
fn split(path: &Path) -> anyhow::Result<(String, PathBuf)> {
    let mut parts = path.components().filter(|part| *part != Component::CurDir);
    ensure!(
        parts.clone().all(|part| matches!(part, Component::Normal(_))),
        "{} leads outside the profile",
        path.display()
    );
    let top = parts.next().context("it has no folder at its top")?;
    Ok((top.as_os_str().display().to_string(), parts.collect()))
}
