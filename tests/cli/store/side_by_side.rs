//! The sources and builds of several recipes in one run.

use crate::sandbox::Sandbox;

/// A suite of `a` and `b`. `NAME` in a command is the recipe's name, and `SHARED` a folder that both see.
fn suite(build: &str, run: &str) -> Sandbox {
    let sandbox = Sandbox::with_recipe("use.a.recipe = 'a.toml'\nuse.b.recipe = 'b.toml'");
    for name in ["a", "b"] {
        let recipe = format!(
            "step.make = {{ build = '{build}', timeout = '1m' }}
             step.r = {{ after = ['make'], run = '{run}' }}
             step.t = {{ from = 'r', extract = '^v=(?<v>\\S+)' }}"
        );
        let recipe = recipe.replace("NAME", name).replace("SHARED", &sandbox.root());
        sandbox.write(&format!("{name}.toml"), recipe);
    }
    sandbox
}

#[test]
fn builds_of_two_recipes_go_at_once_and_end_before_the_first_measurement() {
    // Neither build can end unless the other has begun.
    let build = "if test NAME = a; then echo > SHARED/meeting; else cat SHARED/meeting; fi; \
                 echo built >> SHARED/order";
    let sandbox = suite(build, "echo measured NAME >> SHARED/order; echo v=1");
    sandbox.sh("mkfifo meeting; touch order");
    sandbox.pipe("run r.toml -j2").exits(0).says("a.make: built").says("b.make: built");
    let order = sandbox.read("order");
    assert_eq!(order, "built\nbuilt\nmeasured a\nmeasured b\n");
}

#[test]
fn a_failed_build_names_its_recipe_and_stops_no_other() {
    let sandbox = suite("test NAME = a", "echo v=1");
    sandbox.pipe("run r.toml --out out").exits(1).says("b.make: failed");
    assert_eq!(sandbox.pipe("show out --table a.t --format csv").column("v"), ["1"]);
}

#[test]
fn a_build_that_two_recipes_have_is_made_once_also_with_rebuild() {
    let sandbox = suite("echo built >> SHARED/builds.log", "echo v=1");
    sandbox.write("builds.log", "");
    sandbox.pipe("run r.toml -j2").exits(0);
    sandbox.pipe("run r.toml -j2 --rebuild").exits(0);
    assert_eq!(sandbox.read("builds.log"), "built\nbuilt\n");
}

#[test]
fn a_later_recipe_measures_what_an_earlier_one_has_left() {
    let table = "step.t = { from = 'r', extract = '^v=(?<v>\\S+)' }";
    for tree in ["build = 'cp {{ recipe.dir }}/in/v v'", "files = 'in'"] {
        let sandbox = suite("true", "echo v=50 > SHARED/in/v; echo v=1");
        sandbox.write(
            "b.toml",
            format!("step.tree.{tree}\nstep.r = {{ from = 'tree', run = 'cat v' }}\n{table}"),
        );
        for before in ["echo v=100 > in/v", "rm in/v"] {
            sandbox.sh(&format!("mkdir -p in; touch in/other; {before}"));
            let ran = sandbox.pipe("run r.toml --table b.t --format csv").exits(0);
            assert_eq!(ran.never_says("failed").column("v"), ["50"], "{tree}");
        }
    }
}

#[test]
fn a_build_that_is_made_early_is_recorded_with_its_log() {
    let sandbox = suite("echo making NAME", "echo v=1");
    sandbox.pipe("run r.toml --out out").exits(0).never_says("cached");
    let builds = &sandbox.json("out/run.json")["builds"];
    assert_eq!(builds.as_array().unwrap().len(), 2);
    assert_eq!(sandbox.read(&format!("out/{}", builds[1]["log"].as_str().unwrap())), "making b\n");
}
