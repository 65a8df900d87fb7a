//! The pictures in the docs. They are written to `$SCREENSHOTS`, if that is set.

use crate::assert_has;
use crate::screen::{fix_the_tide, tide};
use crate::support::Terminal;

pub fn save(terminal: &Terminal, name: &str, showing: &str) {
    let svg = terminal.svg();
    assert_has!(svg, showing);
    if let Some(folder) = std::env::var_os("SCREENSHOTS") {
        std::fs::write(std::path::Path::new(&folder).join(name), svg).unwrap();
    }
}

#[test]
fn chat() {
    let bench = tide();
    let terminal = bench.open_sized(&[], 116, 27);
    fix_the_tide(&terminal);
    terminal.send("and add a case for zero");
    terminal.wait_for("zero");
    save(&terminal, "chat.svg", "Activity");
}
