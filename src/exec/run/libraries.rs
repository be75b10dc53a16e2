//! Finds out which shared libraries a measurement has loaded, from the loader's own trace. That also
//! covers wrappers, `dlopen`, containers and the tasks on other nodes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::endian::AnyEndian;
use indexmap::{IndexMap, IndexSet};

use crate::error::{Error, Result};
use crate::plan::action::Run;

pub const TRACING: [&str; 2] = ["LD_DEBUG", "LD_DEBUG_OUTPUT"];
/// Each process writes a file of this name and its id.
const TRACE: &str = ".pipe-loaded";

/// The variables that have glibc's loader write what it loads into an execution's folder.
pub fn tracing_variables(folder: &Path) -> [(String, Option<String>); 2] {
    [
        (TRACING[0].to_owned(), Some("files".to_owned())),
        (TRACING[1].to_owned(), Some(folder.join(TRACE).display().to_string())),
    ]
}

/// Notes in `loaded` the file of each of the step's `libraries`, and fails if one came from another
/// place than the recipe names. The traces are removed.
pub fn check(run: &Run, folder: &Path, loaded: &mut IndexMap<String, String>) -> Result<()> {
    // A container's paths mean nothing on the host.
    let is_on_host = run.job.container.is_none();
    let resolved = |path: &Path| {
        let real = path.canonicalize().ok().filter(|_| is_on_host);
        real.unwrap_or_else(|| crate::files::normalize(path))
    };
    let mut outcome = Ok(());
    for path in take_traces(folder) {
        let path = folder.join(&run.job.workdir).join(path);
        let file_name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let own_name = soname(&path).filter(|_| is_on_host).unwrap_or(file_name);
        for (name, wanted) in &run.libraries {
            if own_name != *name && !own_name.starts_with(&format!("{name}.")) {
                continue;
            }
            let real = resolved(&path);
            let is_inside = |wanted: &&PathBuf| {
                crate::files::normalize(&path).starts_with(wanted)
                    || real.starts_with(resolved(wanted))
            };
            if let Some(wanted) = wanted.as_ref().filter(|wanted| !is_inside(wanted)) {
                let message =
                    format!("it loaded {}, not the {name} in {}", real.display(), wanted.display());
                outcome = Err(Error::failed(message)
                    .help("look at LD_PRELOAD, LD_LIBRARY_PATH and the program's own search path"));
                loaded.insert(name.clone(), real.display().to_string());
            }
            loaded.entry(name.clone()).or_insert(real.display().to_string());
        }
    }
    outcome
}

fn take_traces(folder: &Path) -> IndexSet<PathBuf> {
    let mut paths = IndexSet::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(TRACE) {
            let trace = fs::read(entry.path()).unwrap_or_default();
            let trace = String::from_utf8_lossy(&trace);
            let inits = trace.lines().filter_map(|line| line.split_once("calling init: "));
            paths.extend(inits.map(|(_, path)| PathBuf::from(path)));
            // What cannot be removed only makes the record larger.
            let _ = fs::remove_file(entry.path());
        }
    }
    paths
}

/// The name by which programs ask for a library, whatever its file is called.
fn soname(library: &Path) -> Option<String> {
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(library).ok()?).ok()?;
    let entry = elf.dynamic().ok()??.iter().find(|entry| entry.d_tag == elf::abi::DT_SONAME)?;
    let (_, names) = elf.dynamic_symbol_table().ok()??;
    names.get(entry.d_val() as usize).ok().map(String::from)
}
