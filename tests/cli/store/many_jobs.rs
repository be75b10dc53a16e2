//! The jobs of a build move between the tracer's followers, and neither notice it nor get out of sight.

use super::figures;
use super::watched::{building, is_cached, rebuilds};
use crate::sandbox::Sandbox;

/// Its command runs `./m` so deep that each program which that starts is moved.
fn building_with(source: &str) -> Sandbox {
    let sandbox = building("build = 'ROOT/m ROOT > out; true'\ntimeout = 120");
    sandbox.write("m.c", source);
    sandbox.sh("cc -pthread m.c -o m");
    sandbox
}

#[test]
fn each_job_is_watched_whichever_follower_has_it() {
    let sandbox = building("build = 'make -j3 -f ROOT/Makefile; cat *.n | sort | tail -1 > out'");
    let root = sandbox.root();
    // No job ends before all have begun.
    sandbox.write(
        "Makefile",
        format!(
            "all: a.n b.n c.n\n%.n:\n\tgrep TracerPid /proc/$$$$/status > $*.tracer; \
             until ls a.tracer b.tracer c.tracer; do sleep 0.01; done; cat {root}/$* > $@\n"
        ),
    );
    sandbox.sh("echo 1 | tee a b c");
    assert_eq!(figures(&sandbox, ""), ["1"]);
    if cfg!(target_arch = "x86_64") {
        let followers = sandbox.sh("cat store/v1/trees/*/*.tracer | sort -u | wc -l");
        assert_ne!(followers.trim(), "1");
    }
    is_cached(&sandbox);
    for (file, figure) in [("a", "2"), ("b", "3"), ("c", "4")] {
        sandbox.write(file, format!("{figure}\n"));
        rebuilds(&sandbox, &format!("ROOT/{file} changed"), figure);
    }
}

#[test]
fn a_program_starts_with_its_signals_as_they_were_whatever_is_sent_to_it_meanwhile() {
    let sandbox = building_with(
        r#"#include <errno.h>
        #include <signal.h>
        #include <stdio.h>
        #include <sys/wait.h>
        #include <unistd.h>
        static void ignore(int number) {}
        static int are_signals_kept(void) {
            sigset_t blocked, pending;
            sigprocmask(SIG_BLOCK, 0, &blocked);
            sigpending(&pending);
            return sigismember(&blocked, SIGUSR1) && sigismember(&pending, SIGUSR1)
                && !sigismember(&blocked, SIGTERM);
        }
        int main(int count, char **words) {
            if (count == 1) return are_signals_kept() ? 7 : 1;
            sigset_t one;
            sigemptyset(&one);
            sigaddset(&one, SIGUSR1);
            sigprocmask(SIG_BLOCK, &one, 0);
            /* With no SA_RESTART, an interrupted call would fail. */
            sigaction(SIGWINCH, &(struct sigaction){.sa_handler = ignore}, 0);
            int right = 0;
            for (int round = 0; round < 600; round++) {
                int status, child = fork();
                if (!child) {
                    raise(SIGUSR1);
                    if (round % 2 && (execl("/absent", "m", NULL), errno != ENOENT)) _exit(2);
                    execl(words[0], words[0], NULL);
                    _exit(3);
                }
                int kind = round % 3;
                while (!waitpid(child, &status, WNOHANG)) {
                    usleep(round);
                    if (kind == 0) kill(child, SIGWINCH);
                    if (kind == 1) kill(child, SIGSTOP), usleep(20), kill(child, SIGCONT);
                    if (kind == 2) kill(child, SIGKILL);
                }
                right += WIFEXITED(status) ? WEXITSTATUS(status) == 7 : kind == 2;
            }
            printf("%d\n", right);
        }"#,
    );
    let ran = sandbox.pipe("run r.toml --format csv").exits(0).never_says("unwatched");
    assert_eq!(ran.column("v"), ["600"]);
    sandbox.assert_nothing_left();
}

#[test]
fn a_second_thread_can_start_a_program() {
    let sandbox = building_with(
        r#"#include <pthread.h>
        #include <unistd.h>
        static void *start(void *root) {
            return (void *)(long)(chdir(root) || execl("/bin/cat", "cat", "n", NULL));
        }
        int main(int count, char **words) {
            pthread_t thread;
            return pthread_create(&thread, 0, start, words[1]) || pthread_join(thread, 0);
        }"#,
    );
    sandbox.write("n", "1");
    assert_eq!(figures(&sandbox, ""), ["1"]);
    sandbox.write("n", "2");
    rebuilds(&sandbox, "ROOT/n changed", "2");
}

#[test]
fn a_tracer_that_is_killed_among_many_jobs_leaves_none() {
    let sandbox = building(
        "build = '''for job in 1 2 3 4; do sh -c 'sh -c \"while :; do /bin/true; done\"; :' & done
         sleep 0.3; kill -KILL $PPID; sleep 600'''",
    );
    for _ in 0..5 {
        sandbox.pipe("run r.toml").exits(1).says("SIGKILL");
        sandbox.assert_nothing_left();
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_build_that_has_lost_a_follower_fails_though_it_would_ignore_the_loss() {
    let sandbox = building("build = 'sh -c \"sh ROOT/job; :\"; echo 1 > out'");
    sandbox.write("job", "kill -KILL $(sed -n s/TracerPid://p /proc/$$/status); sleep 600");
    sandbox.pipe("run r.toml").exits(1);
    sandbox.assert_nothing_left();
}

/// Its figure is the number of followers that it has met.
fn counting_followers() -> Sandbox {
    building(
        "build = '''grep TracerPid /proc/$$/status > followers
         seq 8 | xargs -P8 -I% sh -c 'sh -c \"grep TracerPid /proc/self/status; :\"; :' >> followers
         sort -u followers | wc -l > out'''",
    )
}

#[test]
fn a_tight_limit_on_memory_is_left_to_the_build() {
    let sandbox = counting_followers();
    assert_eq!(figures(&sandbox, "") != ["1"], cfg!(target_arch = "x86_64"));
    for limit in ["--as", "--data"] {
        let sandbox = counting_followers();
        sandbox.sh(&format!("prlimit {limit}=600000000 $PIPE run r.toml"));
        assert_eq!(figures(&sandbox, ""), ["1"], "{limit}");
    }
}

#[test]
#[ignore = "needs root, to make a cgroup"]
fn a_tight_limit_on_processes_is_left_to_the_build() {
    let in_cgroup = "top=/sys/fs/cgroup; test ! -d $top/pids || top=$top/pids
        made=$(mktemp -d -p $top); mkdir $made/below; trap 'rmdir $made/below $made' EXIT
        echo 60 > $made/pids.max
        (echo 0 > $made/below/cgroup.procs; $PIPE run r.toml)";
    for command in ["prlimit --nproc=60 $PIPE run r.toml", in_cgroup] {
        let sandbox = counting_followers();
        sandbox.sh(command);
        assert_eq!(figures(&sandbox, ""), ["1"], "{command}");
    }
}
