//! For a recipe with very many builds, a copy of their markers in one file, which is far quicker to
//! read than each of them. The trees' files are still checked one by one.
//!
//! An index holds only within an epoch, which ends whenever any marker is replaced or removed.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::SystemTime;

use foldhash::HashMap;

use super::marker::{Marker, USE_GRAIN};
use super::{EVERY_ENTRY, Found, Store};
use crate::error::Result;
use crate::{files, text};

/// With fewer builds, an index saves too little to be worth a lease on the whole store.
pub const FEWEST_INDEXED: usize = 500;
/// A longer marker costs more in its files than in its reading.
const LONGEST_MARKER: usize = 2000;

pub struct Index<'a> {
    store: &'a Store,
    path: PathBuf,
    /// A line `EPOCH SECONDS`, then lines `KEY MARKER`.
    text: String,
    markers: HashMap<u128, Range<usize>>,
    added: Mutex<String>,
}

impl Store {
    pub(super) fn end_epoch(&self) -> Result<()> {
        files::write_whole(&self.root.join("epoch"), text::unique())
    }

    pub fn index(&self, recipe: &str) -> Result<Index<'_>> {
        // The lease comes first: a collector ends the epoch, and then reads the leases.
        self.reserve(EVERY_ENTRY)?;
        let epoch = fs::read_to_string(self.root.join("epoch")).unwrap_or_default();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        // Only reading a marker tells the collector that it is still in use, so an index expires.
        let holds = |text: &String| {
            let since =
                text.lines().next().and_then(|line| line.strip_prefix(&format!("{epoch} ")));
            let age = since.and_then(|since| now.checked_sub(since.parse().ok()?));
            text.ends_with('\n') && age.is_some_and(|age| age < USE_GRAIN.as_secs())
        };
        let path = self.last_path(recipe).with_extension("index");
        let text = fs::read_to_string(&path).ok().filter(holds);
        let text = text.unwrap_or_else(|| format!("{epoch} {now}\n"));
        let mut start = 0;
        let entry = |end: usize| {
            let (key, marker) =
                text[std::mem::replace(&mut start, end + 1)..end].split_once(' ')?;
            Some((number(key)?, end - marker.len()..end))
        };
        let markers = memchr::memchr_iter(b'\n', text.as_bytes()).filter_map(entry).collect();
        Ok(Index { store: self, path, text, markers, added: Mutex::default() })
    }
}

fn number(key: &str) -> Option<u128> {
    u128::from_str_radix(key, 16).ok()
}

impl Index<'_> {
    /// As [`Store::find_with`].
    pub fn find_with(&self, key: &str, outputs: &[PathBuf]) -> Result<Found> {
        let copy = number(key).and_then(|key| self.markers.get(&key));
        let copy = copy.and_then(|range| Marker::parse(self.text[range.clone()].as_bytes()).ok());
        if let Some(found @ Found::Ready(_)) =
            copy.map(|copy| self.store.check(key, &copy, outputs))
        {
            return Ok(found);
        }
        Ok(self.store.look_up(key, outputs, |marker| {
            if let Some(line) =
                serde_json::to_string(marker).ok().filter(|l| l.len() < LONGEST_MARKER)
            {
                self.added.lock().unwrap().extend([key, " ", &line, "\n"]);
            }
        }))
    }
}

impl Drop for Index<'_> {
    /// An index only saves time, so a failure to keep it is passed over.
    fn drop(&mut self) {
        let added = self.added.get_mut().unwrap();
        if !added.is_empty() {
            let _ = files::write_whole(&self.path, std::mem::take(&mut self.text) + added);
        }
    }
}
