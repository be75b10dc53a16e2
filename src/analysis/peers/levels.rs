//! Judges all the rows of a host or a GPU together. A small loss in every row is plainer in their
//! median than in any one of them.

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use super::ranking::{Peer, Rules};
use super::{Rank, Standing, USUAL_LIMIT};
use crate::analysis::noise::{FEWEST_ROWS, Noise, is_rounding};
use crate::model::{Cell, KeyRole, Stat};
use crate::table::Table;

/// The things that a table's rows belong to: hosts, pairs of hosts, GPUs or NICs.
pub struct Units<'a> {
    table: &'a Table,
    /// The number of each row's unit.
    of_row: Vec<usize>,
    /// For each unit, the number of its slot. Units in one slot are peers.
    slots: Vec<usize>,
}

impl<'a> Units<'a> {
    /// Rows that agree in the `shared` keys are peers.
    pub fn new(table: &'a Table, shared: &[usize]) -> Units<'a> {
        let is_part = |key: &usize| matches!(table.roles[*key], KeyRole::Gpu | KeyRole::Nic);
        let of_slot = Vec::from_iter(shared.iter().copied().filter(is_part));
        let of_peer = Vec::from_iter((0..table.roles.len()).filter(|key| !shared.contains(key)));
        let mut slots: IndexSet<_, RandomState> = IndexSet::default();
        let mut units: IndexSet<_, RandomState> = IndexSet::default();
        let mut of_row = Vec::new();
        for row in &table.rows {
            let cells =
                |keys: &[usize]| -> Vec<&Cell> { keys.iter().map(|key| &row.keys[*key]).collect() };
            let (slot, _) = slots.insert_full((&row.gpu_model, cells(&of_slot)));
            of_row.push(units.insert_full((slot, cells(&of_peer))).0);
        }
        Units { table, of_row, slots: units.into_iter().map(|(slot, _)| slot).collect() }
    }

    /// How many rows the unit has that has the most.
    pub fn most_rows(&self) -> usize {
        let mut counts = vec![0; self.slots.len()];
        self.of_row.iter().for_each(|unit| counts[*unit] += 1);
        counts.into_iter().max().unwrap_or(0)
    }

    /// The noise of a table that has no repeats. It shows in how the ratio of two peers varies from row
    /// to row, which does not depend on whether one of them is slow.
    pub fn noise_between_peers(&self, groups: &[Vec<usize>], metric: usize) -> Option<Noise> {
        let mut by_pair: IndexMap<_, Vec<f64>, RandomState> = IndexMap::default();
        for pair in groups.iter().flat_map(|group| group.windows(2)) {
            let [a, b] = [pair[0], pair[1]].map(|row| self.table.rows[row].median(metric));
            let ratio = a.zip(b).map(|(a, b)| (a / b).ln()).filter(|ratio| ratio.is_finite());
            by_pair.entry((self.of_row[pair[0]], self.of_row[pair[1]])).or_default().extend(ratio);
        }
        let mut distances = Vec::new();
        for ratios in by_pair.values().filter(|ratios| ratios.len() >= FEWEST_ROWS) {
            let usual = Stat::Median.of(ratios)?;
            distances.extend(ratios.iter().map(|ratio| ratio - usual));
        }
        Some(Noise::from_distances(distances)?.times(std::f64::consts::FRAC_1_SQRT_2))
    }

    /// Adds to the `standings` of one metric what the units' levels show.
    pub fn rank_levels(&self, groups: &[Vec<usize>], standings: &mut [Standing], rules: &Rules) {
        let Some(metric) = standings.first().map(|standing| standing.metric) else { return };
        let mut by_unit = vec![Vec::new(); self.slots.len()];
        for (index, standing) in standings.iter().enumerate() {
            by_unit[self.of_row[standing.row]].push(index);
        }
        let middles = self.middles(groups, metric);
        let mut by_slot: IndexMap<usize, Vec<(usize, Vec<f64>)>> = IndexMap::new();
        for (unit, own) in by_unit.iter().enumerate().filter(|(_, own)| own.len() > 1) {
            let rows = own.iter().map(|index| standings[*index].row);
            let level = self.level(rows, &middles, metric);
            by_slot.entry(self.slots[unit]).or_default().push((unit, level));
        }

        for levels in by_slot.values().filter(|levels| levels.len() > 1) {
            let rows = levels.iter().map(|(unit, _)| by_unit[*unit].len()).min().unwrap_or(1);
            let noise = rules.noise.map(|noise| noise.in_median(rows));
            let figures = by_unit.len() * self.table.heading.metrics.len();
            let rules = Rules { noise, figures, least_hint: USUAL_LIMIT, ..*rules };
            let peers = levels.iter().filter_map(|(_, level)| Peer::new(level));
            let Some(standard) = rules.standard(peers.collect()) else { continue };
            let good = levels.iter().find(|(_, it)| Stat::Median.of(it) == Some(standard.usual()));
            for (unit, level) in levels {
                let Some((rank, is_in_doubt)) = Peer::new(level).map(|it| standard.rank(&it))
                else {
                    continue;
                };
                if rank == Rank::Behind {
                    // It is named whatever any one of its rows turns out to be.
                    by_unit[*unit].iter().for_each(|index| standings[*index].is_in_doubt = false);
                }
                standings[by_unit[*unit][0]].is_in_doubt |= is_in_doubt;
                if let Some((good, _)) = good.filter(|_| rank == Rank::Behind) {
                    self.hold_against(&by_unit[*unit], &by_unit[*good], standings, &rules);
                }
            }
        }
    }

    /// For each row, the median of its group.
    fn middles(&self, groups: &[Vec<usize>], metric: usize) -> Vec<Option<f64>> {
        let mut middles = vec![None; self.table.rows.len()];
        for group in groups {
            let figures = group.iter().filter_map(|row| self.table.rows[*row].median(metric));
            let middle = Stat::Median.over(figures).filter(|middle| *middle > 0.0);
            group.iter().for_each(|row| middles[*row] = middle);
        }
        middles
    }

    /// For each execution, the median of these rows, each as a share of its group's median.
    fn level(
        &self,
        rows: impl Iterator<Item = usize>,
        middles: &[Option<f64>],
        metric: usize,
    ) -> Vec<f64> {
        let mut shares: Vec<Vec<f64>> = Vec::new();
        for (row, middle) in rows.filter_map(|row| Some((row, middles[row]?))) {
            let values = &self.table.rows[row].values[metric];
            shares.resize(shares.len().max(values.len()), Vec::new());
            shares.iter_mut().zip(values).for_each(|(all, value)| all.push(value / middle));
        }
        shares.iter().filter_map(|all| Stat::Median.of(all)).collect()
    }

    /// Names each figure of a slow unit that is behind the same figure of a good one.
    fn hold_against(&self, slow: &[usize], good: &[usize], all: &mut [Standing], rules: &Rules) {
        let figure = |standing: &Standing| self.table.rows[standing.row].median(standing.metric);
        for (slow, good) in slow.iter().zip(good) {
            // Rows of one group have one usual figure. Otherwise a unit lacks rows, and is named for that.
            let is_same_row = all[*slow].usual == all[*good].usual;
            if let (Some(own), Some(usual), true) =
                (figure(&all[*slow]), figure(&all[*good]), is_same_row)
                && all[*slow].rank != Rank::Behind
                && rules.metric.shortfall(own, usual) > USUAL_LIMIT / 2.0
                && !is_rounding(own, usual)
            {
                (all[*slow].rank, all[*slow].usual) = (Rank::Behind, usual);
            }
        }
    }
}
