//! The process's environment with the home's `.env` over it.
//!
//! `.env` is read in Hermes's dialect, where an unquoted value may hold spaces, quotes, `$` and
//! backslashes. Nothing is ever put into the real environment, so nothing is inherited by mistake.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};

use super::reader::Setting;
use crate::files;

#[derive(Clone, Default)]
pub struct Env {
    pub(super) inherited: BTreeMap<OsString, OsString>,
    pub(super) loaded: BTreeMap<String, String>,
}

impl Env {
    pub fn new(inherited: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        // Windows has `Path` and `SystemRoot`, and takes them in any letter case.
        let named = |name: OsString| if cfg!(windows) { name.to_ascii_uppercase() } else { name };
        let inherited = inherited.into_iter().map(|(name, value)| (named(name), value));
        Self { inherited: inherited.collect(), loaded: BTreeMap::new() }
    }

    /// With the variables of that file over its own.
    pub fn with_file(mut self, path: &Path) -> anyhow::Result<Self> {
        self.load(path).map(|()| self)
    }

    /// The variables that a file has set.
    pub fn in_file(&self) -> impl Iterator<Item = (&str, &str)> {
        self.loaded.iter().map(|(name, value)| (&**name, &**value))
    }

    pub(super) fn load(&mut self, path: &Path) -> anyhow::Result<()> {
        let text = files::read_text(path).with_context(|| path.display().to_string())?;
        self.loaded.clear();
        for Assignment { name, value, .. } in parse(path, &text.unwrap_or_default())? {
            let value = self.expand(&value);
            self.loaded.insert(name, value);
        }
        Ok(())
    }

    /// A variable's value. An empty one counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.lookup(name).map(str::trim).filter(|value| !value.is_empty())
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.get(name).and_then(bool::from_text).unwrap_or(false)
    }

    /// Where a program is. On Windows, only this finds `npx.cmd` for `npx`.
    pub fn program(&self, name: &Path, folder: &Path) -> PathBuf {
        which::which_in(name, self.get("PATH"), folder).unwrap_or_else(|_| name.to_owned())
    }

    fn lookup(&self, name: &str) -> Option<&str> {
        let inherited = || self.inherited.get(std::ffi::OsStr::new(name))?.to_str();
        let in_other_case = || {
            let mut loaded = self.loaded.iter();
            loaded.find_map(|(key, value)| key.eq_ignore_ascii_case(name).then_some(&**value))
        };
        self.loaded.get(name).map(String::as_str).or_else(inherited).or_else(in_other_case)
    }

    /// Opens an address or a file in `$BROWSER`, or else in what the system has for it.
    pub fn show(&self, target: &str) -> anyhow::Result<()> {
        let shown = match self.get("BROWSER") {
            Some(browser) => open::with_detached(target, browser),
            None => open::that_detached(target),
        };
        shown.with_context(|| format!("cannot open {target}"))
    }

    /// Replaces each `${NAME}`, `${env:NAME}` or `${NAME:-default}` that has a value, and leaves the others.
    pub fn expand(&self, text: &str) -> String {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((span, name)) = first_reference(rest) {
            expanded.push_str(&rest[..span.start]);
            let value = match name.split_once(":-") {
                Some((name, default)) => self.get(name).or(Some(default)),
                None => self.lookup(name),
            };
            expanded.push_str(value.unwrap_or(&rest[span.clone()]));
            rest = &rest[span.end..];
        }
        expanded + rest
    }
}

/// The place and the name of the first `${NAME}`.
pub fn first_reference(text: &str) -> Option<(Range<usize>, &str)> {
    let start = text.find("${")?;
    let end = start + text[start..].find('}')?;
    Some((start..end + 1, text[start + 2..end].trim_start_matches("env:")))
}

pub(super) struct Assignment {
    pub name: String,
    pub value: String,
    /// Counted from 0. A quoted value can span lines.
    pub lines: Range<usize>,
}

/// Errors name the line but never quote it, since it is likely to hold a key.
pub(super) fn parse(path: &Path, text: &str) -> anyhow::Result<Vec<Assignment>> {
    let mut assignments = Vec::new();
    let mut lines = text.lines().enumerate();
    while let Some((first, line)) = lines.next() {
        let fault = |what: &str| anyhow!("{}:{}: {what}", path.display(), first + 1);
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let line = line.strip_prefix("export ").unwrap_or(line);
        let (name, raw) = line
            .split_once('=')
            .map(|(name, raw)| (name.trim(), raw))
            .filter(|(name, _)| !name.is_empty() && !name.contains(char::is_whitespace))
            .ok_or_else(|| fault("expected NAME=value"))?;
        let (mut raw, mut last) = (raw.to_owned(), first);
        let value = loop {
            if let Some(value) = unquote(&raw) {
                break value;
            }
            let unclosed = || fault(&format!("{name}: the quote is never closed"));
            let (number, more) = lines.next().ok_or_else(unclosed)?;
            last = number;
            raw.extend(["\n", more]);
        };
        assignments.push(Assignment { name: name.to_owned(), value, lines: first..last + 1 });
    }
    Ok(assignments)
}

/// `None` while a quote is open.
fn unquote(raw: &str) -> Option<String> {
    let mut chars = raw.trim_start().chars();
    let Some(quote @ ('"' | '\'')) = chars.next() else {
        let comment = [" #", "\t#"].iter().filter_map(|mark| raw.find(mark)).min();
        return Some(raw[..comment.unwrap_or(raw.len())].trim().to_owned());
    };
    let mut value = String::new();
    loop {
        match chars.next()? {
            c if c == quote => return Some(value),
            '\\' => match (chars.next()?, quote) {
                ('n', '"') => value.push('\n'),
                ('t', '"') => value.push('\t'),
                (c, _) if c == quote || c == '\\' => value.push(c),
                (c, _) => value.extend(['\\', c]),
            },
            c => value.push(c),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_read_as_hermes_reads_them() {
        let text =
            "# note\n\nexport A = \"x\\ny\" # c\nB=My Home's pa$s#1 # c\nC='a\nb'\nD=C:\\new\nE=";
        let parsed = parse(Path::new(".env"), text).unwrap();
        let pairs: Vec<_> = parsed.iter().map(|a| (&*a.name, &*a.value)).collect();
        let expected =
            [("A", "x\ny"), ("B", "My Home's pa$s#1"), ("C", "a\nb"), ("D", "C:\\new"), ("E", "")];
        assert_eq!(pairs, expected);
    }

    #[test]
    fn a_bad_line_is_named_but_not_quoted() {
        let error = |text| parse(Path::new(".env"), text).err().unwrap().to_string();
        assert_eq!(error("A=1\nsk-secret"), ".env:2: expected NAME=value");
        assert_eq!(error("A=\"sk-secret\nB=2"), ".env:1: A: the quote is never closed");
    }

    #[test]
    fn unset_references_stay_literal() {
        let env = Env::new([("A".into(), "1".into())]);
        assert_eq!(env.expand("${A} ${B} $A ${"), "1 ${B} $A ${");
        assert_eq!(env.expand("${env:A} ${A:-x} ${B:-y}${B:-}"), "1 1 y");
    }
}
