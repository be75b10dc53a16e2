//! What passes between the head and a host, and what is said when that breaks.

use super::{FIGURES, local_hosts};
use crate::sandbox::{PIPE, signal};

#[test]
fn a_hosts_work_folder_arrives_whole() {
    let sandbox = local_hosts(
        r#"step.r.run = '''
        echo a >plain; ln -s plain link; ln -s /absent dangling; echo b >$'odd\xff'; mkdir -m 700 empty
        install -m 600 plain private; install -m 755 plain program'''"#,
    );
    sandbox.pipe("run r.toml --hosts a --out fleet").exits(0).never_says("warning");
    sandbox.pipe("run r.toml --out local").exits(0);
    let list = |record: &str| {
        sandbox.sh(&format!("find {record}/work -printf '%P %y %m %l\\n' | cat -v | sort"))
    };
    assert!(list("local").contains("dangling l 777 /absent"));
    assert_eq!(list("fleet/hosts/a"), list("local"));
    sandbox.sh("diff -r --no-dereference local/work fleet/hosts/a/work");
}

#[test]
fn a_login_that_keeps_printing_is_no_sign_of_life() {
    let sandbox = local_hosts(FIGURES);
    sandbox.write("menu.env", "while echo 'Choose a project:'; do sleep 0.05; done");
    sandbox.write("loop.env", "while echo '@pipe login'; do sleep 0.05; done");
    sandbox
        .pipe("run r.toml --hosts menu,loop --host-timeout 2s")
        .exits(1)
        .says("menu: failed: no answer for 2.0s while connecting")
        .says("loop: failed: no answer for 2.0s while running the login scripts");
    sandbox.write("polite.env", "echo Welcome");
    sandbox.pipe("run r.toml --hosts polite").exits(0);
}

#[test]
fn a_lost_host_is_named_with_its_step() {
    let sandbox = local_hosts(&format!(
        "{FIGURES}[step.full_load]\nafter = ['measure']\nrun = 'kill -KILL $PPID; sleep 60'"
    ));
    sandbox.pipe("run r.toml --hosts a").exits(1).says("lost midway, in step `full_load`");
    sandbox.pipe("show --format json").shows("check its power, cooling and kernel log");
    sandbox.assert_nothing_left();
}

#[test]
fn a_program_from_other_source_is_refused_though_its_version_is_the_same() {
    let sandbox = local_hosts(FIGURES);
    let version = env!("CARGO_PKG_VERSION");
    for other in [version.to_owned(), format!("{version}+0123456789abcdef")] {
        sandbox.script("other", &format!("echo '@pipe node {other}'; cat >/dev/null"));
        let ran = sandbox.pipe("run r.toml --hosts a --program other").exits(1);
        ran.says(&format!("--program is pipe {other}, and this is {version}+"));
    }
    sandbox.pipe(&format!("run r.toml --hosts a --program {PIPE}")).exits(0);
}

#[test]
fn a_head_or_node_that_gets_no_thread_says_so() {
    let mut sandbox = local_hosts(FIGURES);
    // A process gets only `$THREADS` threads, if that is set.
    sandbox.preload(
        r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <errno.h>
        #include <stdlib.h>
        int pthread_create(void *thread, void *attributes, void *work, void *argument) {
            static int started;
            if (getenv("THREADS") && started++ >= atoi(getenv("THREADS"))) return EAGAIN;
            int (*real)(void *, void *, void *, void *) = dlsym(RTLD_NEXT, "pthread_create");
            return real(thread, attributes, work, argument);
        }"#,
    );
    for threads in 0..3 {
        sandbox.write("a.env", format!("THREADS={threads}"));
        sandbox.pipe("run r.toml --hosts a").exits(1).says("cannot start a thread");
    }
    sandbox.write("a.env", "unset THREADS");
    for threads in ["0", "1"] {
        sandbox.set_env("THREADS", threads);
        sandbox.pipe("run r.toml --hosts a").exits(1).says("cannot start a thread");
    }
}

#[test]
fn a_kill_or_a_hang_up_after_ctrl_c_cuts_no_cleanup_short() {
    for (flags, second) in [("", libc::SIGKILL), ("", libc::SIGHUP), ("--hosts a", libc::SIGKILL)] {
        let sandbox = local_hosts(
            "step.r.run = 'touch $SANDBOX/started; sleep 600'
             step.r.cleanup = 'cd $SANDBOX; touch cleaning; sleep 1; touch cleaned'",
        );
        let running = sandbox.start(&format!("run r.toml {flags}"));
        sandbox.await_file("started");
        signal(running.pid(), libc::SIGINT);
        sandbox.await_file("cleaning");
        signal(running.pid(), second);
        running.wait();
        sandbox.assert_nothing_left();
        assert!(sandbox.path("cleaned").exists(), "{flags} {second}");
    }
}
