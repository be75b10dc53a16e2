//! Writes a pattern to a GPU's memory, and looks for it again.

use super::gpu::{Buffer, Tally};
use super::kernels::{self, Kernel};
use crate::error::Result;

/// In the order of `patterns.cu`.
#[derive(Clone, Copy)]
pub enum Shape {
    Zeros,
    Stripes,
    WalkingBit,
    Address,
    Random,
}

#[derive(Clone, Copy)]
pub struct Pattern {
    pub shape: Shape,
    pub is_inverted: bool,
    pub seed: u64,
    /// The place that a buffer's first word has in the pattern.
    pub first: u64,
}

impl Pattern {
    pub fn random(seed: u64) -> Pattern {
        Pattern { shape: Shape::Random, is_inverted: false, seed, first: 0 }
    }
}

pub struct Patterns {
    write: Kernel,
    check: Kernel,
    /// The wrong words that all checks have found.
    pub wrong: Tally,
}

const BYTES_OF_THREAD: u64 = 16;

impl Patterns {
    pub fn load() -> Result<Patterns> {
        let [write, check] = kernels::load(kernels::PATTERNS, ["write_pattern", "check_pattern"])?;
        Ok(Patterns { write, check, wrong: Tally::new()? })
    }

    pub fn write(&self, buffer: Buffer, pattern: Pattern) -> Result<()> {
        let Pattern { shape, is_inverted, seed, first } = pattern;
        let arguments = [buffer.address, first, shape as u64, is_inverted.into(), seed];
        self.write.start(buffer.bytes / BYTES_OF_THREAD, arguments)
    }

    pub fn check(&self, buffer: Buffer, pattern: Pattern) -> Result<()> {
        let Pattern { shape, is_inverted, seed, first } = pattern;
        let wrong = self.wrong.address();
        let arguments = [wrong, buffer.address, first, shape as u64, is_inverted.into(), seed];
        self.check.start(buffer.bytes / BYTES_OF_THREAD, arguments)
    }
}
