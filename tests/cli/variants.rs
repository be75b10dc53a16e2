//! `extends`, suites with `use`, and `on_request`.

use crate::sandbox::Sandbox;

const BASE: &str = r#"
name = "base"
description = "Prints a number"
include = ["parts/table.toml"]
params.size = { default = 1, help = "The number", choices = [1, 2, 3] }
params.factor = 1
step.data.files = "data"
[step.r]
from = "data"
env = { A = "10", B = "100" }
run = "echo v $(( ({{ size }} + A + B + $(cat offset)) * {{ factor }} ))"
"#;

fn with_base() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("lib/base.toml", BASE);
    sandbox.write("lib/data/offset", "1000");
    sandbox.write("lib/parts/table.toml", r"step.t = { from = 'r', extract = '^v (?<v>\S+)' }");
    sandbox
}

/// The value of each table of a run, as `RECIPE=VALUE`.
fn values(sandbox: &Sandbox, run: &str) -> String {
    let mut all = Vec::new();
    for recipe in sandbox.json(&format!("{run}/run.json"))["recipes"].as_array().unwrap() {
        let name = recipe["name"].as_str().unwrap();
        let shown = sandbox.pipe(&format!("show {run} --table {name} --format csv"));
        all.push(format!("{name}={}", shown.column("v").join(",")));
    }
    all.join(" ")
}

#[test]
fn extends_merges_tables_and_replaces_other_values() {
    let sandbox = with_base();
    sandbox.write(
        "mine/variant.toml",
        "extends = '../lib/base.toml'\nparams.size = 2\nstep.r.env.B = '200'\nstep.t.assert = ['v < 1213']",
    );
    sandbox.pipe("run mine/variant.toml --out one").exits(0);
    assert_eq!(values(&sandbox, "one"), "variant=1212");
    sandbox.pipe("run mine/variant.toml --set size=3").exits(3);
    sandbox.pipe("run mine/variant.toml --set size=4").exits(2).says("not a choice");
    sandbox.pipe("list mine/variant.toml").shows("Prints a number").shows("The number");

    sandbox.pipe("bundle mine/variant.toml -o b").exits(0);
    sandbox.sh("rm -r lib mine store");
    sandbox.pipe("run b --out two").exits(0);
    sandbox.pipe("reproduce one --out three").exits(0);
    assert_eq!([values(&sandbox, "two"), values(&sandbox, "three")], ["variant=1212"; 2]);
}

#[test]
fn a_mistake_is_shown_in_the_file_that_has_it() {
    let sandbox = with_base();
    sandbox
        .write("a.toml", "extends = 'lib/base.toml'\n\nstep.r.repeat = 'often'\nstep.r.timout = 1");
    sandbox.pipe("check a.toml").exits(2).says("a.toml:3").says("did you mean `timeout`");
    sandbox.write("lib/parts/table.toml", "\nstep.t = { from = 'q', extract = '(?<v>.)' }");
    sandbox.write("a.toml", "extends = 'lib/base.toml'");
    sandbox.pipe("check a.toml").exits(2).says("lib/parts/table.toml:2");
    for (text, message) in [
        ("extends = 'a.toml'", "a.toml extends itself"),
        ("extends = 'memroy'", "did you mean `memory`"),
        ("extends = 'a'", "for the file, write \"a.toml\""),
        ("extends = ['memory']", "expected the name of a built-in recipe"),
        ("extends = 'gone.toml'", "cannot read"),
    ] {
        sandbox.write("a.toml", text);
        sandbox.pipe("check a.toml").exits(2).says(message);
    }
}

#[test]
fn a_recipe_that_extends_a_built_in_one_keeps_its_copy_with_its_sources() {
    let sandbox = Sandbox::with_recipe(
        r#"extends = "rdma"
        requires = []
        step.probe.run = "echo v 1; ls {{ step.source.dir }}"
        step.t = { from = "probe", extract = '^v (?<v>\S+)' }"#,
    );
    sandbox.pipe("run r.toml --only probe --out one").exits(0);
    assert_eq!(sandbox.read("one/logs/r.probe.1.stdout"), "v 1\nwrite-bw.sh\n");
    sandbox.pipe("run --resume one").exits(0);
    sandbox.sh("touch one/recipes/r/.pipe-builtin/rdma/added");
    sandbox.pipe("reproduce one --out two").exits(0);
    assert_eq!(sandbox.read("two/logs/r.probe.1.stdout"), "v 1\nadded\nwrite-bw.sh\n");
    sandbox.pipe("bundle r.toml -o b").exits(0);
    sandbox.pipe("run b --only probe").exits(0);
}

const SUITE: &str = r#"
params.scale = 1
[use.small]
recipe = "lib/base.toml"
[use.large]
recipe = "lib/base.toml"
set.size = 2
set.factor = "{{ 10 * scale }}"
"#;

#[test]
fn a_suite_runs_its_recipes_under_their_names_and_set_reaches_one_or_all() {
    let sandbox = with_base();
    sandbox.write("site.toml", SUITE);
    for (index, (flags, wanted)) in [
        ("", "small=1111 large=11120"),
        ("--set scale=2", "small=1111 large=22240"),
        ("--set large.size=3", "small=1111 large=11130"),
        ("--set small.size=2 --set size=3", "small=1112 large=11130"),
    ]
    .into_iter()
    .enumerate()
    {
        sandbox.pipe(&format!("run site.toml {flags} --out run{index}")).exits(0);
        assert_eq!(values(&sandbox, &format!("run{index}")), wanted, "{flags}");
    }
    assert_eq!(sandbox.json("run0/run.json")["name"], "site");
    sandbox.pipe("run site.toml --set larg.size=1").exits(2).says("did you mean `large`");
    sandbox.pipe("run site.toml --set large.sise=1").exits(2).says("did you mean `size`");
    sandbox.pipe("list site.toml").exits(0).shows("uses large (lib/base.toml)");
}

#[test]
fn a_suite_can_be_resumed_bundled_and_reproduced() {
    let sandbox = with_base();
    sandbox.write("site.toml", SUITE);
    let flags = "--set scale=2 --set small.size=3";
    sandbox.pipe(&format!("run site.toml {flags} --out one")).exits(0);
    sandbox.pipe("run --resume one").exits(0);
    sandbox.pipe(&format!("bundle site.toml {flags} -o b")).exits(0);
    sandbox.sh("echo 'within = \"5%\"' >> site.toml");
    sandbox.pipe("run --resume one").exits(2).says("was edited");

    sandbox.sh("rm -r lib site.toml store");
    sandbox.pipe("reproduce one --out two").exits(0);
    sandbox.pipe("run b --out three").exits(0);
    for run in ["one", "two", "three"] {
        assert_eq!(values(&sandbox, run), "small=1113 large=22240");
    }
    sandbox.pipe("run b/site --set scale=3 --set size=1 --out four").exits(0);
    assert_eq!(values(&sandbox, "four"), "small=1111 large=33330");
}

#[test]
fn a_suite_can_use_a_suite_and_give_variables_and_have_steps() {
    let sandbox = with_base();
    sandbox.write("site.toml", SUITE);
    sandbox.write("plain.toml", "step.r.run = 'echo v $X'\nstep.no.run = 'false'\nstep.t = { from = 'r', extract = 'v (?<v>.+)' }");
    sandbox.write(
        "top.toml",
        "env.X = '5'\nuse.site.set.scale = 3\nuse.plain.only = ['r']
         step.r.run = 'echo v 6'\nstep.t = { from = 'r', extract = 'v (?<v>.+)' }",
    );
    sandbox.pipe("run top.toml --out one").exits(0);
    assert_eq!(values(&sandbox, "one"), "small=1111 large=33360 plain=5 top=6");
    sandbox.pipe("reproduce one --out two").exits(0);
    assert_eq!(values(&sandbox, "two"), values(&sandbox, "one"));
}

#[test]
fn a_suites_mistakes_are_found_before_anything_runs() {
    let sandbox = with_base();
    for (text, message) in [
        ("use.memroy = {}", "did you mean `memory`"),
        ("use.a.recipe = 'gone.toml'", "there is no file gone.toml"),
        ("use.again.recipe = 's.toml'", "uses itself"),
        ("use.a = { recipe = 'lib/base.toml', set.sise = 1 }", "did you mean `size`"),
        ("use.a = { recipe = 'lib/base.toml', set.size = 9 }", "not a choice"),
        ("use.a = { recipe = 'lib/base.toml', set.factor = 'x' }", "expected a whole number"),
        ("use.a = { recipe = 'lib/base.toml', set.size = '{{ n }}' }", "unknown name `n`"),
        ("use.a = { recipe = 'lib/base.toml', only = ['x'] }", "unknown step `x`"),
        ("use.a = { recipe = 'lib/base.toml', within = 5 }", "not a percentage"),
    ] {
        sandbox.write("s.toml", text);
        sandbox.pipe("check s.toml").exits(2).says(message).says("s.toml:1");
    }
}

#[test]
fn the_record_says_how_a_suite_wants_each_recipe_judged() {
    let sandbox = with_base();
    sandbox.write("unfit.toml", "requires = ['false']\nstep.r.run = 'true'");
    sandbox.write(
        "s.toml",
        "strict = true
         use.a = { recipe = 'lib/base.toml' }
         use.b = { recipe = 'unfit.toml', optional = true, within = '20%' }
         use.c = { recipe = 'lib/base.toml', when = 'gpu.count > 1' }",
    );
    sandbox.pipe("run s.toml --out one").exits(0);
    let run = sandbox.json("one/run.json");
    assert_eq!(run["options"]["strict"], true);
    assert_eq!(run["left_out"]["c"], "`gpu.count > 1` is false");
    let wanted = serde_json::json!({
        "a": { "within": null, "optional": false },
        "b": { "within": 0.2, "optional": true },
        "c": { "within": null, "optional": true },
    });
    assert_eq!(run["members"], wanted);
}

#[test]
fn a_folder_leaves_out_what_is_on_request_and_runs_a_suites_recipe_once() {
    let sandbox = Sandbox::new();
    let recipe = "step.r.run = 'echo v 1'\nstep.t = { from = 'r', extract = 'v (?<v>.+)' }";
    sandbox.write("f/long.toml", format!("on_request = true\n{recipe}"));
    sandbox.write("f/longer.toml", "extends = 'long.toml'");
    sandbox.pipe("run f").exits(2).says("each recipe in f is on request");
    sandbox.write("f/a.toml", recipe);
    sandbox.write("f/b.toml", recipe);
    sandbox.write("f/suite.toml", "use.b = {}");
    sandbox.pipe("run f --out one").exits(0);
    assert_eq!(values(&sandbox, "one"), "a=1 b=1");
    sandbox.pipe("run f/long.toml").exits(0);
    sandbox.pipe("list f --format csv").shows("yes, on request");
}
