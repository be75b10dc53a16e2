//! Settings that git reads from memory. Its `-c` cannot take an address with `=` in it, and would show
//! a password to all users.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::Path;

pub(super) struct UrlRewrites {
    _file: File,
    /// The value for `-c` that includes it, for as long as this lives.
    pub setting: String,
}

impl UrlRewrites {
    /// It has git fetch each address that starts with the first of a pair from the second.
    pub fn rewriting<'a>(
        pairs: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) -> io::Result<UrlRewrites> {
        let quoted =
            |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', r#"\""#));
        let mut file = crate::process::memory_file()?;
        for (prefix, target) in pairs {
            writeln!(file, "[url {}]\ninsteadOf = {}", quoted(target), quoted(prefix))?;
            // Git takes no submodule from a folder unless it is told to.
            if target.starts_with('/') || target.starts_with("file://") {
                writeln!(file, "[protocol \"file\"]\nallow = always")?;
            }
        }
        let path = Path::new("/proc/self/fd").canonicalize()?.join(file.as_raw_fd().to_string());
        Ok(UrlRewrites { _file: file, setting: format!("include.path={}", path.display()) })
    }
}
