//! The store: what rebuilds and why, damage, and `pipe cache`.

mod additions;
mod copies;
mod listing;
mod many_jobs;
mod side_by_side;
mod toolchains;
mod unwatched;
mod watched;

use crate::sandbox::Sandbox;

/// A table of the numbers that step `r` prints on lines of their own.
pub const TABLE: &str = "\n[step.t]\nfrom = 'r'\nextract = '^(?<v>\\d+)$'\n";

/// The figures of a run of `r.toml` that succeeds.
#[track_caller]
pub fn figures(sandbox: &Sandbox, flags: &str) -> Vec<String> {
    sandbox.pipe(&format!("run r.toml --format csv {flags}")).exits(0).column("v")
}

const KEYED: &str = "
[params]
word = 'a'
variable = 'a'
input = 'a'
text = 'a'
unrelated = 'a'
[step.src]
files = 'src'
[step.b]
from = 'src'
build = 'echo {{ word }} > out'
env.V = '{{ variable }}'
stdin = '{{ input }}'
write.note = '{{ text }}'
inputs = ['lib.a']
pass_env = ['PASSED']
tools = ['mytool']
outputs = ['out']
[step.later]
build = 'cp {{ step.b.dir }}/out .'
[step.apart]
build = 'touch out'
[step.r]
run = 'echo {{ unrelated }} {{ step.later.dir }}'
";

fn keyed() -> Sandbox {
    let sandbox = Sandbox::with_recipe(KEYED);
    sandbox.write("src/a.c", "1");
    sandbox.write("src/.gitignore", "*.o");
    sandbox.write("lib.a", "1");
    sandbox.script("bin/mytool", "echo 1");
    sandbox.pipe("run r.toml").exits(0).says("b: built").never_says("rebuilding");
    sandbox
}

#[test]
fn each_part_of_a_key_rebuilds_under_its_own_name_and_nothing_else_does() {
    let mut sandbox = keyed();
    let mut set = String::new();
    let rebuilds = |sandbox: &Sandbox, set: &str, part: &str| {
        let ran = sandbox.pipe(&format!("run r.toml {set}")).exits(0).says("apart: cached");
        ran.says(&format!("b: rebuilding, {part} changed\n"))
            .says("later: rebuilding, b changed\n");
    };
    for (param, part) in
        [("word", "the command"), ("variable", "env.V"), ("input", "stdin"), ("text", "write.note")]
    {
        set += &format!(" --set {param}=b");
        rebuilds(&sandbox, &set, part);
    }
    sandbox.write("src/a.c", "2");
    rebuilds(&sandbox, &set, "src");
    sandbox.write("lib.a", "2");
    rebuilds(&sandbox, &set, &format!("{}/lib.a", sandbox.root()));
    sandbox.script("bin/mytool", "echo 2");
    rebuilds(&sandbox, &set, "mytool");
    sandbox.set_env("PASSED", "1");
    rebuilds(&sandbox, &set, "$PASSED");

    let run = format!("run r.toml {set}");
    sandbox.set_env("CFLAGS", "-O3");
    sandbox.pipe(&run).exits(0).says("apart: rebuilding, $CFLAGS changed\n");
    sandbox.script("bin/nvcc", "echo release 12.4");
    sandbox.pipe(&run).exits(0).never_says("building");
    sandbox.script(
        "bin/nvidia-smi",
        "[[ $1 != *compute_cap* ]] || echo '0, GPU-a, 00000000:01:00.0, 8.0, 1, 550, A100'",
    );
    sandbox.pipe(&run).exits(0).says("apart: rebuilding, the GPU architecture changed\n");
}

#[test]
fn what_is_no_part_of_a_key_rebuilds_nothing() {
    let mut sandbox = keyed();
    sandbox.sh("touch src/a.c lib.a bin/mytool src/ignored.o; sed -i '1i # a comment' r.toml; mv r.toml renamed.toml");
    for (name, value) in [
        ("HOME", "/elsewhere"),
        ("https_proxy", "http://proxy.invalid"),
        ("HF_TOKEN", "abcdefgh1"),
        ("OTHER", "1"),
    ] {
        sandbox.set_env(name, value);
    }
    sandbox.pipe("run renamed.toml --set unrelated=b -j7").exits(0).never_says("building");
    sandbox
        .pipe("run renamed.toml --rebuild")
        .exits(0)
        .says("apart: rebuilding, as --rebuild asks");
}

#[test]
fn a_build_sees_no_variable_that_its_key_lacks() {
    let mut sandbox =
        Sandbox::with_recipe("[step.b]\nbuild = 'test -z \"${STRAY-}\"; test $CFLAGS = -O1'");
    sandbox.set_env("STRAY", "1");
    sandbox.set_env("CFLAGS", "-O1");
    sandbox.pipe("run r.toml").exits(0);
}

#[test]
fn a_damaged_store_is_made_anew_and_says_why() {
    let sandbox = Sandbox::with_recipe(
        "[step.b]\nbuild = 'echo good > out; touch other'\noutputs = ['out']\n[step.r]\nrun = 'grep good {{ step.b.dir }}/out'",
    );
    sandbox.pipe("run r.toml").exits(0);
    for (damage, reason) in [
        ("rm */out", "out is missing"),
        ("for f in */out; do echo evil > $f; done", "out was altered"),
        ("rm */other", "other is missing"),
        ("truncate -s 9 *.json", "damaged"),
        ("truncate -s 0 *.json", "damaged"),
        ("rm -r */", "missing"),
    ] {
        sandbox.sh(&format!("cd store/v1/trees; {damage}"));
        sandbox.pipe("run r.toml").exits(0).says("b: rebuilding").says(reason);
    }
    sandbox.sh("for f in $(find store -type f); do echo garbage > $f; done");
    sandbox.pipe("cache").exits(0);
    sandbox.pipe("run r.toml").exits(0).says("b: built");
    sandbox.sh("rm -r store; touch store");
    sandbox.pipe("run r.toml").exits(4).says("the store cannot be used").says("PIPE_CACHE");
}

#[test]
fn a_failed_build_is_never_reused() {
    let sandbox = Sandbox::with_recipe(
        "[step.b]\nbuild = 'touch out; false'\n[step.c]\nbuild = 'true'\noutputs = ['out']",
    );
    for _ in 0..2 {
        sandbox
            .pipe("run r.toml")
            .exits(1)
            .says("b: failed: exit 1")
            .says("did not make its output out")
            .never_says("cached");
    }
}

#[test]
fn make_builds_in_a_copy_and_remakes_nothing_that_is_fresh() {
    let sandbox = Sandbox::with_recipe(
        "[step.src]\nfiles = 'src'\n[step.one]\nfrom = 'src'\nmake = ['a', 'WORD=two words']\nworkdir = 'sub'\noutputs = ['sub/a']
         [step.two]\nfrom = 'one'\nmake = ['b']\nworkdir = 'sub'
         [step.r]\nrun = 'cat {{ step.two.dir }}/sub/b > $SANDBOX/said'",
    );
    sandbox.write("src/sub/Makefile", "a: Makefile\n\techo $(WORD) >> a\nb: a\n\tcp a b\n");
    sandbox.pipe("run r.toml").exits(0);
    assert_eq!(sandbox.read_so_far("said"), "two words\n");
    assert!(!sandbox.path("src/sub/a").exists());
}

#[test]
#[ignore = "needs cmake"]
fn cmake_builds_its_targets_in_release_with_its_definitions() {
    let sandbox = Sandbox::with_recipe(
        "[step.src]\nfiles = 'src'
         [step.b]\nfrom = 'src'\nworkdir = 'sub'\ncmake = { N = 7, FAST = true }\ntargets = ['good']\noutputs = ['build/good']
         [step.r]\nrun = '{{ step.b.dir }}/build/good'\nexpect = ['^7 ON Release$']",
    );
    sandbox.write("src/sub/main.c", "#include <stdio.h>\nint main(void) { puts(SAID); }");
    sandbox.write("src/sub/bad.c", "no C");
    sandbox.write(
        "src/sub/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.16)\nproject(p C)\nadd_executable(good main.c)\nadd_executable(bad bad.c)
         target_compile_definitions(good PRIVATE SAID=\"${N} ${FAST} ${CMAKE_BUILD_TYPE}\")",
    );
    sandbox.pipe("run r.toml").exits(0);
    sandbox.pipe("run r.toml").exits(0).says("b: cached");
}

#[test]
fn cache_lists_explains_and_collects_by_age_and_size() {
    let sandbox = Sandbox::with_recipe(
        "[step.b]\nsweep.n = [1, 2, 3]\nbuild = 'head -c {{ n }}000000 /dev/urandom > out'",
    );
    sandbox.pipe("run r.toml -j1").exits(0);
    let listed = || {
        let mut labels = sandbox.pipe("cache list --format csv").exits(0).column("what");
        labels.sort();
        labels
    };
    assert_eq!(listed(), ["r: b[n=1]", "r: b[n=2]", "r: b[n=3]"]);
    sandbox.pipe("cache explain b").exits(0).shows("the command").shows("the CPU model");
    sandbox.pipe("cache explain nothing").exits(2);
    let age = |n, days| {
        sandbox.sh(&format!("cd store/v1/trees; f=$(grep -lF 'b[n={n}]' *.json); touch -d '{days} days ago' ${{f%.json}}.*"))
    };
    age(2, 40);
    age(3, 10);
    sandbox.pipe("cache collect --older-than 30d").exits(0);
    assert_eq!(listed(), ["r: b[n=1]", "r: b[n=3]"]);
    sandbox.pipe("cache collect --max-size 2MB").exits(0);
    assert_eq!(listed(), ["r: b[n=1]"]);
    sandbox.pipe("run r.toml").exits(0).says("b[n=1]: cached").says("no longer in the store");
}

#[test]
fn collectors_at_once_all_succeed() {
    let sandbox =
        Sandbox::with_recipe("[step.b]\nsweep.n = { start = 1, end = 40 }\nbuild = 'touch a b c'");
    for _ in 0..3 {
        sandbox.pipe("run r.toml").exits(0);
        for collector in [(); 3].map(|()| sandbox.start("cache collect --max-size 0")) {
            collector.wait().exits(0);
        }
        assert_eq!(sandbox.sh("ls store/v1/trees"), "");
    }
}

#[test]
fn inputs_are_hashed_only_after_another_pipes_measurement() {
    // The input is absent until the measurement ends, so a build that looks early fails.
    let sandbox = Sandbox::with_recipe("[step.b]\nbuild = 'true'\ninputs = ['input']");
    sandbox.write(
        "other.toml",
        "step.r.run = 'cd $SANDBOX; touch started; until test -e go; do sleep 0.01; done; touch input'",
    );
    let other = sandbox.start("run other.toml");
    sandbox.await_file("started");
    sandbox.sh("($PIPE run r.toml; echo $? > status) >said 2>&1 &");
    crate::sandbox::eventually("the build to wait", || {
        sandbox.read_so_far("said").contains("waiting for")
    });
    sandbox.write("go", "");
    other.wait().exits(0);
    crate::sandbox::eventually("the build to end", || sandbox.read_so_far("status") == "0\n");
}

#[test]
fn collecting_leaves_what_a_run_is_using() {
    let sandbox = Sandbox::with_recipe(
        "[step.b]\nbuild = 'touch out'
         [step.r]\nrun = 'touch $SANDBOX/started; until test -e $SANDBOX/go; do sleep 0.01; done; cat {{ step.b.dir }}/out'",
    );
    let run = sandbox.start("run r.toml");
    sandbox.await_file("started");
    sandbox.pipe("cache collect --max-size 0 --no-wait").exits(0).says("1 in use");
    sandbox.write("go", "");
    run.wait().exits(0);
    sandbox.pipe("cache collect --max-size 0").exits(0).says("removed r: b");
    assert_eq!(sandbox.sh("ls store/v1/trees"), "");
}

#[test]
fn collecting_waits_for_another_pipes_measurement() {
    let sandbox = Sandbox::with_recipe("step.b.build = 'touch out'");
    sandbox.pipe("run r.toml").exits(0).never_says("waiting for");
    sandbox.write(
        "other.toml",
        "step.r.run = 'cd $SANDBOX; touch started; until test -e go; do sleep 0.01; done; ls store/v1/trees/*/out'",
    );
    let other = sandbox.start("run other.toml");
    sandbox.await_file("started");
    sandbox.sh("$PIPE cache collect --max-size 0 >said 2>&1 &");
    crate::sandbox::eventually("the wait", || {
        sandbox.read_so_far("said").contains("waiting for pipe")
    });
    sandbox.write("go", "");
    other.wait().exits(0);
    crate::sandbox::eventually("the removal", || {
        sandbox.read_so_far("said").contains("removed r: b")
    });
}

#[test]
#[ignore = "needs root, to be two users"]
fn collecting_passes_over_what_only_another_user_can_remove() {
    for umask in ["022", "077"] {
        let sandbox = Sandbox::new();
        let said = sandbox.sh(&format!(
            r#"install -d -m 2775 -g 7000 store; install -d -m 1777 w; cp $PIPE pipe; cd w
            export PIPE_LOCK=$PWD/lock HOME=$PWD
            as() {{ (umask {umask}; setpriv --reuid $1 --regid $1 --groups 7000 ../pipe "${{@:2}}" 2>&1); }}
            for user in 7001 7002; do
                echo "step.b.build = 'touch of$user'" >$user.toml
                as $user run $user.toml --out first$user >/dev/null
            done
            as 7002 cache collect --max-size 0
            as 7001 run 7001.toml --out second"#
        ));
        assert!(said.contains("1 of other users stayed") && said.contains("b: cached"), "{said}");
        assert_eq!(sandbox.sh("find store -name 'of700*' -printf %f"), "of7001");
    }
}

#[test]
fn of_many_builds_only_the_spoilt_ones_are_made_again() {
    let sandbox = Sandbox::with_recipe(
        "[step.b]\nsweep.n = { start = 1, end = 20 }\nbuild = 'touch out{{ n }}'
         [step.stamp]\nbuild = 'date +%N > stamp'\n[step.r]\nrun = 'cp {{ step.stamp.dir }}/stamp $SANDBOX'",
    );
    let built = |arguments: &str| {
        sandbox.sh("rm -rf out");
        sandbox.pipe(&format!("run r.toml --out out {arguments}")).exits(0);
        let builds = sandbox.json("out/run.json")["builds"].take();
        builds.as_array().unwrap().iter().filter(|build| build["cached"] != true).count()
    };
    assert_eq!([built(""), built(""), built("")], [21, 0, 0]);
    sandbox.sh("rm store/v1/trees/*/out7; echo altered > $(ls store/v1/trees/*/out8)");
    assert_eq!([built(""), built("")], [2, 0]);

    let first = sandbox.read("stamp");
    assert_eq!(built("--only r --rebuild"), 1);
    let second = sandbox.read("stamp");
    assert_ne!(first, second);
    assert_eq!((built(""), sandbox.read("stamp")), (0, second));

    sandbox.pipe("cache collect --max-size 0").exits(0);
    assert_eq!(built(""), 21);
}

/// Runs `script` with a small file system of its own at `disk/`.
fn on_a_disk(sandbox: &Sandbox, script: &str) -> String {
    sandbox.script(
        "inside",
        &format!("mkdir -p disk; mount -t tmpfs -o size=4m none disk; exec 2>&1\n{script}"),
    );
    sandbox.sh("unshare --mount ./inside")
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_and_a_read_only_store_are_named() {
    let sandbox = Sandbox::with_recipe(
        "[params]\nbuilt = 1\nsaid = 1
         [step.b]\nbuild = 'head -c {{ built }} /dev/zero > out'
         [step.r]\nrun = 'echo v=1; head -c {{ said }} /dev/zero'\n[step.t]\nfrom = 'r'\nextract = 'v=(?<v>.)'",
    );
    let said = on_a_disk(
        &sandbox,
        "PIPE_CACHE=disk $PIPE run r.toml --set built=9000000 || echo exit=$?; PIPE_CACHE=disk $PIPE run r.toml",
    );
    assert!(
        said.contains("No space left") && said.contains("exit=1") && said.contains("PASS"),
        "{said}"
    );
    let said = on_a_disk(
        &sandbox,
        "$PIPE run r.toml --set said=9000000 --out disk/one || echo exit=$?; $PIPE show disk/one || echo shown=$?",
    );
    assert!(
        said.contains("No space left") && said.contains("exit=1") && said.contains("shown=1"),
        "{said}"
    );
    let said = on_a_disk(
        &sandbox,
        "mount -o remount,ro disk; PIPE_CACHE=disk $PIPE run r.toml || echo exit=$?",
    );
    assert!(said.contains("Read-only file system") && said.contains("exit=4"), "{said}");
}

#[test]
fn a_file_system_without_locks_is_named() {
    let mut sandbox = Sandbox::with_recipe("[step.b]\nbuild = 'true'");
    sandbox.preload(
        "#define _GNU_SOURCE\n#include <errno.h>\n#include <sys/syscall.h>\n#include <unistd.h>
         int fcntl(int fd, int command, long argument) {
             if (command >= 36 && command <= 38) { errno = ENOLCK; return -1; }
             return syscall(SYS_fcntl, fd, command, argument);
         }",
    );
    sandbox.pipe("run r.toml").exits(4).says("cannot lock").says("may have no locks");
}

#[test]
fn a_binary_left_over_in_the_sources_is_remade() {
    let sandbox = Sandbox::with_recipe(
        "[step.s]\nfiles = 'src'\n[step.b]\nfrom = 's'\nmake = ['a']
         [step.r]\nrun = '{{ step.b.dir }}/a'\n[step.t]\nfrom = 'r'\nextract = '(?<v>.)'",
    );
    sandbox.write("src/a.c", "#include <stdio.h>\nint main(void) { return puts(\"3\") < 0; }\n");
    sandbox.sh("make -C src a; sed -i s/3/4/ src/a.c");
    assert_eq!(sandbox.pipe("run r.toml --format csv").exits(0).column("v"), ["4"]);
}

#[test]
fn a_measurement_that_alters_its_build_fails() {
    let sandbox = Sandbox::with_recipe(
        "[step.b]\nbuild = 'echo 1 > count'\n[step.r]\nrun = 'echo 1 >> {{ step.b.dir }}/count'",
    );
    sandbox.pipe("run r.toml").exits(1).says("the folder of `b` has changed: count was altered");
}

#[test]
fn a_clone_says_that_it_leaves_out_uncommitted_edits() {
    let sandbox = Sandbox::with_recipe("[step.s]\nclone = 'repo'");
    sandbox.write("repo/a", "1");
    sandbox.commit("repo");
    sandbox.pipe("run r.toml").exits(0).never_says("left out");
    sandbox.write("repo/a", "22");
    sandbox.pipe("run r.toml").exits(0).says("repo are left out");
}

#[test]
fn a_build_reads_utf_8_and_can_have_a_whole_locale_of_its_own() {
    let sandbox = Sandbox::with_recipe(
        "step.usual.build = 'test $(locale charmap) = UTF-8; test $LC_TIME = C'
         step.own = { env.LANG = 'POSIX', build = 'test -z \"${LC_TIME:-}\"' }",
    );
    sandbox.pipe("run r.toml").exits(0);
}
