//! Undoes Hermes Agent's compression, which writes a summary between copies of the first and the
//! last messages. Here each message stands once, and a compaction says what the model sees.

use super::source::Message;

const SUMMARY_STARTS: [&str; 2] = ["[CONTEXT COMPACTION", "[CONTEXT SUMMARY]:"];
/// The summary has been merged into the copy of a message.
const MERGED_START: &str = "[PRIOR CONTEXT";
const SUMMARY_END: &str = "--- END OF CONTEXT SUMMARY";

pub enum Item {
    Message(Message),
    /// It stands for the items between the first `head` and the item `until`.
    Summary {
        row: Message,
        head: usize,
        until: usize,
    },
}

impl Item {
    pub fn row(&self) -> &Message {
        let (Self::Message(row) | Self::Summary { row, .. }) = self;
        row
    }
}

pub fn join(rows: Vec<Message>) -> Vec<Item> {
    let (mut items, mut next) = (Vec::new(), 0);
    while let Some(row) = rows.get(next) {
        next += 1;
        let is_merged = row.content.starts_with(MERGED_START);
        let is_summary =
            is_merged || SUMMARY_STARTS.iter().any(|start| row.content.starts_with(start));
        if !is_summary || row.role == "tool" {
            items.push(Item::Message(row.clone()));
            continue;
        }
        let head = drop_head(&mut items);
        let (text, rest) = split(&row.content);
        // A row that holds more than the summary is also the first copy.
        let is_copy = is_merged || !rest.is_empty() || !row.calls.is_empty();
        let own = is_copy.then(|| Message { content: rest.to_owned(), ..row.clone() });
        let copies: Vec<_> = own.iter().chain(&rows[next..]).collect();
        let originals = tail(&items, &copies, is_copy);
        let until = originals.first().copied().unwrap_or(items.len());
        for (&index, copy) in originals.iter().zip(&copies) {
            if let Item::Message(original) = &mut items[index] {
                original.is_undone |= copy.is_undone;
            }
        }
        next += originals.len().saturating_sub(usize::from(is_copy));
        let summary = Message { content: text.to_owned(), ..row.clone() };
        items.push(Item::Summary { row: summary, head, until });
        items.extend(own.filter(|_| originals.is_empty()).map(Item::Message));
    }
    items
}

/// The summary, and whatever follows its closing line.
fn split(content: &str) -> (&str, &str) {
    let Some((summary, rest)) = content.split_once(SUMMARY_END) else { return (content, "") };
    (summary.trim_end(), rest.split_once('\n').map_or("", |(_, rest)| rest.trim()))
}

/// The indices of the messages that stand.
fn standing(items: &[Item]) -> Vec<usize> {
    let stands = |item: &Item| matches!(item, Item::Message(message) if !message.is_undone);
    (0..items.len()).filter(|&index| stands(&items[index])).collect()
}

/// Removes the copies of the first messages from the end. Returns the item after their originals.
fn drop_head(items: &mut Vec<Item>) -> usize {
    let standing = standing(items);
    let repeats = |&count: &usize| {
        let (originals, start) = (&standing[..count], items.len() - count);
        originals[count - 1] < start
            && originals
                .iter()
                .zip(&items[start..])
                .all(|(&at, copy)| is_same(items[at].row(), copy.row()))
    };
    let Some(count) = (1..=standing.len()).rev().find(repeats) else { return 0 };
    items.truncate(items.len() - count);
    standing[count - 1] + 1
}

/// The last messages, as far as the rows after a summary repeat them.
fn tail(items: &[Item], copies: &[&Message], is_first_merged: bool) -> Vec<usize> {
    let standing = standing(items);
    let repeats = |originals: &&[usize]| {
        originals.iter().zip(copies).enumerate().all(|(nth, (&at, copy))| match items[at].row() {
            original if nth == 0 && is_first_merged => original.role == copy.role,
            original => is_same(original, copy),
        })
    };
    let ends = (standing.len().saturating_sub(copies.len())..standing.len())
        .map(|start| &standing[start..]);
    ends.into_iter().find(repeats).unwrap_or_default().to_vec()
}

/// A copy's tool output and arguments may have been cut, so those go by their ids.
fn is_same(original: &Message, copy: &Message) -> bool {
    original.role == copy.role
        && original.call_id == copy.call_id
        && original
            .calls
            .iter()
            .map(|call| &call["id"])
            .eq(copy.calls.iter().map(|call| &call["id"]))
        && (original.role == "tool"
            || !original.calls.is_empty()
            || original.content == copy.content)
}
