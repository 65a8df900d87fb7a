//! `/rollback`, `/undo`, `/retry` and `/redo` on the screen.

use crate::support::{Bench, Reply, Terminal, key, run, say, write};
use crate::{assert_has, assert_lacks};

fn exchange(
    bench: &Bench,
    terminal: &Terminal,
    prompt: &str,
    steps: impl IntoIterator<Item = Reply>,
) {
    let reply = format!("Did {prompt}.");
    bench.model.script(steps.into_iter().chain([say(&reply)]));
    terminal.submit(prompt);
    terminal.wait_idle(&reply);
}

/// What the user has said in the conversation, as the next request shows it.
fn said(bench: &Bench, terminal: &Terminal) -> String {
    terminal.send(key::ctrl('u'));
    exchange(bench, terminal, "last", []);
    bench.model.last().said_by("user").join("\n")
}

#[test]
fn undo_takes_back_the_exchange_and_its_files_and_redo_returns_both() {
    let bench = Bench::new();
    let terminal = bench.open(&[]);
    exchange(&bench, &terminal, "first", [write("a", "1")]);
    exchange(&bench, &terminal, "second", [write("a", "2")]);
    terminal.submit("/undo");
    let screen =
        terminal.wait_until(|text| text.contains("› second") && text.contains("Took back"));
    assert_lacks!(screen, "Did second");
    assert_eq!(bench.read("a"), "1");

    terminal.submit(&(key::ctrl('u') + "/redo"));
    terminal.wait_for("Did second");
    assert_eq!(bench.read("a"), "2");
    assert_eq!(said(&bench, &terminal), "first\nsecond\nlast");
}

#[test]
fn an_undo_of_several_exchanges_outlives_the_program() {
    let bench = Bench::new();
    let terminal = bench.open(&[]);
    for prompt in ["first", "second", "third"] {
        exchange(&bench, &terminal, prompt, []);
    }
    terminal.submit("/undo 4");
    terminal.wait_for("has 3 exchanges");
    terminal.submit("/undo 2");
    terminal.wait_for("› second");
    drop(terminal);
    let terminal = bench.open(&["-c"]);
    terminal.wait_for("› second");
    assert_eq!(said(&bench, &terminal), "first\nlast");
}

#[test]
fn retry_sends_the_prompt_again_on_the_old_files() {
    let bench = Bench::new();
    bench.write("a", "0");
    let terminal = bench.open(&[]);
    exchange(&bench, &terminal, "first", [write("a", "1")]);
    bench.model.script([crate::support::read("a"), say("Again.")]);
    terminal.submit("/retry");
    assert_lacks!(terminal.wait_idle("Again."), "Did first");
    assert_eq!(bench.model.results(), ["1|0"]);
}

#[test]
fn an_inferred_change_is_previewed_and_can_be_unticked() {
    let bench = Bench::new();
    let terminal = bench.open(&["--yolo"]);
    exchange(&bench, &terminal, "build", [run("echo x > built; echo saved > mine")]);
    assert_has!(terminal.text(), "A built", "A mine");
    terminal.wait_for("●2");
    terminal.submit("/undo");
    terminal.wait_for("Take back the turn “build”?");
    terminal.send(key::DOWN.to_owned() + " ");
    insta::assert_snapshot!(terminal.wait_for("left as it is"));
    assert!(bench.path("built").exists());
    terminal.send(key::ENTER);
    terminal.wait_for("› build");
    assert!(!bench.path("built").exists() && bench.path("mine").exists());
    assert_eq!(
        bench.hermes(&["diff"]).ok().stdout,
        "",
        "what was unticked is the user's from now on"
    );
}

#[test]
fn an_undo_leaves_files_that_were_kept_on_purpose() {
    let bench = Bench::new();
    let terminal = bench.open(&[]);
    exchange(&bench, &terminal, "question", []);
    exchange(&bench, &terminal, "second", [write("kept", "1")]);
    terminal.submit("/rollback 1");
    terminal.wait_for("Conversation only");
    terminal.send(key::TAB.repeat(2) + key::ENTER);
    terminal.wait_for("› second");
    terminal.submit(&(key::ctrl('u') + "/undo"));
    terminal.wait_for("› question");
    assert!(bench.path("kept").exists());
}

#[test]
fn the_user_chooses_files_or_conversation() {
    for (tabs, file, conversation) in [(1, "1", true), (2, "2", false)] {
        let bench = Bench::new();
        let terminal = bench.open(&[]);
        exchange(&bench, &terminal, "first", [write("a", "1")]);
        exchange(&bench, &terminal, "second", [write("a", "2")]);
        terminal.submit("/rollback 1");
        terminal.wait_for("The last exchange leaves");
        terminal.send(key::TAB.repeat(tabs) + key::ENTER);
        terminal.wait_for("Took back");
        assert_eq!(bench.read("a"), file);
        let said = said(&bench, &terminal);
        assert_eq!(said.contains("first\nsecond"), conversation);
        assert_has!(said, if conversation { "a: restore" } else { "kept their changes to: a" });
    }
}

#[test]
fn the_timeline_goes_back_to_a_step_inside_a_turn() {
    let bench = Bench::new();
    let terminal = bench.open(&[]);
    exchange(&bench, &terminal, "both", [write("a", "1"), write("b", "1")]);
    terminal.submit("/rollback");
    assert_has!(
        terminal.wait_for("Go back to before…"),
        "both",
        "2 files",
        "├ write b",
        "└ write a"
    );
    terminal.send([key::DOWN, key::ENTER].concat());
    terminal.wait_for("Take back the step “write b”");
    terminal.send(key::ENTER);
    terminal.wait_for("Took back");
    assert!(bench.path("a").exists() && !bench.path("b").exists());
}

#[test]
fn a_conflict_is_left_unless_it_is_ticked() {
    let bench = Bench::new();
    bench.write("a", "old\n");
    let terminal = bench.open(&[]);
    exchange(&bench, &terminal, "first", [write("a", "agent\n")]);
    bench.write("a", "user\n");
    terminal.submit("/undo");
    terminal.wait_for("conflict: edited since");
    terminal.send(" ");
    assert_has!(terminal.wait_for("losing later edits"), "- user", "+ old");

    bench.write("a", "user, again\n");
    terminal.send(key::ENTER);
    terminal.wait_for("has changed since the preview");
    assert_eq!(bench.read("a"), "user, again\n");
}
