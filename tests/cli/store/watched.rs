//! A build is made again exactly when something that it used has changed, and says what.

use super::{TABLE, figures};
use crate::sandbox::Sandbox;

/// A recipe that measures the file `out` of this build. `ROOT` stands for the sandbox.
pub fn building(keys: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.set_env("HOME", &format!("{}/home", sandbox.root()));
    let keys = keys.replace("ROOT", &sandbox.root());
    sandbox.write(
        "r.toml",
        format!("[step.b]\n{keys}\n[step.r]\nrun = 'cat {{{{ step.b.dir }}}}/out'{TABLE}"),
    );
    sandbox.sh("mkdir -p home bin");
    sandbox
}

/// The plan and the run both give this reason, and the figure is then this one.
#[track_caller]
pub fn rebuilds(sandbox: &Sandbox, reason: &str, figure: &str) {
    let reason = reason.replace("ROOT", &sandbox.root());
    sandbox.pipe("plan r.toml").exits(0).shows(&reason);
    let ran = sandbox.pipe("run r.toml --format csv").exits(0).never_says("unwatched");
    assert_eq!(ran.says(&format!("b: rebuilding, {reason}")).column("v"), [figure]);
    is_cached(sandbox);
}

#[track_caller]
pub fn is_cached(sandbox: &Sandbox) {
    sandbox.pipe("run r.toml").exits(0).says("b: cached");
}

const PRINT_V: &str = r##"write."m.c" = """
#include <stdio.h>
#include <v.h>
int main(void) { printf("%d\\n", V); }"""
"##;

#[test]
fn a_header_that_changes_appears_earlier_or_goes_is_named() {
    let sandbox =
        building(&format!("{PRINT_V}build = 'cc -IROOT/first -IROOT/second m.c -o m; ./m > out'"));
    sandbox.write("first/other.h", "");
    sandbox.write("second/v.h", "#define V 1");
    assert_eq!(figures(&sandbox, ""), ["1"]);
    sandbox.sh("touch second/v.h first/new.h bin/clang; cp second/v.h copy; mv copy second/v.h; rm first/other.h");
    is_cached(&sandbox);

    sandbox.sh("cp -p second/v.h kept; sed s/1/2/ kept > second/v.h; touch -r kept second/v.h");
    let explained = sandbox.pipe("cache explain b").exits(0);
    explained.shows(&format!("stale, as {}/second/v.h changed", sandbox.root())).shows("/stdio.h");
    rebuilds(&sandbox, "ROOT/second/v.h changed", "2");
    sandbox.write("first/v.h", "#define V 3");
    rebuilds(&sandbox, "ROOT/first/v.h is new", "3");

    // Each earlier state still has its build.
    sandbox.sh("rm first/v.h; cp kept second/v.h");
    assert_eq!(sandbox.pipe("run r.toml --format csv").says("b: cached").column("v"), ["1"]);
    sandbox.sh("rm second/v.h");
    sandbox.pipe("run r.toml").exits(1).says("second/v.h is gone");
}

#[test]
fn a_program_counts_however_the_build_comes_by_it() {
    for (program, build) in [
        ("bin/generate", "build = ['generate']"),
        ("bin/generate", "build = 'true && time nice -n 1 generate'"),
        ("bin/generate", "make = []\nwrite.Makefile = \"all:\\n\\tgen$(EMPTY)erate\""),
        ("opt/my cc", "build = '\"ROOT/opt/my cc\"'"),
        ("home/generate", "build = '~/generate'"),
        ("opt/generate", "build = 'PATH=ROOT/opt:$PATH generate'"),
        ("opt/generate", "build = 'ln -s ROOT/opt kit; kit/generate; rm kit'"),
        (
            "opt/generate",
            "build = 'd=$(mktemp -d); ln -s ROOT/opt $d/kit; $d/kit/generate; rm -r $d'",
        ),
        ("opt/generate", "build = '../../../../opt/generate'"),
        ("opt/generate", "build = 'setsid -w sh -c ROOT/opt/generate & wait $!'"),
        ("opt/generate", "build = './own'\nwrite.own = '#!ROOT/opt/generate'"),
    ] {
        let sandbox = building(build);
        sandbox.script(program, "echo 1 > out");
        assert_eq!(figures(&sandbox, ""), ["1"], "{build}");
        is_cached(&sandbox);
        sandbox.script(program, "echo 2 > out");
        rebuilds(&sandbox, &format!("ROOT/{program} changed"), "2");
    }
}

#[test]
fn a_static_program_is_watched_in_all_its_threads_and_by_any_path() {
    let sandbox = building("build = 'ROOT/reader ROOT/data > out'");
    sandbox.write(
        "reader.c",
        r#"#include <fcntl.h>
        #include <pthread.h>
        #include <unistd.h>
        static void *copy(void *folder) {
            char text[9];
            int file = openat(open(folder, O_RDONLY), "odd \377 name", O_RDONLY);
            return (void *)write(1, text, read(file, text, 9));
        }
        int main(int count, char **words) {
            pthread_t thread;
            return pthread_create(&thread, 0, copy, words[1]) || pthread_join(thread, 0);
        }"#,
    );
    sandbox.sh(
        "cc -static -pthread reader.c -o reader; mkdir data; echo 1 > data/odd\\ $'\\377'\\ name",
    );
    assert_eq!(figures(&sandbox, ""), ["1"]);
    is_cached(&sandbox);
    sandbox.sh("echo 2 > data/odd\\ $'\\377'\\ name");
    rebuilds(&sandbox, "ROOT/data/odd \u{fffd} name changed", "2");
}

#[test]
fn a_link_that_is_pointed_elsewhere_counts_though_the_build_resolves_it_first() {
    for build in [
        "build = 'cat $(readlink -f ROOT/current)/n > out'",
        "build = 'cat $(realpath ROOT/current/n) > out'",
        "build = 'cat $(cd ROOT; dirname $(realpath current/absent))/n > out'",
        "build = 'basename $(realpath --relative-to=ROOT/current ROOT/1) | tr .1 12 > out'",
        "make = []\nwrite.Makefile = \"all:\\n\\tcat $(realpath ROOT/current)/n > out\"",
        "make = []\nwrite.Makefile = 'include rules'\nwrite.rules = 'all:; cat ${realpath ROOT/current}/n > out'",
        "make = ['D=$(realpath ROOT/current)']\nwrite.Makefile = 'all:; cat $D/n > out'",
        "build = 'ROOT/current/tool > out'",
        &format!("{PRINT_V}build = 'cc -isystem ROOT/include/of/a/long/name m.c -o m; ./m > out'"),
    ] {
        let sandbox = building(build);
        for version in ["1", "2"] {
            sandbox.write(&format!("{version}/n"), version);
            sandbox.write(&format!("{version}/v.h"), format!("#define V {version}"));
            sandbox.script(&format!("{version}/tool"), "cat $(cd -P ${0%/*}; pwd)/n");
            sandbox.sh(&format!(
                "mkdir -p include/of/a/long/name; ln -sfn {version} current; ln -sf $PWD/{version}/v.h include/of/a/long/name"
            ));
            assert_eq!(figures(&sandbox, ""), [version], "{build}");
            is_cached(&sandbox);
        }
    }
}

#[test]
fn another_path_or_home_counts_only_if_it_gives_other_files() {
    let mut sandbox =
        building("build = 'echo $(($(generate) + $(cat ~/.offset || echo 0))) > out'");
    sandbox.script("bin/generate", "echo 1");
    assert_eq!(figures(&sandbox, ""), ["1"]);
    let (root, path) = (sandbox.root(), sandbox.sh("echo $PATH"));
    sandbox.script("module/unrelated", "");
    sandbox.set_env("PATH", &format!("{root}/module:{path}"));
    sandbox.set_env("HOME", &format!("{root}/other"));
    sandbox.set_env("TMPDIR", &format!("{root}/module"));
    is_cached(&sandbox);
    sandbox.script("module/generate", "echo 2");
    rebuilds(&sandbox, "the PATH now gives ROOT/module/generate for generate", "2");
    sandbox.set_env("HOME", &format!("{root}/third"));
    sandbox.write("third/.offset", "5");
    rebuilds(&sandbox, "ROOT/third/.offset is new", "7");
}

#[test]
fn a_new_entry_of_a_listed_folder_counts_if_the_build_would_take_it() {
    for (build, unrelated, related) in [
        ("cat ROOT/parts/*.n | wc -l > out", "notes.txt", "b.n"),
        ("cat {{ recipe.dir }}/*.n | wc -l > out", "../notes.txt", "../b.n"),
        ("cp -r ROOT/parts .; ls parts | grep -c n$ > out", "../notes.txt", "other.plan"),
        (
            r#"echo "a: \$(wildcard ROOT/parts/*.n);@echo \$(words \$^)" > Makefile; make > out"#,
            "notes.txt",
            "b.n",
        ),
        ("ls ROOT/parts | grep -c -e a.n -e fast > out", "slow.log", "libfast.so.1"),
    ] {
        let sandbox = building(&format!("build = '{build}'"));
        sandbox.sh("mkdir parts; echo > parts/a.n; echo > a.n; echo > parts/README");
        assert_eq!(figures(&sandbox, ""), ["1"], "{build}");
        sandbox.write(&format!("parts/{unrelated}"), "\n");
        is_cached(&sandbox);
        sandbox.write(&format!("parts/{related}"), "\n");
        rebuilds(&sandbox, &format!("ROOT/parts/{related} is new").replace("parts/../", ""), "2");
    }
}

#[test]
fn a_new_source_counts_though_the_build_took_none_or_only_some_of_its_kind() {
    let with_make = |list: &str| {
        format!("make = []\nwrite.Makefile = \"all: {list}\\n\\tcat /dev/null $^ | wc -l > out\"")
    };
    for (build, new, named) in [
        (with_make("$(wildcard ROOT/parts/*.m)"), "b.m", "b.m"),
        (with_make("$(filter-out %/a.n,$(wildcard ROOT/parts/*.n))"), "b.n", "b.n"),
        ("build = 'find ROOT/parts -name b.x* | wc -l > out'".to_owned(), "deep/b.xy", "deep"),
    ] {
        let sandbox = building(&build);
        sandbox.sh("mkdir parts; echo > parts/a.n; echo > parts/README");
        assert_eq!(figures(&sandbox, ""), ["0"], "{build}");
        sandbox.sh("touch parts/{run.log,.a.n.swp,a.n~}; $PIPE run r.toml --out parts/results/one");
        is_cached(&sandbox);
        sandbox.write(&format!("parts/{new}"), "\n");
        rebuilds(&sandbox, &format!("ROOT/parts/{named} is new"), "1");
    }
}

#[test]
fn a_file_that_the_build_fetched_once_counts_while_it_is_there() {
    let sandbox = building(
        "build = 'test -d ROOT/deps || { mkdir ROOT/deps; echo 1 > ROOT/deps/n; }; cat ROOT/deps/n > out'",
    );
    assert_eq!(figures(&sandbox, ""), ["1"]);
    is_cached(&sandbox);
    sandbox.write("deps/n", "2");
    rebuilds(&sandbox, "ROOT/deps/n changed", "2");
}

#[test]
fn what_a_build_writes_and_what_describes_the_host_do_not_count() {
    let sandbox = building(
        "build = '''
        echo >> ROOT/log; wc -l < ROOT/log > out
        mkdir -p ROOT/made/deep; date +%N > ROOT/made/deep/a; mv ROOT/made/deep ROOT/made/moved; cat ROOT/made/moved/a
        t=$(mktemp); cat $t /proc/uptime /etc/hosts ~/.netrc ~/.cache/pip/x; head -c 1 /dev/urandom; rm $t; ls /tmp'''",
    );
    sandbox.sh("mkdir -p home/.cache/pip; touch log home/.netrc home/.cache/pip/x");
    assert_eq!(figures(&sandbox, ""), ["1"]);
    sandbox.sh("echo >> log; rm -r made home/.cache; echo machine a > home/.netrc");
    is_cached(&sandbox);
    sandbox
        .pipe("cache explain b")
        .exits(0)
        .shows("/mktemp")
        .never_says("/etc/hosts")
        .never_says("ld.so.cache");
}

#[test]
fn a_file_that_changes_while_the_build_runs_makes_it_stale() {
    let sandbox = building(
        "build = 'cat ROOT/n > out; touch ROOT/started; until test -e ROOT/.netrc; do sleep 0.01; done'\nenv.HOME = 'ROOT'",
    );
    sandbox.write("n", "1");
    let run = sandbox.start("run r.toml");
    sandbox.await_file("started");
    sandbox.sh("echo 22 > n; touch .netrc");
    run.wait().exits(0);
    rebuilds(&sandbox, "ROOT/n changed", "22");
}

#[test]
fn an_entry_counts_that_comes_while_the_build_runs_or_goes_unopened() {
    let sandbox = building(
        "build = 'cat ROOT/parts/*.c | wc -l > out; touch ROOT/started; until test -e ROOT/.netrc; do sleep 0.01; done'\nenv.HOME = 'ROOT'",
    );
    sandbox.write("parts/a.c", "\n");
    let run = sandbox.start("run r.toml");
    sandbox.await_file("started");
    sandbox.sh("echo > parts/b.c; touch .netrc");
    run.wait().exits(0);
    rebuilds(&sandbox, "ROOT/parts/b.c is new", "2");

    let sandbox = building(
        "make = []\nwrite.Makefile = 'all:; echo $(if $(wildcard ROOT/lib/libfast.so*),2,1) > out'",
    );
    sandbox.sh("mkdir lib; touch lib/libfast.so.1 lib/libother.so.1");
    assert_eq!(figures(&sandbox, ""), ["2"]);
    sandbox.sh("rm lib/libother.so.1");
    is_cached(&sandbox);
    sandbox.sh("rm lib/libfast.so.1");
    rebuilds(&sandbox, "ROOT/lib/libfast.so.1 is gone", "1");
}

#[test]
fn a_toolkit_counts_though_its_programs_are_on_the_path() {
    let mut sandbox = building(
        "build = 'if test -d ROOT/kit; then cat $(readlink -f ROOT/kit)/n; else echo 0; fi > out'",
    );
    let (root, path) = (sandbox.root(), sandbox.sh("echo $PATH"));
    sandbox.set_env("PATH", &format!("{root}/kit/bin:{path}"));
    sandbox.sh("mkdir -p {1,2}/bin; echo 1 > 1/n; echo 2 > 2/n");
    assert_eq!(figures(&sandbox, ""), ["0"]);
    sandbox.sh("ln -s 1 kit");
    rebuilds(&sandbox, "ROOT/kit is new", "1");
    sandbox.sh("ln -sfn 2 kit");
    rebuilds(&sandbox, "ROOT/kit now leads to ROOT/2", "2");
}

#[test]
fn a_file_counts_though_it_lies_beside_the_store_or_the_build_has_touched_it() {
    for (file, first) in [("store/mine/n", "true"), ("k.inc", "touch"), ("k.in", "sed -i s/x/y/")] {
        let sandbox = building(&format!("build = '{first} ROOT/{file}; cat ROOT/{file} > out'"));
        sandbox.write(file, "1");
        assert_eq!(figures(&sandbox, ""), ["1"]);
        is_cached(&sandbox);
        sandbox.write(file, "2");
        rebuilds(&sandbox, &format!("ROOT/{file} changed"), "2");
    }
}

#[test]
fn a_program_that_is_installed_outside_is_never_that_of_another_build() {
    let sandbox = installing("install -D p ROOT/prefix/p");
    let both = sandbox.pipe("run r.toml --set versions=1,2 -j1").exits(1);
    both.says("prefix/p has been replaced since `b[n=1]` installed it");
}

#[test]
fn an_old_kernel_among_the_files_is_compiled_again() {
    let sandbox = Sandbox::with_recipe(&format!(
        "step.src.files = 'src'\nstep.b = {{ from = 'src', make = [] }}
         step.r.run = 'cat {{{{ step.b.dir }}}}/k.ptx'{TABLE}"
    ));
    sandbox.write("src/Makefile", "k.ptx: k.cu\n\tcp k.cu k.ptx\n");
    sandbox.sh("echo 1 > src/k.ptx; echo 2 > src/k.cu");
    assert_eq!(figures(&sandbox, ""), ["2"]);
}

#[test]
fn a_resumed_run_never_mixes_two_builds() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "r.toml",
        format!(
            "step.b.build = 'cp {}/n .'\n[step.r]\nrepeat = 2
             run = 'cat {{{{ step.b.dir }}}}/n; cd $SANDBOX; mkdir first || ! mkdir second || kill $PPID'{TABLE}",
            sandbox.root()
        ),
    );
    sandbox.write("n", "1\n");
    sandbox.pipe("run r.toml --out out").exits(143);
    sandbox.write("n", "2\n");
    sandbox
        .pipe("run --resume out")
        .exits(1)
        .says("not the build from before the resume")
        .says("/n changed");
    sandbox.write("n", "1\n");
    assert_eq!(sandbox.pipe("run --resume out --format csv").exits(0).column("v"), ["1"]);
}

#[test]
fn a_watched_build_ends_as_it_would_unwatched_and_leaves_nothing() {
    for (build, said) in [
        ("build = 'exit 7'", "exit 7"),
        ("build = 'kill -SEGV $$'", "killed by SIGSEGV"),
        ("build = ['ROOT/no-format']", "cannot start"),
        (
            "build = 'setsid sleep 600 & trap \"echo tidied; exit\" TERM; sleep 600 & wait $!'\ntimeout = 1",
            "tidied",
        ),
        (
            "build = 'sleep 600 & kill -STOP $!; until grep -qi \"^State:.T\" /proc/$!/status; do :; done; exit 8'",
            "exit 8",
        ),
    ] {
        let sandbox = building(build);
        sandbox.sh("echo '#!/absent' > no-format; chmod +x no-format");
        sandbox.pipe("run r.toml").exits(1).says(said);
        sandbox.assert_nothing_left();
    }
    let sandbox = building("build = 'setsid sleep 600 & echo 1 > >(sleep 0.05; cat > out)'");
    assert_eq!(figures(&sandbox, ""), ["1"]);
    sandbox.assert_nothing_left();
}

#[test]
fn no_signal_to_pipe_or_its_tracer_leaves_a_process_or_a_build() {
    for (target, number) in [
        ("front", libc::SIGINT),
        ("front", libc::SIGKILL),
        ("worker", libc::SIGKILL),
        ("tracer", libc::SIGKILL),
    ] {
        let sandbox = building(
            "build = 'echo 1 > out; setsid sleep 600 & echo $PPID > ROOT/new; mv ROOT/new ROOT/tracer; sleep 600'",
        );
        let run = sandbox.start("run r.toml");
        sandbox.await_file("tracer");
        let pid = match target {
            "front" => run.pid(),
            "worker" => run.worker(),
            _ => sandbox.read("tracer").trim().parse().unwrap(),
        };
        crate::sandbox::signal(pid, number);
        assert_ne!(run.wait().code, 0);
        sandbox.assert_nothing_left();
        assert_eq!(sandbox.sh("find store/v1/trees -name '*.json'"), "", "{target}");
    }
}

#[test]
fn only_compilers_and_build_tools_are_asked_for_their_version() {
    let sandbox = building("build = 'x86_64-linux-gnu-gcc-99; generate'");
    sandbox.script("bin/x86_64-linux-gnu-gcc-99", "echo gcc 99.1");
    sandbox.script("bin/generate", "test $# = 0 || touch $SANDBOX/asked; echo 1 > out");
    for out in ["built", "cached"] {
        sandbox.pipe(&format!("run r.toml --out {out}")).exits(0);
        let tools = sandbox.json(&format!("{out}/run.json"))["tools"].take();
        assert_eq!(
            (tools.as_array().unwrap().len(), &tools[0]["version"]),
            (1, &"gcc 99.1".into())
        );
    }
    assert!(!sandbox.path("asked").exists());
}

#[test]
fn inputs_sees_through_links_and_loops() {
    let sandbox = building("inputs = ['sdk']\nbuild = 'echo 1 > out'");
    sandbox.sh("mkdir sdk real; ln -s ../real sdk/include; ln -s ../sdk real/up; ln -s self sdk/self; echo h > real/.gitignore");
    figures(&sandbox, "");
    sandbox.write("real/h", "2");
    rebuilds(&sandbox, "ROOT/sdk changed", "1");
}

#[test]
fn a_clone_is_known_by_the_tags_of_its_commit_and_its_ancestors() {
    for is_pinned in [false, true] {
        let sandbox = Sandbox::new();
        sandbox.sh("mkdir repo");
        sandbox.commit("repo");
        sandbox.sh("git -C repo tag 1");
        let commit = sandbox.commit("repo");
        sandbox.sh("git -C repo branch stable");
        let revision = if is_pinned { &commit } else { "stable" };
        sandbox.write(
            "r.toml",
            format!(
                "step.src = {{ clone = 'repo', checkout = '{revision}' }}
                 step.b = {{ from = 'src', build = 'git describe --tags --abbrev=0 > out' }}
                 step.r.run = 'cat {{{{ step.b.dir }}}}/out'{TABLE}"
            ),
        );
        assert_eq!(figures(&sandbox, ""), ["1"]);
        sandbox.commit("repo");
        sandbox.sh("git -C repo tag 9");
        is_cached(&sandbox);
        sandbox.sh("git -C repo tag 2 stable");
        assert_eq!(figures(&sandbox, ""), ["2"]);
        sandbox.sh("git -C repo tag -d 2; $PIPE bundle r.toml -o r.bundle");
        assert_eq!(sandbox.pipe("run r.bundle --format csv").exits(0).column("v"), ["1"]);
        sandbox
            .pipe("run r.toml --rebuild")
            .exits(0)
            .says("src: checking out")
            .says("b: rebuilding");
        is_cached(&sandbox);
    }
}

#[test]
fn rebuild_asks_a_server_for_the_tags_of_a_pinned_commit() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir repo");
    let commit = sandbox.commit("repo");
    sandbox.stand_in_for("https://example.com/repo", "repo");
    sandbox.write(
        "r.toml",
        format!(
            "step.src = {{ clone = 'https://example.com/repo', checkout = '{commit}' }}
             step.r.run = 'git -C {{{{ step.src.dir }}}} tag | wc -l'{TABLE}"
        ),
    );
    assert_eq!(figures(&sandbox, ""), ["0"]);
    sandbox.sh("git -C repo tag a");
    assert_eq!([figures(&sandbox, ""), figures(&sandbox, "--rebuild")], [["0"], ["1"]]);
    sandbox.sh("rm -rf repo store/v1/git/*");
    assert_eq!(figures(&sandbox, ""), ["1"]);
}

/// `install` puts the script `p`, which prints the build's `n`, at `prefix/p`.
fn installing(install: &str) -> Sandbox {
    let install = install.replace("ROOT", "{{ recipe.dir }}");
    Sandbox::with_recipe(&format!(
        "params.versions = [1]
         [step.b]
         sweep.n = '{{{{ versions }}}}'
         build = 'echo echo {{{{ n }}}} > p; chmod +x p; {install}'
         [step.r]
         from = 'b'
         run = 'sh {{{{ recipe.dir }}}}/prefix/p'{TABLE}"
    ))
}

#[test]
fn a_link_or_a_moved_folder_is_installed_too_and_must_stay() {
    for install in [
        "install -D p ROOT/prefix/p",
        "mkdir -p ROOT/prefix; ln -sf $PWD/p ROOT/prefix/p",
        "install -D p ROOT/v{{ n }}/p; ln -sfn v{{ n }} ROOT/prefix",
        "install -D p stage/p; rm -rf ROOT/prefix; mv stage ROOT/prefix",
    ] {
        let sandbox = installing(install);
        for version in ["1", "2", "1"] {
            let measured = figures(&sandbox, &format!("--set versions={version}"));
            assert_eq!(measured, [version], "{install}");
        }
        sandbox.pipe("run r.toml").exits(0).never_says("building");
        sandbox.sh("rm -r $(realpath prefix)/p");
        sandbox.pipe("run r.toml").exits(0).says("building");
    }
}

#[test]
fn builds_that_install_the_same_program_at_once_are_neither_measured_nor_reused() {
    let meet =
        "touch ROOT/{{ n }}.log; until test -e ROOT/1.log -a -e ROOT/2.log; do sleep 0.05; done";
    let sandbox = installing(&format!("cat p >ROOT/prefix/p; {meet}"));
    sandbox.sh("mkdir prefix; install /dev/null prefix/p");
    sandbox.pipe("run r.toml --set versions=1,2 -j2").exits(1).says("both installed");
    for version in ["1", "2"] {
        assert_eq!(figures(&sandbox, &format!("--set versions={version}")), [version]);
    }
}

#[test]
fn a_build_that_found_all_in_place_is_outdated_by_the_next_point() {
    let sandbox = installing("cmp p ROOT/prefix/p || install p ROOT/prefix");
    sandbox.write("prefix/p", "echo 1\n");
    sandbox.pipe("run r.toml --set versions=1,2 -j1").exits(1).says("`b[n=1]` is outdated");
}

#[test]
fn recipes_of_one_run_do_not_measure_what_the_other_has_installed() {
    let meet =
        "touch ROOT/{{ n }}.log; until test -e ROOT/1.log -a -e ROOT/2.log; do sleep 0.05; done";
    let sandbox = installing(&format!("cat p >ROOT/prefix/p; {meet}"));
    sandbox.write("other.toml", sandbox.read("r.toml").replace("[1]", "[2]"));
    sandbox.sh("mkdir prefix; install /dev/null prefix/p");
    sandbox.pipe("run r.toml other.toml -j2").exits(1).says("both installed");
}
