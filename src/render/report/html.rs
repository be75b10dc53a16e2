//! Markup in which users' text stays text: whatever is not already [`Html`] is escaped.

use std::borrow::Cow;

use crate::render::grid::{Column, Role};

#[derive(Clone, Default)]
pub struct Html(pub(super) String);

/// What can stand in an element or a quoted attribute.
pub trait Piece {
    fn markup(&self) -> Cow<'_, str>;
}

/// Like `format!`, with each argument a [`Piece`]. `concat!` keeps `{name}` from capturing a variable,
/// which would not be escaped.
macro_rules! html {
    ($format:literal $(, $piece:expr)* $(,)?) => {
        $crate::render::report::html::Html(format!(
            concat!($format) $(, $crate::render::report::html::Piece::markup(&$piece))*
        ))
    };
}
pub(super) use html;

impl Piece for Html {
    fn markup(&self) -> Cow<'_, str> {
        (&self.0).into()
    }
}

impl Piece for str {
    fn markup(&self) -> Cow<'_, str> {
        let mut out = String::with_capacity(self.len());
        for c in crate::text::printable(self).chars() {
            match c {
                '&' => out += "&amp;",
                '<' => out += "&lt;",
                '>' => out += "&gt;",
                '"' => out += "&quot;",
                '\'' => out += "&#39;",
                // These would turn round the text and figures that follow.
                _ if crate::text::turns_direction(c) => out.push('\u{fffd}'),
                _ => out.push(c),
            }
        }
        out.into()
    }
}

impl Piece for String {
    fn markup(&self) -> Cow<'_, str> {
        self.as_str().markup()
    }
}

impl Piece for Cow<'_, str> {
    fn markup(&self) -> Cow<'_, str> {
        (**self).markup()
    }
}

impl Piece for usize {
    fn markup(&self) -> Cow<'_, str> {
        self.to_string().into()
    }
}

/// A coordinate.
impl Piece for f64 {
    fn markup(&self) -> Cow<'_, str> {
        ((self * 10.0).round() / 10.0).to_string().into()
    }
}

impl<T: Piece + ?Sized> Piece for &T {
    fn markup(&self) -> Cow<'_, str> {
        (**self).markup()
    }
}

impl<T: Piece> Piece for Option<T> {
    fn markup(&self) -> Cow<'_, str> {
        self.as_ref().map(T::markup).unwrap_or_default()
    }
}

impl std::ops::AddAssign for Html {
    fn add_assign(&mut self, more: Html) {
        self.0 += &more.0;
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(pieces: I) -> Html {
        Html(pieces.into_iter().map(|piece| piece.0).collect())
    }
}

impl Html {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A list of the first `most` items and the number of the others, or nothing if there is none.
pub fn list(class: &str, items: impl IntoIterator<Item = impl Piece>, most: usize) -> Html {
    let mut items = items.into_iter();
    let mut lines: Html = items.by_ref().take(most).map(|it| html!("<li>{}</li>", it)).collect();
    if let more @ 1.. = items.count() {
        lines += html!(r#"<li class="more">and {} more</li>"#, more);
    }
    if lines.is_empty() { lines } else { html!("<ul class=\"{}\">{}</ul>\n", class, lines) }
}

/// The columns as a table. `class_of` gives the class of each row, by its position.
pub fn table(columns: &[Column], class_of: &dyn Fn(usize) -> &'static str) -> Html {
    let class = |column: &Column| match column.role {
        Role::Optional if column.is_numeric => "n dim",
        Role::Optional => "dim",
        _ if column.is_numeric => "n",
        Role::Prose => "prose",
        _ => "",
    };
    let title = |column: &Column| {
        let unit = (!column.unit.is_empty()).then(|| html!(" <small>{}</small>", column.unit));
        html!(r#"<th scope="col" class="{}">{}{}</th>"#, class(column), column.title, unit)
    };
    let row = |index: usize| {
        let cell = |column: &Column| {
            let text = crate::text::shorten(&column.cells[index], 400);
            let classes = format!("{} {}", class(column), column.tone(index).class());
            html!(r#"<td class="{}">{}</td>"#, classes.trim(), text)
        };
        let cells: Html = columns.iter().map(cell).collect();
        html!("<tr class=\"{}\">{}</tr>\n", class_of(index), cells)
    };
    html!(
        "<div class=\"grid\"><table><thead><tr>{}</tr></thead><tbody>\n{}</tbody></table></div>\n",
        Html::from_iter(columns.iter().map(title)),
        Html::from_iter((0..columns.first().map_or(0, |column| column.cells.len())).map(row)),
    )
}
