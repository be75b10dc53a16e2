//! No copy lets more users read a file than its original does.

use crate::sandbox::Sandbox;

/// The files below the folders that have `SEKRET` in them and that others can read, and how many have it.
fn open_copies(sandbox: &Sandbox, folders: &str) -> (String, usize) {
    let find = |test: &str| {
        sandbox.sh(&format!("find {folders} -type f {test} -exec grep -q SEKRET {{}} ';' -print"))
    };
    (find("-perm /077"), find("").lines().count())
}

fn with_private_files() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("repo/a", "public");
    sandbox.commit("repo");
    sandbox.sh("umask 022; mkdir -p store conf/closed; echo public > conf/open
        echo SEKRET | tee conf/key conf/closed/key repo/key > licence
        chmod 600 conf/key repo/key licence; chmod 700 conf/closed; git -C repo add key");
    let sha256 = sandbox.sh("sha256sum licence | cut -c-64");
    let recipe = format!(
        "step.conf.files = 'conf'
        step.src = {{ clone = 'repo', checkout = 'WORKTREE' }}
        step.licence = {{ download = 'licence', sha256 = '{sha256}' }}
        step.b = {{ from = 'src', build = 'grep -q . key' }}
        step.r.run = 'ls {{{{ step.conf.dir }}}} {{{{ step.b.dir }}}} {{{{ step.licence.dir }}}}'"
    );
    sandbox.write("r.toml", recipe);
    sandbox
}

#[test]
fn a_private_file_stays_private_in_the_store_and_the_record() {
    let sandbox = with_private_files();
    sandbox.sh("umask 022; $PIPE run r.toml --out o");
    assert_eq!(open_copies(&sandbox, "store o"), (String::new(), 7));
    assert_eq!(sandbox.sh("stat -c %a o/recipes/r/conf/open store"), "644\n755");
}

#[test]
fn a_private_file_stays_private_in_a_bundle_and_where_that_runs() {
    let sandbox = with_private_files();
    sandbox.sh("umask 022; $PIPE bundle r.toml -o b; rm -r store/*; $PIPE run b --out o");
    assert_eq!(sandbox.sh("stat -c %a b"), "600");
    assert_eq!(open_copies(&sandbox, "store o"), (String::new(), 7));
    sandbox.sh("umask 022; echo 'step.r.run = \"true\"' > open.toml; $PIPE bundle open.toml -o b");
    assert_eq!(sandbox.sh("stat -c %a b"), "644");
}

#[test]
fn a_file_that_has_become_private_gets_a_private_copy_and_so_does_a_recipe() {
    let sandbox = Sandbox::with_recipe("step.c.files = 'c'\nstep.r.run = 'ls {{ step.c.dir }}'");
    sandbox.sh(
        "umask 022; echo 1 > c; $PIPE run r.toml; chmod 600 c r.toml; $PIPE run r.toml --out o",
    );
    assert_eq!(sandbox.sh("stat -c %a o/recipes/r/* store"), "600\n600\n700");
}

#[test]
#[ignore = "needs root"]
fn a_user_of_a_shared_store_does_not_depend_on_the_private_copy_of_another() {
    let sandbox =
        Sandbox::with_recipe("step.c.files = 'c'\nstep.r.run = 'cat {{ step.c.dir }}/key'");
    sandbox.sh("umask 022; install -d -m 1777 store; cp $PIPE pipe
        for user in 1001 1002; do
            mkdir -p $user/c; cp r.toml $user; echo 1 > $user/c/key; chmod 600 $user/c/key
            chown -R $user $user
            (cd $user; setpriv --reuid $user --regid $user --clear-groups ../pipe run r.toml --no-wait)
        done");
}
