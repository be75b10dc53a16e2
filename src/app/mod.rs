//! The work of each command, from a plain request. Nothing here reads flags or prints: progress goes to
//! an [`Observer`](crate::exec::Observer), and results are returned.

mod at_once;
pub mod baseline;
pub mod bisect;
pub mod check;
pub mod compare;
mod describe;
mod earlier;
pub mod extract;
pub mod fleet;
pub mod health;
pub mod history;
pub mod library;
pub mod logs;
mod masked;
pub mod new;
pub mod node;
pub mod pack;
pub mod pin;
pub mod planning;
pub mod report;
pub mod reproduce;
pub mod request;
pub mod resume;
pub mod resume_fleet;
pub mod retest;
mod retest_hosts;
pub mod run;
