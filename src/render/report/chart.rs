//! Draws in SVG: a frame with two axes, marks in it, and the figure around it. Colours come from the
//! style sheet, by class, so that they follow the reader's theme.

use maud::{Markup, Render, html};

use super::axis::Axis;

/// About the width of a character of a label.
pub const CHARACTER: f64 = 6.7;
/// How many series can be told apart by colour.
pub const COLOURS: usize = 8;

/// The share of the page's width that a figure takes.
#[derive(Clone, Copy)]
pub enum Size {
    Third,
    Half,
    Whole,
}

impl Size {
    pub fn width(self) -> f64 {
        match self {
            Size::Third => 315.0,
            Size::Half => 480.0,
            Size::Whole => 984.0,
        }
    }
}

/// The class of a series by its position.
pub fn colour(index: usize) -> &'static str {
    ["c0", "c1", "c2", "c3", "c4", "c5", "c6", "c7"][index % COLOURS]
}

/// The class of one of `count` runs, by its place in time: the latest stands out and the first is grey.
pub fn run_colour(index: usize, count: usize) -> &'static str {
    if index == 0 && count > 1 { "past" } else { colour(count - 1 - index) }
}

pub fn text_width(text: &str) -> f64 {
    console::measure_text_width(text) as f64 * CHARACTER
}

pub struct Plot {
    pub size: Size,
    pub title: String,
    /// What stands beside the title, such as the unit.
    pub detail: String,
    /// Each entry's class and name.
    pub legend: Vec<(&'static str, String)>,
    pub caption: Option<String>,
}

impl Plot {
    pub fn new(size: Size, title: &str, detail: &str) -> Plot {
        Plot { size, title: title.into(), detail: detail.into(), legend: Vec::new(), caption: None }
    }

    /// The figure with this drawing in it.
    pub fn around(&self, height: f64, drawing: Vec<Markup>) -> Markup {
        html! {
            figure class=(["third", "half", "whole"][self.size as usize]) {
                figcaption { b { (self.title) } " " span { (self.detail) } }
                svg viewBox={ "0 0 " (px(self.size.width())) " " (px(height)) } role="img"
                    aria-label={ (self.title) ": " (self.detail) } {
                    @for mark in drawing { (mark) }
                }
                @if !self.legend.is_empty() {
                    div class="legend" { @for (class, name) in &self.legend {
                        span { i class=(class) {} (crate::text::shorten(name, 60)) }
                    } }
                }
                @if let Some(caption) = &self.caption { p { (caption) } }
            }
        }
    }
}

/// A coordinate, with no more digits than show.
pub fn px(value: f64) -> String {
    ((value * 10.0).round() / 10.0).to_string()
}

pub fn label(class: &str, (x, y): (f64, f64), content: impl Render) -> Markup {
    html! { text class=(class) x=(px(x)) y=(px(y)) { (content) } }
}

pub fn segment(class: &str, from: (f64, f64), to: (f64, f64)) -> Markup {
    let path = format!("M{} {}L{} {}", px(from.0), px(from.1), px(to.0), px(to.1));
    html! { path class=(class) d=(path) {} }
}

pub struct Chart {
    pub figure: Plot,
    x: Axis,
    y: Axis,
    left: f64,
    right: f64,
    bottom: f64,
    drawing: Vec<Markup>,
}

const TOP: f64 = 10.0;

impl Chart {
    pub fn new(figure: Plot, x: Axis, y: Axis, x_title: &str) -> Chart {
        let widest = y.ticks.iter().map(|(_, label)| text_width(label)).fold(20.0, f64::max);
        let bottom = if matches!(figure.size, Size::Third) { 115.0 } else { 190.0 };
        let (left, right) = (widest + 12.0, figure.size.width() - 22.0);
        let mut chart = Chart { figure, x, y, left, right, bottom, drawing: Vec::new() };
        let mut frame = Vec::new();
        for (value, name) in &chart.y.ticks {
            let y = chart.place((0.0, *value)).1;
            frame.push(segment("rule", (left, y), (right, y)));
            frame.push(label("end", (left - 8.0, y + 4.0), name));
        }
        for (value, name) in &chart.x.ticks {
            let (x, half) = (chart.place((*value, 0.0)).0, text_width(name) / 2.0);
            frame.push(segment("axis", (x, bottom), (x, bottom + 4.0)));
            frame.push(label("mid", (x.min(right + 22.0 - half).max(half), bottom + 17.0), name));
        }
        frame.push(segment("axis", (left, bottom), (right, bottom)));
        let scale = if chart.x.is_log { " (log scale)" } else { "" };
        let title = format!("{}{scale}", crate::text::shorten(x_title, 50));
        frame.push(label("mid", ((left + right) / 2.0, bottom + 34.0), title));
        chart.drawing = frame;
        chart
    }

    pub fn place(&self, (x, y): (f64, f64)) -> (f64, f64) {
        (
            self.left + self.x.fraction(x) * (self.right - self.left),
            self.bottom - self.y.fraction(y) * (self.bottom - TOP),
        )
    }

    pub fn add(&mut self, marks: Markup) {
        self.drawing.push(marks);
    }

    /// A line through points in order of x. Where many fall on one column, only the highest and the
    /// lowest are kept, so that no dip is lost.
    pub fn line(&mut self, class: &str, points: &[(f64, f64)], name: &str) {
        let places: Vec<(f64, f64)> = points.iter().map(|point| self.place(*point)).collect();
        let mut kept = Vec::new();
        for column in places.chunk_by(|a, b| a.0.round() == b.0.round()) {
            let (top, bottom) = super::axis::extent(column.iter().map(|place| place.1));
            let first_at = |y| column.iter().position(|place| place.1 == y).unwrap_or(0);
            let (a, b) = (first_at(top), first_at(bottom));
            kept.extend([column[a.min(b)]].into_iter().chain((a != b).then(|| column[a.max(b)])));
        }
        // A point alone is a line of no length, whose round ends show.
        kept.extend(kept.first().copied().filter(|_| kept.len() == 1));
        self.add(html! {
            polyline class=(class) points={ @for (x, y) in kept { (px(x)) "," (px(y)) " " } } {
                title { (name) }
            }
        });
    }

    pub fn dot(&mut self, class: &str, point: (f64, f64), radius: f64, name: &str) {
        let (x, y) = self.place(point);
        self.add(html! { circle class=(class) cx=(px(x)) cy=(px(y)) r=(px(radius)) { title { (name) } } });
    }

    /// An upright line over a range of y, if that is long enough to see.
    pub fn whisker(&mut self, class: &str, x: f64, (low, high): (f64, f64)) {
        let (from, to) = (self.place((x, low)), self.place((x, high)));
        if from.1 - to.1 > 2.0 {
            self.add(segment(&format!("whisker {class}"), from, to));
        }
    }

    pub fn reference(&mut self, point: (f64, f64), name: &str) {
        let (x, y) = self.place(point);
        let diamond = format!("M{} {}l5 5l-5 5l-5-5z", px(x), px(y - 5.0));
        self.add(html! { path class="ref" d=(diamond) { title { (name) } } });
    }

    /// A dashed line across the whole chart.
    pub fn level(&mut self, y: f64) {
        let y = self.place((0.0, y)).1;
        self.add(segment("level", (self.left, y), (self.right, y)));
    }

    /// A dashed upright line with a number at its top.
    pub fn mark(&mut self, x: f64, number: usize, name: &str) {
        let x = self.place((x, 0.0)).0;
        let line = segment("level", (x, TOP + 2.0), (x, self.bottom));
        self.add(html! { g { title { (name) } (line) (label("mid", (x, TOP), number)) } });
    }

    pub fn finish(self) -> Markup {
        self.figure.around(self.bottom + 40.0, self.drawing)
    }
}
