//! A sandbox with a cluster of its own.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::sandbox::{PIPE, Ran, Running, Sandbox, eventually, repository};

/// Its nodes are `node1` and on. All see the folder `bed/shared`, which is `$SHARED` there.
pub struct Cluster {
    bed: Child,
    pub sandbox: Sandbox,
    /// What every `pipe run` is given.
    flags: String,
}

impl Cluster {
    /// Each node has a store of its own, and sees nothing of the sandbox but `bed/`.
    pub fn ssh(nodes: usize, recipe: &str) -> Cluster {
        let mut cluster =
            Cluster::start(&format!("cluster bed ssh {nodes}"), Sandbox::with_recipe(recipe));
        let bed = format!("{}/bed", cluster.root());
        cluster.flags =
            format!("--ssh-config {bed}/ssh_config --prelude 'export SHARED={bed}/shared'");
        cluster
    }

    /// The nodes share the sandbox and its store.
    pub fn slurm(nodes: usize, recipe: &str) -> Cluster {
        Cluster::slurm_around(nodes, Sandbox::with_recipe(recipe))
    }

    pub fn slurm_around(nodes: usize, sandbox: Sandbox) -> Cluster {
        let mut cluster = Cluster::start(&format!("cluster bed slurm {nodes}"), sandbox);
        let root = cluster.root();
        cluster.sandbox.set_env("PIPE_LOCK", &format!("{root}/%h.lock"));
        cluster.sandbox.set_env("SHARED", &format!("{root}/bed/shared"));
        cluster.sandbox.set_env("TMPDIR", &root);
        cluster.flags = "--slurm".to_owned();
        cluster
    }

    /// Pods see nothing of the sandbox.
    pub fn kubernetes(nodes: usize, recipe: &str) -> Cluster {
        let mut cluster =
            Cluster::start(&format!("kubernetes bed {nodes}"), Sandbox::with_recipe(recipe));
        cluster.flags = "--kubernetes".to_owned();
        cluster
    }

    /// `line` is a script of `tests/beds` with its arguments.
    fn start(line: &str, sandbox: Sandbox) -> Cluster {
        let (script, arguments) = line.split_once(' ').unwrap();
        let mut command = sandbox.command(&repository(&format!("tests/beds/{script}")));
        command.args(arguments.split(' ')).stdin(Stdio::piped()).stderr(Stdio::inherit());
        let (mut bed, mut line) = (command.spawn().unwrap(), String::new());
        BufReader::new(bed.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let cluster = Cluster { bed, sandbox, flags: String::new() };
        assert_eq!(line, "ready\n", "the cluster did not start");
        std::fs::create_dir(cluster.path("bed/shared")).unwrap();
        cluster
    }

    /// Gives the nodes of an SSH cluster one store.
    pub fn with_shared_store(mut self) -> Cluster {
        self.flags += " --prelude 'export PIPE_CACHE=$SHARED/store'";
        self
    }

    /// Starts a command line on the login node, split as a shell would, with `pipe` for the program.
    pub fn enter(&self, line: &str) -> Running {
        let words = shlex::split(line).unwrap().into_iter();
        let words = words.map(|word| if word == "pipe" { PIPE.to_owned() } else { word });
        Running(self.command(&format!("{}/bed/enter", self.root())).args(words).spawn().unwrap())
    }

    /// Starts `pipe run` across the cluster, with its tables as CSV.
    pub fn start_run(&self, arguments: &str) -> Running {
        self.enter(&format!("pipe run {} --format csv {arguments}", self.flags))
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.start_run(arguments).wait()
    }

    /// The output of a command that must succeed on the login node.
    #[track_caller]
    pub fn ask(&self, line: &str) -> String {
        self.enter(line).wait().exits(0).stdout.trim().to_owned()
    }

    pub fn shared(&self, name: &str) -> String {
        self.read(&format!("bed/shared/{name}"))
    }

    #[track_caller]
    pub fn await_shared(&self, name: &str) {
        self.await_file(&format!("bed/shared/{name}"));
    }

    /// Waits until the node runs nothing of a run's.
    #[track_caller]
    pub fn await_idle(&self, node: &str) {
        eventually(&format!("{node} to be idle"), || {
            let processes = self.sh(&format!("bed/ps {node}"));
            !["/programs/", "sleep", "/ring", "orted"].iter().any(|word| processes.contains(word))
        });
    }
}

impl std::ops::Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // This closes its input first, which ends it.
        let _ = self.bed.wait();
    }
}
