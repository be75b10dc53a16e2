//! Sorts things into groups, which keep the order in which they first appear.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

pub type Groups<K, V> = IndexMap<K, Vec<V>, RandomState>;

/// The values that each key comes with.
pub fn grouped<K: Hash + Eq, V>(pairs: impl IntoIterator<Item = (K, V)>) -> Groups<K, V> {
    let mut groups = Groups::default();
    for (key, value) in pairs {
        groups.entry(key).or_default().push(value);
    }
    groups
}

pub fn grouped_by<K: Hash + Eq, V>(
    all: impl IntoIterator<Item = V>,
    key: impl Fn(&V) -> K,
) -> Groups<K, V> {
    grouped(all.into_iter().map(|each| (key(&each), each)))
}
