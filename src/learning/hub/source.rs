//! The places that skills come from. Fetching one runs nothing of it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::Deserialize;
use url::Url;

use super::bundle::{self, Bundle};
use crate::config::{Config, parse_address};
use crate::learning::skills::{self, Origin, Skill};
use crate::provider::client;
use crate::{files, git, os};

const WELL_KNOWN: &str = "/.well-known/skills";
const GITHUB: &str = "https://github.com/";
const PATIENCE: Duration = Duration::from_mins(1);

#[derive(Debug, Clone, PartialEq)]
pub enum Source {
    Folder(PathBuf),
    /// With a folder in it, and a branch.
    Git {
        remote: String,
        path: String,
        branch: Option<String>,
    },
    File(Url),
    /// The folder of `index.json`, and perhaps one skill in it.
    Index(Url, Option<String>),
}

/// A skill that a source has.
pub struct Offer {
    pub name: String,
    pub description: String,
    pub source: Source,
    /// Why it cannot be installed, or with `None` that it has yet to be fetched.
    pub bundle: Option<anyhow::Result<Bundle>>,
}

#[derive(Deserialize)]
struct Index {
    skills: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    #[serde(default)]
    description: String,
    #[serde(default)]
    files: Vec<String>,
}

impl Source {
    /// `None` for a bare name. Only with a folder to start from can it be a relative path.
    pub fn parse(text: &str, here: Option<&Path>) -> Option<Self> {
        let text = text.strip_prefix("well-known:").unwrap_or(text);
        let path = files::locate(here.unwrap_or(Path::new("")), text);
        let path = if path.file_name().is_some_and(|name| skills::is_skill_file(name.as_ref())) {
            path.parent()?
        } else {
            &path
        };
        if path.is_absolute() && path.is_dir() && !text.ends_with(".git") {
            return os::real(path).ok().map(Self::Folder);
        }
        let git = |remote: &str, path: &str, branch: Option<&str>| {
            let path = path.trim_end_matches(skills::FILE).trim_matches('/').to_owned();
            Some(Self::Git { remote: remote.to_owned(), path, branch: branch.map(str::to_owned) })
        };
        let (remote, inside) = text.split_once('#').unwrap_or((text, ""));
        let on_github = |parts: &str| match Vec::from_iter(parts.splitn(5, '/'))[..] {
            [owner, name, "tree" | "blob", branch, ref rest @ ..] => {
                git(&format!("{GITHUB}{owner}/{name}"), &rest.concat(), Some(branch))
            }
            [owner, name, ref rest @ ..] => {
                git(&format!("{GITHUB}{owner}/{name}"), &[rest, &[inside]].concat().join("/"), None)
            }
            _ => None,
        };
        match (remote.strip_prefix(GITHUB), parse_address(remote)) {
            (Some(parts), _) => on_github(parts),
            (_, Some(address)) if address.path().contains(WELL_KNOWN) || address.path() == "/" => {
                let (top, rest) = address.path().split_once(WELL_KNOWN).unwrap_or_default();
                let name = rest.split('/').nth(1).filter(|name| !["", "index.json"].contains(name));
                Some(Self::Index(
                    address.join(&format!("{top}{WELL_KNOWN}/")).ok()?,
                    name.map(str::to_owned),
                ))
            }
            (_, Some(address)) if address.path().to_lowercase().ends_with(".md") => {
                Some(Self::File(address))
            }
            _ if remote.contains(':') => git(remote, inside, None),
            _ if remote.starts_with(['/', '.', '~']) => git(
                &os::slashed(&files::locate(here.unwrap_or(Path::new("")), remote)),
                inside,
                None,
            ),
            _ => on_github(remote),
        }
    }

    /// As Hermes Agent's lock file has them. [`Source::parse`] reads the second back.
    pub fn kind_and_identifier(&self) -> (&'static str, String) {
        let joined = |top: &str, mark, path: &str| {
            if path.is_empty() { top.to_owned() } else { format!("{top}{mark}{path}") }
        };
        match self {
            Self::Folder(path) => ("folder", os::slashed(path)),
            Self::File(address) => ("url", address.to_string()),
            Self::Index(top, name) => {
                ("well-known", format!("well-known:{top}{}", name.as_deref().unwrap_or_default()))
            }
            Self::Git { remote, path, branch: Some(branch) } => {
                ("git", joined(&format!("{remote}/tree/{branch}"), '/', path))
            }
            Self::Git { remote, path, .. } => match remote.strip_prefix(GITHUB) {
                Some(repository) => ("github", joined(repository, '/', path)),
                None => ("git", joined(remote, '#', path)),
            },
        }
    }

    pub async fn offers(&self, config: &Config) -> anyhow::Result<Vec<Offer>> {
        match self {
            Self::Folder(top) => Ok(offers_in(top, top, "", |inside| {
                Self::Folder(top.join(inside).components().collect())
            })),
            Self::Git { remote, path, branch } => {
                ensure!(
                    path.is_empty() || files::is_inside(path.as_ref()),
                    "{path} is outside the repository"
                );
                let clone = clone(config, remote, branch.as_deref())?;
                let source = |inside: &Path| Self::Git {
                    remote: remote.clone(),
                    path: os::slashed(inside),
                    branch: branch.clone(),
                };
                let name = remote
                    .trim_end_matches('/')
                    .trim_end_matches(".git")
                    .rsplit(['/', ':'])
                    .next()
                    .unwrap_or_default();
                let tops = [path.as_str(), ".claude/skills", ".agents/skills"]
                    .into_iter()
                    .take(if path.is_empty() { 3 } else { 1 });
                Ok(tops
                    .flat_map(|top| offers_in(clone.path(), &clone.path().join(top), name, source))
                    .collect())
            }
            Self::File(address) => {
                let mut bundle = Bundle::default();
                bundle.add(skills::FILE, download(config, address.clone()).await?, false)?;
                let page = bundle.text()?.trim_start().to_lowercase();
                ensure!(
                    !page.starts_with("<!doctype") && !page.starts_with("<html"),
                    "that is a web page; give the address of the raw file"
                );
                let folder =
                    address.path().rsplit('/').nth(1).filter(|folder| skills::is_name(folder));
                let header = bundle.header(folder.unwrap_or("skill"))?;
                Ok(vec![Offer {
                    name: header.name,
                    description: header.description,
                    source: self.clone(),
                    bundle: Some(Ok(bundle)),
                }])
            }
            Self::Index(top, wanted) => {
                let index: Index =
                    serde_json::from_slice(&download(config, top.join("index.json")?).await?)
                        .context("its index.json")?;
                let mut offers = Vec::new();
                for Listed { name, description, files } in index.skills {
                    if skills::is_name(&name)
                        && wanted.as_ref().is_none_or(|wanted| *wanted == name)
                    {
                        let bundle = if wanted.is_some() {
                            Some(gather(config, &top.join(&format!("{name}/"))?, files).await)
                        } else {
                            None
                        };
                        offers.push(Offer {
                            source: Self::Index(top.clone(), Some(name.clone())),
                            name,
                            description,
                            bundle,
                        });
                    }
                }
                Ok(offers)
            }
        }
    }
}

/// No hook, submodule or link of the repository's has any effect.
pub(super) fn clone(
    config: &Config,
    remote: &str,
    branch: Option<&str>,
) -> anyhow::Result<tempfile::TempDir> {
    let folder = tempfile::tempdir_in(config.home.state_folder("scratch")?)?;
    let mut clone = git::command(config, folder.path());
    clone.envs([
        ("GIT_TERMINAL_PROMPT", "0"),
        ("GIT_LFS_SKIP_SMUDGE", "1"),
        ("GIT_ALLOW_PROTOCOL", "file:git:http:https:ssh"),
    ]);
    clone.args([
        "clone",
        "-q",
        "--depth=1",
        "--template=",
        "--no-local",
        "-c",
        "core.symlinks=false",
        "-c",
        "core.autocrlf=false",
    ]);
    git::run(
        clone.args(branch.map(|branch| format!("--branch={branch}"))).args(["--", remote, "."]),
    )?;
    Ok(folder)
}

/// `name` stands in for that of the top folder, which is a scratch one.
fn offers_in(top: &Path, below: &Path, name: &str, source: impl Fn(&Path) -> Source) -> Vec<Offer> {
    let offer = |file: PathBuf| {
        let folder = file.parent()?;
        let (inside, bundle) = (folder.strip_prefix(top).ok()?, Bundle::read(folder));
        let header = match &bundle {
            Ok(bundle) if folder == top && !name.is_empty() => bundle.header(name),
            _ => Skill::read(&file, top, Origin::External).map(|skill| skill.header),
        };
        let name = header.as_ref().map_or_else(
            |_| Some(folder.file_name()?.to_str()?.to_owned()),
            |header| Some(header.name.clone()),
        )?;
        let description =
            header.as_ref().map(|header| header.description.clone()).unwrap_or_default();
        Some(Offer { name, description, source: source(inside), bundle: Some(header.and(bundle)) })
    };
    skills::files_below(below).into_iter().filter_map(offer).collect()
}

async fn gather(config: &Config, folder: &Url, mut names: Vec<String>) -> anyhow::Result<Bundle> {
    let mut bundle = Bundle::default();
    names.extend(names.is_empty().then(|| skills::FILE.to_owned()));
    for name in names {
        bundle::check_name(&name)?;
        let mut address = folder.clone();
        address
            .path_segments_mut()
            .ok()
            .context("it has no path")?
            .pop_if_empty()
            .extend(name.split('/'));
        bundle.add(&name, download(config, address).await.context(name.clone())?, false)?;
    }
    bundle.header("skill").map(|_| bundle)
}

async fn download(config: &Config, address: Url) -> anyhow::Result<Vec<u8>> {
    let http = client::build(client::http(config, &address).timeout(PATIENCE)).await?;
    let (mut response, mut bytes) = (client::send(http.get(address)).await?, Vec::new());
    while let Some(chunk) = response.chunk().await? {
        bytes.extend(chunk);
        ensure!(bytes.len() as u64 <= bundle::MAX_BYTES, "it is over the limit of 20 MiB");
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_identifier_names_its_source_again() {
        let cases = [
            ("owner/name/skills/a", "github", "owner/name/skills/a"),
            ("https://github.com/owner/name", "github", "owner/name"),
            (
                "https://github.com/owner/name/blob/next/a/b/SKILL.md",
                "git",
                "https://github.com/owner/name/tree/next/a/b",
            ),
            ("git@host.example:a.git#b/c", "git", "git@host.example:a.git#b/c"),
            ("https://host.example/a/SKILL.md", "url", "https://host.example/a/SKILL.md"),
            (
                "https://host.example",
                "well-known",
                "well-known:https://host.example/.well-known/skills/",
            ),
            (
                "https://host.example/x/.well-known/skills/a/SKILL.md",
                "well-known",
                "well-known:https://host.example/x/.well-known/skills/a",
            ),
        ];
        for (text, kind, identifier) in cases {
            let source = Source::parse(text, None).unwrap();
            assert_eq!(source.kind_and_identifier(), (kind, identifier.to_owned()));
            assert_eq!(Source::parse(identifier, None), Some(source));
        }
        assert_eq!(Source::parse("name", None), None);
    }
}
