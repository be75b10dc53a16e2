//! Run steps. `order` decides which executions come when, `group` runs those that are to run at once,
//! and `one` takes each from its preparation to its verdict.

pub mod across;
mod done;
pub mod evidence;
mod folder;
mod group;
mod libraries;
mod one;
pub mod order;
pub mod output;
mod sampling;
pub mod search;
pub mod service;
mod turn;
