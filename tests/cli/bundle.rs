//! `pipe bundle`, and running what it makes on a machine that has nothing else.

mod damage;
mod download;
mod images;
mod opening;

use crate::sandbox::{Sandbox, repository};

/// The end of a recipe whose step `show` prints lines of `NAME=NUMBER`.
const TABLE: &str = r#"
[step.table]
from = "show"
extract = '^(?<what>\S+)=(?<value>\d+)$'
keys = ["what"]
metric.value = { better = "higher" }
"#;

/// A machine with an empty store, in which only the bundle `b` of `maker` is, and no source.
fn elsewhere(maker: Sandbox) -> Sandbox {
    let other = Sandbox::new();
    std::fs::copy(maker.path("b"), other.path("b")).unwrap();
    other
}

/// The repository `lib` at the tag v1 and one commit more, with a submodule that has one itself.
fn add_repositories(sandbox: &Sandbox) -> String {
    sandbox.write("inner/number", "inner=3\n");
    sandbox.commit("inner");
    for (outer, inner) in [("middle", "inner"), ("lib", "middle")] {
        sandbox.write(&format!("{outer}/number"), format!("{outer}=2\n"));
        sandbox.commit(outer);
        sandbox.sh(&format!(
            "cd {outer}; git -c protocol.file.allow=always submodule -q add \"$SANDBOX/{inner}\""
        ));
        sandbox.commit(outer);
    }
    sandbox.sh("cd lib; git tag -a v1 -m v1; ln -s number link");
    sandbox.commit("lib")
}

#[test]
fn a_bundle_runs_where_none_of_its_sources_are() {
    let maker = Sandbox::new();
    let commit = add_repositories(&maker);
    maker.write("common/part.toml", "[step.helper]\nfiles = 'helper'\n");
    maker.script("common/helper/say", "echo helper=4");
    maker.write("common/helper/.gitignore", "junk\n");
    maker.write("common/helper/junk", "");
    maker.write("data/number", "data=5\n");
    let sha256 = maker.sh("tar czf data.tgz data; sha256sum data.tgz | cut -d' ' -f1");
    let recipe = r#"
include = ["../common/part.toml"]
[step.lib]
clone = "../lib"
checkout = "main"
[step.data]
download = "../data.tgz"
sha256 = "SHA256"
[step.show]
from = "lib"
run = """
cat link middle/number middle/inner/number {{ step.data.dir }}/data/number
test ! -e {{ step.helper.dir }}/junk
{{ step.helper.dir }}/say
git fsck --no-progress; git -C middle/inner describe --always --dirty >&2
echo "$(git describe --dirty | cut -d- -f1,2,4)=6"
"""
"#;
    maker.write("bench/r.toml", recipe.replace("SHA256", &sha256) + TABLE);
    maker.pipe("bundle bench/r.toml -o b").exits(0).says(&commit[..12]);

    let other = elsewhere(maker);
    other.pipe("check b").exits(0).says("r: ok");
    other.pipe("list b").exits(0).shows("fits this machine: yes");
    other.pipe("plan b").exits(0).shows("git describe");
    assert!(!other.path("store").exists());
    let ran = other.pipe("run b --format csv --out first").exits(0);
    assert_eq!(ran.column("what"), ["lib", "middle", "inner", "data", "helper", "v1-1"]);
    assert_eq!(ran.column("value"), ["2", "2", "3", "5", "4", "6"]);
    let sources = other.json("first/run.json")["sources"].clone();
    let lib = sources.as_array().unwrap().iter().find(|source| source["step"] == "lib").unwrap();
    assert_eq!((&lib["commit"], &lib["revision"]), (&commit.into(), &"main".into()));
    other.pipe("run b --offline").exits(0).never_says("unpack");
}

#[test]
fn a_second_run_of_a_bundle_builds_nothing() {
    let maker = Sandbox::new();
    maker.write("lib/number", "a=1\n");
    maker.commit("lib");
    let recipe = r#"
[step.lib]
clone = "lib"
[step.made]
from = "lib"
build = "cp number out"
[step.show]
run = "cat {{ step.made.dir }}/out"
"#;
    maker.write("r.toml", recipe.to_owned() + TABLE);
    maker.pipe("bundle r.toml -o b").exits(0);
    let other = elsewhere(maker);
    other.pipe("run b --out first").exits(0);
    other.pipe("run b --out second").exits(0);
    let is_cached =
        |run: &str| other.json(&format!("{run}/run.json"))["builds"][0]["cached"] == true;
    assert_eq!((is_cached("first"), is_cached("second")), (false, true));
}

#[test]
fn a_machine_with_no_gpu_bundles_the_sources_for_every_gpu() {
    let recipe = r#"
requires = ["gpu.vendor != 'none'"]
[params]
is_amd = "{{ gpu.vendor == 'amd' }}"
extra = false
[step.amd]
when = "is_amd"
files = "amd.txt"
[step.unwanted]
when = "extra"
files = "absent"
[step.show]
run = "cat {{ step.amd.dir }}/amd.txt"
"#;
    let maker = Sandbox::with_recipe(&(recipe.to_owned() + TABLE));
    maker.write("amd.txt", "amd=7\n");
    maker.pipe("bundle r.toml -o b").exits(0).never_says("warning");
    let other = elsewhere(maker);
    other.pipe("run b").exits(4).says("gpu.vendor is none");
    assert_eq!(
        other.pipe("run b --fact gpu.vendor=amd --format csv").exits(0).column("value"),
        ["7"]
    );
}

#[test]
fn set_values_travel_with_the_bundle_and_cannot_ask_for_a_source_that_it_lacks() {
    let recipe = r#"
[params]
rev = "main"
times = 1
api_token = ""
[step.lib]
clone = "lib"
checkout = "{{ rev }}"
[step.show]
from = "lib"
run = "cat number; echo times={{ times }}"
"#;
    let maker = Sandbox::with_recipe(&(recipe.to_owned() + TABLE));
    for number in ["1", "2"] {
        maker.write("lib/number", format!("lib={number}\n"));
        maker.commit("lib");
    }
    maker
        .pipe("bundle r.toml -o b --set rev=main~1 --set times=5 --set api_token=s3cr3t-value")
        .exits(0)
        .says("does not keep the secret in `api_token`");
    assert!(!maker.sh("tar xOf b pipe-bundle.json").contains("s3cr3t"));
    let other = elsewhere(maker);
    assert_eq!(other.pipe("run b --format csv").exits(0).column("value"), ["1", "5"]);
    assert_eq!(other.pipe("run b --format csv --set times=9").exits(0).column("value"), ["1", "9"]);
    other
        .pipe("run b --set rev=main")
        .exits(2)
        .says("`lib` needs lib main, which the bundle lacks");
}

#[test]
fn every_point_of_a_swept_source_is_bundled() {
    let recipe = r#"
[step.lib]
sweep.rev = ["main~1", "main"]
clone = "lib"
checkout = "{{ rev }}"
[step.show]
from = "lib"
run = "cat number"
"#;
    let maker = Sandbox::with_recipe(&(recipe.to_owned() + TABLE));
    for number in ["1", "2"] {
        maker.write("lib/number", format!("lib={number}\n"));
        maker.commit("lib");
    }
    maker.pipe("bundle r.toml -o b").exits(0);
    assert_eq!(elsewhere(maker).pipe("run b --format csv").exits(0).column("value"), ["1", "2"]);
}

#[test]
fn of_a_bundled_folder_those_that_fit_run_or_the_one_that_is_named() {
    let maker = Sandbox::new();
    maker.write("suite/a.toml", "[step.show]\nrun = 'echo a=1'".to_owned() + TABLE);
    maker.write("suite/g.toml", "requires = ['gpu.count > 0']\n[step.show]\nrun = 'false'");
    maker.pipe("bundle suite -o b").exits(0);
    let other = elsewhere(maker);
    let ran = other.pipe("run b --format csv").exits(0).says("left out");
    assert_eq!(ran.column("what"), ["a"]);
    other.pipe("run b/a").exits(0).never_says("left out");
    other.pipe("run b/g").exits(4);
    other.pipe("run b/absent").exits(2).says("known: a, g");
}

#[test]
fn files_by_an_absolute_path_travel_and_a_bundle_can_be_bundled() {
    let maker = Sandbox::new();
    maker.write("far/one", "one=1\n");
    maker.write("near/two", "two=2\n");
    let recipe = r#"
[step.one]
files = "ROOT/far/one"
[step.two]
files = "{{ recipe.dir }}/two"
[step.show]
run = "cat {{ step.one.dir }}/one {{ step.two.dir }}/two"
"#;
    maker.write("near/r.toml", recipe.replace("ROOT", &maker.root()) + TABLE);
    maker.pipe("bundle near/r.toml -o b").exits(0);
    let middle = elsewhere(maker);
    middle.pipe("bundle b -o b").exits(0);
    assert_eq!(elsewhere(middle).pipe("run b --format csv").exits(0).column("value"), ["1", "2"]);
}

#[test]
fn the_same_input_gives_the_same_bytes_even_inside_a_bundled_folder() {
    let maker = Sandbox::new();
    maker.write("lib/number", "lib=1\n");
    maker.commit("lib");
    let recipe = "[step.all]\nfiles = '.'\n[step.lib]\nclone = '../lib'\n[step.show]\nrun = 'true'";
    maker.write("project/r.toml", recipe);
    let make = || {
        maker.sh(
            "$PIPE bundle project/r.toml -o project/b; tar xOf project/b SHA256SUMS | tail -n +2",
        )
    };
    assert_eq!(make(), make());
    assert_eq!(maker.sh("ls -A project"), "b\nr.toml");
    maker.sh("mkdir x; cd x; tar xf ../project/b; sha256sum -c SHA256SUMS");
    maker.sh("for name in one two; do $PIPE bundle project/r.toml -o $name; done; cmp one two");
}

#[test]
fn a_login_in_a_url_stays_out_of_the_bundle() {
    let url = "https://me:hunter2-pass@git.invalid/lib";
    let recipe =
        format!("[step.lib]\nclone = '{url}'\n[step.show]\nfrom = 'lib'\nrun = 'cat number'");
    let maker = Sandbox::with_recipe(&(recipe + TABLE));
    maker.write("lib/number", "lib=1\n");
    maker.commit("lib");
    maker.stand_in_for(url, "lib");
    maker.pipe("bundle r.toml -o b").exits(0).never_says("hunter2");
    let found = maker.sh("mkdir x; cd x; tar xf ../b; for part in *.gz; do tar xf $part; done; \
         grep -rlE 'hunter2|test@example' . || test $? = 1");
    assert_eq!(found, "");
    assert_eq!(elsewhere(maker).pipe("run b --format csv").exits(0).column("value"), ["1"]);
}

#[test]
fn what_cannot_travel_is_warned_of() {
    let recipe =
        "[step.src]\nfiles = '{{ gpu.vendor }}'\n[step.show]\nrun = 'sh {{ recipe.dir }}/go'";
    let maker = Sandbox::with_recipe(recipe);
    maker.write("none", "");
    maker.write("amd", "");
    maker
        .pipe("bundle r.toml -o b")
        .exits(0)
        .says("`show` uses recipe.dir")
        .says("`src` follows gpu.vendor");
    maker.pipe("bundle r.toml -o b --fact gpu.vendor=amd").exits(0).never_says("follows");
}

#[test]
fn a_failure_to_bundle_loses_nothing() {
    let maker = Sandbox::with_recipe("[step.show]\nrun = 'true'");
    maker.pipe("bundle r.toml -o r.toml").exits(2).says("r.toml exists and is not a bundle");
    maker.pipe("bundle r.toml -o no/b").exits(2).says("there is no folder no");
    maker.pipe("bundle r.toml -o b").exits(0);
    let before = std::fs::read(maker.path("b")).unwrap();
    maker.write("r.toml", "[step.lib]\nclone = 'absent'");
    maker.pipe("bundle r.toml -o b").exits(1).says("lib: cannot fetch");
    assert_eq!(std::fs::read(maker.path("b")).unwrap(), before);
}

#[test]
fn every_built_in_recipe_gets_as_far_as_its_sources_without_a_gpu() {
    let sandbox = Sandbox::new();
    for name in sandbox.pipe("list --format csv").exits(0).column("recipe") {
        let ran = sandbox.pipe(&format!("bundle {name} --images --offline -o b"));
        let is_sound = ran.code == 0
            || ran.stderr.contains("--offline forbids")
            || ran.code == 4 && ran.stderr.contains("runtime");
        assert!(is_sound, "{name}: {}", ran.stderr);
    }
}

#[test]
fn a_bundle_of_format_1_still_runs() {
    let bundle = repository("tests/fixtures/format-1.bundle");
    let ran = Sandbox::new().pipe(&format!("run '{bundle}' --format csv")).exits(0);
    assert_eq!(ran.column("what"), ["lib", "sub", "download", "files", "param", "v1"]);
    assert_eq!(ran.column("value"), ["1", "2", "3", "4", "5", "6"]);
}
