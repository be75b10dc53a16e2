//! What version 0.1.0 has stored. These fixtures stand for all that users have kept, and must never be
//! made anew.

use crate::sandbox::{Sandbox, repository};

/// With a copy of each record that has only its events, and the repository that they name.
fn with_fixtures() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!("cp -r '{}'/* .", repository("tests/fixtures/0.1.0")));
    sandbox.sh("for run in lone fleet; do cp -r $run $run-events; find $run-events -name run.json -delete; done");
    // With these dates, it is the very commit that the records name.
    sandbox.write("repo/base", "100");
    sandbox.sh("cd repo; git init -q; git add -A; at='1700000000 +0000'
        GIT_AUTHOR_DATE=$at GIT_COMMITTER_DATE=$at git commit -qm base");
    sandbox.stand_in_for("https://example.com/repo", "repo");
    sandbox
}

#[test]
fn its_records_open_whole() {
    let sandbox = with_fixtures();
    for name in ["lone", "lone-events", "fleet", "fleet-events"] {
        let shown = sandbox.pipe(&format!("show {name} --format csv")).exits(0);
        shown.says("1 gate held").prints(&sandbox.read(&format!("{name}/sample.speed.csv")));
        let samples = sandbox.pipe(&format!("show {name} --format csv --samples"));
        samples.prints(&sandbox.read(&format!("{name}/sample.speed.samples.csv")));
        sandbox.pipe(&format!("logs {name} bench")).exits(0).shows("lane=1 rate=201");
        sandbox.pipe(&format!("report {name} -o -")).exits(0).shows("7115d82a98e6");
    }
}

#[test]
fn its_records_run_again() {
    let sandbox = with_fixtures();
    for name in ["lone", "lone-events", "fleet/hosts/node2"] {
        sandbox.pipe(&format!("reproduce {name}")).exits(0).says("2 same").never_says("edited");
    }
}

#[test]
fn its_bundle_runs() {
    let bundle = repository("tests/fixtures/0.1.0/suite.bundle");
    let ran = Sandbox::new().pipe(&format!("run '{bundle}' --offline --format csv")).exits(0);
    assert_eq!(ran.column("rate"), ["200", "201"]);
}
