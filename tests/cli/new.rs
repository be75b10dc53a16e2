//! Writing a recipe: `pipe new`, and the commands that explain one.

mod explaining;
mod from_log;

use crate::sandbox::Sandbox;

#[test]
fn a_new_recipe_runs_as_it_is() {
    let sandbox = Sandbox::new();
    sandbox.pipe("new first").exits(0).prints("").says("pipe run first.toml");
    let ran = sandbox.pipe("run first.toml --set mib=16 --format csv").exits(0);
    assert_eq!(ran.column("block_bytes"), ["4096", "65536", "1048576"]);
    assert!(ran.column("speed").iter().all(|speed| speed.parse::<f64>().unwrap() > 0.0));

    // The steps that it offers in a comment are valid too.
    sandbox.sh(r"sed -E 's/^# (\[|\w+ = )/\1/' first.toml > more.toml");
    sandbox.pipe("plan more.toml").exits(0).shows("git clone");
}

#[test]
fn a_name_can_be_a_path_and_no_file_is_written_over() {
    let sandbox = Sandbox::new();
    sandbox.pipe("new 'my bench/v1.2.toml'").exits(0).says("pipe run 'my bench/v1.2.toml'");
    sandbox.write("my bench/v1.2.toml", "mine");
    for more in ["", "--from memory", "--from-log gitconfig"] {
        sandbox.pipe(&format!("new 'my bench/v1.2' {more}")).exits(2).says("v1.2.toml exists");
    }
    assert_eq!(sandbox.read("my bench/v1.2.toml"), "mine");
    for name in ["''", "a/", "..", ".toml", "-"] {
        sandbox.pipe(&format!("new {name}")).exits(2);
    }
}

#[test]
fn every_built_in_recipe_can_be_copied_into_one_folder() {
    let sandbox = Sandbox::new();
    for name in sandbox.pipe("list --format csv").exits(0).column("recipe") {
        sandbox.pipe(&format!("new copies/my-{name} --from {name}")).exits(0);
        let params = |recipe: &str| sandbox.pipe(&format!("list {recipe} --format csv")).exits(0);
        params(&format!("copies/my-{name}.toml")).prints(&params(&name).stdout);
    }
    assert!(sandbox.path("copies/gpu-check/attention.py").exists());
    sandbox.assert_nowhere("#:schema", "copies");
}

#[test]
fn a_copy_runs_its_own_files() {
    let sandbox = Sandbox::new();
    sandbox.script("bin/ib_write_bw", "exit 1");
    sandbox.pipe("new mine --from rdma").exits(0);
    sandbox.write("rdma/write-bw.sh", "echo alone nic=edited rate=400 gbitps=390");
    let ran = sandbox.pipe("run mine.toml --set nics=mlx5_0 --format csv");
    assert_eq!(ran.exits(0).column("nic"), ["edited"]);

    // Another copy would need the file as it was, so nothing is written.
    sandbox.pipe("new other --from rdma").exits(2).says("rdma/write-bw.sh");
    assert!(!sandbox.path("other.toml").exists());
    sandbox.pipe("new other --from memroy").exits(2).says("did you mean `memory`?");
}
