//! Judges the machine itself: its checks, its state during the measurements, and how it is set up.

pub mod checks;
pub mod setup;
pub mod telemetry;
