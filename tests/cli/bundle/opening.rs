//! Opening a bundle disturbs no measurement, and leaves nothing behind.

use crate::sandbox::{Sandbox, signal};

const WAITS: &str =
    "step.r.run = 'touch $SANDBOX/up; until [ -e $SANDBOX/stop ]; do sleep .05; done'";

#[test]
fn a_bundle_is_not_read_during_a_measurement() {
    let sandbox = Sandbox::with_recipe(WAITS);
    sandbox.write("damaged.bundle", "text");
    let measurement = sandbox.start("run r.toml");
    sandbox.await_file("up");
    sandbox.pipe("run damaged.bundle --no-wait").exits(2);
    sandbox.sh("$PIPE run damaged.bundle 2> said &
        timeout 60 sh -c 'until [ -s said ]; do sleep .05; done'; touch stop; wait");
    measurement.wait().exits(0);
    assert!(sandbox.read("said").starts_with("damaged.bundle: waiting for pipe"));
}

#[test]
fn a_killed_worker_leaves_no_unpacked_files() {
    let mut sandbox = Sandbox::with_recipe(WAITS);
    sandbox.sh("mkdir tmp");
    sandbox.set_env("TMPDIR", &format!("{}/tmp", sandbox.root()));
    sandbox.pipe("bundle r.toml -o b").exits(0);
    let running = sandbox.start("run b");
    sandbox.await_file("up");
    assert_ne!(sandbox.sh("ls -A tmp"), "");
    signal(running.worker(), 9);
    running.wait().exits(137);
    assert_eq!(sandbox.sh("ls -A tmp"), "");
}
