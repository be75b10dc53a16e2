//! Makes the tables of a record, and has each judged.

mod across;
pub mod fleet;
mod joined;
pub mod round;
pub mod single;
