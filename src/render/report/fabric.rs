//! The hosts of a search in a box for each switch, with a line for each pair that was bad.

use std::collections::{HashMap, HashSet};

use maud::{Markup, html};

use super::axis::clip;
use super::chart::{CHARACTER, Plot, Size, colour, label, px};
use crate::analysis::Assessment;
use crate::analysis::search::{FabricMap, Leaf};
use crate::text::count;

/// The space of one host, and that around a box.
const STEP: f64 = 14.0;
const GAP: f64 = 10.0;
const TITLE_HEIGHT: f64 = 18.0;
/// A box has room for so many hosts in a row, and is wider only if its hosts need over four rows.
const FEWEST_COLUMNS: usize = 8;
/// More lines than this would hide the hosts.
const MOST_LINES: usize = 400;

type Point = (f64, f64);

pub fn plot(map: &FabricMap, assessment: &Assessment) -> Markup {
    let named = HashSet::<&String>::from_iter(assessment.bad_hosts().map(|host| &host.name));
    let hosts = count(map.leaves.iter().map(|leaf| leaf.hosts.len()).sum(), "host");
    let detail = format!("{hosts}, {}", count(map.bad_pairs.len(), "bad pair"));
    let mut figure = Plot::new(Size::Whole, "hosts by switch", &detail);
    let widest = ((Size::Whole.width() - 3.0 * GAP) / STEP) as usize;

    let (mut boxes, mut dots, mut places) = (Vec::new(), Vec::new(), HashMap::new());
    let (mut corner, mut bottom) = ((1.0, 1.0), 0.0_f64);
    for leaf in &map.leaves {
        let columns = leaf.hosts.len().div_ceil(4).clamp(FEWEST_COLUMNS, widest);
        let rows = leaf.hosts.len().div_ceil(columns);
        let size = (columns as f64 * STEP + GAP, rows as f64 * STEP + TITLE_HEIGHT + GAP / 2.0);
        if corner.0 + size.0 > Size::Whole.width() {
            corner = (1.0, bottom + GAP);
        }
        boxes.push(frame(leaf, corner, size));
        for (at, host) in leaf.hosts.iter().enumerate() {
            let x = corner.0 + GAP / 2.0 + ((at % columns) as f64 + 0.5) * STEP;
            let y = corner.1 + TITLE_HEIGHT + ((at / columns) as f64 + 0.5) * STEP;
            let class = if named.contains(host) { "bad" } else { colour(0) };
            dots.push(
                html! { circle class=(class) cx=(px(x)) cy=(px(y)) r="4" { title { (host) } } },
            );
            places.insert(host, (x, y));
        }
        bottom = bottom.max(corner.1 + size.1);
        corner.0 += size.0 + GAP;
    }
    let line = |[a, b]: &[String; 2]| curve(places[a], places[b], &format!("{a} and {b}"));
    let lines = map.bad_pairs.iter().take(MOST_LINES).map(line).collect();

    figure
        .legend
        .push(("bad", "named in the verdict, or a pair that was slow or failed".to_owned()));
    if map.bad_pairs.len() > MOST_LINES {
        figure.caption = Some(format!("Only the first {MOST_LINES} bad pairs are drawn."));
    }
    figure.around(bottom + 2.0 * GAP, [boxes, lines, dots].concat())
}

fn frame(leaf: &Leaf, (x, y): Point, (width, height): Point) -> Markup {
    let name = leaf.name.as_deref().unwrap_or("switch unknown");
    let shown = clip(
        name.strip_prefix("switch ").filter(|_| leaf.name.is_some()).unwrap_or(name),
        ((width - GAP) / CHARACTER) as usize,
    );
    let (class, ink) = if leaf.is_bad { ("switch bad", "bad") } else { ("switch faint", "ink") };
    html! {
        rect class=(class) x=(px(x)) y=(px(y)) width=(px(width)) height=(px(height)) rx="4" { title { (name) } }
        (label(ink, (x + GAP / 2.0, y + 13.0), shown))
    }
}

/// It sags, so that it does not run through the hosts of a row.
fn curve(from: Point, to: Point, tip: &str) -> Markup {
    let sag = ((to.0 - from.0).abs() / 4.0).clamp(GAP, 4.0 * GAP);
    let through = ((from.0 + to.0) / 2.0, (from.1 + to.1) / 2.0 + sag);
    let [from, through, to] = [from, through, to].map(|(x, y)| format!("{} {}", px(x), px(y)));
    html! { path class="link bad" d={ "M" (from) "Q" (through) " " (to) } { title { (tip) } } }
}
