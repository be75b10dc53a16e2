//! Finds out from `/proc` which programs a command runs, and which libraries they load.
//!
//! Nothing is traced or stopped. The looks come at growing intervals, so a brief process can be missed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indexmap::IndexMap;

use super::{proc, thread};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Each program that was seen, by its real path.
pub type Census = IndexMap<PathBuf, Sighting>;

#[derive(Default)]
pub struct Sighting {
    pub libraries: BTreeSet<PathBuf>,
    /// The CPU time of each of its processes when that was last seen, in clock ticks.
    ticks: HashMap<i32, u64>,
    /// Present if it is Python, whose packages depend on how it was started.
    pub python: Option<Start>,
}

/// How a process was started.
pub struct Start {
    pub name: PathBuf,
    pub variables: Vec<(OsString, OsString)>,
}

impl Sighting {
    pub fn cpu_seconds(&self) -> f64 {
        self.ticks.values().sum::<u64>() as f64 / rustix::param::clock_ticks_per_second() as f64
    }
}

/// Calls `run`, which tells the id of the process that it starts, and looks at that and its descendants.
pub fn during<T>(run: impl FnOnce(&dyn Fn(i32)) -> T) -> (T, Census) {
    let (root, (end, ended)) = (&OnceLock::new(), mpsc::channel::<()>());
    std::thread::scope(|threads| {
        let looker = thread::start_in(threads, move || {
            let (mut census, mut pause) = (Census::new(), FIRST_PAUSE);
            while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                if let Some(root) = root.get() {
                    look(*root, &mut census);
                    pause = LONGEST_PAUSE.min(pause.mul_f64(1.5));
                }
            }
            census
        });
        let result = run(&|pid| _ = root.set(pid));
        drop(end);
        (result, looker.ok().and_then(|looker| looker.join().ok()).unwrap_or_default())
    })
}

fn look(root: i32, census: &mut Census) {
    let (mut pending, mut mapped) = (vec![root], HashSet::new());
    while let Some(pid) = pending.pop() {
        pending.extend(children(pid));
        let Ok(program) = fs::read_link(format!("/proc/{pid}/exe")) else { continue };
        let Some(process) = proc::read(pid).filter(|_| !super::starter::is_waiting(pid)) else {
            continue;
        };
        let sighting = census.entry(program.clone()).or_default();
        sighting.ticks.insert(pid, process.ticks);
        if is_python(&program) && sighting.python.is_none() {
            sighting.python = start_of(pid);
        }
        // The ranks of one program load the same, and each list takes a millisecond to read.
        if mapped.insert(program.clone()) {
            sighting.libraries.extend(libraries(pid, &program).into_iter().flatten());
        }
    }
}

fn children(pid: i32) -> Vec<i32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.filter_map(|thread| proc::children(thread.path())).flatten().collect()
}

/// The other files whose code a process has in its memory. None if it has become another program.
fn libraries(pid: i32, program: &Path) -> Option<Vec<PathBuf>> {
    let map = fs::read(format!("/proc/{pid}/maps")).ok()?;
    let file_with_code = |line: &[u8]| {
        let is_code = line.split(|byte| *byte == b' ').nth(1)?.contains(&b'x');
        let path = &line[memchr::memchr(b'/', line)?..];
        (is_code && !path.ends_with(b" (deleted)")).then(|| PathBuf::from(OsStr::from_bytes(path)))
    };
    let mut files = Vec::from_iter(map.split(|byte| *byte == b'\n').filter_map(file_with_code));
    let own = files.iter().position(|file| file == program)?;
    files.swap_remove(own);
    files.retain(|file| file != program && file.is_file());
    Some(files)
}

fn start_of(pid: i32) -> Option<Start> {
    let list =
        |name: &str| fs::read(format!("/proc/{pid}/{name}")).ok().filter(|it| !it.is_empty());
    let (words, environment) = (list("cmdline")?, list("environ")?);
    let text = |bytes: &[u8]| OsStr::from_bytes(bytes).to_owned();
    let variable = |entry: &[u8]| {
        let equals = memchr::memchr(b'=', entry)?;
        Some((text(&entry[..equals]), text(&entry[equals + 1..])))
    };
    let mut name = PathBuf::from(text(words.split(|byte| *byte == 0).next()?));
    if name.components().count() > 1 {
        name = fs::read_link(format!("/proc/{pid}/cwd")).ok()?.join(name);
    }
    Some(Start {
        name,
        variables: environment.split(|byte| *byte == 0).filter_map(variable).collect(),
    })
}

/// `python`, `python3.12` or `python3.13t`.
pub fn is_python(program: &Path) -> bool {
    let version = program.file_name().and_then(|name| name.to_str()?.strip_prefix("python"));
    version
        .is_some_and(|it| it.trim_end_matches('t').chars().all(|c| c.is_ascii_digit() || c == '.'))
}
