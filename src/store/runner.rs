//! Runs the programs that fetch sources and images, and tries them again after a passing fault.

use std::time::Duration;

use crate::error::{Exit, Result};
use crate::process::{Launch, stop};

/// Runs a long command with its output in the step's log. A failure's message ends with that output.
pub type Runner<'a> = &'a mut dyn FnMut(Launch) -> Result<()>;

const RETRY_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3)];

/// What git and curl say of faults that another try will not mend.
#[rustfmt::skip]
const LASTING_FAULTS: [&str; 16] = [
    "not found", "does not appear to be a git repository", "does not exist", "Authentication failed",
    "could not read Username", "could not read Password", "Permission denied", "not our ref",
    "couldn't find remote ref", "Host key verification failed", "error: 40", "No space left",
    "unadvertised object", "dubious ownership", "mismatched algorithms", "repository's object format",
];

/// Tries something that needs the network again, unless its fault will last.
pub fn with_retries(launch: &Launch, run: Runner) -> Result<()> {
    for pause in RETRY_PAUSES {
        let Err(error) = run(launch.clone()) else { return Ok(()) };
        let said = error.to_string();
        if error.exit != Exit::Failed || LASTING_FAULTS.iter().any(|fault| said.contains(fault)) {
            return Err(error);
        }
        stop::sleep(pause)?;
    }
    run(launch.clone())
}
