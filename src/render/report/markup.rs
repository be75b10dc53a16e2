//! Lists and tables as markup.

use maud::{Markup, Render, html};

use crate::render::grid::{self, Column, Role};
use crate::text;

pub fn join(pieces: impl IntoIterator<Item = Markup>) -> Markup {
    html! { @for piece in pieces { (piece) } }
}

/// A message of `pipe`'s, with what it has between backticks as code.
pub fn message(text: &str) -> Markup {
    let pieces = Vec::from_iter(text.split('`'));
    if pieces.len() % 2 == 0 {
        return html! { (text) };
    }
    html! { @for (at, piece) in pieces.iter().enumerate() { @if at % 2 == 1 { code { (piece) } } @else { (piece) } } }
}

/// Plots side by side, or nothing if there is none.
pub fn figures(plots: Vec<Markup>) -> Markup {
    html! { @if !plots.is_empty() { div class="figures" { (join(plots)) } } }
}

/// A list of the first `most` items and the number of the others, or nothing if there is none.
pub fn list(class: &str, items: impl IntoIterator<Item = impl Render>, most: usize) -> Markup {
    let items = Vec::from_iter(items);
    html! {
        @if !items.is_empty() {
            ul class=(class) {
                @for item in items.iter().take(most) { li { (item) } }
                @if items.len() > most { li class="more" { "and " (items.len() - most) " more" } }
            }
        }
    }
}

/// The columns as a table. `class_of` gives the class of each row, by its position.
pub fn table(columns: &[Column], class_of: &dyn Fn(usize) -> &'static str) -> Markup {
    let class = |column: &Column| match column.role {
        Role::Optional if column.is_numeric => "n dim",
        Role::Optional => "dim",
        _ if column.is_numeric => "n",
        Role::Prose => "prose",
        _ => "",
    };
    html! {
        div class="grid" { table {
            thead { tr { @for column in columns {
                th scope="col" class=(class(column)) {
                    (column.title)
                    @if !column.unit.is_empty() { " " small { (column.unit) } }
                }
            } } }
            tbody { @for row in grid::rows(columns) {
                tr class=(class_of(row)) { @for column in columns {
                    @let classes = format!("{} {}", class(column), column.tone(row).class());
                    td class=(classes.trim()) { (text::shorten(&column.cells[row], 400)) }
                } }
            } }
        } }
    }
}
