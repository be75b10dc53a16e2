//! Proposals by regex: a table of the lines that share a form, and one row of those that stand alone.

use indexmap::IndexMap;
use itertools::Itertools;

use super::columns::{Form, TokenColumn};
use super::names::{Names, has_decimal_comma};
use super::tokens::{Token, TokenKind};
use super::{
    MOST_METRICS, Proposal, ProposedMetric, Repeats, SampleLine, distinct, progress, telling,
};
use crate::model::Better;
use crate::table::units;

/// How many of the likeliest forms get a pattern, each of which is tried on the whole log.
const MOST_FORMS: usize = 24;

pub fn proposals<'a>(log: &'a [SampleLine<'a>], names: &Names) -> Vec<Proposal> {
    let forms = group_by_form(log);
    let mut ranked = forms.iter().map(|lines| Form::new(lines.clone(), log)).collect_vec();
    ranked.retain(|form| score(form) > 0.0);
    ranked.sort_by(|a, b| score(b).total_cmp(&score(a)));
    let (mut tables, mut alone): (Vec<_>, Vec<_>) =
        ranked.into_iter().partition(|form| form.lines.len() > 1);
    tables.truncate(MOST_FORMS);
    alone.truncate(MOST_FORMS);

    let each_alone = alone.iter().map(|form| vec![form.clone()]).collect_vec();
    alone.retain(|form| !form.lines[0].is_progress);
    let tables = tables.into_iter().map(|form| table(form, &forms, log, names.clone()));
    let rows =
        [alone].into_iter().chain(each_alone).map(|forms| one_row(forms, log, names.clone()));
    tables.chain(rows.flatten()).collect()
}

/// Whether the pattern also matches a line that was drawn over.
fn has_updates(pattern: &str, log: &[SampleLine]) -> bool {
    let Ok(regex) = regex::Regex::new(pattern) else { return false };
    log.iter().any(|line| line.is_overwritten && regex.is_match(line.text))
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

fn score(form: &Form) -> f64 {
    let weights = measured(form).into_iter().map(|index| form.all[index].weight());
    // Prose in which several words vary is different sentences that happen to have one form.
    let varying = form.all.iter().filter(|column| column.kind == TokenKind::Word && column.varies);
    let doubt = varying.filter(|column| !column.is_labelled).count().saturating_sub(3) + 1;
    let header = if form.has_header { 1.5 } else { 1.0 };
    weights.sum::<f64>() * (form.lines.len() as f64).sqrt() * header / doubt as f64
}

/// The columns that look like results, or else the last of the likeliest.
fn measured(form: &Form) -> Vec<usize> {
    let weights: Vec<f64> = form.all.iter().map(TokenColumn::weight).collect();
    let sure = weights.iter().positions(|weight| *weight >= 1.0).take(MOST_METRICS).collect_vec();
    let likeliest = weights.iter().position_max_by(|a, b| a.total_cmp(b));
    if sure.is_empty() { Vec::from_iter(likeliest.filter(|at| weights[*at] > 0.0)) } else { sure }
}

/// Captures the form's results, and the units that a program may change from run to run.
fn take_metrics(form: &mut Form, names: &mut Names, proposal: &mut Proposal) {
    for index in measured(form) {
        let (earlier, rest) = form.all.split_at_mut(index);
        let (column, rest) = rest.split_first_mut().expect("the column exists");
        let name = names.give(&column.title, "value");
        let field = format!("{name}_unit");
        let in_label = earlier.iter_mut().rfind(|it| it.is_unit && it.kind == TokenKind::Word);
        let after = rest.first_mut().filter(|next| next.kind == TokenKind::Unit);
        match (after, in_label, &column.title.around_unit) {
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

fn take_key(column: &mut TokenColumn, names: &mut Names, proposal: &mut Proposal) {
    let name = names.give(&column.title, if column.kind == TokenKind::Word { "name" } else { "n" });
    column.field = Some(name.clone());
    proposal.byte_keys.extend((column.title.unit.as_deref() == Some("B")).then(|| name.clone()));
    proposal.keys.push(name);
}

fn can_be_key(column: &TokenColumn) -> bool {
    column.field.is_none()
        && !column.is_unit
        && (column.kind == TokenKind::Word || column.is_whole() && column.weight() < 1.0)
}

/// The columns that name rows: words, and whole numbers that come before the results.
fn key_columns(form: &Form) -> Vec<usize> {
    let first_result = form.all.iter().position(|column| column.field.is_some() && !column.is_unit);
    let is_key = |index: &usize| {
        let column = &form.all[*index];
        let is_name = form.all.get(index + 1).is_some_and(|next| next.cells[0] == "=");
        can_be_key(column)
            && !is_name
            && (column.kind == TokenKind::Word || Some(*index) < first_result)
    };
    (0..form.all.len()).filter(is_key).collect()
}

fn table<'a>(
    mut form: Form<'a>,
    forms: &[Vec<&'a SampleLine<'a>>],
    log: &[SampleLine],
    mut names: Names,
) -> Proposal {
    let lines: Vec<usize> = form.lines.iter().map(|line| line.number).collect();
    let is_progress =
        form.lines.iter().all(|line| line.is_progress) || progress::counts_up(&form.lines);
    let mut proposal = Proposal { score: score(&form), lines, is_progress, ..Proposal::default() };
    take_metrics(&mut form, &mut names, &mut proposal);

    let candidates = key_columns(&form);
    let cells: Vec<&[&str]> = candidates.iter().map(|index| &form.all[*index].cells[..]).collect();
    let (needed, is_unique) = telling(&cells, form.lines.len());
    let section = (!is_unique).then(|| find_section(&form, &cells, forms, log)).flatten();
    proposal.repeats = Repeats::unless(is_unique || section.is_some());
    if let Some(mut section) = section {
        let is_key =
            |column: &TokenColumn| (column.varies || column.is_labelled) && can_be_key(column);
        for column in section.all.iter_mut().filter(|column| is_key(column)) {
            take_key(column, &mut names, &mut proposal);
        }
        proposal.carry.push(section.pattern(log).unwrap_or_else(|strict| strict));
    }
    for (position, index) in candidates.into_iter().enumerate() {
        let column = &mut form.all[index];
        let is_telling = column.varies && (column.is_labelled || column.kind == TokenKind::Word);
        if needed.contains(&position) || is_telling {
            take_key(column, &mut names, &mut proposal);
        }
    }
    let pattern = form.pattern(log).unwrap_or_else(|strict| strict);
    if has_updates(&pattern, log) {
        proposal.repeats = Repeats::Updates;
    }
    proposal.layout = format!("'{pattern}'");
    proposal
}

/// Lines of another form that stand between the rows, and tell apart those that `keys` do not.
fn find_section<'a>(
    rows: &Form,
    keys: &[&[&'a str]],
    forms: &[Vec<&'a SampleLine<'a>>],
    log: &[SampleLine],
) -> Option<Form<'a>> {
    let is_possible = |lines: &&Vec<&SampleLine>| {
        (2..=2 * rows.lines.len()).contains(&lines.len()) && lines[0].number < rows.lines[0].number
    };
    let tells_apart = |section: &Form<'a>| {
        let latest =
            |row: &&SampleLine| section.lines.partition_point(|line| line.number < row.number) - 1;
        let carried = section.all.iter().filter(|column| column.varies && can_be_key(column));
        let carried: Vec<Vec<&str>> = carried
            .map(|column| rows.lines.iter().map(|row| column.cells[latest(row)]).collect())
            .collect();
        let all: Vec<&[&str]> =
            carried.iter().map(Vec::as_slice).chain(keys.iter().copied()).collect();
        distinct(&all) == rows.lines.len()
    };
    let sections = forms.iter().filter(is_possible).map(|lines| Form::new(lines.clone(), log));
    sections.filter(tells_apart).max_by_key(|section| section.lines[0].number)
}

/// One row of several lines, the likeliest first: the last in the log gives it, and the others are
/// carried to that one.
fn one_row(mut forms: Vec<Form>, log: &[SampleLine], mut names: Names) -> Option<Proposal> {
    let best = forms.iter().flat_map(|form| &form.all).map(TokenColumn::weight).reduce(f64::max)?;
    let is_notable = |column: &TokenColumn| column.weight() >= best.min(1.0);
    // A bare number is not told from others by a pattern, so it serves only alone.
    let is_named = |form: &Form| form.all.iter().any(|column| column.kind != TokenKind::Number);
    let is_alone = forms.len() == 1;
    forms.retain(|form| form.all.iter().any(is_notable) && (is_alone || is_named(form)));
    let mut metrics = 0;
    forms.retain(|form| {
        // The likeliest line is joined by those that hold one clear figure.
        let numbers = form.all.iter().filter(|column| column.kind == TokenKind::Number).count();
        let is_pair = numbers == 1 && form.all.iter().any(|column| column.is_labelled);
        let is_clear = measured(form).len() == 1 && (is_pair || score(form) > 2.0);
        let joins = metrics == 0 || is_clear && metrics < MOST_METRICS;
        metrics += if joins { measured(form).len() } else { 0 };
        joins
    });
    forms.sort_by_key(|form| form.lines[0].number);

    let (mut proposal, count) = (Proposal::default(), forms.len());
    for mut form in forms {
        let without_it = proposal.clone();
        take_metrics(&mut form, &mut names, &mut proposal);
        let is_listed = form.has_header || !is_named(&form);
        for index in key_columns(&form).into_iter().filter(|_| count == 1) {
            let column = &mut form.all[index];
            if is_listed || column.is_labelled && form.lines[0].text.contains('=') {
                take_key(column, &mut names, &mut proposal);
            }
        }
        let Ok(pattern) = form.pattern(log) else {
            proposal = without_it;
            continue;
        };
        // Each further line adds little, so that many stray figures do not outweigh a table.
        proposal.score = proposal.score.max(score(&form)) + 0.2 * score(&form).min(proposal.score);
        proposal.lines.push(form.lines[0].number);
        proposal.is_progress = form.lines[0].is_progress;
        proposal.repeats =
            if has_updates(&pattern, log) { Repeats::Updates } else { Repeats::None };
        proposal.carry.push(pattern);
    }
    proposal.layout = format!("'{}'", proposal.carry.pop()?);
    Some(proposal)
}
