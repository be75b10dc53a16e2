//! One copy of each portable build for all the hosts whose key for it is the same.
//!
//! The first host to ask builds it, and sends it to the head, which keeps it and passes it on.

pub mod head;
pub mod node;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::model::BuildOrigin;
use crate::store::Store;
use crate::store::collect::fleet::Cache;

/// What a node says of one build. Each but `GiveUp` gets one [`Reply`] with the same number.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub number: u64,
    pub key: String,
    pub kind: RequestKind,
}

#[derive(Serialize, Deserialize)]
pub enum RequestKind {
    /// With the copy that the node has.
    Ask(Option<BuildOrigin>),
    /// So many bytes of the node's copy follow.
    Archive(BuildOrigin, u64),
    GiveUp,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub number: u64,
    pub kind: ReplyKind,
}

/// As [`crate::exec::BuildAnswer`].
#[derive(Serialize, Deserialize)]
pub enum ReplyKind {
    Keep,
    Build,
    Send,
    AskAgain,
    /// So many bytes of the copy for all follow.
    Take(Box<BuildOrigin>, u64),
}

/// Where this machine keeps an archive of this name.
fn archive_path(name: &str) -> Result<PathBuf> {
    Ok(Cache::Builds.folder(&Store::read_only()?).join(crate::text::digest(name)))
}
