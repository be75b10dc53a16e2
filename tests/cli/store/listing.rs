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
