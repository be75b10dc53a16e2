//! A number is read whole and in its unit, or it is refused.

use proptest::prelude::*;

use super::{extract, is_silent, reading};
use crate::sandbox::{Sandbox, seeded};

#[test]
fn part_of_a_number_is_an_error_wherever_the_rest_went() {
    for (pattern, line) in [
        (r"real.*?(?<v>[\d.]+)s", "real\t1m2.500s"),
        (r"real\s+\d+m(?<v>[\d.]+)s", "real\t1m2.500s"),
        (r"real\s+(?<v>\d+)m", "real\t1m2.500s"),
        (r"(?<v>\d+)s$", "Finished in 1m 02s"),
        (r"(?<v>[\d.]+)elapsed", "0.00user 1:02.50elapsed"),
        (r"Elapsed: (?<v>[\d.]+)", "Elapsed: 1:00.00"),
        (r"(?<v>\d\d:\d\d:\d\d)", "took 1-02:03:04"),
        (r"x (?<v>[\d.]+)", "x 1.5D+03"),
        (r"x (?<v>[\d.]+)\S* s", "x 1.5e-03 s"),
        (r"x (?<v>[\d.]+)", "x 1.5 x 10^3"),
        (r"x (?<v>\d+).* ms", "x 12.5 ms"),
        (r"(?<v>\d+) s", "time .5 s"),
        (r"(?<v>\d+) s", "time 0.5 s"),
        (r"x (?<v>\d+)", "x 1_234_567"),
        (r"x (?<v>\d+)", "x 1,000"),
        (r"x (?<v>\d+)", "x 12,34,567"),
        (r"x.*?(?<v>\d+) ops", "x 1,234 ops"),
        (r"x (?<v>\d+)", "x 0x1F"),
        (r"x 0x(?<v>\d+)", "x 0x10"),
        (r"(?<v>[\d.]+)", "delta\t-5.5"),
        (r"a\D+(?<v>[\d.]+)", "a,-5.5"),
        (r"x (?<v>[\d.]+)", "x 1.2T"),
        (r"x (?<v>[\d.]+)", "x 1.2Mi"),
        (r"x (?<v>[\d.]+)", "x 1.2 million"),
        (r"x (?<v>\d+)", "x 1m30"),
        (r"(?<v>\d+)ms", "took 5s 200ms"),
        (r", (?<v>\S+)", "took 1 day, 2:03:04"),
        (r"(?<v>\d+) s$", "took 1 hour, 2 minutes, 3 s"),
        (r"(?<v>\d+) seconds$", "took 2 minutes and 3 seconds"),
        (r"(?<v>\d+)s$", "took 1h2s"),
        (r"x (?<v>[\d.]+)", "x 1.#INF"),
        (r"^copy,.*?(?<v>\d+)$", "copy,1024,55"),
        (r"(?<v>[\d.]+)$", "gpu3:12.5"),
        (r"Elapsed.*:\s*(?<v>\S+)", "Elapsed (h:mm:ss or m:ss): 1:02.50"),
        (r"rate: (?<v>[\d.]+),", "rate: 12,345.6, latency: 3.2"),
        (r".*,\s*(?<v>[\d,.]+) rows", "done, 1,234,567 rows"),
        (r"gain[\s:-]+(?<v>[\d.]+)", "gain: -3.5"),
        (r"(?<v>\d+),?", "1,234,567"),
        (r"x (?<v>\d+),?.* ops", "x 1,234,567 ops"),
        (r",?(?<v>\d+) ops", "x 1,234,567 ops"),
        (r"x (?<v>\d+)(?:,|$)", "x 1,5"),
        (r"x (?<v>\d+)[, ]", "x 1,234,567 ops"),
        (r"x=(?<v>\d+),", "x=1,234,567"),
        (r"x (?<v>\d+):", "x 1:02.50"),
        (r"x (?<v>[\d.]+)k?", "x 12.5k"),
        (r"x -?(?<v>\d+)", "x -5"),
    ] {
        println!("{pattern} on {line}");
        extract(&format!("extract = '{pattern}'"), &format!("{line}\n"))
            .exits(1)
            .says("only part of a number");
    }
    extract(r"extract = 'x (?<v>\d+)'", "x 1 234 567\n")
        .exits(0)
        .says("`1 234 567` may be one number");
}

#[test]
fn a_unit_is_seen_after_a_spread_in_a_header_and_around_the_rows() {
    let spread = r"extract = '^(?<k>\w+) (?<v>[\d.]+)'
                   keys = ['k']";
    for sign in ["± 0.1", "+/- 0.1", "(+- 0.1)"] {
        extract(spread, &format!("a 1.5 {sign} us\nb 2.5 {sign} ms\n")).exits(1).says("has us");
        is_silent(spread, &format!("a 1.5 {sign} us\nb 2.5 {sign} us\n"), &["1.5", "2.5"]);
    }

    let named = "extract = { header = '^op', columns = ['k', 'v'] }\nkeys = ['k']\nmetric.v = {}";
    extract(named, "op time(us)\na 1\nop time(ms)\nb 2\n").exits(1).says("has us");
    is_silent(named, "op time(us)\na 1\nop time(us)\nb 2\n", &["1", "2"]);

    let listed = "extract = { json = '/rows' }\nmetric.v.unit = 'us'";
    is_silent(listed, "{\"unit\": \"ms\", \"rows\": [{\"v\": 1.5}]}\n", &["1500"]);
    let other = "{\"unit\": \"bytes\", \"rows\": [{\"v\": 1.5}]}\n";
    extract(listed, other).exits(1).says("cannot be converted to us");
    is_silent(&format!("{listed}\nfield.v_unit = \"'us'\""), other, &["1.5"]);
}

#[test]
fn a_number_beside_other_digits_is_read_in_silence() {
    for (pattern, line, value) in [
        (r"real.*?(?<v>[\d.]+)s", "real\t0m2.500s", "2.5"),
        (r"(?<v>[\d.]+)elapsed", "0.00user 0:02.50elapsed", "2.5"),
        (r"^\d+,(?<v>\d+)", "1,234", "234"),
        (r"x (?<v>\d+),?", "x 123, y 456", "123"),
        (r"^(?<v>\d+),\d+", "1,234,567.5,8", "1"),
        (r"^(?<v>\d+),", "128,256,copy", "128"),
        (r",(?<v>\d+)$", "copy,128,256", "256"),
        (r",(?<v>\d+)$", "1024,55", "55"),
        (r"^copy,.*,(?<v>\d+)$", "copy,1024,55", "55"),
        (r"^(?:[^,]*,){2}\s*(?<v>[\d.]+)", "copy,8,12.5,300", "12.5"),
        (r"rank \d+:(?<v>\S+)", "rank 3:12.5", "12.5"),
        (r":(?<v>[\d.]+)$", "gpu3:12.5", "12.5"),
        (r"(?<v>\d+)$", "node-5", "5"),
        (r"- \d+s (?<v>\d+)ms/step", "100/100 - 5s 45ms/step", "45"),
        (r"level -(?<v>\d+)", "level -5", "5"),
        (r"(?<v>\d+) ms", "copy......5 ms", "5"),
        (r"GPU \d+ (?<v>\S+)", "GPU 3 410.5", "410.5"),
        (r"^(?<v>\d+) \d+", "128 256", "128"),
        (r"x (?<v>[\d.]+)k", "x 12.5k", "12.5"),
        (r"^(?<v>\d+\.\d{3})\s*\d", "2958.1230.00073", "2958.123"),
    ] {
        is_silent(&format!("extract = '{pattern}'"), &format!("{line}\n"), &[value]);
    }
    let parts = r"extract = '(?<m>\d+)m(?<s>[\d.]+)s'";
    is_silent(&format!("{parts}\nmetric.v.value = 'm * 60 + s'"), "1m2.5s\n", &["62.5"]);
    let filtered = "extract = '(?<k>\\w+) (?<v>\\d+)'\nwhere = \"k == 'a'\"\nmetric.v = {}";
    is_silent(filtered, "a 1\nb 1:02:03\n", &["1"]);
}

#[test]
fn durations_and_other_notations_are_read_whole() {
    let table = "extract = '^(?<k>\\w) (?<v>.+)'\nkeys = ['k']\n";
    let log = "a 1m2.500s\nb 1:02.50\nc 1:00:01\nd 1-00:00:00\ne 1h 2m 3s\nf 0m0,250s\n";
    is_silent(table, log, &["62.5", "62.5", "3601", "86400", "3723", "0.25"]);
    is_silent(&format!("{table}metric.v.unit = 'ms'"), "a 1m2.5s\nb 3s\n", &["62500", "3000"]);
    is_silent(table, "a 1.5D+03\nb 1_234_567\nc 1'234.5\n", &["1500", "1234567", "1234.5"]);
    is_silent(&format!("{table}metric.v.unit = 'IOPS'"), "a 12.3k\nb 950\n", &["12300", "950"]);
    extract(&format!("{table}metric.v.unit = 'MHz'"), "a 12.3k\n").exits(1).says("`k`");
}

#[test]
fn a_unit_belongs_to_the_field_whatever_metric_takes_it() {
    let took = "extract = 'took (?<t>\\S+) (?<t_unit>\\S+)'\nmetric.t.unit = 'us'\n";
    for more in [
        "metric.v = { unit = 's', value = 't' }",
        "field.u = 't or none'\nmetric.v = { unit = 's', value = 'u' }",
    ] {
        is_silent(&format!("{took}{more}"), "took 17.4 ms\n", &["0.0174"]);
    }
    let alone = took.replace("metric.t.unit = 'us'", "metric.v = { unit = 's', value = 't' }");
    is_silent(&alone, "took 17.4 ms\n", &["0.0174"]);
    let scaled = format!("{took}metric.v = {{ unit = 's', value = 't / 1e6' }}");
    is_silent(&scaled, "took 17.4 ms\n", &["0.0174"]);
    for (value, json) in [
        ("t", r#"{"t": 17.4, "t_unit": "ms"}"#),
        ("score", r#"{"score": 17.4, "scoreUnit": "ms/op"}"#),
        ("real_time", r#"{"real_time": 17.4, "time_unit": "ms"}"#),
        ("lat['99.0']", r#"{"lat": {"99.0": "17.4 ms"}}"#),
    ] {
        let table = format!("extract.json = ''\nmetric.v = {{ unit = 's', value = \"{value}\" }}");
        is_silent(&table, &format!("{json}\n"), &["0.0174"]);
    }
    let two = "extract.json = ''\nmetric.v.unit = 'us'\nmetric.bw.unit = 'GB/s'";
    is_silent(two, "{\"v\": 2, \"bw\": 5, \"unit\": \"ms\"}\n", &["2000"]);
    let bare = "extract = 'took (?<t>[\\d.]+)'\nmetric.v = { unit = 's', value = 't' }";
    extract(bare, "took 17.4 ms\n").exits(1).says("the metric is in s");
}

#[test]
fn another_unit_than_the_metrics_is_refused_and_the_advice_converts_it() {
    let json = "extract.json = ''";
    for (table, log, advice) in [
        (r"extract = 'v (?<t>\S+) MB/s'", "v 900 MB/s", "'MB/s'"),
        (r"extract = ': (?<t>\S+)'", "copy (MB/s): 900", "'MB/s'"),
        (
            "extract = { header = '^t', separator = ',' }\nfield.t = 't_mb_s'",
            "t MB/s,n\n900,1",
            "'MB/s'",
        ),
        (json, r#"{"t": 900, "units": "MB/s"}"#, "units"),
        (
            "extract.json = ''\nfield.t = 'bw.mean'",
            r#"{"bw": {"mean": 900, "unit": "MB/s"}}"#,
            "bw.unit",
        ),
    ] {
        let table = format!("{table}\nmetric.v = {{ value = 't', unit = 'GB/s' }}");
        let (advice, log) = (format!("field.v_unit = \"{advice}\""), format!("{log}\n"));
        extract(&table, &log).exits(1).says("the metric is in GB/s").says(&advice);
        is_silent(&format!("{table}\n{advice}"), &log, &["0.9"]);
        is_silent(&table.replace("GB/s", "MB/s"), &log, &["900"]);
    }
    let fixed = format!("{BARE}metric.v.unit = 'GB/s'\nfield.v_unit = \"'MB/s'\"");
    extract(&fixed, "a 900 MB/s\nb 1.2 GB/s\n").exits(1).says("an earlier line has MB/s");
    let two_times = format!("{json}\nmetric.v.unit = 'us'\nmetric.limit.unit = 's'");
    let log = "{\"v\": 2, \"limit\": 5, \"unit\": \"ms\"}\n";
    extract(&two_times, log).exits(1).says("field.v_unit = \"unit\"");
    let said = format!("{two_times}\nfield.v_unit = 'unit'\nfield.limit_unit = \"'s'\"");
    is_silent(&said, log, &["2000"]);
}

#[test]
fn nan_in_json_is_named_wherever_it_stands() {
    let table = "extract.json = ''\nkeys = ['k']\nmetric.v.value = 'lat.mean'";
    let log = |mean: &str| {
        format!(
            "{{\"k\": 1, \"lat\": {{\"mean\": 5}}}}\n{{\"k\": 2, \"lat\": {{\"mean\": {mean}}}}}\n"
        )
    };
    extract(table, &log("\"nan\"")).says("v is missing, as it is no finite number");
    extract(table, &log("NaN")).exits(1).says("broken at line 2, at `NaN");
    is_silent(table, &log("\"N/A\""), &["5", ""]);
}

#[test]
fn a_key_keeps_its_last_zero_and_is_a_number_to_expressions() {
    let table = "extract = '^(?<k>\\S+) (?<v>\\S+)'\nkeys = ['k']\nwhere = 'k > 1'\n";
    let log = "0.50 4\n3.1 5\n3.10 6\n2.0 7\n";
    assert_eq!(extract(table, log).exits(0).column("k"), ["3.1", "3.10", "2"]);
    let gated = format!("{table}assert = ['k != 1.5 or v > 10']");
    extract(&gated, "1.50 6\n").exits(3);
    extract(&gated, "1.50 16\n").exits(0);
    let swept = "[step.r]\nsweep.k = ['3.10']\nrun = 'echo {{ k }} 6'\n[step.t]\nfrom = 'r'
        extract = '^(?<k>\\S+) (?<v>\\S+)'\nassert = [\"k == '3.10'\"]";
    let ran = Sandbox::with_recipe(swept).pipe("run r.toml --format csv");
    assert_eq!(ran.exits(0).column("k"), ["3.10"]);
}

const BARE: &str = "extract = '^(?<k>\\w) .*?(?<v>[\\d.]+)'\nkeys = ['k']\n";

#[test]
fn a_unit_that_changes_is_refused_also_if_it_is_not_known() {
    for log in [
        "a 2.50it/s\nb 4.00s/it\n",
        "a 950.1 Melem/s\nb 1.2 Gelem/s\n",
        "a 950 widgets\nb 1.2 K widgets\n",
        "a 950 (ms)\nb 1.2 (s)\n",
        "a 950.1 Kpps\nb 1.2 Mpps\n",
        "a 950.1 ns/op\nb 1.2 us/op\n",
        "a 50 s\nb 1.2 min\n",
        "a 950 mb/s\nb 1.2 gb/s\n",
        "a 5 cycles\nb 6 ns\n",
        "a 5 us\nb 6 GB/s\n",
        "a (nsec): avg=950\nb (usec): avg=1.2\n",
    ] {
        extract(BARE, log).exits(1).says("an earlier line has");
    }
    extract(&format!("{BARE}metric.v.unit = 'laps'"), "a 5 laps\nb 6 miles\n").exits(1);
    let json = "extract.json = ''\nkeys = ['k']\nmetric.v.value = 't * 2'";
    let log = "{\"k\": 1, \"t\": 5, \"t_unit\": \"ms\"}\n{\"k\": 2, \"t\": 6, \"t_unit\": \"s\"}\n";
    extract(json, log).exits(1).says("t has the unit s, and an earlier line has ms");

    for log in ["a 5 ok\nb 6 slow\n", "a 5 error\nb 6 errors\n", "a 5 min 9 max\nb 6 s\n"] {
        is_silent(BARE, log, &["5", "6"]);
    }
    let kinds = "extract = '^\\w (?<v>\\S+) (?<v_unit>\\S+)'\nkeys = ['v_unit']";
    is_silent(kinds, "a 5 us\nb 6 GB/s\n", &["5", "6"]);
    let captured = "extract = '^(?<k>\\w) (?<v>\\S+)'\nkeys = ['k']\nmetric.v.unit = 'it/s'";
    is_silent(captured, "a 2.50it/s\nb 4.00s/it\n", &["2.5", "0.25"]);
}

#[test]
fn a_unit_that_changes_between_points_or_executions_is_refused() {
    let table = "[step.t]\nfrom = 'r'\nextract = 'took (?<v>[\\d.]+)'";
    let swept =
        format!("[step.r]\nsweep.u = ['ms', 's']\nrun = 'echo took 5 {{{{ u }}}}'\n{table}");
    let ran = Sandbox::with_recipe(&swept).pipe("run r.toml --format csv");
    assert_eq!(ran.exits(1).says("an earlier execution has ms").column("v"), ["5", ""]);

    let sandbox = reading(BARE, "a 5 ms\n");
    sandbox.write("other", "a 6 ticks\n");
    sandbox.pipe("extract r.toml log other").exits(1).says("an earlier execution has ms");
    sandbox.pipe("extract r.toml log log").exits(0);
}

#[test]
fn a_unit_that_differs_between_hosts_is_refused() {
    let sandbox = crate::fleet::local_hosts(
        "[step.r]\nrun = 'echo took 5 ${UNIT:-ms}'\n[step.t]\nfrom = 'r'\nextract = 'took (?<v>[\\d.]+)'",
    );
    sandbox.pipe("run r.toml --hosts 'n[1-3]'").exits(0);
    sandbox.write("n2.env", "UNIT=s");
    sandbox.pipe("run r.toml --hosts 'n[1-3]'").exits(1).says("v is in s, but in ms");
    sandbox.pipe("show --bad-hosts").exits(1).prints("n2\n");
}

/// A number as some program would print it, and its value.
fn printed_number() -> impl Strategy<Value = (String, f64)> {
    (1..40_000_000u64, 0..11usize).prop_map(|(number, style)| {
        let (whole, cents) = (number / 100, number % 100);
        let grouped = |sign: &str| match whole {
            ..1000 => format!("{whole}.{cents:02}"),
            _ => format!("{}{sign}{:03}.{cents:02}", whole / 1000, whole % 1000),
        };
        let value = number as f64 / 100.0;
        let text = match style {
            0 => grouped(""),
            1 => grouped(","),
            2 => grouped("'"),
            3 => grouped("_"),
            4 => grouped("\u{202f}"),
            5 => format!("{value:e}"),
            6 => format!("{:.8}D+03", value / 1000.0),
            7 => format!("{}m{}.{cents:02}s", whole / 60, whole % 60),
            8 => format!("{}:{:02}.{cents:02}", whole / 60, whole % 60),
            9 => format!("{}:{:02}:{:02}.{cents:02}", whole / 3600, whole / 60 % 60, whole % 60),
            _ => return (format!("-{}", grouped("")), -value),
        };
        (text, value)
    })
}

/// Each log is an execution of its own, whose values are the right ones unless it has failed.
#[track_caller]
fn right_or_refused(table: &str, logs: &[(String, Vec<f64>)]) -> usize {
    let sandbox = reading(table, "");
    let mut names = String::new();
    for (index, (log, _)) in logs.iter().enumerate() {
        sandbox.write(&format!("log{index}"), log);
        names += &format!(" log{index}");
    }
    let ran = sandbox.pipe(&format!("extract r.toml {names} --samples --format csv"));
    // Logs with different rows are suspect.
    assert!([0, 1, 5].contains(&ran.code), "{}", ran.stderr);
    let (values, executions, statuses) =
        (ran.column("v"), ran.column("execution"), ran.column("status"));
    let mut passed = 0;
    for (index, (log, right)) in logs.iter().enumerate() {
        let is_own =
            |row: &usize| executions[*row] == (index + 1).to_string() && statuses[*row] == "ok";
        let found: Vec<f64> =
            (0..values.len()).filter(is_own).map(|row| values[row].parse().unwrap()).collect();
        let is_right = |(found, right): (&f64, &f64)| (found / right - 1.0).abs() < 1e-9;
        let are_right = found.len() == right.len() && found.iter().zip(right).all(is_right);
        assert!(found.is_empty() || are_right, "{table}\n{log}gave {found:?}, not {right:?}");
        passed += usize::from(are_right);
    }
    passed
}

const UNITS: [[(&str, f64); 3]; 5] = [
    [("ns", 1.0), ("us", 1e3), ("ms", 1e6)],
    [("MB/s", 1.0), ("GB/s", 1e3), ("Gbit/s", 125.0)],
    [("ns/op", 1.0), ("µs/op", 1e3), ("ms/op", 1e6)],
    [("tokens/s", 1.0), ("ktokens/s", 1e3), ("tokens/min", 1.0 / 60.0)],
    [("frobs", 1.0), ("Kfrobs", 1e3), ("Mfrobs", 1e6)],
];

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..seeded(3) })]

    #[test]
    fn a_printed_number_gives_its_value_or_an_error(numbers in prop::collection::vec(printed_number(), 60)) {
        let logs: Vec<_> = numbers.iter().map(|(text, value)| (format!("took: {text} in all\n"), vec![*value])).collect();
        assert_eq!(right_or_refused("extract = 'took: (?<v>.+) in all'", &logs), logs.len());
        for pattern in [
            r"took: (?<v>\d+)",
            r"took: (?<v>\S+)",
            r"took: (?<v>[\d.]+)",
            r"took: (?<v>[\d,.]+).* all",
            r"took\D+(?<v>[\d.]+)",
            r"(?<v>[\d.]+)s? in",
            r"took.*?(?<v>\d+)s? in",
            r"(?<v>\d+\.\d+)",
        ] {
            right_or_refused(&format!("extract = '{pattern}'"), &logs);
        }
    }

    #[test]
    fn a_printed_unit_is_converted_or_refused(
        logs in prop::collection::vec(prop::collection::vec((1..100_000u32, 0..3usize, " ?"), 1..4), 25),
    ) {
        for units in UNITS {
            let printed = |rows: &Vec<(u32, usize, String)>| {
                let (mut log, mut right) = (String::new(), Vec::new());
                for (row, (number, unit, gap)) in rows.iter().enumerate() {
                    let (number, (unit, scale)) = (f64::from(*number) / 10.0, units[*unit]);
                    log += &format!("{} = {number}{gap}{unit}\n", ["a", "b", "c"][row]);
                    right.push(number * scale);
                }
                (log, right)
            };
            let logs: Vec<_> = logs.iter().map(printed).collect();
            let table = |figure: &str| {
                format!("extract = '(?<k>.) = {figure}'\nkeys = ['k']\nmetric.v = {{ value = 't', unit = '{}' }}", units[0].0)
            };
            assert_eq!(right_or_refused(&table("(?<t>.+)"), &logs), logs.len());
            right_or_refused(&table(r"(?<t>[\d.]+)"), &logs);
        }
    }
}

#[test]
fn a_row_that_follows_a_closing_sign_is_not_lost() {
    let table = r"extract = '^rank (?<k>\d+): (?<v>[\d.]+)'
                  keys = ['k']";
    for end in ["%", " [OK]", " (ok)", " s."] {
        let log = format!("rank 0: 98.5{end}rank 1: 12.5{end}\n");
        extract(table, &log).exits(1).says("two rows have run together");
    }
    is_silent(table, "rank 0: 98.5 (rank 1: 12.5)\n", &["98.5"]);
}

#[test]
fn min_beside_a_max_is_no_unit_and_time_unit_is_that_of_any_time() {
    let least = "extract = 'lat: (?<v>\\S+)'\nmetric.v.unit = 'ms'";
    is_silent(least, "lat: 1.5 (min), 2.5 (max)\n", &["1.5"]);
    let table = "extract.json = ''\nmetric.v.unit = 'ms'";
    extract(table, "{\"time_unit\": \"us\", \"v\": 1500}\n").exits(1).says("the metric is in ms");
    is_silent(table, "{\"time_unit\": \"ms\", \"v\": 1.5}\n", &["1.5"]);
}

#[test]
fn runs_whose_logs_differ_in_a_unit_do_not_compare() {
    let sandbox = Sandbox::with_recipe(
        "params.took = '900 ms'
         step.r.run = 'echo took {{ took }}'
         step.t = { from = 'r', extract = 'took (?<v>\\S+)', metric.v.better = 'lower' }",
    );
    sandbox.pipe("run r.toml --out old").exits(0);
    sandbox.pipe("run r.toml --set 'took=2 s' --out new").exits(0);
    sandbox.pipe("compare old new").exits(1).says("was in ms and is in s");
}

/// The log is refused for a metric in `unit`, gives `converted` with the advice, and is silent for
/// a metric in the unit that it shows.
#[track_caller]
fn shows_unit(table: &str, log: &str, shown: &str, unit: &str, converted: &str) {
    println!("{table}\n{log}");
    let (wrong, advice) =
        (format!("{table}\nmetric.v.unit = '{unit}'"), format!("field.v_unit = \"'{shown}'\""));
    extract(&wrong, log).exits(1).says(&format!("the metric is in {unit}")).says(&advice);
    is_silent(&format!("{wrong}\n{advice}"), log, &[converted]);
    is_silent(&format!("{table}\nmetric.v.unit = '{shown}'"), log, &["1500"]);
}

const FIRST_NUMBER: &str = r"extract = '^\D*(?<v>\d+)'";

#[test]
fn a_unit_is_seen_past_signs_and_other_numbers() {
    for line in [
        "a;1500;us",
        "| a | 1500 | us | 3 |",
        "\"a\",\"1500\",\"us\"",
        "rtt min/avg/max/mdev = 1500/1600.5/1700/0.0 us, pipe 2",
        "a 1500 1.6e+03 1700 us",
        "a [1500, 1600] us",
    ] {
        shows_unit(FIRST_NUMBER, &format!("{line}\n"), "us", "ms", "1.5");
    }
    for table in [
        r"extract = '^a,(?<v>\d+),'",
        "extract = '^a,(?<v>\\d+),(?<k>\\w+)'\nkeys = ['k']",
        "extract = { header = '^k', separator = ',' }",
        "extract = { command = 'cat' }",
    ] {
        shows_unit(table, "k,v,in\na,1500,us\n", "us", "ms", "1.5");
    }
    shows_unit("extract.header = '^k'", "k v most in\na 1500 1600 us\n", "us", "ms", "1.5");
    for log in ["a |5|us\nb |6|ms\n", "a 5/6 us\nb 7/8 ms\n"] {
        extract(BARE, log).exits(1).says("an earlier line has us");
    }
}

#[test]
fn a_later_word_that_is_no_unit_of_the_number_is_passed_over() {
    let in_ms = format!("{FIRST_NUMBER}\nmetric.v.unit = 'ms'");
    for line in [
        "a 5 90 MB/s",
        "a 5, second try",
        "a 5, s 3",
        "a 5;s=3",
        "a 5;us-east",
        "a 5 | h100",
        "a (ms): 5 2 s",
        "avg 5 min 3",
    ] {
        is_silent(&in_ms, &format!("{line}\n"), &["5"]);
    }
    let log = "a 5 90 ms\nb 6 1.2 s\n";
    is_silent(BARE, log, &["5", "6"]);
    is_silent(&format!("{BARE}metric.v.unit = 'us'\nfield.v_unit = \"'us'\""), log, &["5", "6"]);
    let typed = "extract.header = '^v'\nkeys = ['type']\nmetric.v.unit = 'GFLOPS'";
    is_silent(typed, "v type\n5 s\n6 h\n", &["5", "6"]);
}

#[test]
fn a_unit_is_seen_in_a_title_that_columns_replaces() {
    let table = "extract = { header = '^Function', columns = ['k', 'v', 'time'] }";
    for titles in [
        "Function    Best Rate MB/s  Avg time",
        "Function Best Rate MB/s Avg time (s)",
        "Function    Rate (MB / s)   Time",
    ] {
        shows_unit(table, &format!("{titles}\nCopy: 1500 0.018\n"), "MB/s", "GB/s", "1.5");
    }
    shows_unit(table, "Function lat_us time\nCopy: 1500 0.018\n", "us", "ms", "1.5");
    shows_unit(table, "Function  Lat (us) of 9 ops  Time\nCopy: 1500 0.018\n", "us", "ms", "1.5");
    let both = format!("{table}\nmetric.v.unit = 'us'\nmetric.time.unit = 's'");
    is_silent(&both, "Function  Avg latency (us)  Total time (s)\nCopy: 5 2\n", &["5"]);
}

#[test]
fn a_rate_is_seen_however_it_is_spelled() {
    shows_unit(FIRST_NUMBER, "a 1500 MB per second\n", "MB/second", "GB/s", "1.5");
    shows_unit(FIRST_NUMBER, "a 1500 MB / s\n", "MB/s", "GB/s", "1.5");
    shows_unit(FIRST_NUMBER, "a (MB / s): 1500\n", "MB / s", "GB/s", "1.5");
    let whole = "extract = '^a (?<v>.+)'\nmetric.v.unit = 'GB/s'";
    is_silent(whole, "a 1500 megabytes per second\n", &["1.5"]);
    let in_ms = format!("{FIRST_NUMBER}\nmetric.v.unit = 'ms'");
    is_silent(&in_ms, "a 5 ms per step / 7 s\n", &["5"]);
}

#[test]
fn min_is_minutes_unless_another_statistic_stands_in_such_a_place() {
    let table = "extract = { header = '^k', columns = ['k', 'v', 'most'] }\nmetric.v.unit = 's'";
    is_silent(table, "k time(min) time(max)\na 5 6\n", &["5"]);
    is_silent(table, "k  Time [min]  Time [Avg]\na 5 6\n", &["5"]);
    is_silent(table, "k time_min time_max\na 5 6\n", &["5"]);
    extract(table, "k time(min) runs\na 5 6\n").exits(1).says("field.v_unit = \"'min'\" or");
    shows_unit(FIRST_NUMBER, "max time 1500 min\n", "min", "h", "25");
}

#[test]
fn a_unit_can_be_made_from_the_prefix_that_a_program_prints() {
    let sandbox = crate::sandbox::Sandbox::with_recipe(
        r#"step.r.run = "echo Transfer/sec: 2.00KB"
           [step.t]
           from = "r"
           extract = 'Transfer/sec: +(?<rate>[\d.]+)(?<prefix>[KMG])B'
           field.rate_unit = "prefix ~ 'iB/s'"
           metric.rate.unit = "MB/s""#,
    );
    assert_eq!(sandbox.pipe("run r.toml --format csv").exits(0).column("rate"), ["0.002048"]);
}
