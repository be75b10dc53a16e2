//! Records which programs a measurement runs: their hashes, and the libraries that they will load.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use elf::ElfStream;
use elf::endian::AnyEndian;

use crate::exec::Work;
use crate::exec::build::key;
use crate::exec::command::{environment, find_program};
use crate::model::{Event, Program};
use crate::plan::NodeId;
use crate::plan::action::{CommandLine, Job};
use crate::process::Tool;
use crate::store::fingerprint;

const MOST_WORDS: usize = 200;
pub const SCRIPTS: [&str; 9] = ["sh", "bash", "py", "pl", "rb", "js", "jl", "lua", "jar"];

/// A step, a program as it is recorded, the tree that it came from, and the loader's search path.
pub type Lookup = (usize, String, Option<String>, Option<String>);

#[derive(Clone)]
pub struct FoundProgram {
    pub record: Program,
    /// Its libraries by the loader's own names, so that a link that is pointed elsewhere is noticed.
    links: Vec<PathBuf>,
}

impl Work<'_> {
    /// This is evidence, not a check: a program that cannot be read is left to fail by itself.
    pub fn programs_of(&self, node: NodeId, job: &Job, folder: &Path) -> Vec<FoundProgram> {
        let mut found = Vec::new();
        let (path, dir) = (environment::value(job, "PATH"), folder.join(&job.workdir));
        let origin =
            self.plan.origin(node).and_then(|origin| Some(self.made(origin)?.tree.id.clone()));
        let (position, on_host) = (self.plan.graph[node].step, job.container.is_none());
        let fingerprints = &self.engine.store.fingerprints;
        for word in candidates(&job.commands[0]).iter().chain(&job.tools) {
            // As the script in `python3 {{ recipe.dir }}/bench.py`, which need not be executable.
            let is_script = |file: &PathBuf| {
                let ending = file.extension().and_then(|ending| ending.to_str());
                file.is_file() && ending.is_some_and(|ending| SCRIPTS.contains(&ending))
            };
            let Some(program) = find_program(word, path.as_deref(), &dir)
                .or_else(|| Some(dir.join(word)).filter(is_script))
                .map(|path| crate::files::normalize(&path))
            else {
                continue;
            };
            let inside = program.strip_prefix(folder).ok();
            // The host's programs say nothing of an image's.
            if !on_host && inside.is_none() && !program.starts_with(self.engine.store.base()) {
                continue;
            }
            let shown = inside
                .map_or(program.clone(), |name| Path::new(".").join(name))
                .display()
                .to_string();
            let version = inside.map(|_| format!("{origin:?} {:?}", job.write));
            let known = self.programs.get(
                (position, shown.clone(), version, environment::value(job, "LD_LIBRARY_PATH")),
                || {
                    let sha256 = fingerprints.of_file(&program).ok()?;
                    // A script may take `--version` for a request to do its work.
                    if on_host && job.tools.contains(word) && !fingerprint::is_script(&program) {
                        let said = fingerprints
                            .of_program(&program)
                            .map(|(_, said)| said)
                            .unwrap_or_default();
                        self.emit(Event::Tool(key::tool_record(
                            word.clone(),
                            &program,
                            sha256.clone(),
                            &said,
                        )));
                    }
                    let links = on_host
                        .then(|| libraries(&program, job, &dir))
                        .flatten()
                        .unwrap_or_default();
                    let real = |path: &PathBuf| {
                        path.canonicalize().unwrap_or(path.clone()).display().to_string()
                    };
                    let libraries = links.iter().map(real).collect();
                    let id = self.id(node);
                    let record = Program {
                        recipe: id.recipe,
                        step: id.step,
                        path: shown,
                        sha256,
                        libraries,
                    };
                    Some(FoundProgram { record, links })
                },
            );
            found.extend(known);
        }
        found
    }

    pub fn note_programs(&self, programs: &[FoundProgram]) {
        for FoundProgram { record, links } in programs {
            if self.noted_programs.lock().unwrap().insert(record.clone()) {
                self.note_libraries(links.iter().map(PathBuf::as_path));
                self.emit(Event::Program(record.clone()));
            }
        }
    }
}

/// The words that may name a program: the first of each command, and any path.
fn candidates(command: &CommandLine) -> Vec<String> {
    let commands: Vec<Vec<String>> = match command.plain_words() {
        Some(words) => vec![words],
        None => command
            .to_string()
            .split(['\n', ';', '|', '&', '(', ')'])
            .map(|part| shlex::Shlex::new(part).collect())
            .collect(),
    };
    let mut found = Vec::new();
    // Where the script's last `cd` has led.
    let mut folder = PathBuf::new();
    for words in commands {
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
            let is_script =
                word.rsplit_once('.').is_some_and(|(_, ending)| SCRIPTS.contains(&ending));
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
fn libraries(program: &Path, job: &Job, dir: &Path) -> Option<Vec<PathBuf>> {
    let call =
        Tool::new(loader(program)?, ["--list".as_ref(), program.canonicalize().ok()?.as_os_str()]);
    let listing = call
        .with(|call| call.full_env(environment::of_run(&job.env)).dir(dir))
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
