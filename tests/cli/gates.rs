//! Gates, `--until` and `--junit`.

use crate::sandbox::Sandbox;

/// A table `t` of `rate` by `device` and `size`, from lines such as `0 8 100`, with these gates.
fn recipe(lines: &str, gates: &str) -> String {
    format!(
        r#"
        params = {{ lines = "{lines}", floor = 90 }}
        [step.bench]
        run = "tr , '\\n' <<<{{{{ lines }}}}"
        [step.t]
        from = "bench"
        extract = '^(?<device>\d+) (?<size>\d+) (?<rate>\S+)$'
        keys = ["device", "size"]
        metric.rate = {{ unit = "GB/s" }}
        {gates}
        "#
    )
}

fn gated(lines: &str, gates: &str) -> Sandbox {
    Sandbox::with_recipe(&recipe(lines, gates))
}

const REFERENCE: &str = r#"
    [[step.t.reference]]
    when = "gpu.name == 'G1'"
    where = "size == 8"
    rate = 100
    source = "the maker's sheet"
"#;

#[test]
fn an_assert_names_each_row_that_misses_and_show_agrees() {
    let sandbox = gated("0 1 5,0 8 95,1 8 85", "assert = ['size < 8 or rate > floor']");
    let miss = "device=1 size=8: rate is 85, floor is 90";
    sandbox.pipe("run r.toml").exits(3).says(miss).never_says("device=0").shows("85");
    sandbox.pipe("show").exits(3).says(miss);
    sandbox.pipe("run r.toml --set floor=80").exits(0).says("1 gate held");
}

#[test]
fn an_assert_can_have_its_own_words_and_be_only_suspect() {
    let words = "message = '{{ rate }} is below {{ floor }}', action = 'Look at {{ device }}'";
    for (severity, outcome) in [("fault", "fail"), ("suspect", "suspect")] {
        let entry = format!("{{ test = 'rate > 90', severity = '{severity}', {words} }}");
        let sandbox = gated("0 8 95,1 8 85", &format!("assert = [{entry}]"));
        for command in ["run r.toml --no-telemetry", "show"] {
            let ran = sandbox.pipe(&format!("{command} --format json"));
            let verdict: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
            let finding = &verdict["findings"][0];
            assert_eq!([&verdict["outcome"], &finding["severity"]], [outcome, severity]);
            assert_eq!(finding["action"], "Look at 1");
            assert!(
                finding["text"].as_str().unwrap().contains("85.0 is below 90, at size=8"),
                "{finding}"
            );
        }
        sandbox.pipe("run r.toml --set 'lines=0 8 95'").exits(0).never_says("is below");
    }
}

#[test]
fn an_assert_with_an_unknown_name_in_its_message_is_refused() {
    let sandbox = gated("0 8 95", "assert = [{ test = 'rate > 1', message = '{{ rtae }}' }]");
    sandbox.pipe("check r.toml").exits(2).says("rtae");
}

#[test]
fn a_retry_does_not_clear_a_lasting_defect() {
    let recipe = |lasting: bool| {
        format!(
            "[step.bench]
             run = 'if mkdir $SANDBOX/once; then echo wrong 1; else echo wrong 0; fi'
             retries = 1
             [step.t]
             from = 'bench'
             extract = '^wrong (?<wrong>.+)'
             verify = [{{ test = 'wrong == 0', message = 'it errs', action = 'Replace it', lasting = {lasting} }}]"
        )
    };
    Sandbox::with_recipe(&recipe(false)).pipe("run r.toml").exits(0);
    Sandbox::with_recipe(&recipe(true)).pipe("run r.toml").exits(1).says("Replace it");
}

#[test]
fn a_missing_value_misses_any_assert() {
    for test in ["rate > 1", "rate < 1000", "not (rate < 1)", "rate != 0", "rate * 2 > 1"] {
        let sandbox = gated("0 1 5,0 2 N/A", &format!("assert = ['{test}']"));
        sandbox.pipe("run r.toml").exits(3).says("size=2: rate is missing");
    }
}

#[test]
fn an_assert_sees_statistics_and_the_count_of_samples() {
    let text = recipe("0 1 5", "assert = ['rate_min >= 5 and samples >= 2']");
    let sandbox = Sandbox::with_recipe(&text.replace("unit =", "stats = ['min'], unit ="));
    sandbox.pipe("run r.toml").exits(3).says("samples is 1");
    sandbox.pipe("run r.toml --repeat 2").exits(0);
}

#[test]
fn peers_names_only_who_is_worse_than_the_median() {
    let peers = "peers = { over = 'device', within = '5%' }";
    let lines = "0 1 10,1 1 10,2 1 10,3 1 10,4 1 10,0 8 100,1 8 95,2 8 80,3 8 112,4 8 100";
    let miss = "device=2: rate 80.00 GB/s at size=8, 80% of peers' 100.0 GB/s";
    let ran = gated(lines, peers).pipe("run r.toml").exits(3).says(miss);
    ran.never_says("device=1").never_says("device 3").says("device=3 size=8: rate is 12% better");

    let latency =
        Sandbox::with_recipe(&recipe(lines, peers).replace("GB/s", "us").replace("8 80", "8 92"));
    latency.pipe("run r.toml").exits(3).says("device=3: rate").never_says("device=2: ");
    gated("0 1 10,1 1 10,2 1 nan", peers).pipe("run r.toml").exits(3).says("size=1 is missing");
}

#[test]
fn a_reference_is_a_percentage_until_within_makes_it_a_gate() {
    let sandbox = gated("0 1 5,0 8 90", REFERENCE);
    let ran = sandbox.pipe("run r.toml --fact gpu.name=G1").exits(0).shows("90.0%");
    ran.says("reference: the maker's sheet").says("90% of the reference");
    sandbox
        .pipe("show --within 5%")
        .exits(3)
        .says("rate 90.00 GB/s at size=8, 90% of the reference 100.0 GB/s");
    sandbox.pipe("run r.toml --fact gpu.name=G1 --within 10%").exits(0).says("1 gate held");
    sandbox.pipe("run r.toml --fact gpu.name=G1 --within 9.9%").exits(3);
    sandbox.pipe("show").exits(3);
    sandbox.pipe("run r.toml --fact gpu.name=G1 --within 1% --set 'lines=0 8 200'").exits(0);
}

#[test]
fn a_gate_with_nothing_to_judge_is_a_miss() {
    let sandbox = gated("0 1 5", REFERENCE);
    sandbox.pipe("run r.toml").exits(0).never_says("of ref");
    sandbox.pipe("run r.toml --within 5%").exits(3).says("no reference applies");
    let ran = sandbox.pipe("run r.toml --within 5% --fact gpu.name=G1");
    ran.exits(3).says("no row has a published figure");
    let alone = gated("0 1 5,0 2 5", "peers = { over = 'device', within = '5%' }");
    alone.pipe("run r.toml").exits(3).says("no two rows differ only in `device`");
}

#[test]
fn a_failure_wins_over_a_miss() {
    let text = recipe("0 1 5", "assert = ['rate > floor']\n[step.other]\nrun = 'false'");
    let sandbox = Sandbox::with_recipe(&text);
    sandbox.pipe("run r.toml").exits(1).says("missed r.t").says("other: exit 1");
    sandbox.pipe("show").exits(1);
}

fn suite() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("suite/fast.toml", recipe("0 8 100", "assert = ['rate > floor']"));
    sandbox.write("suite/slow.toml", recipe("0 8 50", "assert = ['rate > floor']"));
    sandbox.write("suite/gpu.toml", "requires = ['gpu.count > 0']\n[step.s]\nrun = 'false'");
    sandbox.write("suite/tool.toml", "[step.s]\nrun = 'false'\ntools = ['no-such-tool']");
    sandbox
}

#[test]
fn a_folder_runs_what_fits_and_ends_with_a_line_for_each_recipe() {
    let sandbox = suite();
    let ran = sandbox.pipe("run suite --out out").exits(3);
    let verdict = ran.stderr.split("\n\nFAIL").next().unwrap().rsplit("\n\n").next().unwrap();
    let starts = [
        "pass fast",
        "failed a gate slow",
        "missed slow.t",
        "device=0",
        "left out gpu",
        "left out tool",
        "warning: no GPU",
    ];
    let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    let lines: Vec<String> = verdict.lines().map(words).collect();
    assert_eq!(lines.len(), starts.len(), "{verdict}");
    assert!(lines.iter().zip(starts).all(|(line, start)| line.starts_with(start)), "{verdict}");
    ran.says("but gpu.count is 0").says("needs `no-such-tool`").says("2 rows, 1 of 2 gates held");
    sandbox.pipe("run suite --set floor=10").exits(0);
    sandbox.sh("rm suite/fast.toml suite/slow.toml");
    sandbox.pipe("run suite").exits(4).says("gpu cannot run here");
}

/// Its executions give these values in turn, over and over.
fn cycling(values: &str) -> Sandbox {
    Sandbox::with_recipe(&format!(
        r#"
        [step.bench]
        sweep.kind = ["steady", "cycling"]
        run = '''
        echo >>"$SANDBOX/{{{{ kind }}}}"
        values=({values})
        value=${{values[$(wc -l <"$SANDBOX/{{{{ kind }}}}") % ${{#values[@]}}]}}
        test $value != crash
        if [ {{{{ kind }}}} = steady ]; then echo 100; else echo $value; fi
        '''
        [step.t]
        from = "bench"
        extract = '(?<rate>\d+)'
        "#
    ))
}

#[test]
fn until_repeats_each_point_for_as_long_as_it_needs() {
    // By Student's t, 99 and 101 in turn give ±1.15% after six executions and ±0.99% after seven.
    let ran = cycling("99 101").pipe("run r.toml --until 1% --format csv").exits(0);
    assert_eq!(ran.never_says("did not get within").column("samples"), ["3", "7"]);
    let ran = cycling("100 100").pipe("run r.toml --until 1% --repeat 5 --format csv").exits(0);
    assert_eq!(ran.column("samples"), ["5", "5"]);
}

#[test]
fn until_stops_at_its_cap_and_at_a_failure() {
    let ran = cycling("50 150").pipe("run r.toml --until 1% --max-repeat 4 --format csv").exits(0);
    let ran = ran.says("1 figure did not get within ±1% in 4 executions");
    assert_eq!(ran.column("samples"), ["3", "4"]);
    let sandbox = cycling("crash 100");
    sandbox.pipe("run r.toml --until 1%").exits(1);
    assert_eq!(sandbox.read("cycling").len(), 2);
}

#[test]
fn junit_has_a_case_for_each_step_table_and_gate() {
    let sandbox = suite();
    sandbox.pipe("run suite --junit reports/junit.xml").exits(3);
    let xml = sandbox.read("reports/junit.xml");
    for part in [
        r#"<testsuites name="pipe" tests="8" skipped="2" failures="1" errors="0""#,
        r#"<testcase name="bench" classname="fast" time="#,
        r#"<testcase name="t: assert rate &gt; floor" classname="slow">"#,
        r#"<failure message="device=0 size=8: rate is 50, floor is 90">"#,
        r#"<skipped message="it needs gpu.count &gt; 0, but gpu.count is 0""#,
    ] {
        assert!(xml.contains(part), "no {part} in {xml}");
    }
}

#[test]
fn junit_has_failures_with_their_logs_as_text_and_without_secrets() {
    let mut sandbox = Sandbox::with_recipe(
        r#"
        [step.made]
        build = '''printf '<a>]]>\x01\xff\xef\xbf\xbf & \e[31mred\n'; false'''
        [step.blocked]
        from = "made"
        run = "true"
        [step.leak]
        run = "echo key $API_TOKEN; exit 7"
        [step.flaky]
        run = 'test -e "$SANDBOX/tried" || { touch "$SANDBOX/tried"; false; }'
        retries = 1
        "#,
    );
    sandbox.set_env("API_TOKEN", "hunter2-hunter2");
    sandbox.pipe("run r.toml --junit out.xml").exits(1);
    let xml = sandbox.read("out.xml");
    for part in [
        r#"tests="4" skipped="1" failures="2""#,
        "&lt;a&gt;]]&gt; \u{fffd}\u{fffd} &amp; red",
        r#"<failure message="exit 7">"#,
        r#"<flakyFailure message="exit 1""#,
    ] {
        assert!(xml.contains(part), "no {part} in {xml}");
    }
    assert!(!xml.contains("hunter2"));
}

#[test]
fn junit_of_a_stopped_run_is_no_pass() {
    let sandbox = Sandbox::with_recipe("[step.s]\nrun = 'touch $SANDBOX/began; sleep 600'");
    let running = sandbox.start("run r.toml --junit out.xml");
    sandbox.await_file("began");
    crate::sandbox::signal(running.pid(), libc::SIGTERM);
    running.wait().exits(143);
    assert!(sandbox.read("out.xml").contains(r#"<error message="incomplete, with exit 143""#));
}

#[test]
fn a_junit_file_that_cannot_be_written_fails_and_loses_no_result() {
    let sandbox = gated("0 1 5", "");
    sandbox.pipe("run r.toml --junit r.toml/out.xml").exits(1).says("r.toml").shows("GB/s");
}

#[test]
fn peers_miss_when_most_are_dead_or_a_figure_is_missing_on_all() {
    let peers = "peers = { over = 'device', within = '5%' }";
    let ran = gated("0 8 0,1 8 0,2 8 100", peers).pipe("run r.toml");
    ran.exits(3).says("device=0: rate").says("device=1: rate");
    let ran =
        gated("0 8 nan,1 8 nan", &format!("{peers}\nmetric.one.value = '1'")).pipe("run r.toml");
    ran.exits(3).says("no row has rate");
}

#[test]
fn junit_writes_over_nothing_but_xml() {
    let sandbox = gated("0 8 1", "");
    for path in ["r.toml", "."] {
        sandbox.pipe(&format!("run r.toml --junit {path}")).exits(2).says("is not an XML file");
    }
    for _ in 0..2 {
        sandbox.pipe("run r.toml --junit j.xml").exits(0);
    }
}

#[test]
fn compare_refuses_a_flipped_direction_and_a_record_with_a_gap() {
    let sandbox = gated("0 8 1", "");
    sandbox.pipe("run r.toml --out old --repeat 3").exits(0);
    sandbox.sh("cp -r old gap; rm gap/run.json; sed -i '/\"execution\":2/d' gap/events.jsonl");
    sandbox.pipe("compare old gap").exits(1).says("gap: r was not measured");
    sandbox.sh("sed -i 's/{ unit/{ better = \"lower\", unit/' r.toml; $PIPE run r.toml --out new");
    sandbox.pipe("compare old new").exits(2).says("whether higher is better");
}

#[test]
fn a_figure_of_nan_is_missing_and_one_of_n_a_is_only_empty() {
    for (figure, outcome) in [("nan", "suspect"), ("-inf", "suspect"), ("N/A", "pass")] {
        for metric in ["", "metric.half.value = 'rate / 2'"] {
            let ran =
                gated(&format!("0 8 100,1 8 {figure}"), metric).pipe("run r.toml --format json");
            ran.shows(&format!(r#""outcome": "{outcome}""#));
        }
    }
}

#[test]
fn a_warning_names_its_log_and_quotes_the_line_as_it_was() {
    let recipe = "step.r = { run = 'echo cannot open stdout: retry; echo v=1', warn = ['cannot'] }
        step.t = { from = 'r', extract = 'v=(?<v>.)' }";
    let ran = Sandbox::with_recipe(recipe).pipe("run r.toml").exits(0);
    ran.says("logs/r.r.1.stdout:1: cannot open stdout: retry");
}

#[test]
fn an_infinite_figure_in_json_is_missing_and_a_null_is_only_empty() {
    for (figure, outcome) in [("1e999", "suspect"), ("null", "pass")] {
        let sandbox = Sandbox::with_recipe(&format!(
            r#"step.r.run = '''echo '[{{"k": 0, "a": {{"v": 1}} }}, {{"k": 1, "a": {{"v": {figure}}} }}]' '''
            step.t = {{ from = 'r', extract.json = '', keys = ['k'], metric.v.value = 'a.v' }}"#
        ));
        sandbox.pipe("run r.toml --format json").shows(&format!(r#""outcome": "{outcome}""#));
    }
}
