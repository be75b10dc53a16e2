//! For `exec`, until it asks the software of its facts.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::software::Software;

pub static FOR_EXEC: OnceLock<Arc<Software>> = OnceLock::new();

pub fn may_run(path: &Path) -> bool {
    FOR_EXEC.get().is_none_or(|software| software.may_run(path))
}
