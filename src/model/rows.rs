//! The rows that one execution gave to a table.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use smallvec::SmallVec;

use super::{Cell, Heading, Stat};

/// The rows of one execution, stored flat, as a log can have millions.
#[derive(Clone, Debug, Default)]
pub struct Rows {
    pub length: usize,
    pub keys: Vec<Cell>,
    /// NaN where a value is missing.
    pub values: Vec<f64>,
    /// For each row, its seconds since the work began. Empty unless the table has `elapsed`.
    pub elapsed: Vec<f64>,
    /// The row and the metric of each value that was pooled from lines of which some lacked it.
    pub partial: BTreeSet<(usize, usize)>,
    /// By field: the unit that all of its numbers had in the log, if they were not converted.
    pub units: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct StoredRow {
    keys: SmallVec<[Cell; 2]>,
    values: SmallVec<[Option<f64>; 3]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    elapsed: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    partial: Vec<usize>,
    /// Only the first row has them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    units: BTreeMap<String, String>,
}

impl Rows {
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn keys(&self, row: usize) -> &[Cell] {
        let width = self.keys.len() / self.length;
        &self.keys[row * width..][..width]
    }

    /// A value for each metric.
    pub fn values(&self, row: usize) -> impl ExactSizeIterator<Item = Option<f64>> {
        let width = self.values.len() / self.length;
        self.values[row * width..][..width].iter().map(|value| Some(*value).filter(|v| !v.is_nan()))
    }

    /// The metrics whose values in this row stand for only a part of the lines that were pooled.
    pub fn partial_metrics(&self, row: usize) -> impl Iterator<Item = usize> {
        self.partial.range((row, 0)..(row + 1, 0)).map(|(_, metric)| *metric)
    }

    pub fn push(
        &mut self,
        keys: impl IntoIterator<Item = Cell>,
        values: impl IntoIterator<Item = Option<f64>>,
    ) {
        self.length += 1;
        self.keys.extend(keys);
        self.values.extend(values.into_iter().map(|value| value.unwrap_or(f64::NAN)));
    }

    /// The rows that have each set of keys, in the order of their first.
    pub fn by_keys(&self) -> IndexMap<&[Cell], Vec<usize>> {
        let mut groups: IndexMap<&[Cell], Vec<usize>> = IndexMap::new();
        (0..self.len()).for_each(|row| groups.entry(self.keys(row)).or_default().push(row));
        groups
    }

    /// With one row for each set of keys, which has the medians of its samples over time.
    pub fn without_time(&self) -> Cow<'_, Rows> {
        if self.elapsed.is_empty() {
            return Cow::Borrowed(self);
        }
        let mut medians = Rows::default();
        for (keys, rows) in self.by_keys() {
            let median = |metric| {
                let values = rows.iter().map(|row| self.values(*row).nth(metric)?);
                Stat::Median.of(&values.collect::<Option<Vec<_>>>()?)
            };
            medians.push(keys.iter().cloned(), (0..self.values(0).len()).map(median));
        }
        Cow::Owned(medians)
    }

    /// Whether these can be rows of a table with this heading.
    pub fn fit(&self, heading: &Heading) -> bool {
        self.keys.len() == self.length * heading.keys.len()
            && self.values.len() == self.length * heading.metrics.len()
    }
}

impl Serialize for Rows {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq((0..self.len()).map(|row| StoredRow {
            keys: self.keys(row).into(),
            values: self.values(row).collect(),
            elapsed: self.elapsed.get(row).copied(),
            partial: self.partial_metrics(row).collect(),
            units: if row == 0 { self.units.clone() } else { BTreeMap::new() },
        }))
    }
}

/// Reads one row at a time, so that no list of all of them is held beside the flat one.
impl<'de> Deserialize<'de> for Rows {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Rows, D::Error> {
        deserializer.deserialize_seq(Rows::default())
    }
}

impl<'de> de::Visitor<'de> for Rows {
    type Value = Rows;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a list of rows")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut stored: A) -> Result<Rows, A::Error> {
        while let Some(StoredRow { keys, values, elapsed, partial, units }) =
            stored.next_element()?
        {
            let is_as_wide = keys.len() * self.length == self.keys.len()
                && values.len() * self.length == self.values.len();
            if !is_as_wide || partial.iter().any(|metric| *metric >= values.len()) {
                return Err(de::Error::custom("rows differ in width"));
            }
            self.partial.extend(partial.into_iter().map(|metric| (self.length, metric)));
            self.elapsed.extend(elapsed);
            self.units.extend(units);
            self.push(keys, values);
        }
        Ok(self)
    }
}

pub type SharedRows = Arc<Rows>;
