//! A real language model. `.ci/slow` starts one, and names it in the environment.

use crate::assert_has;
use crate::support::Bench;

#[test]
#[ignore = "needs a model server, named by REAL_MODEL_URL and REAL_MODEL"]
fn answers_from_the_result_of_its_tool_call() {
    let bench = Bench::unconfigured();
    let [url, model] = ["REAL_MODEL_URL", "REAL_MODEL"].map(|name| std::env::var(name).unwrap());
    bench.write(
        "../.hermes/config.yaml",
        format!("model:\n  default: {model}\n  base_url: {url}\n"),
    );
    bench.write("notes.txt", "The harbour's code word is pelican.\n");
    let run =
        bench.hermes(&["chat", "-t", "file", "-q", "Read the file at path \"./notes.txt\""]).ok();
    println!("{}{}", run.stderr, run.stdout);
    assert_has!(run.stderr, "✓ read", "notes.txt");
    assert_has!(run.stdout, "pelican");
}
