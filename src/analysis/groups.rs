//! Sorts things into groups, which keep the order in which they first appear.

use std::hash::Hash;

use indexmap::IndexMap;

/// The values that each key comes with.
pub fn grouped<K: Hash + Eq, V>(pairs: impl IntoIterator<Item = (K, V)>) -> IndexMap<K, Vec<V>> {
    let mut groups = IndexMap::<K, Vec<V>>::new();
    for (key, value) in pairs {
        groups.entry(key).or_default().push(value);
    }
    groups
}

pub fn grouped_by<K: Hash + Eq, V>(
    all: impl IntoIterator<Item = V>,
    key: impl Fn(&V) -> K,
) -> IndexMap<K, Vec<V>> {
    grouped(all.into_iter().map(|each| (key(&each), each)))
}
