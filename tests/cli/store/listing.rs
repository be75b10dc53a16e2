//! A `files` source holds what git would keep.

use crate::sandbox::Sandbox;

/// The files that `files = PATH` takes, for a recipe in the sandbox's root.
fn taken(sandbox: &Sandbox, path: &str) -> String {
    let run = "find . -type f | LC_ALL=C sort | cut -c3- | paste -sd \" \" > $SANDBOX/../$(basename $SANDBOX).taken";
    sandbox.write(
        "r.toml",
        format!("step.s.files = '{path}'\nstep.r = {{ from = 's', run = '{run}' }}"),
    );
    sandbox.pipe("run r.toml").exits(0);
    sandbox.sh("cat $SANDBOX.taken; rm $SANDBOX.taken")
}

#[test]
fn in_a_repository_git_decides() {
    let sandbox = Sandbox::new();
    sandbox.sh(
        "echo '*.above' > .gitignore; git init -q repo; cd repo; mkdir -p src/sub
printf '*.cfg\\n*.{a,b}\\n' > .gitignore; echo '*.own' > ../own; git config core.excludesFile $SANDBOX/own
cd src; touch tracked.cfg other.cfg x.above x.a x.own deleted sub/new
git add -f tracked.cfg deleted; rm deleted
git init -q inner; cd inner; echo '*.o' > .gitignore; touch x.cfg x.o",
    );
    assert_eq!(
        taken(&sandbox, "repo/src"),
        "inner/.gitignore inner/x.cfg sub/new tracked.cfg x.a x.above"
    );
}

#[test]
fn a_folder_that_git_ignores_is_taken_when_it_is_named() {
    let sandbox = Sandbox::new();
    sandbox.sh("git init -q repo; cd repo; mkdir data; echo data/ > .gitignore; touch data/x");
    assert_eq!(taken(&sandbox, "repo/data"), "x");
}

#[test]
fn records_and_the_store_are_left_out_and_a_file_of_the_same_name_is_not() {
    for set_up in ["true", "git init -q"] {
        let sandbox = Sandbox::new();
        sandbox.sh(set_up);
        sandbox.write(".gitignore", "*.lock\n*.o\ngitconfig\nbin");
        sandbox.write("data/events.jsonl", "{\"event\":\"start\",\"at\":1}\n");
        sandbox.sh("touch data/y data/y.o");
        for _ in 0..2 {
            assert_eq!(taken(&sandbox, "."), ".gitignore data/events.jsonl data/y r.toml");
        }
    }
}

#[test]
fn a_source_inside_another_adds_nothing_to_it_in_a_reproduction() {
    let sandbox = Sandbox::with_recipe(
        "step.all.files = 'd'\nstep.made.files = 'd/made'
         step.r.run = 'echo v=$(find {{ step.all.dir }} {{ step.made.dir }} -name \"*.n\" | wc -l)'
         step.t = { from = 'r', extract = '^v=(?<v>\\S+)' }",
    );
    sandbox.sh("mkdir -p d/made; touch d/a.n d/made/b.n; echo made > d/.gitignore");
    assert_eq!(sandbox.pipe("run r.toml --out one --format csv").exits(0).column("v"), ["2"]);
    sandbox.sh("rm -r d");
    sandbox.pipe("reproduce one --out two").exits(0);
    assert_eq!(sandbox.pipe("show two --format csv").column("v"), ["2"]);
}

#[test]
fn the_copy_of_a_file_in_a_private_folder_is_private_and_local_settings_are_masked() {
    let sandbox = Sandbox::with_recipe("step.one.files = 'private/f'\nstep.all.files = 'd'");
    sandbox.sh("mkdir -m 700 private; mkdir d; touch private/f; echo DB_PASSWORD=fake-9f8e7d6c > d/.env.local");
    sandbox.pipe("run r.toml --out out").exits(0);
    assert_eq!(sandbox.sh("stat -c %a out/recipes/r/private/f").trim(), "600");
    sandbox.assert_nowhere("fake-9f8e7d6c", "out");
}
