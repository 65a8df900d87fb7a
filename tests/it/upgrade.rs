//! What an earlier format stored opens whole.

use crate::assert_has;
use crate::support::Bench;

#[test]
fn a_session_of_format_1_is_resumed_found_and_rolled_back() {
    let bench = Bench::new();
    let dumps = [
        ("sessions", include_str!("../fixtures/format-1/sessions.sql")),
        ("checkpoints", include_str!("../fixtures/format-1/checkpoints.sql")),
    ];
    for (name, dump) in dumps {
        let file = format!("../.hermes/workbench/db/{name}.db");
        bench.write(&file, "");
        let dump = dump.replace("PROJECT", bench.user.join("tide").to_str().unwrap());
        rusqlite::Connection::open(bench.path(file)).unwrap().execute_batch(&dump).unwrap();
    }
    bench.write("tide.txt", "ebb\n");

    bench.next_turn("and?", []);
    assert_has!(bench.model.results()[0], "1,2,3,", ",1999,2000");
    assert_eq!(bench.found("1999,2000").len(), 1);
    bench.hermes(&["rollback", "1", "--yes"]).ok();
    assert!(!bench.path("tide.txt").exists());
}
