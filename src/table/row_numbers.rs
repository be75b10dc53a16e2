//! Finds the rows of several lists that have the same keys.

use indexmap::IndexSet;

use crate::model::Cell;

/// Numbers sets of keys from 0, in the order in which they are first seen.
pub struct RowNumbers<'a>(IndexSet<&'a [Cell], foldhash::fast::RandomState>);

impl<'a> RowNumbers<'a> {
    pub fn with_capacity(rows: usize) -> RowNumbers<'a> {
        RowNumbers(IndexSet::with_capacity_and_hasher(rows, Default::default()))
    }

    /// `position` is the row's place in its own list. Lists mostly have their rows in the same order,
    /// and then no search is needed.
    pub fn of(&mut self, keys: &'a [Cell], position: usize) -> usize {
        if self.0.get_index(position) == Some(&keys) {
            return position;
        }
        self.0.insert_full(keys).0
    }
}
