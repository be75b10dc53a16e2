//! `clone` steps, against real repositories.

mod lfs;
mod revisions;
mod worktree;

use std::io::{Read, Write};

use crate::sandbox::Sandbox;

const RECIPE: &str = "
[params]
url = 'repo'
rev = 'main'
subs = true
[step.src]
clone = '{{ url }}'
checkout = '{{ rev }}'
submodules = '{{ subs }}'
[step.r]
from = 'src'
run = '{ cat value; cat sub/value || true; echo \" {{ step.src.commit }}\"; } > $SANDBOX/said; git describe --tags --always > $SANDBOX/described'
";

fn commit(sandbox: &Sandbox, value: &str) -> String {
    sandbox.write("repo/value", value);
    sandbox.commit("repo")
}

#[track_caller]
fn ends_at(sandbox: &Sandbox, flags: &str, value: &str, commit: &str) {
    sandbox.sh("rm -rf one");
    sandbox.pipe(&format!("run r.toml --out one {flags}")).exits(0);
    assert_eq!(sandbox.read("said"), format!("{value} {commit}\n"));
    assert_eq!(sandbox.json("one/run.json")["sources"][0]["commit"], commit);
}

#[test]
fn moved_tags_forced_branches_and_short_hashes_end_at_the_right_commit() {
    let sandbox = Sandbox::with_recipe(RECIPE);
    let first = commit(&sandbox, "1");
    sandbox.sh("git -C repo tag -a v1 -m v1");
    ends_at(&sandbox, "--set rev=v1", "1", &first);
    assert_eq!(sandbox.read("described"), "v1\n");

    let second = commit(&sandbox, "2");
    ends_at(&sandbox, "--offline", "1", &first);
    ends_at(&sandbox, "", "2", &second);
    sandbox.sh("git -C repo tag -f -a v1 -m moved");
    ends_at(&sandbox, "--set rev=v1", "2", &second);

    sandbox.sh(&format!("git -C repo reset -q --hard {first}"));
    let third = commit(&sandbox, "3");
    ends_at(&sandbox, "", "3", &third);
    ends_at(&sandbox, "--set rev=HEAD", "3", &third);
    ends_at(&sandbox, &format!("--set rev={}", &first[..8]), "1", &first);

    sandbox.sh("git -C repo tag -d v1");
    sandbox.pipe("run r.toml --set rev=v1").exits(1).says("no branch, tag or commit `v1`");
}

#[test]
fn a_commit_that_does_not_exist_fails_every_time() {
    let sandbox = Sandbox::with_recipe(RECIPE);
    let first = commit(&sandbox, "1");
    let absent = "ab".repeat(20);
    for _ in 0..2 {
        sandbox
            .pipe(&format!("run r.toml --set rev={absent}"))
            .exits(1)
            .says(&format!("has no commit {absent}"));
        ends_at(&sandbox, "", "1", &first);
    }
    sandbox.pipe("run r.toml --set url=nowhere").exits(1).says("nowhere");
}

#[test]
fn a_commit_in_the_store_needs_no_repository() {
    let sandbox = Sandbox::with_recipe(RECIPE);
    let (first, second) = (commit(&sandbox, "1"), commit(&sandbox, "2"));
    ends_at(&sandbox, "", "2", &second);
    sandbox.sh("rm -rf repo");
    ends_at(&sandbox, &format!("--set rev={first}"), "1", &first);
    sandbox.pipe("run r.toml").exits(1).says("cannot fetch");
}

#[test]
fn submodules_that_are_turned_on_later_appear() {
    let sandbox = Sandbox::with_recipe(RECIPE);
    sandbox.write("inner/value", "+inner");
    sandbox.commit("inner");
    commit(&sandbox, "1");
    sandbox.sh("git -C repo -c protocol.file.allow=always submodule -q add ../inner sub");
    let outer = sandbox.commit("repo");
    sandbox.write("inner/value", "+later");
    sandbox.commit("inner");
    ends_at(&sandbox, "--set subs=false", "1", &outer);
    ends_at(&sandbox, "", "1+inner", &outer);
    ends_at(&sandbox, "--set subs=false", "1", &outer);
}

#[test]
fn a_damaged_mirror_is_fetched_again() {
    let sandbox = Sandbox::with_recipe(RECIPE);
    let first = commit(&sandbox, "1");
    ends_at(&sandbox, "", "1", &first);
    for damage in [
        "touch refs/heads/main.lock",
        "rm -r objects/*",
        "rm HEAD",
        "echo '[' > config",
        "find objects -type f -exec sh -c 'rm -f $0; echo x > $0' {} ';'",
    ] {
        let next = commit(&sandbox, damage);
        sandbox.sh(&format!("cd store/v1/git/*.git; {damage}"));
        ends_at(&sandbox, "", damage, &next);
    }
}

#[test]
fn a_passing_network_fault_is_retried() {
    let mut sandbox = Sandbox::with_recipe(RECIPE);
    let first = commit(&sandbox, "1");
    sandbox.script(
        "flaky-ssh",
        "if mkdir $SANDBOX/failed; then echo 'Connection reset by peer' >&2; exit 255; fi; exec sh -c \"${@: -1}\"",
    );
    sandbox.set_env("GIT_SSH_COMMAND", &format!("{}/flaky-ssh", sandbox.root()));
    sandbox.set_env("GIT_SSH_VARIANT", "simple");
    ends_at(
        &sandbox,
        &format!("--set url=ssh://server.invalid{}/repo", sandbox.root()),
        "1",
        &first,
    );
    assert!(sandbox.path("failed").exists());
}

#[test]
fn git_never_asks_for_a_password_and_a_urls_own_stays_secret() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let _ = client.write_all(b"HTTP/1.1 401 No\r\nWWW-Authenticate: Basic realm=\"x\"\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        }
    });
    let mut sandbox = Sandbox::with_recipe(RECIPE);
    sandbox.script("ask", "touch $SANDBOX/asked");
    sandbox.set_env("GIT_ASKPASS", &format!("{}/ask", sandbox.root()));
    sandbox.set_env("no_proxy", "127.0.0.1");
    sandbox
        .pipe(&format!("run r.toml --set url=http://{address}/r"))
        .exits(1)
        .says("could not read Username");
    assert!(!sandbox.path("asked").exists());
    sandbox
        .pipe(&format!("run r.toml --set url=http://me:hunter2pw@{address}/r"))
        .exits(1)
        .says("Authentication failed")
        .never_says("hunter2pw");
    sandbox.assert_nowhere("hunter2pw", "results store");
}

#[test]
fn a_sweep_over_revisions_measures_each() {
    let sandbox = Sandbox::with_recipe(
        "[step.src]\nsweep.rev = ['main~1', 'main']\nclone = 'repo'\ncheckout = '{{ rev }}'
         [step.r]\nfrom = 'src'\nrun = 'cat value'\n[step.t]\nfrom = 'r'\nextract = '(?<v>.+)'",
    );
    commit(&sandbox, "10");
    commit(&sandbox, "20");
    sandbox
        .pipe("run r.toml --format csv")
        .exits(0)
        .prints("rev,v,samples,status\nmain~1,10,1,ok\nmain,20,1,ok\n");
}
