//! Many machines: the same engine on each, reached through a [`Transport`].
//!
//! One process, the head, opens a link to each host: the input and output of `ssh`, `srun` or
//! `kubectl exec`. Over it a shell script starts `pipe node`, which runs the recipes and sends its
//! record back as it grows. The head is the user's `pipe`, or with `sbatch` the job's first process.

mod again;
mod boot;
mod builds;
mod coordinator;
mod head;
pub mod kubernetes;
mod messages;
mod mirror;
pub mod node;
mod payload;
mod plan;
pub mod prelude;
mod relay;
mod search;
mod session;
pub mod slurm;
mod ssh;
pub mod topology;
mod transport;
mod wire;

pub use again::run_until_settled;
pub use payload::Payload;
pub use plan::FleetPlan;
pub use ssh::Ssh;
pub use transport::{NodeCount, Transport};
