//! What a container lacks is named before anything builds.

use super::{Bed, on_runtimes};
use crate::sandbox::Sandbox;

const STEPS: &str = "[step.b]\nbuild = 'true'\n[step.r]\ncontainer = 'c'\nrun = 'true'";

#[test]
fn plan_shows_the_image_and_its_options_and_a_run_names_each_absent_runtime() {
    let mut sandbox = Sandbox::with_recipe(&format!(
        "[container.c]\nimage = 'some/image:1'\nipc = 'host'\ncap_add = ['SYS_PTRACE']\n{STEPS}"
    ));
    sandbox.sh("mkdir -p bin; ln -s $(type -P bash true) bin/");
    sandbox.set_env("PATH", &format!("{}/bin", sandbox.root()));
    sandbox
        .pipe("plan r.toml")
        .exits(0)
        .shows("some/image:1")
        .shows("--ipc=host")
        .shows("--cap-add=SYS_PTRACE");
    sandbox
        .pipe("run r.toml")
        .exits(4)
        .says("no container runtime works")
        .says("apptainer: not on the PATH")
        .never_says("building");
}

on_runtimes! {
    a_missing_device_path_or_group: docker podman apptainer;
    a_daemon_that_is_down_gives_way_to_the_next_runtime: docker;
    an_option_that_cannot_be_honoured: apptainer;
    an_absent_image_is_pulled: docker podman;
}

fn a_missing_device_path_or_group(bed: Bed) {
    for (option, message) in [
        ("devices = ['/dev/no-such']", "/dev/no-such"),
        ("mounts = ['/no/such']", "/no/such"),
        ("group_add = ['no-such']", "no group `no-such`"),
        ("gpus = true", "this machine has none"),
    ] {
        bed.recipe("bare", &format!("{option}\n{STEPS}"));
        bed.run("").exits(4).says(message).never_says("building");
    }
}

fn a_daemon_that_is_down_gives_way_to_the_next_runtime(mut bed: Bed) {
    bed.recipe("bare", STEPS);
    bed.sandbox.set_env("DOCKER_HOST", &format!("unix://{}/absent.sock", bed.sandbox.root()));
    bed.run("").exits(4).says("its daemon is down").never_says("building");
    bed.sandbox.pipe("run r.toml --out one").exits(0);
    assert_eq!(bed.sandbox.json("one/run.json")["images"][0]["runtime"], "podman");
}

fn an_option_that_cannot_be_honoured(bed: Bed) {
    for option in [
        "privileged = true",
        "user = '7:7'",
        "ipc = 'shareable'",
        "security_opt = ['apparmor=x']",
        "devices = ['/dev/null:/dev/other']",
    ] {
        bed.recipe("bare", &format!("{option}\n{STEPS}"));
        bed.run("").exits(4).says("apptainer cannot honour").never_says("building");
    }
}

/// From a registry on the loopback address, which serves the bare image and nothing else.
fn an_absent_image_is_pulled(mut bed: Bed) {
    let registry =
        super::registry::Registry::serving(&bed.sandbox, &format!("{}/bare.tar", super::IMAGES));
    let address = &registry.address;
    bed.sandbox
        .write("registries.conf", format!("[[registry]]\nlocation = '{address}'\ninsecure = true"));
    bed.sandbox
        .set_env("CONTAINERS_REGISTRIES_CONF", &format!("{}/registries.conf", bed.sandbox.root()));
    bed.sandbox.set_env("no_proxy", "127.0.0.1");
    let recipe = |name| {
        bed.sandbox.write("r.toml", format!("[container.c]\nimage = '{address}/{name}:1'\n{STEPS}"))
    };
    recipe("absent");
    bed.run("").exits(4).says("cannot pull").never_says("building");
    recipe("served");
    bed.run("--offline").exits(4).says("--offline forbids a pull");
    bed.run("--out one").exits(0).says("pulling").says("pulled in");
    assert_eq!(
        bed.sandbox.json("one/run.json")["images"][0]["digest"],
        format!("{address}/served@{}", registry.digest)
    );
    bed.run("").exits(0).never_says("pulling");
    bed.sandbox.sh(&format!("{} rmi {address}/served:1", bed.runtime));

    bed.sandbox
        .write("r.toml", format!("[container.c]\nimage = 'images.invalid/served:1'\n{STEPS}"));
    bed.sandbox.write("site.toml", format!("mirror.'images.invalid/' = '{address}/'"));
    bed.run("--config site.toml --out two").exits(0).says("pulled in");
    let image = &bed.sandbox.json("two/run.json")["images"][0];
    assert_eq!(image["name"], "images.invalid/served:1");
    assert_eq!(image["digest"], format!("images.invalid/served@{}", registry.digest));
    bed.sandbox.sh(&format!("{} rmi {address}/served:1", bed.runtime));
}
