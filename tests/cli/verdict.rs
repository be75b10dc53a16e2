//! The one judgement of a run, and that every output shows it.

mod absence;
mod again;
mod earlier;
mod references;
mod retest;
pub mod screen;
mod statuses;

use std::fs::File;

use regex::Regex;
use serde_json::{Value, json};

use crate::records::{self, Measured};
use crate::sandbox::Sandbox;

pub fn verdict_json(sandbox: &Sandbox, arguments: &str) -> Value {
    serde_json::from_str(&sandbox.pipe(&format!("show {arguments} --format json")).stdout).unwrap()
}

/// Each host's name and verdict, as in `n1 pass, n2 fail`.
pub fn hosts(document: &Value) -> String {
    let hosts = document["hosts"].as_array().unwrap().iter();
    let told = hosts.map(|host| {
        format!("{} {}", host["name"].as_str().unwrap(), host["verdict"].as_str().unwrap())
    });
    Vec::from_iter(told).join(", ")
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Passed,
    FailedGate,
    FailedStep,
    HostUnreachable,
    Stopped,
    Killed,
    Running,
    Queued,
}

/// Writes a fleet of five in this state, in which `n3` may be at half speed. A run that is going on
/// lasts as long as the file that it gives.
fn write_run(sandbox: &Sandbox, state: State, has_outlier: bool) -> Option<File> {
    let mut hosts =
        records::hosts_at(&[100.0, 101.0, if has_outlier { 50.0 } else { 99.0 }, 100.0, 100.0]);
    let exit = match state {
        State::Passed => Some(0),
        State::FailedGate => Some(3),
        State::FailedStep | State::HostUnreachable => Some(1),
        State::Stopped => Some(130),
        State::Killed | State::Running | State::Queued => None,
    };
    match state {
        State::FailedGate => hosts[4].gates = json!({ "assert": ["rate > 200"] }),
        State::FailedStep => hosts[4].failure = Some("exit 7"),
        _ => {}
    }
    hosts[4].exit = exit.filter(|_| state != State::HostUnreachable);
    let mut run = records::write_fleet(sandbox, "run", &hosts, exit);
    if state == State::HostUnreachable {
        sandbox.sh("rm -r run/hosts/n5");
        run["hosts"][4]["failure"] = json!("unreachable: ssh: connection refused");
    } else if state == State::Queued {
        run["job"] = json!({ "id": "77" });
        sandbox.script("bin/squeue", "echo 'RUNNING|None'");
    }
    records::write(sandbox, "run", &run);
    if exit.is_some() {
        return None;
    }
    run["event"] = json!("start");
    sandbox.write("run/events.jsonl", format!("{run}\n"));
    sandbox.sh("rm run/run.json");
    (state == State::Running).then(|| records::hold_as_its_writer(sandbox, "run"))
}

/// The hosts that a text names.
fn named_in(text: &str) -> Vec<String> {
    let name = Regex::new(r"(?m)(?:^|\| |<td[^>]*>)(n\d)\b").unwrap();
    let names: std::collections::BTreeSet<String> =
        name.captures_iter(text).map(|it| it[1].to_owned()).collect();
    Vec::from_iter(names)
}

fn check_agreement(state: State, has_outlier: bool, is_strict: bool) {
    let sandbox = Sandbox::new();
    let _writer = write_run(&sandbox, state, has_outlier);
    let case = format!("{state:?}, outlier: {has_outlier}, strict: {is_strict}");
    let (outcome, exit, last_host) = match state {
        State::Passed if has_outlier && is_strict => ("fail", 3, "pass"),
        State::Passed if has_outlier => ("suspect", 5, "pass"),
        State::Passed => ("pass", 0, "pass"),
        State::FailedGate => ("fail", 3, "fail"),
        State::FailedStep => ("fail", 1, "fail"),
        State::HostUnreachable => ("unknown", 1, "unknown"),
        State::Stopped | State::Killed => ("incomplete", 1, "unknown"),
        State::Running => ("running", 1, "unknown"),
        State::Queued => ("queued", 1, "unknown"),
    };
    let third_host = if has_outlier { "suspect" } else { "pass" };
    let bad = [("n3", third_host), ("n5", last_host)]
        .into_iter()
        .filter(|(_, verdict)| *verdict != "pass");
    let bad: Vec<&str> = bad.map(|(name, _)| name).collect();
    let run = if is_strict { "run --strict" } else { "run" };
    let show = |flags: &str| sandbox.pipe(&format!("show {run} {flags}")).exits(exit);

    let document: Value = serde_json::from_str(&show("--format json").stdout).unwrap();
    assert_eq!(document["outcome"], outcome, "{case}");
    assert_eq!(
        hosts(&document),
        format!("n1 pass, n2 pass, n3 {third_host}, n4 pass, n5 {last_host}"),
        "{case}"
    );
    let (word, summary) = (outcome.to_uppercase(), document["summary"].as_str().unwrap());

    let terminal = show("").stderr;
    let (_, verdict) = terminal.split_once(&format!("{word}  {summary}\n")).expect(&case);
    assert_eq!(named_in(verdict), bad, "{case}: {verdict}");
    assert_eq!(Vec::from_iter(show("--bad-hosts").stdout.lines()), bad, "{case}");

    let markdown = show("--format markdown").stdout;
    assert!(markdown.starts_with(&format!("**{word}**: {summary}\n")), "{case}: {markdown}");
    assert_eq!(named_in(markdown.split("###").next().unwrap()), bad, "{case}");

    show("--junit junit.xml");
    let xml = sandbox.read("junit.xml");
    assert_eq!(xml.contains("<failure") || xml.contains("<error"), exit != 0, "{case}: {xml}");
    let not_passed = Regex::new(r#"name="(n\d)" classname="hosts">\s*<(failure|skipped)"#).unwrap();
    assert_eq!(
        Vec::from_iter(not_passed.captures_iter(&xml).map(|it| it[1].to_owned())),
        bad,
        "{case}"
    );

    let page = sandbox.pipe(&format!("report {run} -o -")).stdout;
    let top = page.split("id=\"verdict\"").nth(1).unwrap().split("</section>").next().unwrap();
    assert!(top.contains(&format!("<strong>{word}</strong> {summary}")), "{case}: {top}");
    assert_eq!(top.starts_with(" class=\"verdict good\""), outcome == "pass", "{case}");
    assert_eq!(named_in(top), bad, "{case}");
}

#[test]
fn every_output_agrees_in_every_state() {
    use State::*;
    for state in [Passed, FailedGate, FailedStep, HostUnreachable, Stopped, Killed, Running, Queued]
    {
        for has_outlier in [false, true] {
            check_agreement(state, has_outlier, false);
        }
    }
    check_agreement(Passed, false, true);
    check_agreement(Passed, true, true);
    check_agreement(FailedStep, true, true);
}

/// Four hosts of four GPUs, of which GPU 2 of `n2` is at half speed.
fn one_slow_gpu() -> Vec<Measured> {
    let mut hosts: Vec<Measured> =
        (1..=4).map(|host| Measured::new(&format!("n{host}"), &[52.0; 4])).collect();
    hosts[1].rates[2] = 26.0;
    hosts
}

#[test]
fn one_fault_is_one_finding_in_the_main_metric_however_many_gates_it_misses() {
    let (sandbox, mut hosts) = (Sandbox::new(), one_slow_gpu());
    for host in &mut hosts {
        host.gates = json!({
            "assert": ["time < 3000"],
            "peers": { "over": "device", "within": 0.05 },
            "references": [{ "entries": [{ "rate": 52 }] }],
        });
    }
    records::write_fleet(&sandbox, "run", &hosts, Some(3));
    let findings = &verdict_json(&sandbox, "run --within 5%")["findings"];
    assert_eq!(findings.as_array().unwrap().len(), 1, "{findings:#}");
    assert!(findings[0]["text"].as_str().unwrap().contains("(and 1 more figure)"), "{findings:#}");
    let expected = json!({
        "severity": "fault", "host": "n2", "device": 2, "bus_id": "0000:38:00.0", "uuid": "GPU-n2-2",
        "serial": null, "table": "bench.copy", "metric": "rate", "value": 26.0, "expected": 52.0, "unit": "GB/s",
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&findings[0][field], value, "{field}");
    }
}

#[test]
fn a_bad_reading_of_a_slow_gpu_is_its_cause() {
    let (sandbox, hosts) = (Sandbox::new(), one_slow_gpu());
    records::write_fleet(&sandbox, "run", &hosts, Some(0));
    let mut hot = hosts[1].json();
    let trace = |device: usize, bus: &str| {
        let samples = json!([{ "seconds": 1, "temperature_c": 91 }]);
        json!({ "device": device, "bus_id": format!("0000:{bus}:00.0"), "throttle": ["thermal"], "samples": samples })
    };
    hot["executions"][6]["telemetry"] = json!({ "gpus": [trace(2, "38"), trace(3, "48")] });
    records::write(&sandbox, "run/hosts/n2", &hot);
    let document = verdict_json(&sandbox, "run");
    let told = |at: usize| {
        ["kind", "device", "cause"]
            .map(|field| document["findings"][at][field].to_string())
            .join(" ")
    };
    assert_eq!(told(0), r#""outlier" 2 "thermal slowdown, at up to 91 °C""#);
    assert_eq!(told(1), r#""throttling" 3 null"#);
    assert!(document["findings"][2].is_null());
}

#[test]
fn the_page_marks_only_the_slow_gpu_on_its_map() {
    let sandbox = Sandbox::new();
    records::write_fleet(&sandbox, "run", &one_slow_gpu(), Some(0));
    let page = sandbox.pipe("report run -o -").exits(0).stdout;
    let map = page.split("class=\"map\"").nth(1).unwrap().split("class=\"legend\"").next().unwrap();
    let squares = Regex::new("<i(?: class=\"(\\w+)\")?").unwrap();
    let red: Vec<bool> = squares
        .captures_iter(map)
        .map(|it| it.get(1).is_some_and(|it| it.as_str() == "bad"))
        .collect();
    assert_eq!(red, Vec::from_iter((0..16).map(|square| square == 6)));
    assert!(page.contains("GPU-n2-2"));
}

#[test]
fn a_slow_gpu_of_a_lone_machine_is_suspect_and_strict_makes_that_fail() {
    let sandbox = Sandbox::new();
    one_slow_gpu()[1].write(&sandbox, "slow");
    sandbox.pipe("show slow").exits(5).says("SUSPECT  n2 is suspect").says("GPU 2, 0000:38:00.0");
    sandbox.pipe("show slow --strict --bad-hosts").exits(3).prints("n2\n");
    one_slow_gpu()[0].write(&sandbox, "even");
    sandbox.pipe("show even --strict --bad-hosts").exits(0).prints("");
}

#[test]
fn dead_hosts_and_slow_majorities_are_named_and_other_gpu_models_are_not() {
    let judged = |hosts_to_write: &[Measured], exit: i32| {
        let sandbox = Sandbox::new();
        records::write_fleet(&sandbox, "run", hosts_to_write, Some(0));
        sandbox.pipe("show run --within 5% --bad-hosts").exits(exit).stdout.replace('\n', " ")
    };
    assert_eq!(judged(&records::hosts_at(&[0.0, 0.0, 100.0]), 3), "n1 n2 ");
    assert_eq!(judged(&records::hosts_at(&[0.0, 0.0]), 3), "n1 n2 ");
    assert_eq!(judged(&records::hosts_at(&[100.0, 100.3, 99.8, 92.0, 92.2, 91.9]), 3), "n4 n5 n6 ");
    let mut mixed = records::hosts_at(&[100.0, 100.3, 82.0, 82.1, 81.8, 82.0]);
    assert_eq!(judged(&mixed, 3), "n3 n4 n5 n6 ");
    mixed[..2].iter_mut().for_each(|host| host.gpu_model = "NVIDIA H200");
    assert_eq!(judged(&mixed, 0), "");
}

#[test]
fn a_recipes_name_finds_its_own_runs() {
    let sandbox = Sandbox::new();
    for name in ["llama", "llama-3", "suite/part", "suite/other"] {
        sandbox.write(&format!("{name}.toml"), "step.r.run = 'true'");
    }
    sandbox.sh("$PIPE run llama.toml --out results/first; $PIPE run llama-3.toml; $PIPE run suite --out results/both");
    sandbox.pipe("show llama").exits(0).says("results/first");
    sandbox.pipe("show part").exits(0).says("results/both");
}

#[test]
fn a_bare_comparison_passes_over_runs_that_failed_a_step() {
    let sandbox = Sandbox::new();
    let runs = [
        Measured::new("solo", &[100.0, 100.0]),
        Measured {
            failure: Some("exit 1"),
            exit: Some(1),
            ..Measured::new("solo", &[100.0, 50.0])
        },
        Measured::new("solo", &[100.0, 50.0]),
    ];
    for (index, run) in runs.iter().enumerate() {
        run.write(&sandbox, &format!("results/run{index}"));
    }
    sandbox.pipe("compare").exits(3).says("run2 against run0");
}

#[test]
fn strict_refuses_an_inconclusive_comparison() {
    let sandbox = Sandbox::new();
    Measured::new("solo", &[100.0]).write(&sandbox, "old");
    let mut noisy = Measured::new("solo", &[100.0]).json();
    noisy["executions"][0]["rows"]["copy"][0]["values"][1] = json!(70);
    records::write(&sandbox, "new", &noisy);
    sandbox.pipe("compare old new").exits(0).says("inconclusive");
    sandbox.pipe("compare old new --strict --junit j.xml").exits(3);
    assert!(sandbox.read("j.xml").contains("<failure"));
    sandbox.pipe("compare old old --strict").exits(1);
}

#[test]
fn a_commit_that_is_compared_with_itself_is_said_to_be() {
    let sandbox = Sandbox::with_recipe(
        "[step.src]\nclone = 'repo'\nsweep.rev = ['main', 'v1']\ncheckout = '{{ rev }}'
         [step.r]\nfrom = 'src'\nrun = 'echo 5'\n[step.t]\nfrom = 'r'\nextract = '(?<v>5)'",
    );
    sandbox.write("repo/file", "");
    sandbox.commit("repo");
    sandbox.sh("git -C repo tag v1; $PIPE run r.toml");
    sandbox
        .pipe("compare latest --by rev")
        .exits(1)
        .says("rev=main and rev=v1 are the same commit");
    sandbox.commit("repo");
    sandbox.sh("$PIPE run r.toml");
    sandbox.pipe("compare latest --by rev").exits(0).never_says("same commit");
}

#[test]
fn the_advice_on_a_wide_spread_fits_its_shape() {
    let advice = |values: &[f64]| {
        let (sandbox, mut run) = (Sandbox::new(), Measured::new("solo", &[100.0]));
        run.repeat = values.len() as u32;
        let mut run = run.json();
        for (index, value) in values.iter().enumerate() {
            run["executions"][index]["rows"]["copy"][0]["values"][1] = json!(value);
        }
        records::write(&sandbox, "run", &run);
        sandbox.pipe("show run").exits(0).says("PASS").never_says("--repeat")
    };
    advice(&[60.0, 100.0, 101.0, 99.0]).says("`warmup = 1` leaves it out");
    advice(&[100.0, 80.0, 120.0, 90.0]).says("Let each execution run longer");
    // The range of many repeats is wide, though they agree well.
    let mut many = vec![100.0; 28];
    many.extend([94.0, 106.0]);
    advice(&many).never_says("wide spread");
}

#[test]
fn values_put_no_control_codes_on_the_terminal() {
    let sandbox = Sandbox::with_recipe(
        r#"name = "n\u001b]0;x\u0007"
        [step.r]
        sweep.word = ["a\u001b[2J\u009b", "b"]
        run = "printf 'k\\033]0;title\\007\\r\\b 5\\n'; test {{ word }} = b"
        [step.t]
        from = "r"
        extract = '(?s)^(?<k>k.*) (?<v>5)'
        keys = ["k"]
        unit.k = "\u001b[5m"
        metric.v.unit = "\u001b[31m"
        assert = ["v > 9"]"#,
    );
    for command in [
        "run r.toml",
        "show",
        "show --samples",
        "show --format markdown",
        "runs",
        "logs",
        "compare latest latest",
    ] {
        let ran = sandbox.pipe(command);
        let text = format!("{}{}", ran.stdout, ran.stderr);
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{command}: {text:?}");
    }
}
