//! Services: `serve` and `ready`.

use super::with_table;
use crate::sandbox::{Sandbox, signal};

/// Notes each start and cleanup in the file `story`, and is ready only after a while.
const SERVICE: &str = r#"
[step.server]
serve = """
cd $SANDBOX; echo $$ > pid; echo starting; sleep 0.2
echo up >> story; printf 'now lis'; sleep 0.05; printf 'tening' >&2; sleep 600 & wait $!
"""
ready = '^now listening'
cleanup = "cd $SANDBOX; ! kill -0 $(cat pid) && echo down >> story"
"#;

#[test]
fn a_service_is_ready_before_its_clients_and_lives_through_all_of_them() {
    let sandbox = with_table(&format!(
        r#"{SERVICE}
[step.bench]
after = ["server"]
sweep.n = [1, 2]
repeat = 2
run = "cd $SANDBOX; kill -0 $(cat pid); echo {{{{ n }}}} >> story; echo v=1"
[step.second]
after = ["server"]
run = "cd $SANDBOX; kill -0 $(cat pid); echo second >> story"
[step.alone]
run = "echo alone >> $SANDBOX/story"
"#
    ));
    sandbox.pipe("run r.toml --out run").exits(0);
    assert_eq!(sandbox.read("story"), "up\n1\n2\n1\n2\nsecond\ndown\nalone\n");
    assert!(sandbox.sh("cat run/logs/r.server*.log").contains("now listening"));
    sandbox.assert_nothing_left();
}

#[test]
fn each_point_of_a_swept_service_has_a_life_of_its_own() {
    let sandbox = with_table(
        r#"
[step.server]
sweep.threads = [1, 8]
write.config = "v={{ threads }}\n"
serve = "cp config $SANDBOX/serving; echo ready; sleep 600"
ready = 'ready'
cleanup = "rm $SANDBOX/serving"
[step.bench]
after = ["server"]
run = "cat $SANDBOX/serving"
repeat = 2
"#,
    );
    let ran = sandbox.pipe("run r.toml --format csv").exits(0);
    ran.prints("threads,v,samples,status\n1,1,2,ok\n8,8,2,ok\n");
}

#[test]
fn services_start_in_their_order_and_stop_in_the_reverse() {
    let service = |name: &str, after: &str| {
        format!(
            "[step.{name}]\nafter = [{after}]\nserve = 'echo +{name} | tee -a $SANDBOX/story; sleep 600'\nready = '.'\ncleanup = 'echo -{name} >> $SANDBOX/story'\n"
        )
    };
    let client = "[step.bench]\nafter = ['web']\nrun = 'echo bench >> $SANDBOX/story'";
    let sandbox = Sandbox::with_recipe(&(service("web", "'db'") + &service("db", "") + client));
    sandbox.pipe("run r.toml").exits(0);
    assert_eq!(sandbox.read("story"), "+db\n+web\nbench\n-web\n-db\n");
}

#[test]
fn a_service_that_never_gets_ready_fails_its_clients_and_no_other_step() {
    for (service, said) in [
        ("serve = 'echo no licence; exit 3'", "before it was ready: exit 3"),
        ("serve = 'true'", "before it was ready: exit 0"),
        ("serve = 'sleep 600'\ntimeout = '0.3s'", "did not print its `ready` line within"),
        ("serve = ['no-such-server']", "`no-such-server` is not on the PATH"),
    ] {
        let sandbox = with_table(&format!(
            "[step.server]\n{service}\nready = 'ready'\n[step.bench]\nafter = ['server']\nrun = 'touch $SANDBOX/bench; echo v=1'\n[step.other]\nrun = 'touch $SANDBOX/other'"
        ));
        let ran = sandbox.pipe("run r.toml --format csv").exits(1).says(said);
        assert!(ran.column("status")[0].contains("server"));
        assert!(!sandbox.path("bench").exists() && sandbox.path("other").exists());
        sandbox.assert_nothing_left();
    }
}

#[test]
fn a_service_that_dies_ends_its_client_and_earlier_results_stay() {
    let sandbox = with_table(&format!(
        r#"{SERVICE}
[step.bench]
after = ["server"]
sweep.n = [1, 2, 3]
retries = 3
run = "echo v={{{{ n }}}}; if [ {{{{ n }}}} = 2 ]; then kill -9 $(cat $SANDBOX/pid); sleep 600; fi"
"#
    ));
    let ran = sandbox.pipe("run r.toml --format csv").exits(1).says("while it was needed");
    assert_eq!(ran.never_says("retry").column("v"), ["1", "", ""]);
    assert_eq!(sandbox.read("story"), "up\ndown\n");
    sandbox.assert_nothing_left();
}

#[test]
fn a_client_that_exits_0_just_as_its_service_dies_gives_no_figure() {
    let sandbox = with_table(&format!(
        r#"{SERVICE}
[step.bench]
after = ["server"]
run = """
pid=$(cat $SANDBOX/pid); kill -9 $pid
while grep -s '^State:.*[RSD] ' /proc/$pid/status; do :; done; echo v=1
"""
"#
    ));
    assert_eq!(sandbox.pipe("run r.toml --format csv").exits(1).column("v"), [""]);
}

#[test]
fn a_service_is_stopped_and_cleaned_up_after_a_signal() {
    for when in ["pid", "client"] {
        let sandbox = Sandbox::with_recipe(&format!(
            "{SERVICE}[step.bench]\nafter = ['server']\nrun = 'touch $SANDBOX/client; sleep 600'"
        ));
        let running = sandbox.start("run r.toml");
        sandbox.await_file(when);
        signal(running.pid(), libc::SIGINT);
        running.wait().exits(130);
        assert!(sandbox.read("story").ends_with("down\n"));
        sandbox.assert_nothing_left();
    }
}

#[test]
fn a_service_does_not_outlive_a_killed_pipe() {
    let sandbox = Sandbox::with_recipe(&format!(
        "{SERVICE}[step.bench]\nafter = ['server']\nrun = 'touch $SANDBOX/client; sleep 600'"
    ));
    let running = sandbox.start("run r.toml");
    sandbox.await_file("client");
    signal(running.pid(), libc::SIGKILL);
    running.wait();
    sandbox.assert_nothing_left();
}

#[test]
fn a_services_timeout_is_for_its_start_only() {
    let sandbox = with_table(
        "[step.server]\nserve = 'echo ready; sleep 600'\nready = 'ready'\ntimeout = '3s'\n[step.bench]\nafter = ['server']\nrun = 'sleep 3.5; echo v=1'",
    );
    sandbox.pipe("run r.toml").exits(0);
}

#[test]
fn a_service_that_talks_a_lot_is_not_held_up() {
    let sandbox = with_table(
        r#"
[step.server]
serve = "echo ready; seq 300000; touch $SANDBOX/said; sleep 600"
ready = 'ready'
[step.bench]
after = ["server"]
run = "until [ -e $SANDBOX/said ]; do sleep 0.02; done; echo v=1"
timeout = "2m"
"#,
    );
    sandbox.pipe("run r.toml").exits(0);
}

#[test]
fn a_services_failed_cleanup_fails_the_run() {
    let sandbox = with_table(
        "[step.server]\nserve = 'echo ready; sleep 600'\nready = 'ready'\ncleanup = 'false'\n[step.bench]\nafter = ['server']\nrun = 'echo v=1'",
    );
    sandbox.pipe("run r.toml").exits(1).says("the cleanup failed");
}

#[test]
fn a_service_needs_ready_and_a_client() {
    let client = "[step.bench]\nafter = ['server']\nrun = 'true'";
    let sandbox = Sandbox::with_recipe(&format!("[step.server]\nserve = 'sleep 600'\n{client}"));
    sandbox.pipe("check r.toml").exits(2).says("`ready`");
    let forgotten = "[step.server]\nserve = 'sleep 600'\nready = '.'\n[step.bench]\nrun = 'true'";
    Sandbox::with_recipe(forgotten).pipe("check r.toml").exits(2).says("after");
}
