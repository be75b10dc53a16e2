//! A tree's key. One list of parts gives both its hash and the answer to "why was this rebuilt?".

use std::sync::Arc;

use indexmap::IndexMap;

use crate::text::digest;

/// Named things that a tree depends on, each as a hash, so that no secret is kept.
#[derive(Clone, Default)]
pub struct Parts(Vec<KeyPart>);

#[derive(Clone)]
struct KeyPart {
    name: String,
    value: blake3::Hash,
    /// For a tree of this store, which another store has under another name, the step that made it.
    /// Messages call the part by that, which is no part of the key.
    step: Option<String>,
}

impl Parts {
    pub fn add(&mut self, name: impl Into<String>, value: impl AsRef<[u8]>) {
        let value = blake3::hash(value.as_ref());
        self.0.push(KeyPart { name: name.into(), value, step: None });
    }

    pub fn add_tree(&mut self, name: &str, step: &str, tree: &super::Tree) {
        let value = blake3::hash(tree.id.as_ref());
        self.0.push(KeyPart { name: name.into(), value, step: Some(step.into()) });
    }

    /// The same in whatever order they were added.
    fn digest(&mut self, start: &str) -> String {
        self.0.sort_by(|a, b| a.name.cmp(&b.name));
        let mut all = start.as_bytes().to_vec();
        for KeyPart { name, value, .. } in &self.0 {
            for bytes in [&name.len().to_le_bytes()[..], name.as_bytes(), value.as_bytes()] {
                all.extend_from_slice(bytes);
            }
        }
        digest(all)
    }
}

/// Parts that many keys have in common, hashed once.
#[derive(Clone, Default)]
pub struct Common {
    parts: Arc<Parts>,
    digest: Arc<str>,
}

impl From<Parts> for Common {
    fn from(mut parts: Parts) -> Common {
        let digest = parts.digest("");
        Common { parts: Arc::new(parts), digest: digest.into() }
    }
}

#[derive(Clone)]
pub struct Key {
    pub id: String,
    own: Parts,
    common: Common,
}

impl Key {
    pub fn new(mut own: Parts, common: Common) -> Key {
        Key { id: own.digest(&common.digest), own, common }
    }

    /// The key of a source, which depends on nothing of this machine.
    pub fn from_parts(parts: &[(&str, &str)]) -> Key {
        let mut own = Parts::default();
        parts.iter().for_each(|(name, value)| own.add(*name, value));
        Key::new(own, Common::default())
    }

    /// The entry of one of the builds that have this key.
    pub(super) fn of_candidate(&self, number: usize) -> Key {
        let id =
            if number == 0 { self.id.clone() } else { digest(format!("{} {number}", self.id)) };
        Key { id, ..self.clone() }
    }

    /// A hash that is the same in every store. `tree_id` gives such a hash for each step whose tree
    /// the key covers.
    pub fn shared_id(&self, tree_id: impl Fn(&str) -> String) -> String {
        let mut own = self.own.clone();
        for part in &mut own.0 {
            let Some(step) = &part.step else { continue };
            part.value = blake3::hash(tree_id(step).as_ref());
        }
        own.digest(&self.common.digest)
    }

    pub(super) fn parts(&self) -> IndexMap<String, String> {
        let all = self.own.0.iter().chain(&self.common.parts.0);
        let shown = |part: &KeyPart| part.step.as_ref().unwrap_or(&part.name).clone();
        all.map(|part| (shown(part), part.value.to_hex()[..10].to_owned())).collect()
    }

    /// The names of the parts that are new, gone or different.
    pub(super) fn changes_since(&self, old: &IndexMap<String, String>) -> Vec<String> {
        let new = self.parts();
        let changed =
            new.iter().filter(|(name, value)| old.get(*name) != Some(value)).map(|(name, _)| name);
        changed.chain(old.keys().filter(|name| !new.contains_key(*name))).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::btree_map;
    use proptest::prelude::*;

    use super::*;

    fn key<'a>(parts: impl Iterator<Item = (&'a String, &'a String)>) -> Key {
        Key::from_parts(
            &parts.map(|(name, value)| (name.as_str(), value.as_str())).collect::<Vec<_>>(),
        )
    }

    fn parts() -> impl Strategy<Value = BTreeMap<String, String>> {
        btree_map("[ab]{0,2}", "[ab]{0,2}", 0..4)
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn keys_differ_exactly_when_a_part_does_and_name_it(old in parts(), new in parts()) {
            let (old_key, new_key) = (key(old.iter()), key(new.iter().rev()));
            prop_assert_eq!(old_key.id == new_key.id, old == new);
            let mut named = new_key.changes_since(&old_key.parts());
            named.sort();
            let mut differing: Vec<_> = old.keys().chain(new.keys()).cloned().collect();
            differing.retain(|name| old.get(name) != new.get(name));
            differing.sort();
            differing.dedup();
            prop_assert_eq!(named, differing);
        }
    }
}
