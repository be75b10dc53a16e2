//! Records which programs a measurement runs: their hashes, and the libraries that they will load.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use elf::ElfStream;
use elf::endian::AnyEndian;

use crate::error::{Error, Result};
use crate::exec::command::{environment, find_program, words};
use crate::exec::memo::Memo;
use crate::exec::work::Work;
use crate::files;
use crate::model::{Event, ExecutionStatus, Program, StepId};
use crate::plan::NodeId;
use crate::plan::action::{CommandLine, Job};
use crate::process::Tool;
use crate::store::fingerprint;

const MOST_WORDS: usize = 200;

/// What tells one program of a plan from another.
#[derive(PartialEq, Eq, Hash)]
struct Lookup {
    step: usize,
    /// As it is recorded.
    path: String,
    /// For a program in the step's own folder, what that folder was filled with.
    filling: Option<String>,
    library_path: Option<String>,
}

/// The programs and libraries that the executions of one plan have used.
pub struct Evidence<'a> {
    work: &'a Work<'a>,
    /// The programs from before a resume, and the step and point of each figure from then.
    earlier: Vec<Program>,
    measured: HashSet<(String, usize)>,
    found: Memo<Lookup, Option<FoundProgram>>,
    /// Those that the record has gained.
    noted: Mutex<HashSet<Program>>,
}

#[derive(Clone)]
struct FoundProgram {
    record: Program,
    /// Its libraries by the loader's own names, so that a link that is pointed elsewhere is noticed.
    links: Vec<PathBuf>,
}

impl<'a> Evidence<'a> {
    pub fn new(work: &'a Work) -> Evidence<'a> {
        let recipe = &work.plan.recipe().name;
        work.recorder.with_run(|run| {
            let earlier = run.programs.iter().filter(|it| it.recipe == *recipe).cloned().collect();
            let own = run.executions.iter().filter(|it| it.id.recipe == *recipe);
            let measured = own.filter(|it| it.verdict == ExecutionStatus::Ok && it.execution > 0);
            let measured = measured.map(|it| (it.id.step.clone(), it.id.point)).collect();
            Evidence { work, earlier, measured, found: Memo::default(), noted: Mutex::default() }
        })
    }

    /// Records the programs that a job will run in `folder`.
    pub fn note_job(&self, node: NodeId, job: &Job, folder: &Path) -> Result<()> {
        let words = candidates(&job.commands[0]);
        let programs: Vec<_> = words
            .iter()
            .chain(&job.tools)
            .filter_map(|word| self.find(node, job, folder, word))
            .collect();
        self.check_same_programs(node, &programs)?;
        for FoundProgram { record, links } in programs {
            if self.noted.lock().unwrap().insert(record.clone()) {
                self.note_libraries(links.iter().map(PathBuf::as_path));
                self.work.emit(Event::Program(record));
            }
        }
        Ok(())
    }

    /// A program that cannot be read is left to fail by itself.
    fn find(&self, node: NodeId, job: &Job, folder: &Path, word: &String) -> Option<FoundProgram> {
        let dir = folder.join(&job.workdir);
        // As the script in `python3 {{ recipe.dir }}/bench.py`, which need not be executable.
        let script =
            || Some(dir.join(word)).filter(|file| words::has_script_ending(file) && file.is_file());
        let on_path = find_program(word, environment::value(job, "PATH").as_deref(), &dir);
        let program = files::normalize(&on_path.or_else(script)?);
        let inside = program.strip_prefix(folder).ok();
        let is_on_host = job.container.is_none();
        // The host's programs say nothing of an image's.
        if !is_on_host && inside.is_none() && !program.starts_with(self.work.store().base()) {
            return None;
        }
        let path =
            inside.map_or(program.clone(), |name| Path::new(".").join(name)).display().to_string();
        let origin = self.work.origin(node).map(|tree| &tree.id);
        let lookup = Lookup {
            step: self.work.plan.graph[node].step,
            path: path.clone(),
            filling: inside.map(|_| format!("{origin:?} {:?}", job.write)),
            library_path: environment::value(job, "LD_LIBRARY_PATH"),
        };
        self.found.get(lookup, || {
            let fingerprints = &self.work.store().fingerprints;
            let sha256 = fingerprints.hash(&program).ok()?;
            // A script may take `--version` for a request to do its work.
            if is_on_host && job.tools.contains(word) && !fingerprint::is_script(&program) {
                self.work.emit(Event::Tool(fingerprints.describe_tool(word, &program).ok()?.0));
            }
            let links = is_on_host
                .then(|| linked_libraries(&program, job, &dir))
                .flatten()
                .unwrap_or_default();
            let real =
                |link: &PathBuf| link.canonicalize().unwrap_or(link.clone()).display().to_string();
            let libraries = links.iter().map(real).collect();
            let StepId { recipe, step, .. } = self.work.id(node);
            Some(FoundProgram { record: Program { recipe, step, path, sha256, libraries }, links })
        })
    }

    /// Whether a file is the machine's own, and no part of a source or build.
    fn is_of_machine(&self, path: &Path) -> bool {
        path.is_absolute()
            && !path.starts_with(self.work.store().base())
            && !path.starts_with(&self.work.recorder.folder)
    }

    /// Puts into the record what a resumed run needs to tell that these libraries are the same.
    pub fn note_libraries<'b>(&self, paths: impl Iterator<Item = &'b Path>) {
        let mut stamps = BTreeMap::new();
        for path in paths.filter(|path| self.is_of_machine(path)) {
            let name = path.display().to_string();
            if !self.work.recorder.with_run(|run| run.libraries.contains_key(&name)) {
                stamps.extend(library_stamp(path).map(|stamp| (name, stamp)));
            }
        }
        if !stamps.is_empty() {
            self.work.emit(Event::Libraries { stamps });
        }
    }

    /// Fails if a point that was measured before a resume would now find one of its programs or
    /// libraries in another place. That shows only once the step's folders exist.
    fn check_same_programs(&self, node: NodeId, programs: &[FoundProgram]) -> Result<()> {
        let id = self.work.id(node);
        if !self.measured.contains(&(id.step.clone(), id.point)) {
            return Ok(());
        }
        for FoundProgram { record: program, .. } in programs {
            let name = Path::new(&program.path).file_name();
            let earlier = self.earlier.iter().filter(|old| old.step == id.step);
            let mut namesakes =
                earlier.filter(|old| Path::new(&old.path).file_name() == name).peekable();
            let files = self.files_of_machine(program);
            if namesakes.peek().is_some()
                && namesakes.all(|old| self.files_of_machine(old) != files)
            {
                let message = format!(
                    "{} or one of its libraries is now found in another place than before the resume",
                    program.path
                );
                return Err(Error::failed(message)
                    .help("restore PATH and the libraries and resume again, or start a new run"));
            }
        }
        Ok(())
    }

    fn files_of_machine<'b>(&self, program: &'b Program) -> Vec<&'b String> {
        let all = program.libraries.iter().chain([&program.path]);
        all.filter(|path| self.is_of_machine(Path::new(path))).collect()
    }
}

/// A library's size and time. GPU libraries are too large to hash before each run.
pub fn library_stamp(library: &Path) -> Option<String> {
    let metadata = library.metadata().ok()?;
    Some(format!("{} {}", metadata.len(), files::modified_ns(&metadata)))
}

/// The words that may name a program: the first of each command, and any path.
fn candidates(command: &CommandLine) -> Vec<String> {
    let mut found = Vec::new();
    // Where the script's last `cd` has led.
    let mut folder = PathBuf::new();
    for words in words::commands(command) {
        let first = words.iter().position(|word| {
            !word.contains('=') && !["exec", "then", "do", "time"].contains(&word.as_str())
        });
        if let [command, target] = &words[first.unwrap_or_default()..]
            && (command == "cd" || command == "pushd")
        {
            folder.push(target);
            continue;
        }
        for (index, word) in words.into_iter().enumerate() {
            let is_script = words::has_script_ending(Path::new(&word));
            if word.contains('/') || is_script && Some(index) != first && folder.is_absolute() {
                found.push(folder.join(word).display().to_string());
            } else if Some(index) == first {
                found.push(word);
            }
        }
    }
    found.truncate(MOST_WORDS);
    found
}

/// Asks the program's own loader, as `ldd` would, without the cost of that script.
fn linked_libraries(program: &Path, job: &Job, dir: &Path) -> Option<Vec<PathBuf>> {
    let call =
        Tool::new(loader(program)?, ["--list".as_ref(), program.canonicalize().ok()?.as_os_str()]);
    let listing = call
        .with(|call| call.full_env(environment::for_run(&job.env)).dir(dir))
        .within(Duration::from_secs(10))
        .run()
        .ok()?;
    let path = |line: &str| {
        let path = line.rsplit("=> ").next()?.trim().rsplit_once(" (0x")?.0;
        path.contains('/').then(|| dir.join(path))
    };
    Some(listing.stdout.lines().filter_map(path).collect())
}

/// The interpreter that an ELF file names.
fn loader(program: &Path) -> Option<PathBuf> {
    let file = File::open(program).ok()?;
    let elf = ElfStream::<AnyEndian, _>::open_stream(&file).ok()?;
    let segment = elf.segments().iter().find(|segment| segment.p_type == elf::abi::PT_INTERP)?;
    let mut name = vec![0; segment.p_filesz.min(4096) as usize];
    file.read_exact_at(&mut name, segment.p_offset).ok()?;
    Some(str::from_utf8(&name).ok()?.trim_end_matches('\0').into())
}
