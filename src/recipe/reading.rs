//! What serde cannot carry while a recipe is read: the files that spans point into, errors with
//! places, and what the templates use.
//!
//! A derived `Deserialize` takes no argument, so these lie in a thread-local for the length of one
//! call of [`one_recipe`].

use std::cell::RefCell;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Error, Place, Source};
use crate::template::Use;

struct OpenFile {
    source: Source,
    /// Where its spans start.
    offset: usize,
    /// From the recipe's folder.
    folder: PathBuf,
}

#[derive(Default)]
struct Reading {
    files: Vec<OpenFile>,
    uses: Vec<Use>,
    /// The full form of the error that serde is passing up.
    mistake: Option<Error>,
}

thread_local! {
    static READING: RefCell<Option<Reading>> = const { RefCell::new(None) };
}

fn reading<T>(action: impl FnOnce(&mut Reading) -> T) -> T {
    READING.with_borrow_mut(|reading| action(reading.as_mut().expect("a recipe is being read")))
}

/// Runs `read`, in which the other functions here can be used. Nothing of it stays afterwards.
pub(super) fn one_recipe<T>(read: impl FnOnce() -> T) -> T {
    let outer = READING.replace(Some(Reading::default()));
    let result = read();
    READING.set(outer);
    result
}

/// The size of all the files.
pub(super) fn bytes() -> usize {
    reading(|reading| reading.files.iter().map(|file| file.source.inner().len()).sum())
}

/// Adds a file to the recipe being read, and gives the offset at which its spans must start.
pub(super) fn add_source(source: &Source, path: &Path) -> usize {
    reading(|reading| {
        let last = reading.files.last();
        let offset = last.map_or(0, |last| last.offset + last.source.inner().len() + 1);
        let folder = path.parent().unwrap_or(Path::new("")).to_owned();
        reading.files.push(OpenFile { source: source.clone(), offset, folder });
        offset
    })
}

pub(super) fn place_of(span: Range<usize>) -> Place {
    reading(|reading| {
        let position = reading.files.partition_point(|file| file.offset <= span.start);
        let OpenFile { source, offset, .. } = &reading.files[position - 1];
        Place { source: source.clone(), range: span.start - offset..span.end - offset }
    })
}

/// The position of a place's file, in the order in which the files were added.
pub(super) fn file_of(place: &Place) -> usize {
    let is_it = |file: &OpenFile| Arc::ptr_eq(&file.source, &place.source);
    reading(|reading| reading.files.iter().position(is_it).unwrap_or_default())
}

pub(super) fn folder_of(place: &Place) -> PathBuf {
    let position = file_of(place);
    reading(|reading| reading.files[position].folder.clone())
}

pub(super) fn note_mistake<E: serde::de::Error>(error: Error) -> E {
    reading(|reading| reading.mistake = Some(error));
    E::custom("")
}

pub(super) fn take_mistake() -> Option<Error> {
    reading(|reading| reading.mistake.take())
}

pub(super) fn note_uses(uses: &[Use]) {
    reading(|reading| reading.uses.extend_from_slice(uses));
}

pub(super) fn uses_during<T>(read: impl FnOnce() -> T) -> (T, Vec<Use>) {
    let start = reading(|reading| reading.uses.len());
    (read(), reading(|reading| reading.uses.split_off(start)))
}
