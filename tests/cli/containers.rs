//! Steps in containers, on real Docker, Podman and Apptainer, and on the stand-in for Enroot.
//! `tests/beds/images` makes the images.

mod across;
mod amd;
mod devices;
mod enroot;
mod lacking;
mod registry;

use std::os::unix::process::CommandExt;

use crate::sandbox::{PIPE, Ran, Running, Sandbox, eventually, repository, signal};

const IMAGES: &str = "/tmp/pipe-test-images";

/// Gives Podman the store and the settings that `tests/beds/images` has made.
pub fn use_test_podman(sandbox: &mut Sandbox) {
    sandbox.set_env("CONTAINERS_CONF", &format!("{IMAGES}/containers.conf"));
    sandbox.set_env("CONTAINERS_STORAGE_CONF", &format!("{IMAGES}/storage.conf"));
}

/// A sandbox whose runs use one runtime.
pub struct Bed {
    pub sandbox: Sandbox,
    pub runtime: &'static str,
}

impl Bed {
    pub fn new(runtime: &'static str) -> Bed {
        let mut sandbox = Sandbox::new();
        sandbox.sh(&format!("{} {IMAGES}", repository("tests/beds/images")));
        use_test_podman(&mut sandbox);
        if runtime == "enroot" {
            sandbox
                .sh(&format!("install -D {} bin/enroot", repository("tests/beds/enroot/enroot")));
            sandbox.set_env("ENROOT_DATA_PATH", &format!("{}/enroot", sandbox.root()));
            sandbox.set_env("ENROOT_REGISTRY", IMAGES);
        }
        Bed { sandbox, runtime }
    }

    pub fn image(&self, name: &str) -> String {
        match self.runtime {
            "apptainer" => format!("{IMAGES}/{name}"),
            _ => format!("localhost/pipe-test:{name}"),
        }
    }

    /// Writes `r.toml`, in which `rest` follows the image of the container `c`.
    fn recipe(&self, image: &str, rest: &str) {
        self.sandbox
            .write("r.toml", format!("[container.c]\nimage = '{}'\n{rest}", self.image(image)));
    }

    fn start(&self, flags: &str) -> Running {
        self.sandbox.start(&format!("run r.toml --runtime {} {flags}", self.runtime))
    }

    fn run(&self, flags: &str) -> Ran {
        self.start(flags).wait()
    }

    /// The containers, running or not, that have a folder of this sandbox.
    fn containers(&self) -> String {
        match self.runtime {
            "apptainer" => String::new(),
            "enroot" => self.sandbox.sh("mkdir -p enroot; ls enroot"),
            engine => self.sandbox.sh(&format!(
                "for id in $({engine} ps -aq --filter label=pipe); do {engine} inspect $id 2>/dev/null || true; done | grep -F $SANDBOX/ || true"
            )),
        }
    }

    /// What makes a `setup` differ from that of every other test.
    fn unique(&self) -> String {
        format!(": {}", self.sandbox.root())
    }
}

/// Makes each function of a [`Bed`] a test for each of the runtimes.
macro_rules! on_runtimes {
    ($($test:ident: $($runtime:ident)+;)+) => {$(
        mod $test {$(
            #[test]
            #[ignore = "needs root, Docker, Podman and Apptainer"]
            fn $runtime() {
                super::$test(crate::containers::Bed::new(stringify!($runtime)));
            }
        )+}
    )+};
}
use on_runtimes;

on_runtimes! {
    only_setup_and_the_steps_folder_persist: docker podman apptainer enroot;
    failures_inside_are_failures: docker podman apptainer enroot;
    an_image_without_bash_works: docker podman apptainer enroot;
    no_container_outlives_its_step: docker podman apptainer enroot;
    a_changed_image_rebuilds: docker podman apptainer;
    runs_at_once_do_not_clash: docker podman apptainer enroot;
    mounts_and_variables_arrive: docker podman apptainer;
    another_user_can_write_in_the_steps_folder: docker podman;
    a_container_that_cannot_be_removed_fails_its_step: docker;
    files_belong_to_the_caller: docker;
    image_takes_the_machines_place_for_steps_and_for_requirements: docker apptainer enroot;
    a_user_without_an_account_has_a_name: docker podman;
}

fn only_setup_and_the_steps_folder_persist(bed: Bed) {
    bed.recipe(
        "full",
        &format!(
            r#"setup = "{}; test $(id -u) = 0; echo 7 > /etc/made"
               [step.b]
               container = "c"
               build = "cp /etc/made out; pwd > where; touch /tmp/left"
               [step.r]
               container = "c"
               repeat = 2
               stdin = "typed"
               run = '''
               test ! -e /tmp/left -a ! -e /usr/bin/git; touch /tmp/left
               test "$(cat {{{{ step.b.dir }}}}/where) $(cat)" = {{{{ step.b.dir }}}}" typed"
               if touch {{{{ step.b.dir }}}}/new; then exit 9; fi
               echo kept > file; echo v=$(cat {{{{ step.b.dir }}}}/out)'''
               [step.t]
               from = "r"
               extract = 'v=(?<v>.+)'"#,
            bed.unique()
        ),
    );
    bed.run("--out one --format csv").exits(0).says("set up").prints("v,samples,status\n7,2,ok\n");
    assert_eq!(bed.sandbox.read("one/work/r.r.2/file"), "kept\n");
    let image = &bed.sandbox.json("one/run.json")["images"][0];
    assert!(image["runtime"] == bed.runtime && image["id"].as_str().unwrap().len() > 30, "{image}");
    bed.run("").exits(0).says("setup: cached").says("b: cached").never_says("setting up");
    assert_eq!(bed.containers(), "");
}

fn failures_inside_are_failures(bed: Bed) {
    for (command, cause) in [
        ("'exit 125'", "exit 125"),
        ("'false | true'", "exit 1"),
        ("['no-such-program']", "no-such-program"),
    ] {
        bed.recipe("full", &format!("[step.r]\ncontainer = 'c'\nrun = {command}"));
        bed.run("").exits(1).says(cause);
    }
    bed.recipe(
        "full",
        "[step.b]\nbuild = 'true'\n[step.r]\ncontainer = 'c'\nrun = 'true'\ntools = ['sh', 'git']",
    );
    bed.run("").exits(4).says("has no `git`").never_says("building");
    bed.recipe(
        "full",
        "setup = 'echo no such package; exit 100'\n[step.r]\ncontainer = 'c'\nrun = 'true'",
    );
    for _ in 0..2 {
        bed.run("").exits(1).says("its setup failed").says("no such package");
    }
    assert_eq!(bed.containers(), "");
}

fn an_image_without_bash_works(bed: Bed) {
    bed.recipe(
        "bare",
        "[step.list]\ncontainer = 'c'\nrun = ['echo', 'two  words']\nexpect = ['^two  words$']
         [step.script]\ncontainer = 'c'\nrun = 'test ! -e /bin/bash && echo a | tr a b'\nexpect = ['^b$']",
    );
    bed.run("").exits(0);
    bed.recipe("bare", "[step.r]\ncontainer = 'c'\nrun = 'false | true'");
    bed.run("").exits(1);
}

fn no_container_outlives_its_step(bed: Bed) {
    let sandbox = &bed.sandbox;
    let recipe = |timeout| {
        format!(
            "[step.r]\ncontainer = 'c'\ntimeout = {timeout}\nrun = \"trap '' TERM; setsid sleep 600 & touch started; sleep 600\""
        )
    };
    for (number, to_worker) in
        [(libc::SIGINT, false), (libc::SIGKILL, false), (libc::SIGKILL, true)]
    {
        bed.recipe("bare", &recipe(0));
        let run = bed.start("--out one");
        sandbox.await_file("one/work/r.r.1/started");
        assert!(bed.runtime == "apptainer" || !bed.containers().is_empty());
        signal(if to_worker { run.worker() } else { run.pid() }, number);
        assert_ne!(run.wait().code, 0);
        eventually("the container to go", || bed.containers().is_empty());
        sandbox.assert_nothing_left();
        sandbox.sh("rm -r one");
    }
    bed.recipe("bare", &recipe(2));
    bed.run("").exits(1).says("timed out");
    assert_eq!(bed.containers(), "");
    sandbox.assert_nothing_left();
}

fn a_changed_image_rebuilds(bed: Bed) {
    let sandbox = &bed.sandbox;
    let image = match bed.runtime {
        "apptainer" => "./moving.sif".to_owned(),
        _ => format!("localhost/pipe-test:moving-{}", std::process::id()),
    };
    let point_at = |name| match bed.runtime {
        "apptainer" => sandbox.sh(&format!("apptainer build --force {image} {}", bed.image(name))),
        engine => sandbox.sh(&format!("{engine} tag {} {image}", bed.image(name))),
    };
    sandbox.write(
        "r.toml",
        format!("[container.c]\nimage = '{image}'\n[step.b]\ncontainer = 'c'\nbuild = 'touch out'"),
    );
    point_at("bare");
    bed.run("").exits(0);
    bed.run("").exits(0).says("b: cached");
    point_at("full");
    bed.run("").exits(0).says("b: rebuilding, the image changed\n");
}

fn runs_at_once_do_not_clash(bed: Bed) {
    bed.recipe("bare", &format!("setup = '{}'\n[step.r]\ncontainer = 'c'\nexclusive = false\nsweep.n = [1, 2]\nrun = 'sleep 1'", bed.unique()));
    let runs = [bed.start(""), bed.start("")].map(|run| run.wait().exits(0));
    assert!(runs.iter().all(|ran| ran.stderr.contains("r[n=2]: done")));
    assert_eq!(bed.containers(), "");
}

fn mounts_and_variables_arrive(mut bed: Bed) {
    bed.sandbox.write("it's, here/file", "data");
    for (name, value) in [("NCCL_DEBUG", "INFO"), ("HF_TOKEN", "abc"), ("STRAY", "1")] {
        bed.sandbox.set_env(name, value);
    }
    bed.recipe(
        "bare",
        r#"mounts = ["{{ recipe.dir }}/it's, here:/tmp/data:ro"]
           env.ODD = "a, $(b) 'c'\nd"
           [step.r]
           container = "c"
           pass_env = ["HF_TOKEN"]
           run = '''if touch /tmp/data/new; then exit 9; fi; echo "$(cat /tmp/data/file) $NCCL_DEBUG $HF_TOKEN ${STRAY-unset} $ODD"'''"#,
    );
    bed.run("--out \"bob's, out\"").exits(0);
    assert_eq!(
        bed.sandbox.read("bob's, out/logs/r.r.1.stdout"),
        "data INFO abc unset a, $(b) 'c'\nd\n"
    );
}

fn a_user_without_an_account_has_a_name(bed: Bed) {
    let step = "[step.r]\ncontainer = 'c'\nrun = 'test $USER:$LOGNAME = user60002:user60002'";
    bed.recipe("bare", &format!("user = '60002:60002'\n{step}"));
    bed.run("").exits(0);
}

fn files_belong_to_the_caller(bed: Bed) {
    let sandbox = &bed.sandbox;
    let step = |verb| {
        format!("[step.{verb}]\ncontainer = 'c'\n{verb} = 'mkdir -m 700 d; id -u > d/who'\n")
    };
    sandbox.sh(&format!("cp {PIPE} pipe; chmod a+rwx ."));
    let group = sandbox.sh("stat -Lc %g /var/run/docker.sock").parse().unwrap();
    let run = |group, out: &str| {
        let mut command = sandbox.command(&format!("{}/pipe", sandbox.root()));
        command
            .args(["run", "r.toml", "--runtime=docker", "--out", out])
            .env("HOME", sandbox.root());
        Running(command.uid(60_001).gid(group).spawn().unwrap()).wait()
    };
    for (user, inside) in [("", "60001"), ("root", "0")] {
        bed.recipe("bare", &format!("user = '{user}'\n{}{}", step("build"), step("run")));
        run(group, inside).exits(0);
        assert_eq!(sandbox.sh(&format!("cat {inside}/work/*/d/who")), inside);
        assert_eq!(sandbox.sh(&format!("find store {inside} ! -uid 60001")), "");
    }
    run(60_001, "denied").exits(4).says("this user has no permission");
}

fn another_user_can_write_in_the_steps_folder(bed: Bed) {
    let step = "[step.r]\ncontainer = 'c'\nwrite.'d/given' = ''\nrun = 'id -u > d/who'";
    bed.recipe("bare", &format!("user = '4321:4321'\n{step}"));
    bed.run("--out one").exits(0);
    assert_eq!(bed.sandbox.read("one/work/r.r.1/d/who"), "4321\n");
    assert_eq!(bed.sandbox.sh("find one ! -uid 0"), "");
}

fn a_container_that_cannot_be_removed_fails_its_step(bed: Bed) {
    let docker = bed.sandbox.sh("type -P docker");
    let wrapper =
        format!("{docker} \"$@\"; [[ $1 != rm ]] || {{ echo device is busy >&2; exit 1; }}");
    bed.sandbox.script("bin/docker", &wrapper);
    bed.recipe("bare", "[step.r]\ncontainer = 'c'\nrun = ['true']");
    bed.run("").exits(1).says("cannot remove pipe-").says("device is busy");
}

fn image_takes_the_machines_place_for_steps_and_for_requirements(bed: Bed) {
    let recipe = r#"
requires = [
  "not exists('/usr/bin/git') and find_program('git') is none and find_program('sh') == '/bin/busybox'",
  "exists(recipe.dir ~ '/r.toml') and env.SANDBOX is defined and env.SANDBOX not in env.PATH",
  "program_version('bash') >= [4] and find_header('stdio.h') is none",
]
step.b.build = "test ! -e /usr/bin/git; echo 7 > out"
step.r.run = "test ! -e /usr/bin/git; echo v=$(cat {{ step.b.dir }}/out)"
step.t = { from = "r", extract = 'v=(?<v>.+)' }
"#;
    bed.sandbox.write("r.toml", recipe);
    bed.run("").exits(4);
    let ran = bed.run(&format!("--image {} --out one --format csv", bed.image("full")));
    ran.exits(0).prints("v,samples,status\n7,1,ok\n");
    assert_eq!(bed.sandbox.json("one/run.json")["images"][0]["name"], bed.image("full"));
    bed.sandbox.pipe("reproduce one --out two").says("b: cached");
    assert_eq!(bed.sandbox.json("two/run.json")["executions"][0]["image"], bed.image("full"));
    bed.run("--image localhost/absent:1 --offline").exits(4).says("is not on this machine");
    assert_eq!(bed.containers(), "");
}
