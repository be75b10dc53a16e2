//! The container runtimes.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RuntimeKind {
    Docker,
    Podman,
    Apptainer,
    Enroot,
}

impl RuntimeKind {
    pub const ALL: &[RuntimeKind] =
        &[RuntimeKind::Docker, RuntimeKind::Podman, RuntimeKind::Apptainer, RuntimeKind::Enroot];

    pub fn name(self) -> &'static str {
        match self {
            RuntimeKind::Docker => "docker",
            RuntimeKind::Podman => "podman",
            RuntimeKind::Apptainer => "apptainer",
            RuntimeKind::Enroot => "enroot",
        }
    }
}
