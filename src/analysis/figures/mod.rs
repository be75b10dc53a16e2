//! Judges a table's figures by what needs no peer: its asserts, its references, and its own executions.

pub mod asserts;
pub mod gaps;
pub mod lapses;
pub mod log_units;
pub mod references;
pub mod sinking;
