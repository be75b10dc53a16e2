//! Several `pipe` processes on one machine.

use std::os::unix::process::CommandExt;

use crate::sandbox::{PIPE, Running, Sandbox, eventually, signal};

/// Every step notes its start and its end in `events`.
const BUSY: &str = r#"
[params]
who = 0
[env]
EVENTS = "{{ recipe.dir }}/events"
[step.src]
clone = "repo"
[step.shared]
from = "src"
sweep.n = [1, 2]
build = "echo +shared{{ n }} >> $EVENTS; sleep 0.1; touch out; echo -shared >> $EVENTS"
[step.own]
build = "echo +own{{ who }} >> $EVENTS; sleep 0.05; echo -own >> $EVENTS"
[step.measure]
after = ["own"]
repeat = 2
run = "echo +measure >> $EVENTS; cat {{ step.shared.dir }}/out; sleep 0.02; echo -measure >> $EVENTS"
"#;

fn eight_at_once(users: [Option<u32>; 2]) {
    let sandbox = Sandbox::with_recipe(BUSY);
    sandbox.write("repo/file", "");
    sandbox.commit("repo");
    sandbox.sh(&format!(
        "git config --global safe.directory '*'; cp {PIPE} pipe; touch events; mkdir store; chmod -R a+rwX ."
    ));
    let start = |who: usize| {
        let mut command = sandbox.command(&format!("{}/pipe", sandbox.root()));
        command.args([
            "run",
            "r.toml",
            "--set",
            &format!("who={who}"),
            "--out",
            &format!("out{who}"),
        ]);
        // Each user must find the same compilers, or the keys would rightly differ.
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin").env("HOME", sandbox.root());
        if let Some(user) = users[who % 2] {
            command.uid(user).gid(user);
        }
        Running(command.spawn().unwrap())
    };
    for run in Vec::from_iter((0..8).map(start)) {
        run.wait().exits(0);
    }

    let events = sandbox.read("events");
    let (mut at_work, mut is_measuring) = (0, false);
    for event in events.lines() {
        let may_start = !is_measuring && (event != "+measure" || at_work == 0);
        assert!(event.starts_with('-') || may_start, "a measurement was not alone:\n{events}");
        at_work += if event.starts_with('+') { 1 } else { -1 };
        is_measuring = event == "+measure";
    }
    let count = |event| events.matches(event).count();
    assert_eq!(["+shared1", "+shared2", "+own", "+measure"].map(count), [1, 1, 8, 32]);
}

#[test]
fn eight_runs_build_each_key_once_and_measure_alone() {
    eight_at_once([None, None]);
}

#[test]
#[ignore = "needs root, to act as two users"]
fn two_users_share_the_store_and_the_quiet() {
    eight_at_once([Some(60_001), Some(60_002)]);
}

const HOLDER: &str =
    "[step.r]\nrun = 'touch $SANDBOX/holding; until test -e $SANDBOX/go; do sleep 0.01; done'";
const QUICK: &str =
    "[step.r]\nrun = 'touch $SANDBOX/ran; echo v=1'\n[step.t]\nfrom = 'r'\nextract = 'v=(?<v>.)'";

/// Starts a run whose stderr goes to the file `NAME.said`.
fn start_aloud(sandbox: &Sandbox, name: &str) -> Running {
    let said = std::fs::File::create(sandbox.path(&format!("{name}.said"))).unwrap();
    Running(
        sandbox.command(PIPE).args(["run", &format!("{name}.toml")]).stderr(said).spawn().unwrap(),
    )
}

#[test]
fn a_waiting_run_says_for_whom_and_no_wait_marks_its_results() {
    let sandbox = Sandbox::with_recipe(QUICK);
    sandbox.write("holder.toml", HOLDER);
    let holder = sandbox.start("run holder.toml");
    sandbox.await_file("holding");

    let wanted = format!("waiting for pipe {} of user", holder.pid());
    let [patient, impatient] = [(); 2].map(|()| {
        let waiter = start_aloud(&sandbox, "r");
        eventually("the waiter to speak", || sandbox.read_so_far("r.said").contains(&wanted));
        waiter
    });
    signal(impatient.pid(), libc::SIGINT);
    impatient.wait().exits(130);
    assert!(!sandbox.path("ran").exists());

    sandbox.pipe("run r.toml --no-wait").exits(0).says("not quiet");
    sandbox.write("go", "");
    holder.wait().exits(0);
    patient.wait().exits(0).never_says("not quiet");
}

#[test]
fn overlapping_builds_do_not_starve_a_measurement() {
    let sandbox = Sandbox::with_recipe(QUICK);
    sandbox.write(
        "builds.toml",
        "[step.b]\nsweep.n = { start = 1, end = 400 }\npass_env = ['SANDBOX']
         build = 'echo {{ n }} >> $SANDBOX/built; test -e $SANDBOX/ran || { test {{ n }} != 400; sleep 0.2{{ n }}; }'",
    );
    let builds = sandbox.start("run builds.toml -j4");
    sandbox.await_file("built");
    sandbox.pipe("run r.toml").exits(0);
    builds.wait().exits(0);
}

#[test]
fn a_pipe_that_a_step_starts_does_not_wait_for_its_parent() {
    let sandbox = Sandbox::with_recipe(QUICK);
    sandbox.write(
        "outer.toml",
        format!("[step.r]\nrun = '{PIPE} run $SANDBOX/r.toml'\ntimeout = 100"),
    );
    sandbox.pipe("run outer.toml").exits(0);
    assert!(sandbox.path("ran").exists());
}
