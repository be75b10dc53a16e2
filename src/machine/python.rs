//! Which Python packages are installed.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use crate::error::Result;
use crate::process::Tool;

/// Looks at the package's metadata, as importing a large one takes seconds.
const SCRIPT: &str = "\
import sys, importlib.metadata, importlib.util
try:
    print(importlib.metadata.version(sys.argv[1]))
except importlib.metadata.PackageNotFoundError:
    print('unknown' if importlib.util.find_spec(sys.argv[1]) else '')";

/// The version of a package of `python3`, or nothing if either is absent.
pub fn package_version(name: &str) -> Result<String> {
    static KNOWN: Mutex<BTreeMap<String, Result<String>>> = Mutex::new(BTreeMap::new());
    let ask = || match which::which("python3") {
        Ok(python) => {
            Tool::new(python, ["-B", "-c", SCRIPT, name]).within(Duration::from_secs(60)).read()
        }
        Err(_) => Ok(String::new()),
    };
    KNOWN.lock().unwrap().entry(name.to_owned()).or_insert_with(ask).clone()
}
