//! Proposals by regex: a table of the lines that share a form.

use indexmap::IndexMap;

use super::columns::{Columns, TokenColumn, matching};
use super::names::{Names, has_decimal_comma};
use super::tokens::{Token, TokenKind};
use super::{MOST_METRICS, Proposal, ProposedMetric, Repeats, SampleLine, progress, telling};
use crate::model::Better;
use crate::table::units;

/// How many of the likeliest forms get a pattern, each of which is tried on the whole log.
const MOST_FORMS: usize = 48;

pub fn proposals<'a>(log: &'a [SampleLine<'a>], names: &Names) -> Vec<Proposal> {
    let forms = group_by_form(log).into_iter().map(|lines| Columns::new(lines, log));
    let mut ranked: Vec<Columns> = forms.filter(|form| score(form) > 0.0).collect();
    ranked.sort_by(|a, b| score(b).total_cmp(&score(a)));
    ranked.into_iter().take(MOST_FORMS).map(|form| table(form, log, names.clone())).collect()
}

/// The log's lines, in groups that have the same kinds of token in the same order.
fn group_by_form<'a>(log: &'a [SampleLine<'a>]) -> Vec<Vec<&'a SampleLine<'a>>> {
    let kind = |token: &Token<'a>| match token.kind {
        TokenKind::Number => "0",
        TokenKind::Word => "a",
        _ => {
            let mut kinds = ["s", "B", "B/s", "FLOPS"].into_iter();
            kinds.find(|like| units::factor(token.text, like).is_some()).unwrap_or(token.text)
        }
    };
    let mut forms: IndexMap<Vec<&str>, Vec<&SampleLine>> = IndexMap::new();
    for line in log.iter().filter(|line| !line.tokens.is_empty()) {
        let mut form: Vec<&str> = line.tokens.iter().map(kind).collect();
        // `min: 3` and `events: 9` are two things, but `Copy: 3 GB/s` and `Add: 9 GB/s` are one.
        let is_rate = |token: &Token| units::direction(token.text) == Some(Better::Higher);
        if matches!(form.as_slice(), ["a", ":", "0", rest @ ..] if rest.len() < 3 && rest.first() != Some(&"0"))
            && !line.tokens.iter().any(is_rate)
        {
            form[0] = line.tokens[0].text;
        }
        // In `a=1 b=2`, the names are part of the form.
        for (index, pair) in line.tokens.windows(2).enumerate() {
            if pair[0].kind == TokenKind::Word && pair[1].text == "=" {
                form[index] = pair[0].text;
            }
        }
        forms.entry(form).or_default().push(line);
    }
    forms.into_values().collect()
}

fn score(form: &Columns) -> f64 {
    let weights = measured(form).into_iter().map(|index| form.all[index].weight());
    let header = if form.has_header { 1.5 } else { 1.0 };
    weights.sum::<f64>() * (form.lines.len() as f64).sqrt() * header
}

/// The columns that look like results, or else the last of the likeliest.
fn measured(form: &Columns) -> Vec<usize> {
    let weights: Vec<f64> = form.all.iter().map(TokenColumn::weight).collect();
    let sure = (0..weights.len()).filter(|index| weights[*index] >= 1.0).take(MOST_METRICS);
    let sure: Vec<usize> = sure.collect();
    let likeliest = (0..weights.len()).max_by(|a, b| weights[*a].total_cmp(&weights[*b]));
    if sure.is_empty() {
        likeliest.filter(|at| weights[*at] > 0.0).into_iter().collect()
    } else {
        sure
    }
}

/// Captures the form's results, and the units that a program may change from run to run.
fn take_metrics(form: &mut Columns, names: &mut Names, proposal: &mut Proposal) {
    for index in measured(form) {
        let (earlier, rest) = form.all.split_at_mut(index);
        let (column, rest) = rest.split_first_mut().expect("the column exists");
        let name = names.give(&column.title, "value");
        let field = format!("{name}_unit");
        let in_label = earlier.iter_mut().rfind(|it| it.is_unit && it.kind == TokenKind::Word);
        match (
            rest.first_mut().filter(|next| next.kind == TokenKind::Unit),
            in_label,
            &column.title.around_unit,
        ) {
            (Some(unit), ..) if unit.cells[0] == "%" => {}
            (Some(unit), ..) => unit.field = Some(field),
            (_, Some(unit), _) if column.title.unit.as_deref() == Some(unit.cells[0]) => {
                match &unit.field {
                    Some(captured) => proposal.fields.push((field, captured.clone())),
                    None => unit.field = Some(field),
                }
            }
            (.., Some((before, after))) => {
                proposal.carry.push(format!(r"{before}(?<{field}>\S+){after}"))
            }
            _ => {}
        }
        proposal.has_commas |= column.cells.iter().any(|cell| cell.contains(','));
        proposal.has_decimal_comma |= column.cells.iter().any(|cell| has_decimal_comma(cell));
        column.field = Some(name.clone());
        proposal.metrics.push(ProposedMetric { name, title: column.title.clone(), value: None });
    }
}

/// Captures the words, and the whole numbers before the results, that name the rows.
fn take_keys(form: &mut Columns, names: &mut Names, proposal: &mut Proposal) {
    let first_result = form.all.iter().position(|column| column.field.is_some() && !column.is_unit);
    let can_be_key = |index: &usize| {
        let column = &form.all[*index];
        let is_name = form.all.get(index + 1).is_some_and(|next| next.cells[0] == "=");
        let is_setting = column.is_whole() && Some(*index) < first_result;
        !column.is_unit && !is_name && (column.kind == TokenKind::Word || is_setting)
    };
    let candidates: Vec<usize> = (0..form.all.len()).filter(can_be_key).collect();
    let cells: Vec<&[&str]> = candidates.iter().map(|index| &form.all[*index].cells[..]).collect();
    let (needed, is_unique) = telling(&cells, form.lines.len());
    proposal.repeats = Repeats::unless(is_unique);
    for (position, index) in candidates.into_iter().enumerate() {
        let column = &mut form.all[index];
        let is_word = column.kind == TokenKind::Word;
        let is_telling = match form.lines.as_slice() {
            // One line cannot show what varies.
            [line] => form.has_header || column.is_labelled && line.text.contains('='),
            _ => column.varies && (column.is_labelled || is_word),
        };
        if needed.contains(&position) || is_telling {
            let name = names.give(&column.title, if is_word { "name" } else { "n" });
            if column.title.unit.as_deref() == Some("B") {
                proposal.byte_keys.push(name.clone());
            }
            column.field = Some(name.clone());
            proposal.keys.push(name);
        }
    }
}

fn table(mut form: Columns, log: &[SampleLine], mut names: Names) -> Proposal {
    let lines: Vec<usize> = form.lines.iter().map(|line| line.number).collect();
    let is_progress =
        form.lines.iter().all(|line| line.is_progress) || progress::counts_up(&form.lines);
    let mut proposal = Proposal { score: score(&form), lines, is_progress, ..Proposal::default() };
    take_metrics(&mut form, &mut names, &mut proposal);
    take_keys(&mut form, &mut names, &mut proposal);
    let pattern = form.pattern(log);
    if matching(&pattern, log).any(|line| line.is_overwritten) {
        proposal.repeats = Repeats::Updates;
    }
    proposal.layout = format!("'{pattern}'");
    proposal
}
