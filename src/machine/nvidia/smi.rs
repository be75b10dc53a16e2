//! Calls to `nvidia-smi`. A call to NVML that hangs could not be abandoned.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use crate::error::{Context, Error, Result};
use crate::process::{Monitor, Tool, ToolAnswer, ToolOutput, proc};

/// Where WSL keeps the tool. That folder is not on the PATH under ssh or sudo.
const IN_WSL: &str = "/usr/lib/wsl/lib/nvidia-smi";
/// The exit status with which the tool gives its whole answer, and says that an infoROM is corrupt.
pub const CORRUPT_INFOROM: i32 = 14;
/// A field, and the one that drivers before 570 have in its place.
pub const RECOVERY: [&str; 2] = ["gpu_recovery_action", "reset_status.reset_required"];
/// The start of the fields that drivers before 580 lack.
const FABRIC_HEALTH: &str = "fabric.health.";
/// After so many calls in a row without an answer, no more are made.
const MOST_TIMEOUTS: usize = 3;

/// The calls that have given no answer since the last one that did, by process.
static UNANSWERED: Mutex<Vec<i32>> = Mutex::new(Vec::new());

pub fn program() -> Option<&'static str> {
    if which::which("nvidia-smi").is_ok() {
        return Some("nvidia-smi");
    }
    Path::new(IN_WSL).exists().then_some(IN_WSL)
}

/// The tool, unless a further call would only pile up behind one that is stuck in the driver.
fn available() -> Result<&'static str> {
    let unanswered = UNANSWERED.lock().unwrap();
    // One that was killed a moment ago needs that moment to die.
    let is_stuck = |pid: &i32| {
        (0..20).all(|_| {
            std::thread::sleep(Duration::from_millis(5));
            proc::is_alive(*pid)
        })
    };
    if unanswered.len() >= MOST_TIMEOUTS || unanswered.iter().any(is_stuck) {
        return Err(Error::failed("nvidia-smi gave no answer earlier in this run"));
    }
    program().ok_or_else(|| Error::failed("there is no nvidia-smi on the PATH"))
}

pub fn note_unanswered(pid: i32) {
    UNANSWERED.lock().unwrap().push(pid);
}

pub fn call(
    arguments: impl IntoIterator<Item: Into<OsString>>,
    limit: Duration,
) -> Result<ToolOutput> {
    match Tool::new(available()?, arguments).within(limit).ask()? {
        ToolAnswer::Given(output) => {
            UNANSWERED.lock().unwrap().clear();
            Ok(output)
        }
        ToolAnswer::TimedOut { pid, error } => {
            note_unanswered(pid);
            Err(error)
        }
    }
}

/// The arguments that ask for a line of these fields for each GPU, process or the like.
pub fn query(subject: &str, fields: &[&str]) -> Vec<String> {
    let fields = fields.join(",");
    vec![format!("--query-{subject}={fields}"), "--format=csv,noheader,nounits".to_owned()]
}

/// Has the tool answer a query again and again, which costs far less than starting it each time.
pub fn monitor(mut arguments: Vec<String>, interval: Duration) -> Result<Monitor> {
    arguments.extend(["-lms".to_owned(), interval.as_millis().to_string()]);
    Monitor::start(&duct::cmd(available()?, arguments)).context(|| "cannot run nvidia-smi".into())
}

/// The text of an answer that is whole.
pub fn answer(output: &ToolOutput) -> Result<&str> {
    match output.code {
        Some(0 | CORRUPT_INFOROM) => Ok(&output.stdout),
        _ => Err(Error::failed(format!("nvidia-smi failed: {}", output.complaint()))),
    }
}

/// The lines of an answer, less the tool's warnings.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("WARNING"))
}

/// The lines under one GPU's heading, in an answer that has a heading for each.
pub fn lines_about<'a>(text: &'a str, uuid: Option<&'a str>) -> impl Iterator<Item = &'a str> {
    let heading_end = format!("(UUID: {})", uuid.unwrap_or_default());
    let after = lines(text).skip_while(move |line| !line.ends_with(&heading_end)).skip(1);
    after.take_while(|line| !line.starts_with("GPU "))
}

/// Asks for those of the fields that this driver knows. Gives its output, and the fields asked for.
pub fn ask(
    subject: &str,
    fields: &[&'static str],
    limit: Duration,
) -> Result<(ToolOutput, Vec<&'static str>)> {
    let mut fields = fields.to_vec();
    loop {
        let output = call(query(subject, &fields), limit)?;
        // One unknown field fails the whole query, and the tool names it.
        let complaint = output.complaint();
        let is_refused = |field: &&str| complaint.contains(&format!("Field \"{field}\" is not"));
        match fields.iter().position(is_refused) {
            Some(index) if fields[index] == RECOVERY[0] => fields[index] = RECOVERY[1],
            // These came together, and each refusal costs a call.
            Some(index) if fields[index].starts_with(FABRIC_HEALTH) => {
                fields.retain(|field| !field.starts_with(FABRIC_HEALTH));
            }
            Some(index @ 1..) => drop(fields.remove(index)),
            _ => return Ok((output, fields)),
        }
    }
}

/// One line of the answer to a query, by field.
pub struct Cells<'a> {
    pub line: &'a str,
    by_field: HashMap<&'static str, &'a str>,
}

/// The last field takes the rest of its line, as the tool quotes no comma.
pub fn rows<'a>(text: &'a str, fields: &[&'static str]) -> Vec<Cells<'a>> {
    let row = |line: &'a str| {
        let cells = line.splitn(fields.len(), ',').map(str::trim);
        Cells { line, by_field: fields.iter().copied().zip(cells).collect() }
    };
    lines(text).map(row).collect()
}

impl<'a> Cells<'a> {
    /// Whether the line goes on as far as this field. A line that is a message does not.
    pub fn reaches(&self, field: &str) -> bool {
        self.by_field.contains_key(field)
    }

    pub fn has_cell(&self, text: &str) -> bool {
        self.by_field.values().any(|cell| *cell == text)
    }

    /// None where the tool has no value.
    pub fn text(&self, field: &str) -> Option<&'a str> {
        self.by_field.get(field).copied().filter(|cell| !cell.starts_with('[') && *cell != "N/A")
    }

    pub fn number<T: std::str::FromStr>(&self, field: &str) -> Option<T> {
        self.text(field)?.parse().ok()
    }

    pub fn flag(&self, field: &str) -> Option<bool> {
        match self.text(field)? {
            "Yes" | "Enabled" | "True" | "1" => Some(true),
            "No" | "Disabled" | "False" | "0" => Some(false),
            _ => None,
        }
    }
}
