//! `checkout = "WORKTREE"`: a local repository with its uncommitted changes.

use crate::sandbox::{Sandbox, repository};
use crate::store::{TABLE, figures};

/// A repository that holds its own recipe, records and store, as a project's checkout does.
fn project() -> Sandbox {
    let sandbox = Sandbox::with_recipe(&format!(
        "[step.src]\nsweep.rev = ['main', 'WORKTREE']\nclone = '.'\ncheckout = '{{{{ rev }}}}'
[step.b]\nfrom = 'src'\nbuild = 'find data -name \"*.n\" | sort | xargs cat | tr -d \"\\n\" > out'
[step.r]\nrun = 'cat {{{{ step.b.dir }}}}/out'{TABLE}"
    ));
    sandbox.write(".gitignore", "ignored*\n*.lock\ninner\n");
    sandbox.write("data/a.n", "1");
    sandbox.write("data/b.n", "2");
    sandbox.commit(".");
    sandbox
}

#[test]
fn every_kind_of_uncommitted_change_is_measured_and_the_repository_is_left_alone() {
    let sandbox = project();
    assert_eq!(figures(&sandbox, ""), ["12", "12"]);
    for (change, value) in [
        ("echo 3 > data/a.n", "32"),
        ("echo 4 > data/a.n; git add data/a.n; echo 5 > data/a.n", "52"),
        ("echo 6 > data/c.n; echo 9 > data/ignored.n", "526"),
        ("git rm -q data/b.n", "56"),
        ("git add -f data/ignored.n", "569"),
        ("rm data/a.n; mkdir data/a.n.d; ln -s ../c.n data/a.n.d/link.n", "669"),
    ] {
        sandbox.sh(change);
        let state = "find .git -type f | sort | xargs sha256sum";
        let before = sandbox.sh(state);
        assert_eq!(figures(&sandbox, ""), ["12", value], "{change}");
        assert_eq!(sandbox.sh(state), before);
    }
}

#[test]
fn the_same_content_is_the_same_commit_and_its_log_has_the_changes() {
    let sandbox = project();
    let commits = |name: &str| {
        sandbox.pipe(&format!("run r.toml --out {name}")).exits(0);
        let run = sandbox.json(&format!("{name}/run.json"));
        ["main", "WORKTREE"].map(|revision| {
            let mut sources = run["sources"].as_array().unwrap().iter();
            sources.find(|source| source["revision"] == revision).unwrap()["commit"].clone()
        })
    };
    let [main, unchanged] = commits("one");
    assert_eq!(main, unchanged);
    sandbox.write("data/a.n", "3\n");
    let edited = commits("two");
    assert_ne!(edited[1], main);
    assert!(sandbox.sh("cat two/logs/*WORKTREE.log").contains("\n+3"));
    sandbox.write("data/a.n", "3\n");
    assert_eq!(commits("three"), edited);

    sandbox.write("data/a.n", "4");
    let again = sandbox.pipe("reproduce two --format csv");
    assert!(again.stdout.contains("32") && !again.stdout.contains("42"), "{}", again.stderr);
}

#[test]
fn changes_inside_a_submodule_are_measured() {
    let sandbox = project();
    sandbox.write("inner/c.n", "3");
    sandbox.commit("inner");
    sandbox.sh(
        "git -c protocol.file.allow=always submodule -q add ./inner data/sub; git commit -qm sub",
    );
    assert_eq!(figures(&sandbox, ""), ["123", "123"]);
    sandbox.write("data/a.n", "5");
    assert_eq!(figures(&sandbox, ""), ["123", "523"]);
    sandbox.write("data/sub/c.n", "4");
    assert_eq!(figures(&sandbox, ""), ["123", "524"]);
    sandbox.commit("data/sub");
    assert_eq!(figures(&sandbox, "--offline"), ["123", "524"]);
}

#[test]
fn it_needs_a_checkout_and_is_never_pinned() {
    let sandbox = project();
    sandbox.sh("git clone -q --bare . ignored.git");
    sandbox.write("bare.toml", "step.s = { clone = 'ignored.git', checkout = 'WORKTREE' }");
    sandbox.pipe("run bare.toml").exits(1).says("has no working tree");
    sandbox.pipe("pin r.toml").exits(0);
    assert!(sandbox.read("r.toml").contains("\". main\""));
    assert!(!sandbox.read("r.toml").contains("\". WORKTREE\""));
    sandbox.pipe("run r.toml --locked").exits(2).says("WORKTREE");
}

#[test]
#[ignore = "needs ccache"]
fn the_edit_loop_compiles_only_the_edited_file() {
    let mut sandbox = Sandbox::new();
    sandbox.set_env("CCACHE_DIR", &format!("{}/ccache", sandbox.root()));
    sandbox.write("repo/edit-loop.toml", sandbox.read(&repository("examples/edit-loop.toml")));
    sandbox.write(
        "repo/Makefile",
        "bench: main.o a.o b.o\n\t$(CC) $^ -o $@\n%.o: %.c\n\t$(CC) -g -I$(CURDIR) -c $(CURDIR)/$< -o $@\n",
    );
    sandbox.write("repo/h.h", "#include <stdio.h>\nextern int a, b;\n");
    sandbox.write(
        "repo/main.c",
        "#include <h.h>\nint main(void) { printf(\"%d MB/s\\n\", a + b); }\n",
    );
    sandbox.write("repo/a.c", "#include <h.h>\nint a = 100;\n");
    sandbox.write("repo/b.c", "#include <h.h>\nint b = 100;\n");
    sandbox.commit("repo");
    let misses = "ccache --print-stats | awk '$1 == \"cache_miss\" { print $2 }'";
    sandbox.pipe("run repo/edit-loop.toml").exits(0);
    assert_eq!(sandbox.sh(misses), "3");

    sandbox.write("repo/a.c", "int a = 200;\n");
    let example = sandbox.read("repo/edit-loop.toml");
    let comments = example.lines().filter_map(|line| line.strip_prefix("# "));
    let commands = Vec::from_iter(comments.filter(|line| line.starts_with("pipe "))).join("\n");
    let said = sandbox.sh(&format!("cd repo; pipe() {{ $PIPE \"$@\"; }}\n{commands}"));
    assert!(said.contains("better") && said.contains("300"), "{said}");
    assert_eq!(sandbox.sh(misses), "4");
}
