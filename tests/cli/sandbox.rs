//! Runs the real binary in a temporary folder with a store and a quiet lock of its own.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

pub const PIPE: &str = env!("CARGO_BIN_EXE_pipe");
const LONGEST_RUN: Duration = Duration::from_secs(300);

/// A path in the repository.
pub fn repository(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Settings for a property test that gives the same cases on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}

pub struct Sandbox {
    folder: tempfile::TempDir,
    env: BTreeMap<String, String>,
}

impl Sandbox {
    /// Programs written to `bin/` come first on the PATH, and the machine seems to have no GPU.
    pub fn new() -> Sandbox {
        let folder = tempfile::Builder::new().prefix("pipe-test-").tempdir().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let mut sandbox = Sandbox { folder, env: BTreeMap::new() };
        let root = sandbox.root();
        for (name, value) in [
            ("PIPE_CACHE", format!("{root}/store")),
            ("PIPE_LOCK", format!("{root}/quiet.lock")),
            ("PIPE_SYSFS", format!("{root}/sys")),
            ("PIPE_KMSG", format!("{root}/kmsg")),
            ("PATH", format!("{root}/bin:{}", std::env::var("PATH").unwrap())),
            ("GIT_CONFIG_GLOBAL", format!("{root}/gitconfig")),
            ("PIPE_CONFIG", String::new()),
            ("XDG_CONFIG_HOME", format!("{root}/config")),
            ("SANDBOX", root.clone()),
        ] {
            sandbox.env.insert(name.to_owned(), value);
        }
        sandbox.write(
            "gitconfig",
            "[user]\nname = test\nemail = test@example.com\n[init]\ndefaultBranch = main\n",
        );
        if which::which("nvidia-smi").is_ok() {
            sandbox.script("bin/nvidia-smi", "");
        }
        sandbox
    }

    /// A sandbox with this text as `r.toml`.
    pub fn with_recipe(text: &str) -> Sandbox {
        let sandbox = Sandbox::new();
        sandbox.write("r.toml", text);
        sandbox
    }

    pub fn root(&self) -> String {
        self.folder.path().display().to_string()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn set_env(&mut self, name: &str, value: &str) {
        self.env.insert(name.to_owned(), value.to_owned());
    }

    /// Has every later command load a library made from the C text `source`.
    pub fn preload(&mut self, source: &str) {
        self.write("preload.c", source);
        self.sh("cc -shared -fPIC preload.c -o preload.so");
        self.set_env("LD_PRELOAD", &format!("{}/preload.so", self.root()));
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Writes an executable bash script. Another process writes it, as a file that is open for
    /// writing in this one while another test forks could not be executed.
    pub fn script(&self, name: &str, body: &str) {
        self.write(&format!("{name}.text"), format!("#!/bin/bash\nset -eu\n{body}\n"));
        self.sh(&format!("install -m 755 '{name}.text' '{name}'; rm '{name}.text'"));
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// For a file that a step appends to, and that is absent until it has.
    pub fn read_so_far(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Fails if `pattern` is in any file under the folders, or if one of those is absent.
    #[track_caller]
    pub fn assert_nowhere(&self, pattern: &str, folders: &str) {
        assert_eq!(self.sh(&format!("grep -rlE '{pattern}' {folders} || test $? = 1")), "");
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path());
        for name in
            ["CUDA_VISIBLE_DEVICES", "CLICOLOR_FORCE", "NO_COLOR", "CUDA_HOME", "CC", "CFLAGS"]
        {
            command.env_remove(name);
        }
        command.envs(&self.env).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs a bash script that must succeed, in which `$PIPE` is the program, and gives its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let ran = Running(
            self.command("bash")
                .env("PIPE", PIPE)
                .args(["-euo", "pipefail", "-c", script])
                .spawn()
                .unwrap(),
        )
        .wait();
        ran.exits(0).stdout.trim_end().to_owned()
    }

    /// Starts `pipe` with arguments that are split as a shell would.
    pub fn start(&self, arguments: &str) -> Running {
        Running(self.command(PIPE).args(shlex::split(arguments).unwrap()).spawn().unwrap())
    }

    pub fn pipe(&self, arguments: &str) -> Ran {
        self.start(arguments).wait()
    }

    /// Commits all that is in the folder `name`, which is made a repository, and gives the commit.
    pub fn commit(&self, name: &str) -> String {
        self.sh(&format!("cd '{name}'; git init -q; git add -A; git commit -q --allow-empty -m change; git rev-parse HEAD"))
    }

    /// Makes git take the local repository `name` for `url`.
    pub fn stand_in_for(&self, url: &str, name: &str) {
        self.sh(&format!("git config --global 'url.{}/{name}.insteadOf' '{url}'", self.root()));
    }

    /// Writes the kernel's files for a CPU and one MI300X.
    pub fn amd_gpu(&self) {
        let nodes = "sys/class/kfd/kfd/topology/nodes";
        self.write(&format!("{nodes}/0/properties"), "cpu_cores_count 96\nsimd_count 0\n");
        self.write(
            &format!("{nodes}/1/properties"),
            "simd_count 1216\ngfx_target_version 90402\nlocation_id 1280\ndrm_render_minor 128\n",
        );
        let device = "sys/class/drm/renderD128/device";
        self.write(&format!("{device}/product_name"), "AMD Instinct MI300X\n");
        self.write(&format!("{device}/mem_info_vram_total"), (192u64 << 30).to_string());
    }

    #[track_caller]
    pub fn await_file(&self, name: &str) {
        eventually(&format!("the file {name}"), || self.path(name).exists());
    }

    /// The live processes that were started in this sandbox, each as its id and command line.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let mark = format!("SANDBOX={}", self.root());
        let of = |folder: &Path| {
            let has_mark = fs::read(folder.join("environ"))
                .ok()?
                .split(|byte| *byte == 0)
                .any(|entry| entry == mark.as_bytes());
            let is_here = fs::read_link(folder.join("cwd"))
                .is_ok_and(|cwd| cwd.starts_with(self.folder.path()));
            let command =
                String::from_utf8_lossy(&fs::read(folder.join("cmdline")).ok()?).replace('\0', " ");
            (has_mark || is_here).then_some((folder.file_name()?.to_str()?.parse().ok()?, command))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| of(&entry.path())).collect()
    }

    #[track_caller]
    pub fn assert_nothing_left(&self) {
        let end = Instant::now() + Duration::from_secs(20);
        while !self.processes().is_empty() {
            assert!(Instant::now() < end, "left running: {:?}", self.processes());
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

#[track_caller]
pub fn eventually(what: &str, is_so: impl Fn() -> bool) {
    let end = Instant::now() + Duration::from_secs(120);
    while !is_so() {
        assert!(Instant::now() < end, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn signal(pid: i32, number: i32) {
    // SAFETY: kill takes plain numbers.
    unsafe { libc::kill(pid, number) };
}

pub struct Running(pub Child);

impl Running {
    pub fn pid(&self) -> i32 {
        self.0.id() as i32
    }

    /// The id of the child that does the work of a `pipe run`.
    pub fn worker(&self) -> i32 {
        let is_child = |pid: &i32| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            status.contains(&format!("\nPPid:\t{}\n", self.pid()))
        };
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| name.to_str()?.parse().ok()).find(is_child).unwrap()
    }

    /// A death by signal N has the code -N.
    pub fn wait(self) -> Ran {
        use std::os::unix::process::ExitStatusExt;
        // A program that hangs fails its own test, and does not hold up the others.
        let (pid, (_alive, ended)) = (self.pid(), mpsc::channel::<()>());
        std::thread::spawn(move || {
            if ended.recv_timeout(LONGEST_RUN) == Err(mpsc::RecvTimeoutError::Timeout) {
                signal(pid, libc::SIGKILL);
            }
        });
        let output = self.0.wait_with_output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let code = output.status.code().unwrap_or_else(|| -output.status.signal().unwrap());
        Ran { code, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    fn check(self, holds: bool, wanted: &str) -> Ran {
        let Ran { code, stdout, stderr } = &self;
        assert!(
            holds && !stderr.contains("panicked"),
            "wanted {wanted}\n-- exit {code}, stdout:\n{stdout}\n-- stderr:\n{stderr}"
        );
        self
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        let holds = self.code == code;
        self.check(holds, &format!("exit {code}"))
    }

    /// Stdout is exactly this.
    #[track_caller]
    pub fn prints(self, text: &str) -> Ran {
        let holds = self.stdout == text;
        self.check(holds, &format!("stdout:\n{text}"))
    }

    /// Stdout has this in it.
    #[track_caller]
    pub fn shows(self, text: &str) -> Ran {
        let holds = self.stdout.contains(text);
        self.check(holds, &format!("`{text}` on stdout"))
    }

    /// Stderr has this in it.
    #[track_caller]
    pub fn says(self, text: &str) -> Ran {
        let holds = self.stderr.contains(text);
        self.check(holds, &format!("`{text}` on stderr"))
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Ran {
        let holds = !self.stderr.contains(text) && !self.stdout.contains(text);
        self.check(holds, &format!("no `{text}`"))
    }

    /// One column of the CSV on stdout.
    #[track_caller]
    pub fn column(&self, name: &str) -> Vec<String> {
        let mut reader = csv::Reader::from_reader(self.stdout.as_bytes());
        let index = reader.headers().unwrap().iter().position(|header| header == name);
        let index = index
            .unwrap_or_else(|| panic!("no column {name} in:\n{}\n{}", self.stdout, self.stderr));
        reader.records().map(|record| record.unwrap()[index].to_owned()).collect()
    }
}
