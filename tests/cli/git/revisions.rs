//! What a revision means, and repositories that are shallow, partial or use SHA-256.

use super::{RECIPE, commit, ends_at};
use crate::sandbox::Sandbox;

#[test]
fn a_revision_of_a_local_repository_is_what_rev_parse_says() {
    let sandbox = Sandbox::with_recipe(RECIPE);
    commit(&sandbox, "1");
    sandbox.sh("git clone -q repo work; cd work; echo -n 2 > value; git commit -qam second
git switch -q --detach; echo -n 3 > value; git commit -qam loose; echo -n 4 > value; git stash -q");
    for (revision, value) in [
        ("origin/main", "1"),
        ("origin", "1"),
        ("main", "2"),
        ("main@{u}", "1"),
        ("@", "3"),
        ("HEAD~1", "2"),
        (":/second", "2"),
        ("stash", "4"),
    ] {
        let hash = sandbox.sh(&format!("git -C work rev-parse '{revision}'"));
        for offline in ["", "--offline"] {
            ends_at(
                &sandbox,
                &format!("--set url=work --set 'rev={revision}' {offline}"),
                value,
                &hash,
            );
        }
    }
    sandbox.sh("git -C work branch mine");
    sandbox.pipe("run r.toml --set url=work --set rev=origin/mine").exits(1).says("has no branch");
}

/// Has git reach `ssh://server.invalid/PATH` on this machine, and gives the URL of the sandbox.
fn serve(sandbox: &mut Sandbox) -> String {
    sandbox.script("ssh", "exec sh -c \"${@: -1}\"");
    sandbox.set_env("GIT_SSH_COMMAND", &format!("{}/ssh", sandbox.root()));
    sandbox.set_env("GIT_SSH_VARIANT", "simple");
    format!("ssh://server.invalid{}", sandbox.root())
}

#[test]
fn a_shallow_repository_gives_its_own_commit_whatever_the_store_has() {
    let mut sandbox = Sandbox::with_recipe(RECIPE);
    let urls = ["ci".to_owned(), format!("{}/ci", serve(&mut sandbox))];
    let first = commit(&sandbox, "1");
    sandbox.sh("git clone -q repo ci");
    for url in &urls {
        ends_at(&sandbox, &format!("--set url={url}"), "1", &first);
    }
    commit(&sandbox, "2");
    let third = commit(&sandbox, "3");
    sandbox.sh("rm -rf ci; git clone -q --depth 1 file://$SANDBOX/repo ci");
    for url in &urls {
        ends_at(&sandbox, &format!("--set url={url}"), "3", &third);
    }
    // As CI checks out: no branch leads to the commit.
    sandbox.sh("rm -rf store; git -C ci switch -q --detach; git -C ci branch -qD main");
    for url in &urls {
        ends_at(&sandbox, &format!("--set url={url} --set rev=HEAD"), "3", &third);
    }
}

#[test]
fn a_partial_repository_gives_commits_whose_files_it_lacks() {
    for filter in ["blob:none", "tree:0"] {
        let sandbox = Sandbox::with_recipe(RECIPE);
        let commits = ["1", "2", "3"].map(|value| commit(&sandbox, value));
        sandbox.sh(&format!(
            "git -C repo config uploadpack.allowFilter true; git clone -q --filter={filter} file://$SANDBOX/repo part"
        ));
        ends_at(&sandbox, "--set url=part", "3", &commits[2]);
        ends_at(&sandbox, "--set url=part --set rev=main~1", "2", &commits[1]);
        ends_at(&sandbox, &format!("--set url=part --set rev={}", commits[0]), "1", &commits[0]);
    }
}

#[test]
fn a_mirror_takes_the_hash_of_its_repository() {
    let mut sandbox = Sandbox::with_recipe(RECIPE);
    let urls = ["repo".to_owned(), format!("{}/repo", serve(&mut sandbox))];
    for (format, default) in [("sha256", "sha1"), ("sha1", "sha256")] {
        sandbox.sh(&format!("rm -rf repo; git init -q --object-format={format} repo"));
        sandbox.write("repo/value", format);
        let hash = sandbox.sh("cd repo; git add value; git commit -qm one; git rev-parse HEAD");
        sandbox.set_env("GIT_DEFAULT_HASH", default);
        for url in &urls {
            ends_at(&sandbox, &format!("--set url={url}"), format, &hash);
        }
    }
}
