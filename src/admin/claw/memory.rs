//! Turns pages of Markdown into entries, and merges as many as fit.

use std::collections::HashSet;
use std::ops::Range;

use pulldown_cmark::{Event, HeadingLevel, Parser, Tag};

use super::planner::Planner;
use super::source;
use super::step::{Change, Fate};
use crate::files;
use crate::learning::memory::{self, Notebook, Target};

/// The section of OpenClaw's form for `USER.md` that is there to be filled in.
const FORM_SECTION: &str = "Directives";

/// A paragraph, an item of a list or a block of code.
struct Fact {
    heading: Option<String>,
    text: String,
    is_item: bool,
}

impl Planner<'_> {
    pub fn memories(&mut self) -> anyhow::Result<()> {
        let mut notes = Vec::from_iter(self.document("MEMORY.md")?);
        if let Some(folder) = self.source.in_workspace("memory")? {
            // They are named by day, and the latest are the likeliest to hold still.
            for page in source::pages(&folder)?.iter().rev() {
                notes.extend(source::read(page)?.map(|text| (self.source.name(page), text)));
            }
        }
        let from = crate::text::some_of(notes.iter().map(|(name, _)| name.clone()), 2);
        self.merge(
            &from,
            Target::Memory,
            notes.iter().flat_map(|(_, text)| facts(text)).collect(),
        )?;

        let Some((from, text)) = self.document("USER.md")? else { return Ok(()) };
        let mut facts = facts(&text);
        if facts.iter().any(|fact| fact.heading.as_deref() == Some(FORM_SECTION)) {
            facts.retain(|fact| !fact.is_part_of_form());
            self.archive(&from, "USER.md", &text)?.note("the form's own text is not a memory");
        }
        self.merge(&from, Target::User, facts)
    }

    fn merge(&mut self, from: &str, target: Target, facts: Vec<Fact>) -> anyhow::Result<()> {
        let notebook = Notebook::of(self.config, self.project, target);
        let mut entries = notebook.entries()?;
        let mut seen: HashSet<_> = entries.iter().map(|entry| gist(entry)).collect();
        let (old_count, mut duplicates, mut overflow) = (entries.len(), 0, Vec::new());
        for fact in facts {
            let entry = fact.entry();
            if seen.contains(&gist(&fact.text)) || !seen.insert(gist(&entry)) {
                duplicates += 1;
                continue;
            }
            let has_secret = self.mask(&entry) != entry;
            entries.push(entry);
            if has_secret || notebook.limit.is_none_or(|limit| memory::size(&entries) > limit) {
                overflow.extend(entries.pop());
            }
        }
        let (to, fullness) = (files::abbreviate(&notebook.path), notebook.fullness(&entries));
        let entries = entries.split_off(old_count);
        if !entries.is_empty() {
            let note = format!("{} new, {duplicates} known; {fullness}", entries.len());
            let change = Change::Memories { target, path: notebook.path, entries };
            self.push(Fate::Migrate, from, Some(&to), Some(change)).note(note);
        } else if duplicates > 0 {
            self.push(Fate::Same, from, Some(&to), None);
        }
        if !overflow.is_empty() {
            let text = overflow.join("\n§\n") + "\n";
            self.archive(from, &format!("{target}-overflow.md"), &text)?
                .note(format!("{} for which there is no room, or with a secret", overflow.len()));
        }
        Ok(())
    }
}

impl Fact {
    /// With its heading, without which it may not say whom it is about.
    fn entry(&self) -> String {
        let Some(heading) = &self.heading else { return self.text.clone() };
        format!(
            "{heading}:{}{}",
            if self.text.starts_with(['`', '|']) { '\n' } else { ' ' },
            self.text
        )
    }

    /// Its instructions, its example and its links.
    fn is_part_of_form(&self) -> bool {
        match self.heading.as_deref() {
            Some(FORM_SECTION) => !self.is_item || self.text.ends_with("..."),
            Some("Related") | None => true,
            Some(_) => false,
        }
    }
}

fn facts(page: &str) -> Vec<Fact> {
    // A line of `§` would part one entry into two.
    let lines = page.lines().map(|line| if line.trim() == "§" { "" } else { line });
    let page = Vec::from_iter(lines).join("\n");
    let (mut facts, mut headings) = (Vec::new(), Vec::<(HeadingLevel, &str)>::new());
    let mut done = 0;
    for (event, Range { start, end }) in Parser::new(&page).into_offset_iter() {
        let Event::Start(tag) = event else { continue };
        if start < done || matches!(tag, Tag::List(_)) {
            continue;
        }
        let (text, is_first) = (page[start..end].trim(), done == 0);
        done = end;
        let text = match tag {
            // The title says only what kind of file it is.
            Tag::Heading { level: HeadingLevel::H1, .. } if is_first => continue,
            Tag::Heading { level, .. } => {
                headings.retain(|&(above, _)| above < level);
                headings
                    .push((level, text.lines().next().unwrap_or(text).trim_matches(['#', ' '])));
                continue;
            }
            Tag::HtmlBlock if text.starts_with("<!--") && text.ends_with("-->") => continue,
            Tag::Item => text.split_once(char::is_whitespace).map_or("", |(_, rest)| rest.trim()),
            _ => text,
        };
        let heading = Vec::from_iter(headings.iter().map(|&(_, name)| name)).join(" > ");
        facts.extend((!text.is_empty()).then(|| Fact {
            heading: crate::text::given(&heading),
            text: text.to_owned(),
            is_item: tag == Tag::Item,
        }));
    }
    facts
}

/// What two spellings of one entry have in common.
fn gist(entry: &str) -> String {
    Vec::from_iter(entry.split_whitespace()).join(" ").to_lowercase()
}
