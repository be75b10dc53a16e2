//! Judges whether the work was done: what has failed, what is absent, and what an earlier run has found.

pub mod asked;
pub mod defects;
pub mod failures;
pub mod unmeasured;
