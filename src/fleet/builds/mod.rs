//! One copy of each portable build for all the hosts whose key for it is the same.
//!
//! The first host to ask builds it, and sends it to the head, which keeps it and passes it on.

pub mod head;
pub mod node;

use std::path::PathBuf;

use crate::error::Result;
use crate::store::Store;
use crate::store::collect::fleet::Cache;

/// Where this machine keeps an archive of this name.
fn archive_path(name: &str) -> Result<PathBuf> {
    Ok(Cache::Builds.folder(&Store::read_only()?).join(crate::text::digest(name)))
}
