//! Tables: from logs to rows, from rows to summaries, and the gates that judge them. Nothing here
//! starts a process or writes a file.

pub mod compare;
pub mod csv;
pub mod extract;
pub mod gates;
mod number;
pub mod outliers;
mod pattern;
pub mod propose;
pub mod stats;
mod summary;
pub mod units;

pub use crate::model::{
    Better, Cell, GPU_VARIABLES, GpuUse, Heading, Hosts, Key, Metric, Point, Rows, SharedRows,
    Spec, label,
};
pub use extract::MATRIX_FIELDS;
pub use number::Decimal;
pub use pattern::Pattern;
pub use stats::{Pool, Stat};
pub use summary::{Outcome, Row, Samples, Table};
