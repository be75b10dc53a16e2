//! What serde cannot carry while a recipe is read: the files that spans point into, errors with
//! places, and what the templates use.
//!
//! A derived `Deserialize` takes no argument, so these lie in a thread-local for the length of one
//! call of [`one_recipe`].

use std::cell::RefCell;
use std::ops::Range;

use crate::error::{Error, Place, Source};
use crate::template::Use;

#[derive(Default)]
struct OpenFiles {
    /// Each file with the offset at which its spans start.
    sources: Vec<(usize, Source)>,
    uses: Vec<Use>,
    /// The full form of the error that serde is passing up.
    mistake: Option<Error>,
}

thread_local! {
    static READING: RefCell<Option<OpenFiles>> = const { RefCell::new(None) };
}

fn reading<T>(action: impl FnOnce(&mut OpenFiles) -> T) -> T {
    READING.with_borrow_mut(|reading| action(reading.as_mut().expect("a recipe is being read")))
}

/// Runs `read`, in which the other functions here can be used. Nothing of it stays afterwards.
pub(super) fn one_recipe<T>(read: impl FnOnce() -> T) -> T {
    let outer = READING.replace(Some(OpenFiles::default()));
    let result = read();
    READING.set(outer);
    result
}

/// The size of all the files.
pub(super) fn bytes() -> usize {
    reading(|reading| reading.sources.iter().map(|(_, text)| text.inner().len()).sum())
}

/// Adds a file to the recipe being read, and gives the offset at which its spans must start.
pub(super) fn add_source(source: &Source) -> usize {
    reading(|reading| {
        let last = reading.sources.last();
        let offset = last.map_or(0, |(start, text)| start + text.inner().len() + 1);
        reading.sources.push((offset, source.clone()));
        offset
    })
}

pub(super) fn place_of(span: Range<usize>) -> Place {
    reading(|reading| {
        let position = reading.sources.partition_point(|(start, _)| *start <= span.start);
        let (offset, source) = &reading.sources[position - 1];
        Place { source: source.clone(), range: span.start - offset..span.end - offset }
    })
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
