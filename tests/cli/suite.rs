//! The shipped recipes, run whole, and the verbs that they lean on.

mod amd;
mod collectives;
mod devices;
pub mod fabric;
mod host;
mod lacking;
mod llm;
mod logs;
pub mod machine;
mod nvidia;
mod per_gpu;
mod verbs;
