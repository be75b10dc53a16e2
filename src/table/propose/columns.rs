//! Lines of one form, seen as columns: what each is called, and the pattern that captures some.

use itertools::Itertools;
use regex::Regex;

use super::names::{Title, is_unit};
use super::tokens::{Token, TokenKind};
use super::{SampleLine, literal, with_any_units};
use crate::table::extract::field_name;
use crate::table::pattern::regex;
use crate::table::units;

/// How far above its first row a header may stand.
const HEADER_REACH: usize = 6;

#[derive(Clone)]
pub struct TokenColumn<'a> {
    pub kind: TokenKind,
    pub cells: Vec<&'a str>,
    pub title: Title,
    /// It is written as `name=value` or `name: value`.
    pub is_labelled: bool,
    pub varies: bool,
    /// Its group's name, if the pattern captures it.
    pub field: Option<String>,
    /// It is a unit: after a number, or in brackets in a label, as in `lat (usec):`.
    pub is_unit: bool,
}

impl TokenColumn<'_> {
    pub fn weight(&self) -> f64 {
        if self.kind == TokenKind::Number { self.title.weight(&self.cells) } else { 0.0 }
    }

    pub fn is_whole(&self) -> bool {
        self.kind == TokenKind::Number && self.cells.iter().all(|cell| cell.parse::<i64>().is_ok())
    }
}

/// How much a pattern asks of the numbers and units in a line.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Strictness {
    Loose,
    /// A unit must be of the same kind: a time, or a rate.
    Units,
    /// And a number must be written in digits.
    Numbers,
}

#[derive(Clone)]
pub struct Form<'a> {
    pub lines: Vec<&'a SampleLine<'a>>,
    pub all: Vec<TokenColumn<'a>>,
    pub has_header: bool,
}

impl<'a> Form<'a> {
    pub fn new(lines: Vec<&'a SampleLine<'a>>, log: &[SampleLine]) -> Form<'a> {
        let (first, mut all, mut label_start) = (lines[0], Vec::<TokenColumn>::new(), 0);
        let header = find_header(first, log, if lines.len() > 2 { HEADER_REACH } else { 3 });
        let mut titles = header.iter().flatten();
        for (index, token) in first.tokens.iter().enumerate() {
            let cells: Vec<&str> = lines.iter().map(|line| line.tokens[index].text).collect();
            let varies = !cells.iter().all_equal();
            let before = first.text[label_start..token.start].trim_end();
            let is_labelled =
                before.ends_with([':', '=']) && before.len() > 1 && token.kind != TokenKind::Sign;
            let above = is_cell(token).then(|| titles.next()).flatten().filter(|_| !is_labelled);
            let unit = first.tokens.get(index + 1).filter(|next| next.kind == TokenKind::Unit);
            let mut title = match (above, rate_in(&first.text[token.end()..])) {
                (Some(title), _) => title.clone(),
                (_, Some(rate)) => Title::parse(rate),
                // A bare word before a name, or before a figure with a unit, is seldom its title.
                _ if !is_labelled && (unit.is_some() || token.kind == TokenKind::Word) => {
                    Title::default()
                }
                _ => Title::parse(label_in(before)),
            };
            let in_label =
                all.iter().rfind(|column| column.is_unit && column.kind == TokenKind::Word);
            if let Some(column) =
                in_label.filter(|_| is_labelled && token.kind == TokenKind::Number)
            {
                title.unit.get_or_insert(column.cells[0].to_owned());
            }
            if let Some(unit) = unit {
                title.around_unit = None;
                // In `IOPS=41k`, what looked like the unit is the name.
                let named = title.unit.replace(unit.text.to_owned()).filter(|_| is_labelled);
                title.words +=
                    &field_name(&named.filter(|_| title.words.is_empty()).unwrap_or_default());
            }
            if varies || matches!(token.kind, TokenKind::Number | TokenKind::Unit) {
                label_start = token.end();
            }
            let is_in_brackets =
                before.ends_with(['(', '[']) && first.text[token.end()..].starts_with([')', ']']);
            let is_unit = token.kind == TokenKind::Unit
                || is_in_brackets && cells.iter().all(|cell| is_unit(cell));
            all.push(TokenColumn {
                kind: token.kind,
                cells,
                title,
                is_labelled,
                varies,
                field: None,
                is_unit,
            });
        }
        Form { lines, all, has_header: header.is_some() }
    }

    /// The shortest pattern that matches these lines and no other of the log, if there is one, and
    /// otherwise the strictest.
    pub fn pattern(&self, log: &[SampleLine]) -> Result<String, String> {
        let last = self.all.iter().rposition(|column| column.field.is_some()).unwrap_or(0);
        let next = self.all.get(last + 1);
        let is_held = next.is_some_and(|next| next.kind == TokenKind::Unit) || !self.is_apart(last);
        let short = last + 1 + usize::from(is_held);
        let fixed =
            || self.all[..short].iter().filter(|it| it.kind != TokenKind::Number && !it.varies);
        let has_words = fixed().next().is_some();
        let whole = |strictness| self.written(self.all.len(), strictness) + r"\s*$";
        let mut patterns = Vec::new();
        // With nothing but captures, a loose pattern would match any line of as many words.
        if fixed().any(|column| !column.is_unit) {
            patterns.push(self.written(short, Strictness::Loose));
        }
        if has_words {
            patterns.push(self.written(short, Strictness::Units));
        }
        if has_words || self.all.len() > 3 {
            patterns.push(whole(Strictness::Units));
        }
        patterns.push(whole(Strictness::Numbers));
        for allows_updates in [false, true] {
            let is_exact = |pattern: &&String| {
                let Ok(regex) = Regex::new(pattern) else { return false };
                let counted = log.iter().filter(|line| !(allows_updates && line.is_overwritten));
                let matched = counted.filter(|line| regex.is_match(line.text));
                matched.map(|line| line.number).eq(self.lines.iter().map(|line| line.number))
            };
            if let Some(pattern) = patterns.iter().find(is_exact) {
                return Ok(pattern.clone());
            }
        }
        Err(whole(Strictness::Numbers))
    }

    /// Whether white space or the end of the line always follows this column.
    fn is_apart(&self, index: usize) -> bool {
        self.lines.iter().all(|line| line.tokens.get(index + 1).is_none_or(|next| next.gap > 0))
    }

    fn written(&self, length: usize, strictness: Strictness) -> String {
        let is_strict = strictness == Strictness::Numbers;
        let mut pattern = "^".to_owned();
        for (index, column) in self.all[..length].iter().enumerate() {
            // A later log can have anything in a cell that is not captured, such as another name.
            if let Some(start) = self.free_cell_around(index) {
                pattern += if start == index { "[^|]*" } else { "" };
                continue;
            }
            let gaps = || self.lines.iter().map(|line| line.tokens[index].gap);
            let before = index.checked_sub(1).map(|index| self.all[index].kind);
            let is_padded =
                column.kind == TokenKind::Number && matches!(before, None | Some(TokenKind::Sign));
            pattern += match gaps().max() {
                Some(0) if index > 0 || !is_padded => "",
                _ if index == 0 || is_padded || gaps().any(|gap| gap == 0) => r"\s*",
                _ => r"\s+",
            };
            let is_apart = self.is_apart(index);
            let next = self.all.get(index + 1);
            let form = match column.kind {
                _ if column.is_unit && column.cells[0] != "%" => {
                    let is_spaced = is_apart && gaps().all(|gap| gap > 0);
                    unit_form(column.cells[0], is_spaced, strictness).to_owned()
                }
                TokenKind::Number if column.is_whole() && column.weight() < 1.0 => {
                    let is_signed = column.cells.iter().any(|cell| cell.starts_with('-'));
                    if is_signed { r"-?\d+" } else { r"\d+" }.to_owned()
                }
                TokenKind::Number if is_apart && !is_strict => r"\S+".to_owned(),
                // So that a figure that gains a letter, as `41k`, keeps its row.
                TokenKind::Number
                    if next.is_none_or(|next| next.kind == TokenKind::Sign)
                        && column.field.is_some() =>
                {
                    number_form(&column.cells).replacen("]*", "]*[kKMGT]?", 1)
                }
                TokenKind::Number => number_form(&column.cells),
                TokenKind::Word
                    if index == 0
                        && column.varies
                        && next.is_some_and(|next| next.cells[0] == ":")
                        && !is_strict =>
                {
                    r"\S.*?".to_owned()
                }
                _ if !column.varies && column.field.is_none() => literal(column.cells[0]),
                _ if column.cells.iter().any(|cell| cell.contains(' ')) => r"\S.*?".to_owned(),
                _ if is_apart => r"\S+".to_owned(),
                _ => r"\S+?".to_owned(),
            };
            pattern += &match &column.field {
                Some(name) => format!("(?<{name}>{form})"),
                None if form.contains('|')
                    && (column.kind == TokenKind::Number || column.is_unit) =>
                {
                    format!("(?:{form})")
                }
                None => form,
            };
        }
        pattern
    }

    /// The first column of the cell between two bars that has this one, if nothing in it is captured.
    fn free_cell_around(&self, index: usize) -> Option<usize> {
        let is_bar = |column: &TokenColumn| column.cells[0] == "|";
        let start = self.all[..=index].iter().rposition(is_bar)? + 1;
        let end = index + self.all[index..].iter().position(is_bar)?;
        let is_free = start <= index && self.all[start..end].iter().all(|it| it.field.is_none());
        is_free.then_some(start)
    }
}

/// A pattern for any unit that a program may print in the place of this one.
fn unit_form(unit: &str, is_apart: bool, strictness: Strictness) -> &'static str {
    if strictness == Strictness::Loose && is_apart {
        r"\S+"
    } else if unit.contains('/') {
        r"[^\s\d/]+/\w+"
    } else if units::factor(unit, "s").is_some() {
        r"(?:[pnum]?s|µs|μs|min|h)[a-z]*\b"
    } else {
        r"[A-Za-z]+\b"
    }
}

/// A pattern for numbers like these, and for the words that stand for missing ones among them.
fn number_form(cells: &[&str]) -> String {
    let has = |sign: &str| cells.iter().any(|cell| cell.contains(sign));
    let digits = if has(",") { r"\d[\d,.]*" } else { r"\d[\d.eE+-]*" };
    let digits = if has("-") { format!("-?{digits}") } else { digits.to_owned() };
    let words = cells.iter().filter(|cell| !cell.contains(|c: char| c.is_ascii_digit()));
    std::iter::once(&digits.as_str()).chain(words).unique().join("|")
}

/// The label at the end of `text`: up to four words before a `:` or `=`, or else one word.
fn label_in(text: &str) -> &str {
    let label = text.trim_end_matches([':', '=']).trim_end();
    // A comma in brackets, as in `lat (ms,95%)`, is part of the label.
    let bare = label.rfind('(').filter(|_| label.ends_with(')')).unwrap_or(label.len());
    let start = label[..bare].rmatch_indices([',', ';', '|', '│', ':']).next();
    let part = &label[start.map_or(0, |(at, sign)| at + sign.len())..];
    let words = if label.len() < text.len() && !part.contains('=') { 4 } else { 1 };
    part.rmatch_indices(' ').nth(words - 1).map_or(part, |(at, _)| &part[at..])
}

/// The `requests per second` with which `text` starts.
fn rate_in(text: &str) -> Option<&str> {
    let (what, _) = text.split_once(" per second")?;
    (!what.trim().contains(|c: char| !c.is_alphabetic()))
        .then(|| &text[..what.len() + " per second".len()])
}

fn is_cell(token: &Token) -> bool {
    matches!(token.kind, TokenKind::Number | TokenKind::Word)
}

/// A title for each number and word of `row`, from a line above it that has as many.
fn find_header(row: &SampleLine, log: &[SampleLine], reach: usize) -> Option<Vec<Title>> {
    let count = row.tokens.iter().filter(|token| is_cell(token)).count();
    let above = &log[(row.number - 1).saturating_sub(reach)..row.number - 1];
    let (position, cells) = above.iter().enumerate().rev().find_map(|(position, line)| {
        let ways = header_cells(line.text).into_iter();
        let is_title = |(_, cell): &(usize, &str)| {
            cell.contains(char::is_alphabetic)
                && !cell.starts_with('(')
                && !cell.contains([':', '=', '!'])
        };
        // The columns that name a row may have no title, if the header ends where the row does.
        let is_flush =
            line.text.starts_with("  ") && line.text.trim_end().len() == row.text.trim_end().len();
        let fits = |length: usize| length == count || is_flush && (2..count).contains(&length);
        let mut ways = ways.filter(|cells| fits(cells.len()) && cells.iter().all(is_title));
        Some((position, ways.next().filter(|_| count > 1)?))
    })?;
    let mut titles: Vec<Title> =
        cells.iter().map(|cell| title_in(above[position].text, cell)).collect();
    // A line of units can follow, each under the title that ends nearest to it.
    let below = above.get(position + 1).map_or("", |line| line.text);
    let [units, ..] = header_cells(below);
    for cell in units.iter().filter(|(_, unit)| unit.starts_with('(')) {
        let nearest = (0..cells.len()).min_by_key(|index| cells[*index].0.abs_diff(cell.0))?;
        if titles[nearest].unit.is_none() {
            let words = std::mem::take(&mut titles[nearest].words);
            titles[nearest] = Title { words, ..title_in(below, cell) };
        }
    }
    Some(std::iter::repeat_n(Title::default(), count - titles.len()).chain(titles).collect())
}

/// The title in a cell of `line` that ends at `end`.
fn title_in(line: &str, (end, cell): &(usize, &str)) -> Title {
    let mut title = Title::parse(cell);
    if title.words.is_empty() && !units::is_known(cell) && !cell.starts_with('(') {
        title.words = field_name(&cell.replace("/", " per "));
    }
    let Some(unit) = title.unit.as_deref().filter(|unit| units::is_known(unit)) else {
        return title;
    };
    let Some(start) = cell.rfind(unit).map(|start| end - cell.len() + start) else { return title };
    let (before, after) = (&line[..start], &line[start + unit.len()..]);
    if !before.trim().is_empty() && !before.ends_with(|c: char| c.is_alphanumeric() || c == '_') {
        let gap = if before.ends_with(' ') { r"\s+" } else { "" };
        let close = after.get(..1).filter(|sign| [")", "]"].contains(sign));
        title.around_unit = Some((
            format!(r"^\s*{}{gap}", with_any_units(before)),
            literal(close.unwrap_or_default()),
        ));
    }
    title
}

/// A header's cells, each with its end, in three ways: as words, as words with the brackets that
/// follow them, and as phrases.
fn header_cells(text: &str) -> [Vec<(usize, &str)>; 3] {
    static WAYS: std::sync::LazyLock<[Regex; 3]> = std::sync::LazyLock::new(|| {
        [r"[^\s|│]+", r"[^\s|│]+(?: ?\([^)]*\))?", r"[^\s|│]+(?: [^\s|│]+)*"].map(regex)
    });
    let start = text.len() - text.trim_start_matches(['#', ' ']).len();
    WAYS.each_ref().map(|way| {
        way.find_iter(&text[start..]).map(|cell| (start + cell.end(), cell.as_str())).collect()
    })
}
