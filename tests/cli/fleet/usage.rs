//! What is refused before any host is reached.

use super::FIGURES;
use crate::sandbox::Sandbox;

/// A sandbox in which any call to ssh or Slurm leaves the file `called`.
fn sandbox(recipe: &str) -> Sandbox {
    let mut sandbox = Sandbox::with_recipe(recipe);
    for program in ["ssh", "sbatch", "srun", "kubectl"] {
        sandbox.script(&format!("bin/{program}"), "touch \"$SANDBOX/called\"; exit 1");
    }
    sandbox.set_env("SLURM_JOB_ID", "");
    sandbox
}

#[test]
fn a_wrong_command_line_reaches_no_host() {
    let sandbox = sandbox(FIGURES);
    sandbox.write("list", "a\nb;c\n");
    for (flags, cause) in [
        ("--hosts=-oProxyCommand=x", "is not a host's name"),
        ("--hosts 'n[3-1]'", "no rising range"),
        ("--hosts @list", "list:2: `b;c` is not a host's name"),
        ("--hosts @absent", "cannot read absent"),
        ("--hosts a --set nope=1", "unknown param `nope`"),
        ("--hosts a --only mesure", "did you mean `measure`?"),
        ("--hosts a --table figurs", "did you mean `figures`?"),
        ("--hosts a --program absent", "--program: cannot read absent"),
        ("--hosts a --launcher srun", "needs --slurm"),
        ("--hosts a --nodes 2", "--slurm"),
        ("--hosts a --detach", "--slurm"),
        ("--hosts a --ssh-config list --partition p", "need --slurm"),
        ("--hosts a --program list", "list is not a program"),
        ("--parallel 2", "--hosts"),
        ("--slurm --nodes some", "give `all`, or a number"),
        ("--kubernetes", "needs --image"),
        ("--kubernetes --slurm --image i", "cannot be used with"),
        ("--kubernetes --image i --partition p", "need --slurm"),
        ("--kubernetes --image i --gpus-per-node h100:8", "is a number"),
        ("--hosts a --namespace n", "need --kubernetes"),
        ("--image=--privileged", "not the name of an image"),
        ("--slurm --sbatch=--array=1-3", "cannot follow a job with this option"),
        ("--slurm --sbatch other.sh", "one option as one word"),
    ] {
        sandbox.pipe(&format!("run r.toml {flags}")).exits(2).says(cause);
    }
    assert!(!sandbox.path("called").exists() && !sandbox.path("results").exists());
}

#[test]
fn a_step_across_nodes_never_runs_on_one_machine_alone() {
    for nodes in ["'all'", "'pairs'", "1", "2"] {
        let sandbox = sandbox(&format!("[step.a]\nnodes = {nodes}\nrun = 'touch $SANDBOX/ran'"));
        sandbox.pipe("run r.toml").exits(4).says("needs --hosts, --slurm");
        sandbox
            .pipe("run r.toml --hosts a,b --parallel 1")
            .exits(2)
            .says("cannot hold any host back");
        assert!(!sandbox.path("ran").exists() && !sandbox.path("called").exists());
    }
}

#[test]
fn a_run_inside_a_job_takes_no_options_for_a_new_one() {
    let mut sandbox = sandbox(FIGURES);
    sandbox.set_env("SLURM_JOB_ID", "7");
    sandbox.set_env("SLURM_JOB_NODELIST", "n[1-2]");
    sandbox.pipe("run r.toml --slurm --time 5").exits(2).says("this is inside job 7");
    sandbox.pipe("run r.toml --slurm --hosts n3").exits(2).says("n3 is not a node of job 7");
    sandbox.pipe("run r.toml --slurm --nodes 3").exits(4).says("job 7 has only 2 nodes");
    assert!(!sandbox.path("called").exists());
}

#[test]
fn a_link_that_exits_0_having_run_nothing_is_no_pass() {
    let sandbox = sandbox(FIGURES);
    sandbox.script("bin/ssh", "exit 0");
    sandbox.pipe("run r.toml --hosts a,b").exits(1).says("unreachable: ssh exited with 0");
    sandbox.pipe("show").exits(1).says("a,b   unknown");
}

#[test]
fn a_prelude_prepares_a_run_on_this_machine() {
    let recipe =
        format!("{FIGURES}\n[step.limit]\nrun = 'test $(ulimit -c) = 0 -a $(umask) = 0077'");
    let sandbox = sandbox(&recipe);
    let prelude =
        "echo once >>log; echo noise; export FIGURE=7; ulimit -c 0; umask 77; cd /; sleep 600 &";
    let ran = sandbox.pipe(&format!("run r.toml --format csv --prelude '{prelude}'"));
    ran.exits(0).prints("v,samples,status\n7,1,ok\n");
    assert_eq!(sandbox.read("log"), "once\n");
    sandbox.assert_nothing_left();
    for prelude in ["false; true", "exit 0", "if"] {
        sandbox
            .pipe(&format!("run r.toml --prelude '{prelude}'"))
            .exits(4)
            .says("the prelude failed");
    }
}
