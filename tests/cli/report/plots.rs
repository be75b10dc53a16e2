//! Each kind of plot is chosen for the right table, and draws its values in the right places.

use super::{Page, RECIPE, measure};
use crate::sandbox::Sandbox;

const XS: &str = r#"<circle class="c0" cx="([^"]+)""#;
const YS: &str = r#"<circle class="c0" cx="[^"]+" cy="([^"]+)""#;

/// The coordinates are spaced as these values are.
#[track_caller]
fn assert_spaced_as(coordinates: &[f64], values: &[f64]) {
    let shape = |all: &[f64]| {
        let (first, last) = (all[0], all[all.len() - 1]);
        Vec::from_iter(all.iter().map(|it| ((it - first) / (last - first) * 100.0).round()))
    };
    assert_eq!(shape(coordinates), shape(values));
}

#[test]
fn bars_start_at_zero_and_the_reference_is_on_their_scale() {
    let sandbox = Sandbox::with_recipe(&format!("{RECIPE}reference = [{{ rate = 40 }}]"));
    measure(&sandbox, "run", "a 10\nb 30\nc n/a\n", "");
    let figure = Page::of(&sandbox, "run").figure("rate");
    figure.reads("10.00 · 25%").reads("30.00 · 75%").reads("no value");
    let start = figure.numbers(r#"<rect class="c0" x="([^"]+)""#)[0];
    let widths = figure.numbers(r#" width="([^"]+)""#);
    let mark = figure.numbers(r#"class="ref" d="M(\S+)"#)[0];
    assert_spaced_as(&[0.0, widths[0], widths[1], mark - start], &[0.0, 10.0, 30.0, 40.0]);
}

#[test]
fn sizes_lie_on_a_log_axis_with_a_line_for_each_run() {
    let sandbox = Sandbox::with_recipe(&format!("{RECIPE}unit.name = 'B'"));
    measure(&sandbox, "old", "1024 1\n4096 2\n65536 3\n1048576 4\n", "");
    measure(&sandbox, "new", "0 0\n1048576 50\n1024 10\n4096 20\n65536 45\n", "");
    let figure = Page::of(&sandbox, "old new").figure("rate");
    figure.reads("name (log scale)").reads("1 KiB").reads("name 0 has no place on a log scale");
    assert_spaced_as(&figure.numbers(XS), &[10.0, 12.0, 16.0, 20.0]);
    assert_spaced_as(&figure.numbers(YS), &[10.0, 20.0, 45.0, 50.0]);
    assert_eq!(figure.all("<polyline[^>]*><title>([^<]*)"), ["old", "new"]);
}

#[test]
fn even_steps_lie_on_an_even_axis_and_a_missing_value_leaves_a_gap() {
    let sandbox = Sandbox::with_recipe(RECIPE);
    measure(&sandbox, "run", "10 1\n20 2\n30 n/a\n40 4\n50 5\n", "");
    let figure = Page::of(&sandbox, "run").figure("rate");
    assert_spaced_as(&figure.numbers(XS), &[10.0, 20.0, 40.0, 50.0]);
    assert_eq!(figure.all("(<polyline)").len(), 2);
}

#[test]
fn many_runs_give_a_metric_over_time() {
    let sandbox = Sandbox::with_recipe(RECIPE);
    for (day, rate) in [(1, 100), (2, 102), (4, 96), (11, 80), (21, 60)] {
        measure(&sandbox, &format!("d{day}"), &format!("a {rate}\n"), "");
        let mut run = sandbox.json(&format!("d{day}/run.json"));
        run["started"] = format!("2030-03-{day:02}T00:00:00Z").into();
        sandbox.write(&format!("d{day}/run.json"), run.to_string());
    }
    let page = Page::of(&sandbox, "d1 d11 d2 d21 d4");
    let figure = page.figure("rate over time");
    figure.reads("2030-03-01 to 2030-03-21");
    assert_spaced_as(&figure.numbers(XS), &[1.0, 2.0, 4.0, 11.0, 21.0]);
    assert_spaced_as(&figure.numbers(YS), &[100.0, 102.0, 96.0, 80.0, 60.0]);
    assert_eq!(page.figure("rate").all("<rect[^>]*><title>([^:]*)"), ["d1", "d21"]);
}

#[test]
fn a_dip_of_the_clock_shows_where_it_was() {
    let sandbox = Sandbox::with_recipe(RECIPE);
    measure(&sandbox, "run", "a 1\n", "");
    let mut run = sandbox.json("run/run.json");
    let sample = |second: u32| {
        let clock = if second == 3001 { 500 } else { 2000 };
        serde_json::json!({"seconds": second, "clock_mhz": clock, "power_w": 300})
    };
    let samples = Vec::from_iter((0..=4000).map(sample));
    run["executions"][0]["seconds"] = 4000.into();
    run["executions"][0]["telemetry"] =
        serde_json::json!({"gpus": [{"power_limit_w": 700, "samples": samples}]});
    sandbox.write("run/run.json", run.to_string());
    let page = Page::of(&sandbox, "run");
    page.figure("GPU power").reads("the limit of 700");
    let line = page.figure("GPU clock").part("points=\"", "\"");
    let (xs, ys) = (line.numbers(r"(\S+),"), line.numbers(r",(\S+)"));
    let dip = ys.iter().position(|y| *y > ys[0]).unwrap();
    assert_spaced_as(&[xs[0], xs[dip], xs[xs.len() - 1]], &[0.0, 3001.0, 4000.0]);
    assert!(xs.len() < 400 && !page.0.contains("GPU temperature"));
}

#[test]
fn odd_numbers_and_long_tables_still_give_a_sound_page() {
    let sandbox = Sandbox::with_recipe(RECIPE);
    let long: String = (0..5000).map(|row| format!("r{row} {row}\n")).collect();
    let odd = [
        "a 0\n",
        "a -5\nb 5\n",
        "a 1.7e308\nb -1.7e308\n",
        "a 5e-324\nb 1e-310\n",
        "-4 1\n0 1\n4 1\n1.0e+300 1\n",
        "1.0e-300 1\n2 1e-300\n3 1e300\n9223372036854775807 1\n",
        &long,
    ];
    for (index, rows) in odd.iter().enumerate() {
        for run in ["a", "b", "c"] {
            assert_eq!(
                measure(&sandbox, &format!("{run}{index}"), rows, ""),
                if index == 0 { 5 } else { 0 }
            );
        }
        let page = Page::of(&sandbox, &format!("a{index} b{index} c{index}"));
        assert_eq!(page.all(r#"(="[^"]*(NaN|inf)[^"]*")"#), [""; 0], "{rows}");
        assert!(page.0.len() < 300_000);
    }
    Page::of(&sandbox, "a6")
        .reads("300 of 5000 rows")
        .reads("pipe show a6 --table r.t --format csv");
}
