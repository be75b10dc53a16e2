//! Proposals for cells with a separator under a header, and for matrices.

use itertools::Itertools;

use super::names::{Names, Title};
use super::{MOST_METRICS, Proposal, ProposedMetric, Repeats, SampleLine, literal, telling};
use crate::table::extract::{field_name, split_cells};
use crate::table::number::{self, Number};

fn is_number(cell: &str) -> bool {
    matches!(number::read(cell, None), Number::Whole(_) | Number::Real(_))
}

/// For each separator, the first header that has rows under it.
pub fn delimited(log: &[SampleLine], names: &Names) -> Vec<Proposal> {
    let first_with = |separator: &str| {
        let split: Vec<_> =
            log.iter().map(|line| split_cells(line.text, Some(separator)).all).collect();
        let cells: Vec<Vec<&str>> =
            split.iter().map(|line| line.iter().map(|cell| &**cell).collect()).collect();
        let is_row = |at: usize, header: usize| {
            cells[at].len() == cells[header].len() && cells[at].iter().any(|cell| is_number(cell))
        };
        let header = (0..log.len()).find(|&at| {
            let titles = cells[at].iter().filter(|cell| cell.contains(char::is_alphabetic));
            titles.count() > 1
                && !cells[at].iter().any(|cell| is_number(cell) || cell.contains('='))
                && (at + 1..log.len()).take(2).any(|next| is_row(next, at))
        })?;
        let rows: Vec<usize> = (header + 1..log.len()).filter(|at| is_row(*at, header)).collect();
        let column = |index| rows.iter().map(|row| cells[*row][index]).collect();
        let columns: Vec<Vec<&str>> = (0..cells[header].len()).map(column).collect();
        let lines = rows.iter().map(|row| log[*row].number).collect();
        Some(Proposal { lines, ..under_header(&cells[header], &columns, separator, names) })
    };
    [",", "\t", "|", "│", ";"].into_iter().filter_map(first_with).collect()
}

fn under_header(
    titles: &[&str],
    columns: &[Vec<&str>],
    separator: &str,
    names: &Names,
) -> Proposal {
    let (mut proposal, rows) = (Proposal::default(), columns[0].len());
    let fields: Vec<String> = titles.iter().map(|title| field_name(title)).collect();
    let is_usable =
        |at: &usize| names.allows(&fields[*at]) && !fields[..*at].contains(&fields[*at]);
    let weight = |at: usize| Title::parse(titles[at]).weight(&columns[at]);
    let (mut results, mut others): (Vec<usize>, Vec<usize>) =
        (0..fields.len()).filter(is_usable).partition(|at| weight(*at) >= 1.0);
    if results.is_empty() {
        let last = others.iter().rposition(|at| weight(*at) > 0.0);
        results.extend(last.map(|last| others.remove(last)));
    }
    results.sort_by(|a, b| weight(*b).total_cmp(&weight(*a)));
    results.truncate(MOST_METRICS);
    results.sort_unstable();
    for at in results {
        proposal.score += 2.0 * weight(at) * (rows as f64).sqrt();
        let (name, title) = (fields[at].clone(), Title::parse(titles[at]));
        proposal.metrics.push(ProposedMetric { name, title, value: None });
    }

    let cells: Vec<&[&str]> = others.iter().map(|at| &columns[*at][..]).collect();
    let (mut keys, is_unique) = telling(&cells, rows);
    if rows == 1 {
        // One row cannot show what varies, and sizes are the best guess.
        let is_size = |at: &usize| cells[*at][0].parse::<u64>().is_ok_and(|size| size > 1);
        keys = (0..cells.len()).filter(is_size).take(3).collect();
    }
    proposal.keys = keys.into_iter().map(|at| fields[others[at]].clone()).collect();
    proposal.repeats = Repeats::unless(is_unique);
    let marks = titles.iter().map(|title| literal(title)).filter(|it| !it.is_empty()).collect_vec();
    let last_two = marks[marks.len() - 2..].join(r"\W+");
    let separator = toml::Value::from(separator).to_string();
    proposal.layout = format!("{{ header = '{last_two}', separator = {separator} }}");
    proposal
}

/// A matrix whose columns are sizes, as in `type  16 bytes  64 bytes`.
pub fn sizes_across(log: &[SampleLine], names: &Names) -> Option<Proposal> {
    let is_size =
        |pair: &[&str]| matches!(pair, [size, "bytes" | "B"] if size.parse::<u64>().is_ok());
    let (at, corner, count) = log.iter().enumerate().find_map(|(at, line)| {
        let words: Vec<&str> = line.text.split_whitespace().collect();
        let (corner, sizes) = words.split_first()?;
        let is_header =
            !sizes.is_empty() && sizes.chunks(2).all(is_size) && line.text.contains("  ");
        is_header.then_some((at, *corner, sizes.len() / 2))
    })?;
    let is_row = |line: &&SampleLine| {
        let cells: Vec<&str> = line.text.split_whitespace().rev().collect();
        cells.len() > count
            && cells[..count].iter().all(|cell| is_number(cell.trim_end_matches('k')))
    };
    let lines: Vec<usize> = log[at + 1..].iter().take_while(is_row).map(|row| row.number).collect();
    let above = log[at.saturating_sub(1)].text;
    let unit = if above.contains("bytes per second") {
        Some("B/s".to_owned())
    } else {
        Title::parse(above).unit
    };
    let mut names = names.clone();
    let key = names.give(&Title::parse(corner), "name");
    let title = Title { unit, ..Title::default() };
    let name = names.give(&title, "figure");
    let proposal = Proposal {
        score: 20.0 * (lines.len() * count) as f64,
        layout: format!(r"{{ matrix = '^\s*{}\s+\d+ ' }}", literal(corner)),
        fields: vec![
            (key.clone(), "row".into()),
            ("bytes".into(), "column | split | first | int".into()),
        ],
        keys: vec![key, "bytes".to_owned()],
        metrics: vec![ProposedMetric { name, title, value: Some("value".to_owned()) }],
        lines,
        ..Proposal::default()
    };
    (!proposal.lines.is_empty()).then_some(proposal)
}

/// All matrices whose columns are numbered from 0, as the first one's are.
pub fn matrix(log: &[SampleLine]) -> Option<Proposal> {
    let labels_in = |line: &SampleLine| {
        let cells: Vec<&str> = line.text.split_whitespace().collect();
        let first = cells.iter().take(2).position(|cell| cell.ends_with('0'))?;
        let stem = cells[first].strip_suffix('0')?;
        let mut labels = cells[first..].iter().enumerate();
        let is_counted = labels.all(|(index, label)| *label == format!("{stem}{index}"));
        let count = cells.len() - first;
        let start = cells.iter().take(first + 2).map(|cell| literal(cell)).join(r"\s+");
        (is_counted && count > 1).then(|| (count, format!(r"^\s*{start}\b")))
    };
    let (mut proposal, mut titles, mut first) = (Proposal::default(), Vec::new(), None);
    for (at, header) in log.iter().enumerate() {
        let Some((count, pattern)) = labels_in(header) else { continue };
        let is_row = |line: &&SampleLine| {
            let cells: Vec<&str> = line.text.split_whitespace().skip(1).collect();
            cells.len() == count
                && cells.iter().all(|cell| number::read(cell, None) != Number::Text)
        };
        let rows: Vec<usize> =
            log[at + 1..].iter().take_while(is_row).map(|row| row.number).collect();
        if !rows.is_empty() && *first.get_or_insert_with(|| pattern.clone()) == pattern {
            proposal.score += 5.0 * (rows.len() * count) as f64;
            proposal.lines.extend(rows);
            let mut above = log[..at].iter().rev().map(|line| line.text.trim());
            titles.push(above.find(|text| !text.is_empty()).unwrap_or_default());
        }
    }
    proposal.layout = format!("{{ matrix = '{}' }}", first?);
    let is_in_all = |word: &&str| titles.iter().all(|title| title.contains(word));
    match titles[0].split_whitespace().filter(is_in_all).max_by_key(|word| word.len()) {
        Some(word) if titles.len() > 1 && titles.iter().all_unique() => {
            proposal.carry.push(format!("^(?<title>.*{}.*)", literal(word)));
            proposal.keys.push("title".to_owned());
        }
        _ => proposal.repeats = Repeats::unless(titles.len() == 1),
    }
    proposal.keys.extend(["row", "column"].map(String::from));
    let unit = titles.iter().map(|title| Title::parse(title).unit).all_equal_value().ok().flatten();
    if unit.as_ref().is_some_and(|unit| titles[0].contains(&format!("({unit})"))) {
        proposal.carry.push(r"\((?<value_unit>[^\s()]+/s|[num]?s)\)".to_owned());
    }
    let title = Title { unit, ..Title::default() };
    proposal.metrics.push(ProposedMetric { name: "value".to_owned(), title, value: None });
    Some(proposal)
}
