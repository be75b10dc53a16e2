//! What the engine tells whoever shows its progress.

pub mod echo;
pub mod task;
