//! A pointer of Git LFS is never measured in place of its file.

use crate::sandbox::Sandbox;
use crate::store::{TABLE, figures};

fn recipe(source: &str, command: &str) -> String {
    format!("step.s.{source} = 'repo'\nstep.r = {{ from = 's', run = '{command}' }}{TABLE}")
}

#[test]
fn a_step_that_reads_a_pointer_fails_and_one_that_does_not_passes() {
    let sandbox = Sandbox::new();
    let hash = "ab".repeat(32);
    sandbox.write(
        "repo/big.bin",
        format!("version https://git-lfs.github.com/spec/v1\noid sha256:{hash}\nsize 5000\n"),
    );
    sandbox.write("repo/small", "7");
    sandbox.commit("repo");
    for source in ["clone", "files"] {
        sandbox.write("r.toml", recipe(source, "stat -c %s big.bin"));
        sandbox.pipe("run r.toml").exits(1).says("big.bin of `s` was not fetched from Git LFS");
        sandbox.write("r.toml", recipe(source, "cat *.bin | wc -c"));
        sandbox
            .pipe("run r.toml")
            .exits(1)
            .says("1 file that Git LFS has not fetched, such as big.bin");
        sandbox.write("r.toml", recipe(source, "cat small"));
        assert_eq!(figures(&sandbox, ""), ["7"]);
    }
}

#[test]
#[ignore = "needs git-lfs"]
fn git_lfs_fetches_the_files_also_for_a_checkout_that_was_made_without_it() {
    let mut sandbox = Sandbox::with_recipe(&recipe("clone", "wc -c < big.bin"));
    sandbox.set_env("GIT_CONFIG_NOSYSTEM", "1");
    sandbox.sh("git init -q repo; cd repo; git lfs install --local; git lfs track '*.bin'; head -c 5000 /dev/zero > big.bin");
    sandbox.commit("repo");
    sandbox.script("bin/git-lfs", "echo not found >&2; exit 1");
    sandbox.pipe("run r.toml").exits(1).says("not fetched from Git LFS");
    sandbox.sh("rm bin/git-lfs");
    assert_eq!(figures(&sandbox, ""), ["5000"]);
    sandbox.pipe("run r.toml").exits(0).says("s: cached").never_says("LFS");
}
