//! `pipe bundle --images`, with real runtimes and images of this machine's own shell.

use super::{TABLE, elsewhere};
use crate::containers::{Bed, use_test_podman};
use crate::sandbox::Sandbox;

/// Makes `root/`, a file system with bash and cat that is like no other test's.
fn make_root(sandbox: &Sandbox) {
    sandbox.sh("mkdir -p root/{bin,tmp,etc,proc,sys,dev,var/tmp}; cp $(type -P bash cat) root/bin
         ln -s bash root/bin/sh; touch root/etc/{passwd,group}
         cp --parents -L $(ldd root/bin/{bash,cat} | grep -o '/[^ ]*lib[^ ]*' | sort -u) root
         echo base=1 > root/base; echo $SANDBOX > root/unique");
}

/// The `setup` needs a variable that only the machine which bundles has, as it might a network.
fn write_recipe(sandbox: &Sandbox, image: &str) {
    let recipe = r#"
[container.plain]
image = "IMAGE"
network = "none"
[container.ready]
image = "IMAGE"
network = "none"
setup = "echo added=${#BUNDLE_TOKEN} > /added"
env.BUNDLE_TOKEN = "{{ env.WORD | default('') }}"
[step.plain]
container = "plain"
run = "test ! -e /added"
[step.show]
container = "ready"
run = "cat /base /added"
"#;
    sandbox.write("r.toml", recipe.replace("IMAGE", image) + TABLE);
}

/// Bundles with the runtime `from`, removes the images from it, and runs the bundle with `to`.
fn carry(from: &str, to: &str) {
    let mut maker = Bed::new("docker").sandbox;
    maker.set_env("WORD", "ab");
    make_root(&maker);
    let image = format!("localhost/pipe-bundle-test:{}", &maker.root()[maker.root().len() - 6..]);
    let image = if from == "apptainer" {
        "./root".to_owned()
    } else {
        format!("{}x", image.replace(':', ":t"))
    };
    if from != "apptainer" {
        maker.sh(&format!("tar -C root -c . | {from} import - {image}"));
    }
    write_recipe(&maker, &image);
    maker.pipe("bundle r.toml -o b").exits(0).says("only --images packs");
    let made = maker.pipe(&format!("bundle r.toml -o b --images --runtime {from}"));
    let manifest: serde_json::Value =
        serde_json::from_str(&maker.sh("tar xOf b pipe-bundle.json")).unwrap();
    let images = manifest["recipes"][0]["images"].as_array().unwrap().iter().rev();
    let ids: Vec<&str> = images.map(|image| image["saved_id"].as_str().unwrap()).collect();
    let remove = |sandbox: &Sandbox, runtime: &str| {
        for id in ids.iter().filter(|_| runtime != "apptainer") {
            sandbox
                .sh(&format!("{runtime} rmi --force {id} || true; ! {runtime} image inspect {id}"));
        }
    };
    remove(&maker, from);
    made.exits(0).says(", set up");

    let mut other = elsewhere(maker);
    use_test_podman(&mut other);
    let run = format!("run b --runtime {to} --offline --format csv");
    let (first, second) = (other.pipe(&format!("{run} --out first")), other.pipe(&run));
    remove(&other, to);
    assert_eq!(first.exits(0).says("loaded from the bundle").column("value"), ["1", "2"]);
    second.exits(0).never_says("loaded from the bundle");
    let recorded = &other.json("first/run.json")["images"][0]["id"];
    assert_eq!(*recorded, manifest["recipes"][0]["images"][0]["id"]);
}

#[test]
#[ignore = "needs root, Docker, Podman and Apptainer"]
fn docker_images_travel_with_their_setup_done() {
    carry("docker", "docker");
}

#[test]
#[ignore = "needs root, Docker, Podman and Apptainer"]
fn images_travel_between_docker_and_podman() {
    carry("docker", "podman");
    carry("podman", "docker");
}

#[test]
#[ignore = "needs root, Docker, Podman and Apptainer"]
fn images_travel_to_apptainer() {
    carry("docker", "apptainer");
    carry("apptainer", "apptainer");
}
