//! From source text to styled rows of a given width. Nothing here keeps state between frames,
//! but for the highlighter's memo.

pub mod blocks;
pub mod diff;
pub mod highlight;
pub mod line;
pub mod markdown;
mod table;
pub mod wrap;
