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
    let build = "echo NAME >> SHARED/order; until (($(wc -l < SHARED/order) > 1)); do sleep 0.02; done; \
                 echo built >> SHARED/order";
    let sandbox = suite(build, "echo measured NAME >> SHARED/order; echo v=1");
    sandbox.pipe("run r.toml -j2").exits(0).says("a.make: built").says("b.make: built");
    let order = sandbox.read("order");
    assert!(order.ends_with("built\nbuilt\nmeasured a\nmeasured b\n"), "{order}");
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
