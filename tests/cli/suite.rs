//! The shipped recipes, run whole, and the verbs that they lean on.

mod amd;
mod devices;
mod host;
mod lacking;
mod logs;
mod machine;
mod nvidia;
mod per_gpu;
mod verbs;
