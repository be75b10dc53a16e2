//! Records what a measurement runs and loads: the programs that it names or is seen to run, their
//! libraries, and the packages of its Python. No hash is worked out while it runs.

mod named;
mod python;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use indexmap::IndexMap;

use crate::error::{Error, Result};
use crate::exec::command::environment::{self, Environment};
use crate::exec::command::{find_program, words};
use crate::exec::memo::Memo;
use crate::exec::work::Work;
use crate::files;
use crate::model::{Event, ExecutionStatus, Packages, Program, Run, StepId};
use crate::plan::NodeId;
use crate::plan::action::Job;
use crate::process::census::{self, Census};
use crate::process::thread::map_on_all_cpus;
use crate::store::fingerprint;
use named::Named;

/// With those that its wrapper scripts name.
const MOST_PROGRAMS: usize = 400;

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

/// An interpreter's path, the tree that it was copied from if it was, and its PYTHONPATH.
type Python = (String, Option<String>, Option<OsString>);

/// The programs and libraries that the executions of one plan have used.
pub struct Evidence<'a> {
    work: &'a Work<'a>,
    /// The programs from before a resume, and the step and point of each figure from then.
    earlier: Vec<Program>,
    measured: HashSet<(String, usize)>,
    found: Memo<Lookup, Option<FoundProgram>>,
    /// Those that the record has gained.
    noted: Mutex<HashSet<Program>>,
    /// The points whose processes have been looked at.
    counted: Mutex<HashSet<NodeId>>,
    /// The programs that each step was seen to run, by its name and their path.
    seen: Mutex<IndexMap<(String, String), Program>>,
    /// Those that have been asked for their packages.
    pythons: Mutex<HashSet<Python>>,
}

#[derive(Clone)]
struct FoundProgram {
    record: Program,
    /// Its libraries by the loader's own names, so that a link that is pointed elsewhere is noticed.
    links: Vec<PathBuf>,
    /// What it starts in turn, if it is a script.
    script: Named,
}

impl<'a> Evidence<'a> {
    pub fn new(work: &'a Work) -> Evidence<'a> {
        let recipe = &work.plan.recipe().name;
        let (earlier, measured) = work.recorder.with_run(|run| {
            let named =
                run.programs.iter().filter(|it| it.recipe == *recipe && it.cpu_ms.is_none());
            let measured = measured_points(run, recipe).map(|id| (id.step.clone(), id.point));
            (named.cloned().collect(), measured.collect())
        });
        let (found, noted, counted, seen, pythons) = Default::default();
        Evidence { work, earlier, measured, found, noted, counted, seen, pythons }
    }

    /// Records the programs that a job will run in `folder`.
    pub fn note_job(&self, node: NodeId, job: &Job, folder: &Path) -> Result<()> {
        let programs = self.named_programs(node, job, folder);
        self.check_same_programs(node, &programs)?;
        for FoundProgram { record, links, .. } in programs {
            let path = files::normalize(&folder.join(&record.path));
            if job.container.is_none() && census::is_python(&path) && !record.doubtful {
                self.note_packages(node, &path, &environment::for_run(&job.env), folder);
            }
            if self.noted.lock().unwrap().insert(record.clone()) {
                self.note_libraries(links.iter().map(PathBuf::as_path));
                self.work.emit(Event::Program(record));
            }
        }
        Ok(())
    }

    /// Those that a job's command names, and those that these hand over to.
    fn named_programs(&self, node: NodeId, job: &Job, folder: &Path) -> Vec<FoundProgram> {
        let is_program = |word: &str| on_path(word, job, folder).is_some();
        let is_on_path = |word: &str| !word.contains('/') && is_program(word);
        let own = named::in_command(&job.commands[0], &is_program);
        let mut has_other_path = own.changes_path;
        // Each with whether it is doubtful.
        let mut words = IndexMap::new();
        for word in own.words {
            words.insert(word.clone(), has_other_path && is_on_path(&word));
        }
        words.extend(job.tools.iter().map(|tool| (tool.clone(), false)));
        let mut programs = Vec::new();
        for next in 0..MOST_PROGRAMS {
            let Some((word, &is_doubtful)) = words.get_index(next) else { break };
            let Some(mut program) = self.find(node, job, folder, word) else { continue };
            program.record.doubtful = is_doubtful;
            has_other_path |= program.script.changes_path;
            for word in &program.script.words {
                let is_doubtful = is_doubtful || has_other_path && is_on_path(word);
                words.entry(word.clone()).or_insert(is_doubtful);
            }
            programs.push(program);
        }
        programs
    }

    /// Calls `run`, which tells the id of the process that it starts. The first time that a point runs,
    /// which is in a warm-up if it has one, this looks at its processes.
    pub fn count_processes<T>(
        &self,
        node: NodeId,
        job: &Job,
        run: impl FnOnce(&dyn Fn(i32)) -> T,
    ) -> (T, Census) {
        if job.container.is_none() && self.counted.lock().unwrap().insert(node) {
            census::during(run)
        } else {
            (run(&|_| {}), Census::new())
        }
    }

    /// Takes in what was seen of a point that has ended, while its `folder` still exists.
    pub fn note_census(&self, node: NodeId, census: Census, folder: &Path) {
        let step = self.work.plan.step(node).0;
        let real_folder = folder.canonicalize().unwrap_or(folder.to_owned());
        for (program, sighting) in census {
            if let Some(start) = &sighting.python {
                let search = start.variables.iter().find(|(name, _)| name == "PATH");
                let found = which::which_in(&start.name, search.map(|(_, path)| path), "/");
                let python = found.unwrap_or(program.clone());
                self.note_packages(node, &python, &start.variables, folder);
            }
            let path = recorded_path(&program, &real_folder);
            let mut seen = self.seen.lock().unwrap();
            let record = seen.entry((step.to_owned(), path.clone())).or_insert_with(|| {
                let own =
                    program.starts_with(&real_folder).then(|| fingerprint::sha256(&program).ok());
                let sha256 = own.flatten().unwrap_or_default();
                let StepId { recipe, step, .. } = self.work.id(node);
                Program { recipe, step, path, sha256, ..Program::default() }
            });
            *record.cpu_ms.get_or_insert(0) += (sighting.cpu_seconds() * 1e3) as u64;
            let lasting = sighting.libraries.iter().filter(|it| !it.starts_with(&real_folder));
            let libraries =
                lasting.map(|it| it.display().to_string()).chain(record.libraries.drain(..));
            record.libraries = Vec::from_iter(BTreeSet::from_iter(libraries));
        }
    }

    fn note_packages(&self, node: NodeId, python: &Path, variables: &Environment, folder: &Path) {
        let search = variables.iter().find(|(name, _)| name == "PYTHONPATH");
        let recorded = recorded_path(python, folder);
        let origin = self.work.origin(node).filter(|_| python.starts_with(folder));
        let identity = (
            recorded.clone(),
            origin.map(|it| it.id.clone()),
            search.map(|(_, path)| path.clone()),
        );
        if self.pythons.lock().unwrap().insert(identity)
            && let Some(versions) = python::packages(python, variables)
        {
            let recipe = self.work.plan.recipe().name.clone();
            self.work.emit(Event::Packages(Packages { recipe, python: recorded, versions }));
        }
    }

    /// Records the programs that were seen, and the content of all libraries. GPU libraries take
    /// seconds to hash the first time, so this waits until the plan's measurements have ended.
    pub fn conclude(&self) {
        let work = self.work;
        let seen = std::mem::take(&mut *self.seen.lock().unwrap());
        if work.recorder.with_run(|run| run.programs.is_empty()) && seen.is_empty() {
            return;
        }
        let Ok(_hold) = work.engine.share_machine("the record") else { return };
        let hash = |path: &str| work.store().fingerprints.hash(Path::new(path)).ok();
        for mut program in seen.into_values() {
            if program.sha256.is_empty() {
                program.sha256 = hash(&program.path).unwrap_or_default();
            }
            if !program.sha256.is_empty() {
                work.emit(Event::Program(program));
            }
        }
        let libraries = work.recorder.with_run(|run| {
            let on_host = run.executions.iter().filter(|it| it.image.is_none());
            let linked = run.programs.iter().flat_map(|it| &it.libraries);
            let all = linked.chain(on_host.flat_map(|it| it.libraries.values()));
            BTreeSet::from_iter(all.filter(|path| !run.library_hashes.contains_key(*path)).cloned())
        });
        let hashed = |path: &String| Some((path.clone(), hash(path)?));
        let hashes = map_on_all_cpus(&Vec::from_iter(libraries), hashed);
        let hashes = BTreeMap::from_iter(hashes.into_iter().flatten());
        if !hashes.is_empty() {
            work.emit(Event::Libraries { stamps: BTreeMap::new(), hashes });
        }
    }

    /// A program that cannot be read is left to fail by itself.
    fn find(&self, node: NodeId, job: &Job, folder: &Path, word: &String) -> Option<FoundProgram> {
        let dir = folder.join(&job.workdir);
        // As the script in `python3 {{ recipe.dir }}/bench.py`, which need not be executable.
        let script =
            || Some(dir.join(word)).filter(|file| words::has_script_ending(file) && file.is_file());
        let program = files::normalize(&on_path(word, job, folder).or_else(script)?);
        let inside = program.strip_prefix(folder).ok();
        let is_on_host = job.container.is_none();
        // The host's programs say nothing of an image's.
        if !is_on_host && inside.is_none() && !self.work.store().holds(&program) {
            return None;
        }
        let path = recorded_path(&program, folder);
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
            let links = is_on_host.then(|| named::linked_libraries(&program, job, &dir));
            let links = links.flatten().unwrap_or_default();
            let real =
                |link: &PathBuf| link.canonicalize().unwrap_or(link.clone()).display().to_string();
            let libraries = links.iter().map(real).collect();
            let StepId { recipe, step, .. } = self.work.id(node);
            let record = Program { recipe, step, path, sha256, libraries, ..Program::default() };
            let script = named::in_script(&program, &|word| on_path(word, job, folder).is_some());
            Some(FoundProgram { record, links, script })
        })
    }

    /// Whether a file is the machine's own, and no part of a source or build.
    fn is_of_machine(&self, path: &Path) -> bool {
        path.is_absolute()
            && !self.work.store().holds(path)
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
            self.work.emit(Event::Libraries { stamps, hashes: BTreeMap::new() });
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

/// The point of each of a recipe's executions that has given figures.
pub fn measured_points<'a>(run: &'a Run, recipe: &str) -> impl Iterator<Item = &'a StepId> {
    let own = run.executions.iter().filter(move |it| it.id.recipe == recipe);
    own.filter(|it| it.verdict == ExecutionStatus::Ok && it.execution > 0).map(|it| &it.id)
}

/// A library's size and time, which are known before its hash is.
pub fn library_stamp(library: &Path) -> Option<String> {
    let metadata = library.metadata().ok()?;
    Some(format!("{} {}", metadata.len(), files::modified_ns(&metadata)))
}

fn on_path(word: &str, job: &Job, folder: &Path) -> Option<PathBuf> {
    find_program(word, environment::value(job, "PATH").as_deref(), &folder.join(&job.workdir))
}

/// `./NAME` for a file in the step's own folder.
fn recorded_path(file: &Path, folder: &Path) -> String {
    file.strip_prefix(folder)
        .map_or(file.to_owned(), |name| Path::new(".").join(name))
        .display()
        .to_string()
}
