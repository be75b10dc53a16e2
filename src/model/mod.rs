//! Every type that a record or a bundle stores, and the types that stand for the words in them.
//!
//! A change here can change a stored format. A new field needs a default.

pub mod bisect;
pub mod bundle;
mod cell;
mod earlier;
mod event;
mod gates;
mod health;
pub mod inventory;
mod keys;
mod options;
mod rows;
mod run;
mod runtime;
mod search;
mod spec;
mod stat;
mod state;
mod steps;
pub mod student;
mod telemetry;

pub use cell::*;
pub use earlier::*;
pub use event::*;
pub use gates::*;
pub use health::*;
pub use keys::*;
pub use options::*;
pub use rows::*;
pub use run::*;
pub use runtime::*;
pub use search::*;
pub use spec::*;
pub use stat::*;
pub use state::*;
pub use steps::*;
pub use telemetry::*;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
