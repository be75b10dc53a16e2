//! From logs to rows: each layout, and logs as people save them.

mod figures;
mod rows;

use proptest::prelude::*;

use crate::sandbox::{Ran, Sandbox};

/// A recipe whose step prints the file `log`, with these keys in its extract step.
fn reading(table: &str, log: impl AsRef<[u8]>) -> Sandbox {
    let sandbox = Sandbox::with_recipe(&format!(
        "[step.r]\nrun = 'cat $SANDBOX/log'\n[step.t]\nfrom = 'r'\n{table}"
    ));
    sandbox.write("log", log);
    sandbox
}

fn extract(table: &str, log: &str) -> Ran {
    reading(table, log).pipe("extract r.toml log --format csv")
}

/// Both a run and `pipe extract` give these rows, apart from the last two columns.
#[track_caller]
fn gives(table: &str, log: &str, rows: &[&str]) {
    let (header, rows) = rows.split_first().unwrap();
    let csv = format!("{header},samples,status\n{},1,ok\n", rows.join(",1,ok\n"));
    let sandbox = reading(table, log);
    sandbox.pipe("run r.toml --format csv").exits(0).prints(&csv);
    sandbox.pipe("extract r.toml log --format csv").exits(0).prints(&csv);
}

/// The log gives these values of `v`, and no warning.
#[track_caller]
fn is_silent(table: &str, log: &str, values: &[&str]) {
    println!("{table}\n{log}");
    assert_eq!(extract(table, log).exits(0).never_says("warning").column("v"), values);
}

const PAIRS: &str = "extract = '^(?<op>\\w+) +(?<v>\\S+)$'\nkeys = ['op']";

#[test]
fn carry_where_and_value_shape_the_rows() {
    gives(
        "extract = '^(?<op>[a-z]+) (?<mb>\\S+)'\ncarry = ['^# size (?<size>\\d+)']\nwhere = 'size > 8'
         keys = ['size', 'op']\nmetric.gb = { value = 'mb / 1000' }",
        "# size 8\ncopy 100\n# size 1024\ncopy 1500\nadd N/A\n",
        &["size,op,gb", "1024,copy,1.5", "1024,add,"],
    );
}

#[test]
fn a_header_names_the_fields_wherever_they_stand() {
    let table =
        "extract = { header = 'Rate', separator = ',' }\nkeys = ['m']\nmetric.rate_gb_s = {}";
    gives(
        table,
        "noise\nM, Rate (GB/s)\n1, 2.5\nsome, other, line\nRate (GB/s),x,M\n7,0,3\n",
        &["m,rate_gb_s", "1,2.5", "3,7"],
    );
    gives(
        "extract = { header = '^Name', columns = ['op', 'v'] }\nkeys = ['op']\nmetric.v = {}",
        "Name  Best rate\n-----\ncopy  4\n",
        &["op,v", "copy,4"],
    );
    extract(table, "M,Rate\n1,2\n").exits(1).says("`rate_gb_s`");
}

#[test]
fn json_is_found_after_leading_text() {
    let table = "extract = { json = '/jobs' }\nkeys = ['name']\nmetric.p99 = { value = \"read.lat['99.0']\" }";
    let jobs = r#"{"jobs": [{"name": "a", "read": {"lat": {"99.0": 12}}}, {"name": "b", "read": {"lat": {"99.0": null}}}]}"#;
    gives(table, &format!("note: [1] {{odd}}\n{jobs}\n"), &["name,p99", "a,12", "b,"]);
    gives("extract = { json = '' }\nmetric.v = {}", "{\"v\": 3}\n", &["v", "3"]);
    extract(table, &jobs[..60]).exits(1).says("JSON");
    extract(table, "{\"work\": []}").exits(1).says("/jobs");
}

#[test]
fn a_command_is_the_way_out_for_odd_formats() {
    gives(
        "extract = { command = 'echo op,v; paste -d, - -' }\nkeys = ['op']\nmetric.v = {}",
        "a\n1\nb\n2\n",
        &["op,v", "a,1", "b,2"],
    );
    extract(
        "extract = { command = 'echo v; echo 1; echo broken >&2; exit 3' }\nmetric.v = {}",
        "x\n",
    )
    .exits(1)
    .says("exit 3")
    .says("broken");
}

#[test]
fn a_table_can_read_a_file_of_the_execution() {
    let sandbox = Sandbox::with_recipe(&format!(
        "[params]\nname = 'out.txt'\n[step.r]\nrun = 'echo wrong 1; echo right 2 > {{{{ name }}}}'\n[step.t]\nfrom = 'r'\nfile = 'out.txt'\n{PAIRS}"
    ));
    assert_eq!(sandbox.pipe("run r.toml --format csv").exits(0).column("op"), ["right"]);
    assert_eq!(sandbox.pipe("extract r.toml latest --format csv").exits(0).column("op"), ["right"]);
    sandbox.pipe("run r.toml --set name=other").exits(1).says("wrote no file out.txt");
}

#[test]
fn equal_keys_fail_unless_they_are_pooled() {
    let log = "a 1\na 9\na 2\n";
    extract(PAIRS, log).exits(1).says("the same keys, op=a (lines 1 and 2)");
    for (pool, row) in
        [("median", "a,2"), ("mean", "a,4"), ("min", "a,1"), ("max", "a,9"), ("last", "a,2")]
    {
        gives(&format!("{PAIRS}\npool = '{pool}'"), log, &["op,v", row]);
    }
}

#[test]
fn a_pooled_value_that_some_lines_lack_is_reported_and_misses_a_gate() {
    let table = format!("{PAIRS}\npool = 'min'\nassert = ['v > 1']");
    reading(&table, "a 5\na nan\n").pipe("run r.toml").exits(3).says("lines that were pooled");
    reading(&table, "a 5\na 6\n").pipe("run r.toml").exits(0).never_says("pooled");
}

#[test]
fn too_few_rows_fail_and_a_miss_shows_the_nearest_lines() {
    extract(&format!("{PAIRS}\nrows = 2"), "a 1\n")
        .exits(1)
        .says("1 row where the recipe expects 2");
    let ran =
        extract("extract = '^Bandwidth: (?<v>\\d+) GB/s'", "starting\nBandwidth: 12 GiB/s\nbye\n");
    ran.exits(1).says("log:2: Bandwidth: 12 GiB/s").never_says("starting");
}

#[test]
fn a_program_that_measured_another_point_fails() {
    let sandbox = Sandbox::with_recipe(
        "[step.r]\nsweep.m = [1, 2]\nrun = 'echo m=1 v=5'\n[step.t]\nfrom = 'r'\nextract = 'm=(?<m>.) v=(?<v>.)'",
    );
    let ran = sandbox
        .pipe("run r.toml --format csv")
        .exits(1)
        .says("measured m=1, but was asked for m=2");
    assert_eq!(ran.column("v"), ["5", ""]);
}

#[test]
fn numbers_are_read_whole_or_refused() {
    gives(PAIRS, "a 1,234.5\nb -2e3\nc N/A\nd -\n", &["op,v", "a,1234.5", "b,-2000", "c,", "d,"]);
    extract(PAIRS, "a 1,234\n").exits(1).says("decimal").says("log:1: a 1,234");
    gives(&format!("{PAIRS}\ndecimal = ','"), "a 1,234\n", &["op,v", "a,1.234"]);
    gives(&format!("{PAIRS}\ndecimal = '.'"), "a 1,234\n", &["op,v", "a,1234"]);
    extract("extract = '(?<v>[\\d.]+) GB/s'", "1,234.5 GB/s\n")
        .exits(1)
        .says("only part of a number");
}

#[test]
fn a_captured_unit_is_converted_or_refused() {
    let table = "extract = '^(?<op>\\w+) (?<t>\\S+) (?<t_unit>\\S+)'\nkeys = ['op']\nmetric.t = { unit = 'us' }";
    gives(table, "a 944 us\nb 1.09 ms\nc 2 µs\n", &["op,t", "a,944", "b,1090", "c,2"]);
    extract(table, "a 3 ticks\n").exits(1).says("`ticks`");
    extract(table, "a 3 GB/s\n").exits(1).says("cannot be converted to us");
}

const CLEAN: &str = "# op v\ncopy 1.5\nadd 20\ntriad 300\n";
const CLEAN_ROWS: &str = "op,v,samples,status\ncopy,1.5,1,ok\nadd,20,1,ok\ntriad,300,1,ok\n";

#[test]
fn logs_as_people_save_them_give_the_same_table() {
    let each_line = |before: &str, after: &str| -> Vec<u8> {
        CLEAN.lines().flat_map(|line| format!("{before}{line}{after}\n").into_bytes()).collect()
    };
    let crlf = CLEAN.replace('\n', "\r\n");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{crlf}").encode_utf16().flat_map(bytes).collect::<Vec<u8>>()
    };
    let logs = [
        format!("\u{feff}{}", &CLEAN[7..]).into_bytes(),
        crlf.clone().into_bytes(),
        CLEAN.replace('\n', "\r").into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        each_line("\x1b[1;32m", "\x1b[0m"),
        [b"caf\xe9 \xff \xfe\n", CLEAN.as_bytes()].concat(),
        each_line("[1,0]<stdout>:", ""),
        each_line(" 0: ", ""),
        each_line("2026-01-02T03:04:05.678Z ", ""),
        each_line("[2026-01-02 03:04:05] node7: ", ""),
        each_line("Jan  2 03:04:05 ", ""),
    ];
    for log in logs {
        let sandbox = reading(PAIRS, &log);
        sandbox.pipe("extract r.toml log --format csv").exits(0).prints(CLEAN_ROWS);
        assert_eq!(
            sandbox.sh("gzip < log | $PIPE extract r.toml - --format csv") + "\n",
            CLEAN_ROWS
        );
    }
    let sandbox = reading(PAIRS, CLEAN);
    sandbox.sh("gzip < log > whole; head -c 30 whole > cut.gz");
    sandbox.pipe("extract r.toml cut.gz").exits(1).says("cut off");
}

#[test]
fn an_overlong_line_is_passed_over_with_a_warning() {
    let log = format!("long {}\n{CLEAN}", "9".repeat(3 << 20));
    extract(PAIRS, &log)
        .exits(0)
        .prints(CLEAN_ROWS)
        .says("log:1: passed over 1 line longer than 1 MiB");
}

#[test]
fn a_past_run_is_read_again_with_a_corrected_recipe() {
    let recipe = |pattern| {
        format!(
            "[step.r]\nsweep.n = [1, 2]\nrun = 'echo took {{{{ n }}}}0 ms'\n[step.t]\nfrom = 'r'\nextract = '{pattern} (?<ms>\\d+)'"
        )
    };
    let sandbox = Sandbox::with_recipe(&recipe("tok"));
    sandbox.pipe("run r.toml --out one").exits(1);
    sandbox.write("r.toml", recipe("took"));
    sandbox
        .pipe("extract r.toml one --format csv")
        .exits(0)
        .prints("n,ms,samples,status\n1,10,1,ok\n2,20,1,ok\n");
}

#[test]
fn a_log_that_misses_a_check_gives_samples_but_no_summary() {
    let sandbox = Sandbox::with_recipe(&format!(
        "[step.r]\nrun = 'true'\nexpect = ['^passed']\n[step.t]\nfrom = 'r'\n{PAIRS}"
    ));
    sandbox.write("log", "a 1\n");
    assert_eq!(
        sandbox
            .pipe("extract r.toml log --samples --format csv")
            .exits(1)
            .says("^passed")
            .column("v"),
        ["1"]
    );
    assert_eq!(sandbox.pipe("extract r.toml log --format csv").exits(1).column("v"), [""]);
}

proptest! {
    #![proptest_config(crate::sandbox::seeded(25))]

    /// Long noise puts the rows across the reader's blocks.
    #[test]
    fn every_printed_number_comes_back_exactly(
        rows in prop::collection::vec((prop::num::f64::NORMAL, 0..90_000usize, "\n|\r\n|\r"), 1..12),
    ) {
        let line = |(index, (value, noise, end)): (usize, &(f64, usize, String))| format!("{}{end}r{index} {value:e}{end}", "#".repeat(*noise));
        let ran = extract(PAIRS, &rows.iter().enumerate().map(line).collect::<String>()).exits(0);
        let found: Vec<f64> = ran.column("v").iter().map(|value| value.parse().unwrap()).collect();
        prop_assert_eq!(found, Vec::from_iter(rows.iter().map(|row| row.0)));
    }
}

const TIMES: &str = "extract = '^(?<op>\\w+) (?<v>\\S+) (?<v_unit>\\S+)'\nkeys = ['op']\n";

#[test]
fn expressions_see_a_figure_in_its_metrics_unit() {
    gives(
        &format!("{TIMES}where = 'v > 100'\nmetric.v.unit = 'ms'\nmetric.per_s.value = '1000 / v'"),
        "a 2 s\nb 200 us\nc 2000 ms\n",
        &["op,v,per_s", "a,2000,0.5", "c,2000,0.5"],
    );
    let doubled = format!("{TIMES}field.v = 'v * 2'\nmetric.v.unit = 'ms'");
    gives(&doubled, "a 2 s\n", &["op,v", "a,4000"]);
}

#[test]
fn no_unit_is_passed_over() {
    for metric in ["", "metric.v = {}", "metric.per_s = { value = '1 / v', unit = 'Hz' }"] {
        let ran = extract(&format!("{TIMES}{metric}"), "a 2 s\n");
        ran.exits(2).says("`v_unit` would be ignored");
    }
    let bare = "extract = '^bw (?<v>[0-9.]+)'\npool = 'mean'\n";
    let in_gb = format!("{bare}metric.v.unit = 'GB/s'");
    for log in ["bw 500 MB/s\n", "bw 500MB/s\n"] {
        extract(&in_gb, log).exits(1).says("has the unit MB/s, and the metric is in GB/s");
    }
    extract(bare, "bw 5 GB/s\nbw 500 MB/s\n").exits(1).says("an earlier line has GB/s");
    gives(&in_gb, "bw 5 GB/s\nbw 7 GBytes/sec\n", &["v", "6"]);
    gives("extract = '(?<v>\\S+) MB/s'\nmetric.v.unit = 'MiB/s'", "5 MB/s\n", &["v", "5"]);
    extract(&format!("{bare}metric.v.unit = '{{{{ u }}}}'"), "").exits(2).says("plain text");
}

#[test]
fn a_sign_separator_or_suffix_that_the_pattern_drops_is_an_error() {
    for log in ["1'234.5 x\n", "1\u{202f}234.5 x\n", "\u{2212}5 x\n"] {
        extract("extract = '(?<v>[0-9.]+) x'", log).exits(1).says("only part of a number");
    }
    for log in ["x 12.3k\n", "x 1'234\n"] {
        extract("extract = 'x (?<v>[0-9.]+)'", log).exits(1).says("only part of a number");
    }
}

#[test]
fn a_line_like_a_row_but_of_another_width_is_warned_of() {
    let table = "extract = { header = '^n bw' }\nkeys = ['n']\nmetric.bw = {}";
    let ran = extract(table, "n bw\n1 9\n2 0.1 (throttled)\n3 9\n");
    ran.exits(0).says("left out 1 line like a row").says("(throttled)");
    extract(table, "n bw\n1 9\n2 errors were seen\n").exits(0).never_says("left out");
}

#[test]
fn a_result_file_that_came_with_the_tree_is_not_measured() {
    let sandbox = Sandbox::with_recipe(
        "params.command = 'true'\n[step.b]\nbuild = 'echo v=1 > out'
         [step.r]\nfrom = 'b'\nrun = '{{ command | raw }}'
         [step.t]\nfrom = 'r'\nfile = 'out'\nextract = 'v=(?<v>.)'",
    );
    sandbox.pipe("run r.toml").exits(1).says("wrote no file out");
    let ran = sandbox.pipe("run r.toml --set 'command=echo v=2 >> out' --format csv");
    assert_eq!(ran.exits(0).column("v"), ["2"]);
}
