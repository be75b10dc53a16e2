//! A fleet's plots: each host against the median of all, and a heat map of pairs.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use maud::{Markup, html};

use super::axis::{Axis, clip, extent};
use super::bars::{self, Bar};
use super::chart::{Chart, Plot, Size, colour, label, px, text_width};
use crate::analysis::lineup::Level;
use crate::analysis::peers::{Standing, outliers};
use crate::model::{Cell, KeyRole, Metric, Stat};
use crate::render::named::Named;
use crate::render::{direction, overview};
use crate::table::Table;
use crate::text::percent;

/// More hosts than this are dots, of which only those that stand out are named.
const MOST_BARS: usize = 16;
const MOST_NAMED: usize = 12;

/// One metric of each host or group of hosts, as fractions of the fleet's median for the same row.
struct Shares<'a> {
    metric: &'a Metric,
    /// Without a value for what failed.
    levels: IndexMap<String, Option<Level>>,
    /// What they are set against.
    detail: String,
}

/// For each metric that has peers, by the values of the key with this role. Nothing without such a key.
/// A host that is `named` is shown by its worst row, and any other by its median one.
fn shares<'a>(table: &'a Table, role: KeyRole, named: &Named) -> Vec<Shares<'a>> {
    let Some(at) = table.key_with(role) else { return Vec::new() };
    let standings = outliers::standings(table, None);
    let mut each = Vec::new();
    for (position, metric) in table.heading.metrics.iter().enumerate() {
        let mut all: IndexMap<&Cell, Vec<f64>> =
            table.rows.iter().map(|row| (&row.keys[at], Vec::new())).collect();
        let own =
            Vec::from_iter(standings.iter().filter(|it| it.metric == position && it.usual != 0.0));
        let Some(first) = own.first() else { continue };
        for Standing { row, usual, .. } in &own {
            let row = &table.rows[*row];
            all[&row.keys[at]]
                .extend(row.median(position).map(|it| 1.0 + (it - usual) / usual.abs()));
        }
        let better = direction(metric).map(|it| format!(", {it}")).unwrap_or_default();
        let detail = if own.iter().all(|it| it.usual == first.usual) {
            format!("against its peers' {}{better}", metric.show(first.usual))
        } else {
            format!("against its peers, over all rows{better}")
        };
        let failed = table.rows.iter().filter(|row| overview::has_failed(row));
        let failed = IndexSet::<&Cell>::from_iter(failed.map(|row| &row.keys[at]));
        let level = |(name, shares): (&Cell, Vec<f64>)| {
            let is_whole = !failed.contains(name);
            let name = name.to_string();
            let by_shortfall =
                |a: &f64, b: &f64| metric.shortfall(*a, 1.0).total_cmp(&metric.shortfall(*b, 1.0));
            let worst =
                shares.iter().copied().max_by(by_shortfall).filter(|_| named.has_host(&name));
            let shown = worst.or(Stat::Median.of(&shares)).filter(|_| is_whole);
            (name, shown.map(|median| Level { median, range: extent(shares), reference: None }))
        };
        let levels = all.into_iter().map(level).collect();
        each.push(Shares { metric, levels, detail });
    }
    each
}

/// Each metric by host, with those that are `named` marked. Nothing for a table without hosts.
pub fn hosts(table: &Table, named: &Named) -> Vec<Markup> {
    let figure = |shares: &Shares| {
        let plot =
            |size| Plot::new(size, &format!("{} by host", shares.metric.name), &shares.detail);
        if shares.levels.len() > MOST_BARS {
            host_dots(plot(Size::Whole), shares, named)
        } else {
            host_bars(plot(Size::Half), shares, named)
        }
    };
    shares(table, KeyRole::Host, named).iter().map(figure).collect()
}

fn tip(name: &str, value: &Level) -> String {
    let (low, high) = value.range;
    let rows = (low < high).then(|| format!(" (rows: {} to {})", percent(low), percent(high)));
    format!("{name}: {}{}", percent(value.median), rows.unwrap_or_default())
}

fn host_bars(figure: Plot, shares: &Shares, named: &Named) -> Markup {
    let group = |(name, value): (&String, &Option<Level>)| {
        let bar = Bar {
            class: if named.has_host(name) { "bad" } else { colour(0) },
            value: value.map(|value| Level { reference: Some(1.0), ..value }),
            figure: value.map_or("no value".into(), |it| format!("{:.1}%", it.median * 100.0)),
            tip: value.map(|value| tip(name, &value)).unwrap_or_default(),
        };
        (name.clone(), vec![bar])
    };
    let (low, high) =
        extent(shares.levels.values().flatten().flat_map(|it| [it.range.0, it.range.1]));
    let axis = Axis::percent((low.min(0.0), high), false);
    bars::draw(&figure, &axis, &Vec::from_iter(shares.levels.iter().map(group)))
}

fn host_dots(figure: Plot, shares: &Shares, named: &Named) -> Markup {
    let names: Vec<String> = shares.levels.keys().cloned().collect();
    let has_range = |name: &String| names.len() <= 128 || named.has_host(name);
    let ends = shares.levels.iter().filter_map(|(name, value)| {
        value.map(|it| if has_range(name) { [it.range.0, it.range.1] } else { [it.median; 2] })
    });
    let (low, high) = extent(ends.flatten().chain([0.96, 1.04]));
    let failed = shares.levels.values().filter(|value| value.is_none()).count();
    let y = Axis::percent((low - (high - low) * 0.1, high), false);
    let title = format!("{} hosts, in the order of the list", names.len());
    let mut chart = Chart::new(figure, Axis::names(&names, 9), y, &title);
    let radius = if names.len() > 200 { 1.7 } else { 3.0 };
    let mut marked = Vec::new();
    for (at, (name, value)) in shares.levels.iter().enumerate() {
        let x = at as f64;
        match value {
            Some(value) if named.has_host(name) => marked.push((x, name, value)),
            Some(value) => {
                if has_range(name) {
                    chart.whisker("faint", x, value.range);
                }
                chart.dot(colour(0), (x, value.median), radius, &tip(name, value));
            }
            None => {
                let (x, y) = chart.place((x, f64::NEG_INFINITY));
                let cross = html! { "×" title { (name) ": no value" } };
                chart.add(label("mid bad cross", (x, y - 2.0), cross));
            }
        }
    }
    chart.level(1.0);
    marked.sort_by(|a, b| (b.2.median - 1.0).abs().total_cmp(&(a.2.median - 1.0).abs()));
    // The worst are labelled first, and a label that would cover another is left out.
    let mut taken: Vec<(f64, f64, f64)> = Vec::new();
    for (x, name, value) in &marked {
        chart.whisker("bad", *x, value.range);
        chart.dot("bad", (*x, value.median), 3.6, &tip(name, value));
        let text = format!("{} {:.0}%", clip(name, 24), value.median * 100.0);
        let ((x, y), width) = (chart.place((*x, value.median)), text_width(&text));
        let x = if x + width + 8.0 > Size::Whole.width() { x - width - 8.0 } else { x + 8.0 };
        let is_free = |(left, right, at): &(f64, f64, f64)| {
            x > *right || x + width < *left || (y - at).abs() > 13.0
        };
        if taken.len() < MOST_NAMED && taken.iter().all(is_free) {
            taken.push((x - 12.0, x + width + 12.0, y));
            chart.add(label("bad halo", (x, y + 4.0), text));
        }
    }
    let legend = &mut chart.figure.legend;
    if !marked.is_empty() {
        legend.push(("bad", format!("named in the verdict: {}", marked.len())));
    }
    legend.extend((failed > 0).then(|| ("cross", format!("no value: {failed}"))));
    chart.finish()
}

/// By how much worse than the median a pair is: the limit, class and name of each shade.
const SHADES: [(f64, &str, &str); 5] = [
    (0.025, "h0", "within 2.5% or better"),
    (0.05, "h1", "to 5% worse"),
    (0.10, "h2", "to 10%"),
    (0.25, "h3", "to 25%"),
    (f64::INFINITY, "h4", "over 25%"),
];
const FAILED: &str = "void";

/// A heat map of each metric. Nothing unless the table has a row for several pairs of hosts.
pub fn pairs(table: &Table, named: &Named) -> Vec<Markup> {
    let figure = |shares: &Shares| {
        let (mut hosts, mut cells) = (IndexSet::new(), HashMap::new());
        for (pair, value) in &shares.levels {
            let [a, b] = pair.split(',').collect_array()?.map(|name| hosts.insert_full(name).0);
            let worse = value.map(|it| shares.metric.shortfall(it.median, 1.0));
            let shade = SHADES.iter().find(|(limit, ..)| worse.is_some_and(|by| by <= *limit));
            let cell = (shade.map_or(FAILED, |shade| shade.1), pair.as_str(), *value);
            cells.extend([((a, b), cell), ((b, a), cell)]);
        }
        let size = if hosts.len() > 20 { Size::Whole } else { Size::Half };
        let title = format!("{} by pair", shares.metric.name);
        let mut figure = Plot::new(size, &title, &shares.detail);
        figure.legend.extend(SHADES.map(|(_, class, name)| (class, name.to_owned())));
        let has_failed = shares.levels.values().any(Option::is_none);
        figure.legend.extend(has_failed.then(|| (FAILED, "no value".to_owned())));
        Some(heat_map(&figure, &Vec::from_iter(hosts), &cells, named))
    };
    shares(table, KeyRole::Hosts, named).iter().filter_map(figure).collect()
}

/// The class, name and value of the pair of each row and column.
type HeatCells<'a> = HashMap<(usize, usize), (&'static str, &'a str, Option<Level>)>;

fn heat_map(figure: &Plot, hosts: &[&str], cells: &HeatCells, named: &Named) -> Markup {
    let names: Vec<String> = hosts.iter().map(|name| clip(name, 18)).collect();
    let left = names.iter().map(|name| text_width(name)).fold(0.0, f64::max) + 10.0;
    let side = ((figure.size.width().min(860.0) - left - 4.0) / hosts.len() as f64).min(52.0);
    let corner = |index: usize| left + index as f64 * side;

    // In a large map, one shape for each stretch of a shade keeps the page small.
    let (mut drawing, has_tips) = (Vec::new(), hosts.len() <= 48);
    for row in 0..hosts.len() {
        let line: Vec<_> = (0..hosts.len()).map(|at| (at, cells.get(&(row, at)))).collect();
        for stretch in line.chunk_by(|a, b| !has_tips && a.1.map(|it| it.0) == b.1.map(|it| it.0)) {
            let (column, Some((class, pair, value))) = stretch[0] else { continue };
            let text = value.map_or(format!("{pair}: no value"), |value| tip(pair, &value));
            let gap = if has_tips { 1.0 } else { 0.0 };
            let width = side * stretch.len() as f64 - gap;
            drawing.push(html! {
                rect class={ "cell " (class) } x=(px(corner(column))) y=(px(corner(row)))
                    width=(px(width)) height=(px(side - gap)) { @if has_tips { title { (text) } } }
            });
            if side >= 36.0 {
                let share =
                    value.map_or("×".to_owned(), |it| format!("{:.0}%", it.median * 100.0));
                let middle = (corner(column) + side / 2.0, corner(row) + side / 2.0 + 4.0);
                drawing.push(label(&format!("mid on-{class}"), middle, share));
            }
        }
    }
    let (stride, mut labelled) = ((13.0 / side).ceil() as usize, Vec::new());
    let is_named = |at: &usize| named.has_host(hosts[*at]);
    for at in (0..hosts.len()).filter(is_named).chain((0..hosts.len()).step_by(stride)) {
        if labelled.iter().all(|other: &usize| other.abs_diff(at) >= stride) {
            labelled.push(at);
            let (class, middle) =
                (if is_named(&at) { "bad" } else { "ink" }, corner(at) + side / 2.0);
            drawing.push(label(&format!("end {class}"), (left - 6.0, middle + 4.0), &names[at]));
            let upright = label(class, (6.0 - left, middle + 4.0), &names[at]);
            drawing.push(html! { g transform="rotate(-90)" { (upright) } });
        }
    }
    figure.around(corner(hosts.len()) + 2.0, drawing)
}
