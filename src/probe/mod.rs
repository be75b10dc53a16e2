//! `pipe probe`: the project's own benchmarks, which need no build. Each checks its own results.
//!
//! The engine does not import this. Recipes run it as they would any program, and read what it prints.

pub mod burn;
pub mod collectives;
pub mod copy;
pub mod gemm;
pub mod hbm;
pub mod host_memory;
pub mod links;
pub mod memory;

mod cublaslt;
mod driver;
mod gpu;
mod kernels;
mod library;
mod matmul;
mod meeting;
mod nccl;
mod pattern;
mod peak;
mod report;

pub use matmul::Element;
pub use report::Report;
