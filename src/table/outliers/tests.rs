use statrs::distribution::{ContinuousCDF, Normal};

use super::*;
use crate::table::{Heading, Key, Spec};

/// A table of a metric for which higher is better, from each row's host, size and value.
fn table(key: &str, rows: impl IntoIterator<Item = (String, i64, f64)>) -> Table {
    let better = Some(Better::Higher);
    let heading = Heading {
        recipe: "r".into(),
        step: "t".into(),
        keys: [key, "size"].map(|name| Key { name: name.into(), unit: None }).into(),
        zipped: Vec::new(),
        metrics: vec![Metric { name: "v".into(), unit: None, better, stats: Vec::new() }],
    };
    let (from, points, gates, note) = Default::default();
    let mut table = Table::of_samples(
        &Spec { heading, from, points, gates, note, gpus: None, duration_s: None },
        &[],
    );
    table.rows.extend(rows.into_iter().map(|(host, size, value)| Row {
        keys: vec![Cell::Text(host.into()), Cell::Whole(size)],
        values: vec![vec![value]],
        samples: 1,
        status: "ok".into(),
        references: vec![None],
    }));
    table
}

fn of_hosts(values: &[f64]) -> Table {
    table(HOST, values.iter().enumerate().map(|(host, value)| (format!("n{host}"), 1, *value)))
}

fn of_pairs(hosts: usize, value: impl Fn(usize, usize) -> f64) -> Table {
    let pairs = (0..hosts).flat_map(|a| (a + 1..hosts).map(move |b| (a, b)));
    table(HOSTS, pairs.map(|(a, b)| (format!("n{a},n{b}"), 1, value(a, b))))
}

fn named(table: &Table, within: Option<f64>) -> Vec<String> {
    find(table, within).0.into_iter().map(|outlier| outlier.host).collect()
}

/// Normal noise that is the same on every run.
fn noise(seed: impl std::fmt::Debug) -> f64 {
    let bits = u32::from_str_radix(&crate::text::digest(format!("{seed:?}"))[..8], 16).unwrap();
    Normal::standard().inverse_cdf((f64::from(bits) + 0.5) / 2f64.powi(32))
}

#[test]
fn among_a_thousand_noisy_hosts_only_the_slow_one_is_named() {
    for (seed, scatter, slow) in [(0, 0.01, 0.9), (1, 0.01, 0.9), (2, 0.04, 0.7)] {
        let rows = (0..1000).flat_map(|host| (0..31).map(move |size| (host, size)));
        let rows = rows.map(|(host, size)| {
            let value = 100.0 * (1.0 + scatter * noise((seed, host, size)));
            (format!("n{host}"), size, if host == 617 { value * slow } else { value })
        });
        assert_eq!(named(&table(HOST, rows), None), ["n617"]);
    }
}

#[test]
fn a_limit_of_the_users_holds_however_noisy_the_figure() {
    let noisy = of_hosts(&[100.0, 104.0, 96.0, 108.0, 92.0, 100.0, 90.0]);
    assert!(named(&noisy, None).is_empty());
    assert_eq!(named(&noisy, Some(0.05)), ["n6", "n4"]);
    assert_eq!(named(&noisy, Some(0.08)), ["n6"]);
}

#[test]
fn of_two_hosts_the_worse_is_held_against_the_better() {
    let (outliers, judged) = find(&of_hosts(&[100.0, 92.0]), None);
    assert_eq!(outliers[0].detail, "v at size=1 is 92.00, 8% worse than its peers' 100.0");
    assert_eq!((outliers.len(), judged), (1, 2));
    assert!(named(&of_hosts(&[100.0, 100.0, 150.0]), None).is_empty());
}

#[test]
fn a_host_that_lacks_rows_is_named() {
    let rows = [("a", 1), ("a", 2), ("b", 1), ("b", 2), ("c", 1)];
    let table = table(HOST, rows.map(|(host, size)| (host.to_owned(), size, 1.0)));
    assert_eq!(named(&table, None), ["c"]);
    assert_eq!(find(&table, None).0[0].detail, "it lacks 1 row that most have, such as size=2");
}

#[test]
fn the_host_common_to_slow_pairs_is_named_in_a_fleet_of_any_size() {
    for hosts in 3..12 {
        for bad in 0..hosts {
            let value = |a, b| (if a == bad || b == bad { 80.0 } else { 100.0 }) + noise((a, b));
            assert_eq!(named(&of_pairs(hosts, value), None), [format!("n{bad}")], "{hosts} hosts");
        }
    }
}

#[test]
fn two_bad_hosts_and_a_bad_link_are_told_apart() {
    let value = |a, b| match (a, b) {
        (1, _) | (_, 1) => 50.0,
        (5, _) | (_, 5) => 60.0,
        (2, 3) => 70.0,
        _ => 100.0,
    };
    assert_eq!(named(&of_pairs(10, value), None), ["n1", "n5", "n2,n3"]);
}

#[test]
fn bad_hosts_are_named_though_they_are_in_most_pairs() {
    for (hosts, bad) in [(4, 2), (6, 2), (10, 4), (32, 12)] {
        let value = |a, b| (if a < bad { 50.0 } else { 100.0 }) + noise((a, b));
        for within in [None, Some(0.1)] {
            let mut found = named(&of_pairs(hosts, value), within);
            found.sort_by_key(|name| name[1..].parse::<usize>().ok());
            assert_eq!(found, Vec::from_iter((0..bad).map(|host| format!("n{host}"))));
        }
    }
}

#[test]
fn a_host_far_ahead_of_the_rest_is_warned_of() {
    let warning = far_ahead(&of_hosts(&[10.0, 10.0, 10.0, 100.0])).unwrap();
    assert!(warning.starts_with("host=n3 size=1: v is 900% better"), "{warning}");
    assert_eq!(far_ahead(&of_hosts(&[100.0, 101.0, 110.0, 50.0])), None);
}
