use super::*;
use crate::analysis::peers::pairs;
use crate::analysis::random::{Random, rate};
use crate::model::{Better, Heading, Key, RowStatus};

/// A table of a metric for which higher is better, from each row's host, size and value.
pub fn table(role: KeyRole, rows: impl IntoIterator<Item = (String, i64, f64)>) -> Table {
    let heading = Heading {
        recipe: "r".into(),
        step: "t".into(),
        keys: ["host", "size"].map(|name| Key { name: name.into(), unit: None }).into(),
        metrics: vec![rate()],
        ..Heading::default()
    };
    let rows = rows.into_iter().map(|(host, size, value)| Row {
        values: vec![vec![value]],
        samples: 1,
        executions: 1,
        ..Row::new(&[Cell::Text(host.into()), Cell::Whole(size)], 1, RowStatus::Ok)
    });
    let (samples, gates, notes, warnings) = Default::default();
    let roles = vec![role, KeyRole::Plain];
    let rows = rows.collect();
    Table { heading, roles, has_chosen_groups: false, rows, samples, gates, notes, warnings }
}

fn hosts_at(values: &[f64]) -> Table {
    table(
        KeyRole::Host,
        values.iter().enumerate().map(|(host, value)| (format!("n{host}"), 1, *value)),
    )
}

fn pairs_at(hosts: usize, mut value: impl FnMut(usize, usize) -> f64) -> Table {
    let pairs = (0..hosts).flat_map(|a| (a + 1..hosts).map(move |b| (a, b)));
    table(KeyRole::Hosts, pairs.map(|(a, b)| (format!("n{a},n{b}"), 1, value(a, b))))
}

/// The numbers of the hosts that are named, in order.
fn named(table: &Table, within: Option<f64>) -> Vec<usize> {
    let tried = table.rows.iter().map(|row| HostGroup::from_cell(&row.keys[0])).collect();
    let findings = pairs::assign(among_hosts(table, within).behind, &tried);
    let mut hosts: Vec<usize> =
        findings.iter().map(|it| it.host.as_ref().unwrap()[1..].parse().unwrap()).collect();
    hosts.sort_unstable();
    hosts.dedup();
    hosts
}

/// A fleet with `rows` rows a host, in which the first `slow` hosts lose the fraction `loss`.
fn noisy_fleet(random: &mut Random, hosts: usize, rows: i64, slow: usize, loss: f64) -> Table {
    let mut all = Vec::new();
    for host in 0..hosts {
        let level = if host < slow { 100.0 * (1.0 - loss) } else { 100.0 };
        all.extend(
            (0..rows)
                .map(|size| (format!("n{host}"), size, level * (1.0 + 0.01 * random.normal()))),
        );
    }
    table(KeyRole::Host, all)
}

#[test]
fn a_slow_group_is_named_however_large_it_is() {
    let random = &mut Random(2);
    for (hosts, slow, loss, trials) in
        [(6, 3, 0.25, 500), (6, 4, 0.3, 500), (64, 48, 0.2, 100), (1000, 1, 0.1, 20)]
    {
        let is_right = |_: &usize| {
            named(&noisy_fleet(random, hosts, 1, slow, loss), None) == Vec::from_iter(0..slow)
        };
        let right = (0..trials).filter(is_right).count();
        assert!(right * 100 >= trials * 95, "{slow} of {hosts}: {right} of {trials}");
    }
}

#[test]
fn slow_hosts_need_not_agree_with_one_another() {
    let scattered = hosts_at(&[100.0, 100.5, 99.5, 100.0, 80.0, 60.0, 40.0, 20.0]);
    let three_levels = hosts_at(&[100.0, 100.2, 70.0, 70.1, 40.0, 40.0]);
    for within in [None, Some(0.05)] {
        assert_eq!(named(&scattered, within), [4, 5, 6, 7]);
        assert_eq!(named(&three_levels, within), [2, 3, 4, 5]);
    }
}

#[test]
fn a_rate_of_zero_is_named_unless_it_is_a_rounded_one() {
    for within in [None, Some(0.05)] {
        assert_eq!(named(&hosts_at(&[0.0, 0.0, 100.0]), within), [0, 1]);
        assert_eq!(named(&hosts_at(&[0.0, 0.0, 0.01]), within), [0; 0]);
    }
}

#[test]
fn hosts_with_other_gpus_are_no_peers() {
    let mut table = hosts_at(&[3000.0, 3010.0, 2500.0, 4500.0, 4510.0, 4490.0]);
    for (index, row) in table.rows.iter_mut().enumerate() {
        row.gpu_model = Some(if index < 3 { "H100" } else { "H200" }.into());
    }
    assert_eq!(named(&table, None), [2]);
}

#[test]
fn a_limit_of_the_users_holds_however_noisy_the_figure() {
    let noisy = hosts_at(&[100.0, 104.0, 96.0, 108.0, 92.0, 100.0, 90.0]);
    assert_eq!(named(&noisy, None), [0; 0]);
    assert_eq!(named(&noisy, Some(0.05)), [4, 6]);
    assert_eq!(named(&noisy, Some(0.08)), [6]);
}

#[test]
fn a_figure_is_shown_against_one_that_a_peer_has() {
    let evidence = |values: &[f64]| among_hosts(&hosts_at(values), None).behind.remove(0).evidence;
    assert_eq!(evidence(&[100.0, 88.0]), "v 88.00 at size=1, 88% of peers' 100.0");
    assert_eq!(evidence(&[100.0, 100.0, 50.0, 50.0]), "v 50.00 at size=1, 50% of peers' 100.0");
}

#[test]
fn a_host_that_lacks_rows_is_named() {
    let rows = [("n0", 1), ("n0", 2), ("n1", 1), ("n1", 2), ("n2", 1), ("n3", 1), ("n4", 1)];
    let table = table(KeyRole::Host, rows.map(|(host, size)| (host.to_owned(), size, 1.0)));
    assert_eq!(named(&table, None), [2, 3, 4]);
    let evidence = &among_hosts(&table, None).behind[0].evidence;
    assert_eq!(evidence, "it lacks 1 row that its peers have, such as size=2");
}

#[test]
fn one_host_of_a_few_shows_what_the_others_lack_unless_each_has_keys_of_its_own() {
    let of = |rows: &[(usize, i64)]| {
        table(KeyRole::Host, rows.iter().map(|(host, size)| (format!("n{host}"), *size, 1.0)))
    };
    assert_eq!(named(&of(&[(0, 1), (0, 2), (1, 1)]), None), [1]);
    assert_eq!(named(&of(&[(0, 1), (0, 2), (1, 1), (2, 1)]), None), [1, 2]);
    assert_eq!(named(&of(&[(0, 1), (1, 2), (2, 3)]), None), [0; 0]);
    let one_of_five = of(&[(0, 1), (0, 2), (1, 1), (2, 1), (3, 1), (4, 1)]);
    assert_eq!(named(&one_of_five, None), [0; 0]);
    assert!(among_hosts(&one_of_five, None).notes[0].evidence.starts_with("most hosts lack a row"));
}

#[test]
fn a_bad_hosts_own_noise_is_no_excuse() {
    let mut table = hosts_at(&[100.0, 50.0]);
    table.rows[0].values[0] = [100.0; 3].into();
    table.rows[1].values[0] = [30.0, 50.0, 70.0].into();
    assert_eq!(named(&table, None), [1]);
}

#[test]
fn a_time_of_zero_is_no_measure() {
    let mut table = hosts_at(&[0.0, 0.0, 10.0, 10.0, 10.0]);
    let metric = &mut table.heading.metrics[0];
    (metric.better, metric.unit) = (Some(Better::Lower), Some("ms".into()));
    assert_eq!(named(&table, None), [0, 1]);
    table.heading.metrics[0].unit = Some("errors".into());
    assert_eq!(named(&table, None), [2, 3, 4]);
}

#[test]
fn the_host_common_to_slow_pairs_is_named_in_a_fleet_of_any_size() {
    let random = &mut Random(3);
    for hosts in 3..12 {
        for bad in 0..hosts {
            let value = |a, b| (if a == bad || b == bad { 80.0 } else { 100.0 }) + random.normal();
            assert_eq!(named(&pairs_at(hosts, value), None), [bad], "{hosts} hosts");
        }
    }
}

#[test]
fn two_bad_hosts_and_a_bad_link_are_told_apart() {
    let table = pairs_at(10, |a, b| match (a, b) {
        (1, _) | (_, 1) => 50.0,
        (5, _) | (_, 5) => 60.0,
        (2, 3) => 70.0,
        _ => 100.0,
    });
    let tried = table.rows.iter().map(|row| HostGroup::from_cell(&row.keys[0])).collect();
    let findings = pairs::assign(among_hosts(&table, None).behind, &tried);
    let told = |it: &Finding| {
        format!("{} {:?}", it.host.clone().unwrap(), it.part.as_ref().map(|it| it.to_string()))
    };
    let expected = ["n1 None", "n5 None", "n2 Some(\"link n[2-3]\")", "n3 Some(\"link n[2-3]\")"];
    assert_eq!(Vec::from_iter(findings.iter().map(told)), expected);
}

#[test]
fn bad_hosts_are_named_though_they_are_in_most_pairs() {
    let random = &mut Random(4);
    for (hosts, bad) in [(4, 2), (6, 2), (10, 4), (32, 12)] {
        let table = pairs_at(hosts, |a, _| (if a < bad { 50.0 } else { 100.0 }) + random.normal());
        for within in [None, Some(0.1)] {
            assert_eq!(named(&table, within), Vec::from_iter(0..bad));
        }
    }
}

#[test]
fn most_peers_are_named_only_if_they_are_far_behind_the_best() {
    for within in [None, Some(0.05)] {
        assert_eq!(named(&hosts_at(&[100.0, 50.0, 50.0]), within), [1, 2]);
        assert_eq!(named(&hosts_at(&[100.0, 50.0, 10.0]), within), [1, 2]);
        assert_eq!(named(&hosts_at(&[50.0, 50.1, 49.9, 50.0, 100.0, 50.0, 50.2]), within).len(), 6);
        let two_fast = hosts_at(&[107.0, 107.2, 100.0, 100.2, 99.9, 100.1, 100.0, 99.8]);
        assert_eq!(named(&two_fast, within), [0; 0]);
    }
    let found = among_hosts(&hosts_at(&[100.0, 100.0, 100.0, 112.0]), None);
    assert!(found.notes[0].evidence.starts_with("host=n3 size=1: v is 12% better"));
}
