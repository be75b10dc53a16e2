//! What the program shows: in a terminal, through a pipe, and as help.

use crate::sandbox::{Sandbox, eventually};

const SIZES: &str = "
[step.r]
run = 'echo 1024 2.5; echo 8589934592 478.87'
[step.t]
from = 'r'
extract = '(?<size>\\d+) (?<busbw>.+)'
keys = ['size']
unit.size = 'B'
metric.busbw.unit = 'GB/s'
";

#[test]
fn a_table_is_aligned_with_units_and_readable_sizes() {
    let ran = Sandbox::with_recipe(SIZES).pipe("run r.toml").exits(0).never_says("\x1b");
    ran.shows(" size   busbw  samples  status\n         GB/s\n1 KiB    2.50        1  ok\n8 GiB  478.87        1  ok\n");
}

#[test]
fn a_closed_pipe_is_no_error_and_hides_no_failure() {
    let sandbox = Sandbox::with_recipe(
        "[step.r]\nrun = 'seq 99999'\n[step.t]\nfrom = 'r'\nextract = '(?<v>(?<k>.+))'\nkeys = ['k']",
    );
    assert_eq!(sandbox.sh("$PIPE run r.toml --format csv 2>said | head -1"), "k,v,samples,status");
    assert!(!sandbox.read("said").contains("rror"));
    sandbox.sh("for command in schema man list 'completions bash' 'plan r.toml' 'logs latest r' show; do $PIPE $command 2>&1 | true; done");
    sandbox.write("r.toml", "[step.r]\nrun = 'sleep 0.2; false'");
    assert_eq!(sandbox.sh("$PIPE run r.toml 2>&1 | true || echo $?"), "1");
    sandbox.write("r.toml", SIZES);
    assert_eq!(sandbox.sh("$PIPE run r.toml >/dev/full 2>said || echo $?"), "1");
}

#[test]
fn every_command_has_an_example_a_completion_a_man_page_and_help_for_each_flag() {
    let sandbox = Sandbox::new();
    let help = sandbox.pipe("--help").exits(0).stdout;
    let groups =
        help.split("Measure and judge machines:").nth(1).unwrap().split("Options:").next().unwrap();
    let commands: Vec<&str> =
        groups.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).collect();
    assert!(commands.len() > 15, "{help}");
    // The man page lists the commands by itself, so it shows one that is in no group.
    let sections = sandbox.pipe("man").stdout.matches(".SH \"PIPE ").count();
    assert_eq!(sections, commands.len(), "{help}");
    let (man, completions) = (
        sandbox.pipe("man").exits(0).stdout,
        sandbox.sh("$PIPE completions bash | tee file; bash -n file"),
    );
    for command in commands {
        let help = sandbox
            .pipe(&format!("{command} --help"))
            .exits(0)
            .shows("Example")
            .shows(&format!("pipe {command}"))
            .stdout;
        assert!(man.contains(command) && completions.contains(command), "{command}");
        // The manual leaves the flags to `--help`. A flag's text is beside it or on the next line.
        let is_flag = |line: &str| line.starts_with("  -") || line.starts_with("      --");
        for (line, next) in help.lines().zip(help.lines().skip(1)).filter(|it| is_flag(it.0)) {
            let is_below = next.starts_with("        ") && !next.trim().starts_with('[');
            let beside = line.trim().split_once("  ").map(|(_, text)| text.trim());
            let is_beside = beside.is_some_and(|text| !text.starts_with('['));
            assert!(is_beside || is_below, "{command} has no help for {line}");
        }
    }
}

/// A tmux window of its own.
struct Window<'a>(&'a Sandbox);

impl Window<'_> {
    fn open<'a>(sandbox: &'a Sandbox, width: u32, command: &str) -> Window<'a> {
        sandbox.script("shown", &format!("{command} || true; echo finished; sleep 600"));
        sandbox.sh(&format!("LANG=C.UTF-8 tmux -S tmux new-session -d -x {width} -y 40 ./shown"));
        Window(sandbox)
    }

    /// The screen, with its colour codes, once it has all of `texts`.
    #[track_caller]
    fn await_texts(&self, texts: &[&str]) -> String {
        let screen = || self.0.sh("tmux -S tmux capture-pane -p -e -J");
        eventually(&format!("{texts:?} on the screen"), || {
            texts.iter().all(|text| screen().contains(text))
        });
        screen()
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        self.0.sh("tmux -S tmux kill-server");
    }
}

#[test]
#[ignore = "needs tmux"]
fn a_terminal_shows_each_steps_time_and_latest_line_until_ctrl_c() {
    let sandbox = Sandbox::with_recipe(
        "[step.b]\nsweep.n = [1, 2]\nbuild = 'echo old; echo unit {{ n }} of 9; sleep 600'",
    );
    let window = Window::open(&sandbox, 80, "trap : INT; $PIPE run r.toml -j2");
    window.await_texts(&["b[n=1]: building", "unit 1 of 9", "unit 2 of 9"]);
    let first = window.await_texts(&["s)"]);
    eventually("the clock to move", || window.await_texts(&[]) != first);
    sandbox.sh("tmux -S tmux send-keys typed C-c");
    let last = window.await_texts(&["incomplete", "finished"]);
    assert!(!last.contains("building") && !last.contains("typed"), "{last}");
}

#[test]
#[ignore = "needs tmux"]
fn colour_and_width_follow_the_terminal() {
    let sandbox = Sandbox::with_recipe(SIZES);
    assert!(
        Window::open(&sandbox, 80, "$PIPE run r.toml").await_texts(&["finished"]).contains('\x1b')
    );
    sandbox.write("bad.toml", "[step.a]\nrnu = ''");
    let screen =
        Window::open(&sandbox, 80, "export NO_COLOR=1; $PIPE run r.toml; $PIPE check bad.toml")
            .await_texts(&["rnu", "finished"]);
    assert!(!screen.contains('\x1b'), "{screen}");
    let screen =
        Window::open(&sandbox, 22, "$PIPE show 2>/dev/null").await_texts(&["478.87", "finished"]);
    assert!(
        screen
            .lines()
            .all(|line| console::measure_text_width(line.trim_end()) <= 22
                || line.contains("warning")),
        "{screen}"
    );
}
