//! Tells the user what goes on.

pub mod echo;
pub mod notice;
pub mod task;
