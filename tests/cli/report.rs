//! `pipe report`: what the page says, and where its marks are.

mod browser;
mod plots;

use regex::Regex;

use crate::sandbox::Sandbox;

/// A recipe whose table `t` has the rows of the file `rows`, each a `name` and a `rate`.
const RECIPE: &str = r#"
[params]
threads = 1
[step.bench]
run = "cat $SANDBOX/rows"
[step.t]
from = "bench"
extract = '^(?<name>.+) (?<rate>\S+)$'
keys = ["name"]
metric.rate = { unit = "GB/s", better = "higher" }
"#;

struct Page(String);

impl Page {
    fn of(sandbox: &Sandbox, runs: &str) -> Page {
        sandbox.pipe(&format!("report {runs} -o page.html")).exits(0).prints("");
        Page(sandbox.read("page.html"))
    }

    /// The first group of each match.
    fn all(&self, pattern: &str) -> Vec<String> {
        Regex::new(pattern).unwrap().captures_iter(&self.0).map(|it| it[1].to_owned()).collect()
    }

    fn numbers(&self, pattern: &str) -> Vec<f64> {
        self.all(pattern).iter().map(|text| text.parse().unwrap()).collect()
    }

    /// The part from `start` to the next `end`.
    #[track_caller]
    fn part(&self, start: &str, end: &str) -> Page {
        let (_, rest) =
            self.0.split_once(start).unwrap_or_else(|| panic!("no {start} in {}", self.0));
        Page(rest.split(end).next().unwrap().to_owned())
    }

    #[track_caller]
    fn figure(&self, title: &str) -> Page {
        self.part(&format!("<figcaption><b>{title}</b>"), "</figure>")
    }

    fn verdict(&self) -> Page {
        self.part("id=\"verdict\"", "</section>")
    }

    /// Without its tags, the page has this text.
    #[track_caller]
    fn reads(&self, text: &str) -> &Page {
        let plain = Regex::new(r"(<[^>]*>|\s)+").unwrap().replace_all(&self.0, " ");
        assert!(plain.contains(text), "no `{text}` in: {plain}");
        self
    }
}

fn measure(sandbox: &Sandbox, name: &str, rows: &str, options: &str) -> i32 {
    sandbox.write("rows", rows);
    sandbox.pipe(&format!("run r.toml --out {name} {options}")).code
}

#[test]
fn the_verdict_comes_first_and_the_page_needs_nothing_else() {
    let sandbox = Sandbox::with_recipe(RECIPE);
    sandbox.write("rows", "read 12.5\nwrite 25\n");
    sandbox.pipe("run r.toml --set threads=2").exits(0);
    let page = Page::of(&sandbox, "");
    page.verdict().reads("PASS").reads("passed 2 of 2 rows");
    page.reads("read 12.5 1 ok write 25.0 1 ok").reads("threads 2 (given by --set)");
    page.reads("bench cat $SANDBOX/rows").reads("host.kernel");
    let order =
        ["id=\"verdict\"", "<svg", "<table", "Provenance"].map(|it| page.0.find(it).unwrap());
    assert!(order.is_sorted());
    assert_eq!(page.all(r#"(<script|<link|<img|src=|url\(|@import|href="[^#])"#), [""; 0]);
    sandbox.pipe("report -o -").exits(0).prints(&page.0);
}

#[test]
fn a_failure_a_missed_gate_and_a_missed_reference_each_lead_the_page() {
    let gates = "assert = ['rate > 10']\n[[step.t.reference]]\nrate = 40\nsource = 'a data sheet'";
    let sandbox = Sandbox::with_recipe(&format!("{RECIPE}{gates}"));
    assert_eq!(measure(&sandbox, "none", "", ""), 1);
    Page::of(&sandbox, "none")
        .verdict()
        .reads("FAIL")
        .reads("failed a step")
        .reads("bench: no rows");
    assert_eq!(measure(&sandbox, "low", "a 8\nb 20\n", ""), 3);
    let page = Page::of(&sandbox, "low");
    page.verdict().reads("failed a gate").reads("rate is 8 at name=a, which fails `rate &gt; 10`");
    assert_eq!(measure(&sandbox, "short", "a 30\n", ""), 5);
    let page = Page::of(&sandbox, "short");
    page.verdict()
        .reads("SUSPECT")
        .reads("75% of the reference 40.00 GB/s")
        .reads("75% of the published");
    page.reads("reference: a data sheet");
    Page::of(&sandbox, "short --within 5%")
        .verdict()
        .reads("failed a gate")
        .reads("75% of the reference 40.00 GB/s");
}

#[test]
fn the_latest_run_is_judged_against_the_first_in_whatever_order_they_are_named() {
    let sandbox = Sandbox::with_recipe(RECIPE);
    measure(&sandbox, "old", "a 100\nb 100\nc 100\n", "--repeat 2");
    sandbox.write("r.toml", RECIPE.replace("GB/s", "MB/s"));
    measure(&sandbox, "new", "a 80000\nb 101000\n", "--repeat 2 --set threads=8");
    let page = Page::of(&sandbox, "new old old");
    page.verdict().reads("FAIL").reads("1 figure got worse and 1 figure went missing");
    page.verdict().reads("name=a: rate 100000 MB/s to 80000 MB/s, -20.0%");
    page.reads("a 80000 worse -20.0%").reads("b 101000 +1.0%").reads("the last of 2 runs");
    page.part("What differs", "</section>").reads("threads 1 8");

    sandbox.write("r.toml", RECIPE.replace("GB/s", "TFLOPS"));
    measure(&sandbox, "other", "a 1\n", "");
    let page = Page::of(&sandbox, "old other");
    page.verdict().reads("1 table could not be compared").reads("do not convert");
    page.reads("the plots of rate leave out old");
}

#[test]
fn a_table_is_gone_only_if_a_later_run_of_the_whole_recipe_lacks_it() {
    let more =
        "[step.more]\nrun = 'echo 5'\n[step.u]\nfrom = 'more'\nextract = '(?<n>5)'\nmetric.n = {}";
    let sandbox = Sandbox::with_recipe(&format!("{RECIPE}{more}"));
    measure(&sandbox, "all", "a 1\n", "");
    measure(&sandbox, "part", "a 1\n", "--only bench");
    Page::of(&sandbox, "all part").verdict().reads("PASS").reads("2 of 2 rows");
    sandbox.write("r.toml", RECIPE);
    measure(&sandbox, "less", "a 1\n", "");
    Page::of(&sandbox, "all less").verdict().reads("FAIL").reads("1 figure went missing");
}

#[test]
fn a_failed_run_of_another_recipe_is_not_hidden_by_a_later_good_one() {
    let sandbox = Sandbox::with_recipe(RECIPE);
    sandbox.write("bad.toml", "[step.go]\nrun = 'exit 7'");
    sandbox.pipe("run bad.toml --out a/run").exits(1);
    measure(&sandbox, "b/run", "a 1\n", "");
    let page = Page::of(&sandbox, "a/run b/run");
    page.verdict().reads("FAIL").reads("go: exit 7");
    page.reads("Provenance a/run").reads("Provenance b/run");
}

/// Records `one`, `two` and `three` in which every text that a user controls tries to be markup.
fn hostile_runs() -> Sandbox {
    const TEXT: &str = r#""'></title></svg><x-evil a=b>&amp;"#;
    let recipe = format!(
        r#"
name = '''n{TEXT}'''
description = '''{TEXT}'''
[params]
text = '''{TEXT}'''
[step.bench]
sweep.word = ["{{{{ text }}}}", "b"]
run = "cat $SANDBOX/rows; test {{{{ word }}}} != b"
record.seen = '^(.*) 1$'
[step.t]
from = "bench"
extract = '^(?<name>.+) (?<rate>\S+)$'
keys = ["name"]
metric.rate = {{ unit = '''{TEXT}''', better = "higher" }}
note = "{{{{ text }}}}"
assert = ["name == text ~ '<x-evil>'"]
reference = [{{ rate = 2, source = '''{TEXT}''' }}]
"#
    );
    let mut sandbox = Sandbox::with_recipe(&recipe);
    sandbox.set_env("NCCL_DEBUG", TEXT);
    for run in ["one", "two", "three<x-evil>"] {
        sandbox.write("rows", format!("{TEXT} 1\n\u{202e}b 2\n"));
        sandbox.pipe(&format!("run r.toml --out {run}")).exits(1);
    }
    sandbox
}

#[test]
fn users_text_stays_text() {
    let page = Page::of(&hostile_runs(), "one two three<x-evil> --title <x-evil>");
    assert!(!page.0.contains("<x-evil") && !page.0.contains('\u{202e}'));
    page.reads("&quot;'&gt;&lt;/title&gt;&lt;/svg&gt;&lt;x-evil a=b&gt;&amp;amp;");
    page.figure("rate over time");
}

#[test]
fn a_record_that_is_not_whole_gets_an_error() {
    let sandbox = Sandbox::with_recipe(RECIPE);
    sandbox.pipe("report").exits(2).says("there is no run");
    measure(&sandbox, "good", "a 1\n", "");
    let summary = sandbox.read("good/run.json");
    sandbox.write("empty/run.json", "");
    sandbox.write("cut/run.json", &summary[..summary.len() / 2]);
    sandbox.write("newer/run.json", r#"{"format": 99}"#);
    let ran = sandbox.pipe("report good empty cut newer").exits(2);
    ran.says("is empty").says("is cut off").says("format 99");
    assert!(!sandbox.path("report.html").exists());

    sandbox.sh("mkdir killed; head -n 1 good/events.jsonl > killed/events.jsonl");
    sandbox.pipe("report killed").exits(1).says("the page shows only a part of it");
    Page(sandbox.read("report.html")).verdict().reads("INCOMPLETE");
}

#[test]
fn only_a_page_is_written_over() {
    let sandbox = Sandbox::with_recipe(RECIPE);
    measure(&sandbox, "run", "a 1\n", "");
    for target in ["r.toml", "run"] {
        sandbox.pipe(&format!("report run -o {target}")).exits(2).says("is not an HTML page");
    }
    sandbox.pipe("report run -o no/page.html").exits(2).says("there is no folder no");
    assert_eq!(sandbox.read("r.toml"), RECIPE);
    Page::of(&sandbox, "run");
    Page::of(&sandbox, "run --title Second").reads("Second");
}
