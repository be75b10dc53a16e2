//! `pipe reproduce`, and how every command opens a record.

mod elsewhere;
mod software;

use crate::sandbox::{Sandbox, repository};

const RECIPE: &str = r#"
include = ["../common/part.toml"]
[params]
scale = 1
threads = "{{ cpu.count }}"
[step.tool]
files = "tool"
[step.made]
from = "src"
build = "cc --version; cp speed out"
outputs = ["out"]
[step.bench]
run = "sh {{ step.tool.dir }}/bench.sh {{ step.made.dir }}/out {{ scale }}"
[step.t]
from = "bench"
extract = '^(?<rate>\d+)'
metric.rate.unit = "GB/s"
"#;

const URL: &str = "https://example.com/repo";

/// A machine with the record `run`, of a branch that has since moved on.
fn first_machine(flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("work/bench/r.toml", RECIPE);
    sandbox.write("work/bench/tool/bench.sh", "echo $(($(cat $1) * $2 / ${SLOWDOWN:-1}))");
    sandbox
        .write("work/common/part.toml", format!("[step.src]\nclone = '{URL}'\ncheckout = 'main'"));
    sandbox.write("repo/speed", "100");
    sandbox.commit("repo");
    sandbox.stand_in_for(URL, "repo");
    sandbox.pipe(&format!("run work/bench/r.toml --out run {flags}")).exits(0);
    sandbox.write("repo/speed", "1");
    sandbox.commit("repo");
    sandbox
}

/// A machine with an empty store, that has only the record and can reach the repository.
fn second_machine(first: Sandbox) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!("cp -r {0}/run {0}/repo .", first.root()));
    sandbox.stand_in_for(URL, "repo");
    sandbox
}

#[test]
fn a_record_alone_gives_the_same_commit_files_params_and_repeats() {
    let sandbox = second_machine(first_machine("--set scale=3 --repeat 2"));
    let ran = sandbox.pipe("reproduce run --format csv --out again").exits(0).says("PASS  1 same");
    assert_eq!([ran.column("new"), ran.column("new_samples")], [["300"], ["2"]]);
    sandbox.sh("rm -r run; chmod -R u+w store; rm -r store");
    let ran = sandbox.pipe("reproduce again").exits(0).never_says("record's copy");
    ran.shows("300").shows("What could not be held equal: nothing that is recorded");
}

#[test]
fn later_edits_to_the_recipe_and_its_files_do_not_count() {
    let sandbox = first_machine("");
    sandbox.write("work/bench/tool/bench.sh", "echo 5");
    sandbox.write("work/common/part.toml", "broken");
    assert_eq!(sandbox.pipe("reproduce run --format csv").exits(0).column("new"), ["100"]);
}

#[test]
fn it_lists_what_it_could_not_hold_equal_and_exits_as_the_comparison_does() {
    let mut sandbox = second_machine(first_machine("--fact cpu.count=4"));
    sandbox.set_env("SLOWDOWN", "2");
    sandbox.set_env("OMP_NUM_THREADS", "77");
    sandbox.script("bin/cc", "echo other-cc 9.9");
    let ran = sandbox.pipe("reproduce run --fact cpu.count=8 --junit out.xml").exits(3);
    let ran = ran.says("is `77` here").shows("-50.0%").shows("other-cc 9.9");
    ran.shows("cpu.count").shows("param threads (from the machine)").shows("$OMP_NUM_THREADS");
    assert!(sandbox.read("out.xml").contains("<failure message=\"worse: r.t: rate"));
    sandbox.pipe("reproduce run --within 60%").exits(0).never_says("param threads");
}

#[test]
fn a_param_that_names_other_files_does_not_get_the_recorded_ones() {
    let sandbox = Sandbox::with_recipe(
        "params.data = 'a'\n[step.f]\nfiles = '{{ data }}'\n[step.s]\nrun = 'cat {{ step.f.dir }}/*'
         [step.t]\nfrom = 's'\nextract = '(?<rate>.+)'",
    );
    sandbox.write("a", "1");
    sandbox.write("b", "2");
    sandbox.pipe("run r.toml --out run").exits(0);
    assert_eq!(sandbox.pipe("reproduce run --set data=b --format csv").column("new"), ["2"]);
}

#[test]
fn a_commit_that_is_lost_fails() {
    let sandbox = second_machine(first_machine(""));
    sandbox.sh("rm -rf repo/.git");
    sandbox.commit("repo");
    sandbox.pipe("reproduce run").exits(1).says("has no commit");
}

#[test]
fn a_secret_must_be_given_again() {
    let sandbox = Sandbox::with_recipe("params.token = ''\n[step.s]\nrun = 'test -n {{ token }}'");
    sandbox.pipe("run r.toml --set token=hunter2-hunter2 --out run").exits(0);
    sandbox.pipe("reproduce run").exits(2).says("--set token=");
    sandbox.pipe("reproduce run --set token=hunter2-hunter2").exits(0).never_says("hunter2");
}

#[test]
fn paths_from_the_recipe_lead_to_its_old_folder_with_a_warning() {
    let sandbox = Sandbox::new();
    let steps = "[step.src]\nclone = '.'\n[step.s]\nrun = 'cat {{ recipe.dir }}/data'";
    sandbox.write("work/r.toml", steps);
    sandbox.write("work/data", "");
    sandbox.commit("work");
    sandbox.pipe("run work/r.toml --out run").exits(0);
    sandbox.pipe("reproduce run").exits(0).says("are not in the record, so those now in");
    sandbox.sh("rm -rf work");
    sandbox.pipe("reproduce run").exits(1).says("A `files` step would have kept them");
}

#[test]
fn an_edited_or_absent_copy_is_named() {
    let sandbox = first_machine("");
    let copy =
        format!("run/{}", sandbox.json("run/run.json")["recipes"][0]["copy"].as_str().unwrap());
    sandbox.write(&copy, RECIPE.replace("scale = 1", "scale = 2"));
    sandbox.pipe("reproduce run").says("is not the text that ran").shows("param scale");
    sandbox.sh(&format!("rm {copy}"));
    sandbox.pipe("reproduce run").exits(2).says("cannot reproduce run: cannot read");
}

#[test]
fn of_several_recipes_one_that_no_longer_fits_is_gone() {
    let sandbox = Sandbox::new();
    let steps = "[step.s]\nrun = 'echo 5'\n[step.t]\nfrom = 's'\nextract = '(?<rate>5)'";
    sandbox.write("suite/a.toml", steps);
    sandbox.write("suite/b.toml", format!("requires = ['cpu.count == 3']\n{steps}"));
    sandbox.write("suite/c.toml", "requires = ['false']\n[step.other]\nrun = 'true'");
    sandbox.pipe("run suite --out run --fact cpu.count=3 --only s,other").exits(0);
    sandbox.pipe("reproduce run").exits(0).says("PASS  2 same");
    sandbox.pipe("reproduce run --fact cpu.count=4").exits(3).says("gone b.t");
}

const READERS: [&str; 8] = [
    "show bad",
    "compare good bad",
    "compare bad good",
    "compare bad --by size",
    "reproduce bad",
    "extract r.toml bad",
    "run --resume bad",
    "compare good bad --format json",
];

fn with_record() -> Sandbox {
    let sandbox = Sandbox::with_recipe(
        "[step.s]\nsweep.size = [1, 2]\nrun = 'echo 5'\n[step.t]\nfrom = 's'\nextract = '(?<rate>5)'",
    );
    sandbox.pipe("run r.toml --out good").exits(0);
    sandbox
}

#[test]
fn every_command_refuses_an_empty_cut_off_or_newer_record() {
    let sandbox = with_record();
    let newer = r#"sed -i 's/"format": *1/"format":99/'"#;
    for (damage, message) in [
        ("rm -r ./*", "bad"),
        (": >run.json", "run.json is empty"),
        ("rm run.json; : >events.jsonl", "events.jsonl is empty"),
        ("truncate -s 300 run.json", "run.json is cut off"),
        ("rm run.json; truncate -s 100 events.jsonl", "events.jsonl is cut off"),
        ("rm run.json; sed -i '2s/^/x/' events.jsonl", "events.jsonl:2 is damaged"),
        ("echo '{}' >run.json", "states no format"),
        (&format!("{newer} run.json"), "it has format 99"),
        (&format!("rm run.json; {newer} events.jsonl"), "it has format 99"),
        (r#"echo '{"format":99,"recipes":7}' >run.json"#, "it has format 99"),
    ] {
        sandbox.sh(&format!("rm -rf bad; cp -r good bad; cd bad; {damage}"));
        for command in READERS {
            sandbox.pipe(command).exits(2).says(message).prints("");
        }
    }
}

#[test]
fn a_record_that_lacks_its_end_never_passes() {
    let sandbox = with_record();
    sandbox.sh("cp -r good bad; rm bad/run.json; truncate -s -20 bad/events.jsonl");
    for command in READERS.iter().filter(|command| !command.starts_with("run")) {
        let ran = sandbox.pipe(command);
        assert!(ran.code > 0 && ran.stderr.contains("incomplete"), "{command}: {}", ran.stderr);
    }
}

#[test]
fn the_manual_names_every_field_of_a_record() {
    fn check(value: &serde_json::Value, manual: &str) {
        let by_users_names = [
            "commands",
            "libraries",
            "library_hashes",
            "members",
            "facts",
            "variables",
            "build_variables",
            "params",
            "set",
            "rows",
        ];
        value.as_array().into_iter().flatten().for_each(|item| check(item, manual));
        for (name, inner) in value.as_object().into_iter().flatten() {
            assert!(
                manual.contains(&format!("`{name}`")),
                "docs/internals/record.md lacks `{name}`"
            );
            if !by_users_names.contains(&name.as_str()) {
                check(inner, manual);
            }
        }
    }
    let manual = std::fs::read_to_string(repository("docs/internals/record.md")).unwrap();
    check(&first_machine("--until 1%").json("run/run.json"), &manual);
}

/// The fixture stands for all records that users have kept. It must never be made anew.
#[test]
fn a_record_of_format_1_opens_whole() {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!("cp -r '{}' kept", repository("tests/fixtures/format-1")));
    sandbox.sh("cp -r kept events; rm events/run.json");
    // With these dates, it is the very commit that the record names.
    sandbox.write("repo/base", "100");
    sandbox.sh("cd repo; git init -q; git add -A; at='1700000000 +0000'
        GIT_AUTHOR_DATE=$at GIT_COMMITTER_DATE=$at git commit -qm base");
    sandbox.stand_in_for(URL, "repo");
    for name in ["kept", "events"] {
        let shown = sandbox.pipe(&format!("show {name} --format csv")).exits(0);
        shown.says("3 gates held").prints(&sandbox.read("kept/sample.speed.csv"));
        let samples = sandbox.pipe(&format!("show {name} --format csv --samples"));
        samples.prints(&sandbox.read("kept/sample.speed.samples.csv"));
        sandbox.pipe(&format!("logs {name} bench")).exits(0).shows("library 1.2");
        sandbox.pipe(&format!("compare {name} --by mode")).exits(0).says("4 better");
        sandbox.pipe(&format!("reproduce {name}")).exits(0).says("PASS  8 same").shows("host.name");
    }
    sandbox.pipe("compare kept events").exits(0).shows("What differed: nothing");
}

#[test]
fn a_secret_in_the_recipes_text_is_asked_for_and_never_run_as_its_mask() {
    let sandbox = Sandbox::with_recipe(
        "params.token = 'Abc123456789'\n[step.r]\nrun = 'printf {{ token }} | wc -c'
         [step.t]\nfrom = 'r'\nextract = '(?<v>\\d+)'",
    );
    sandbox.pipe("run r.toml --out one").exits(0);
    sandbox.pipe("reproduce one").exits(2).says("--set token=");
    sandbox.pipe("reproduce one --set token=Abc123456789").exits(0).shows("same");
}
