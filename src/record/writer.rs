//! Writes a record as the run goes.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use jiff::tz::TimeZone;

use super::{RESULTS, Record, file_part};
use crate::error::{Context, Error, Exit, Result};
use crate::files;
use crate::lock::{LockFile, Mode};
use crate::model::{EVENTS, Event, Options, Run, SUMMARY};
use crate::table::{Table, csv};

pub struct Recorder {
    /// Absolute.
    pub folder: PathBuf,
    state: Mutex<Written>,
    /// Tells readers that the run is alive. Absent on a file system without locks.
    _lock: Option<LockFile>,
}

struct Written {
    events: File,
    run: Run,
    /// The first failure to write. Nothing is appended after it, so only the last line can be torn.
    fault: Option<Error>,
}

impl Recorder {
    /// Makes the folder `out`, which may also be an empty one, or else a new one under `results/`.
    pub fn create(out: Option<&Path>, run: Run) -> Result<Recorder> {
        let folder = match out {
            Some(out) => {
                if out.is_file()
                    || fs::read_dir(out).is_ok_and(|mut entries| entries.next().is_some())
                {
                    return Err(Error::usage(format!(
                        "{} is not empty, and a record is never written over",
                        out.display()
                    ))
                    .help("choose another folder for --out, or go on with that run by --resume"));
                }
                files::create_folder(out).map(|()| out.to_owned())
            }
            None => new_folder(&run),
        };
        let start = || {
            let folder = folder?;
            let folder = fs::canonicalize(&folder).cannot("find", &folder)?;
            // The events get their name once they have their first line, so that they always open.
            let path = folder.join(EVENTS);
            let recorder = files::make_new(&path, |draft| {
                let file = File::options()
                    .append(true)
                    .create_new(true)
                    .open(draft)
                    .cannot("create", &path)?;
                let recorder = Recorder::with(folder, draft, file, Run::default())?;
                recorder.emit(Event::Start(Box::new(run)))?;
                Ok(recorder)
            })?;
            files::create_folder(&recorder.folder.join("logs")).map(|()| recorder)
        };
        start()
            .map_err(|error| error.with_exit(Exit::Lacking).help("--out puts the record elsewhere"))
    }

    /// Goes on with a record, unless another `pipe` has done so since it was read. Its `within` and
    /// `strict` may have been changed.
    pub fn resume(record: Record) -> Result<Recorder> {
        let Options { within, strict, .. } = record.run.options;
        let path = record.folder.join(EVENTS);
        let file = File::options().append(true).open(&path).cannot("open", &path)?;
        let recorder = Recorder::with(record.folder, &path, file, record.run)?;
        let progress = |run: &Run| (run.sources.len(), run.executions.len(), run.ended);
        if recorder.with_run(progress) != progress(&Record::open_events(&recorder.folder)?.run) {
            let shown = files::shown(&recorder.folder);
            return Err(Error::usage(format!("another pipe has resumed {shown} meanwhile"))
                .help("`pipe show` says whether anything is still missing"));
        }
        let text = fs::read(&path).cannot("read", &path)?;
        let whole_lines = memchr::memrchr(b'\n', &text).map_or(0, |end| end + 1);
        recorder.state.lock().unwrap().events.set_len(whole_lines as u64).cannot("write", &path)?;
        // Without its summary, the record is read from its events.
        let _ = fs::remove_file(recorder.folder.join(SUMMARY));

        recorder.emit(Event::Resume { at: jiff::Timestamp::now(), within, strict })?;
        files::create_folder(&recorder.folder.join("logs"))?;
        Ok(recorder)
    }

    fn with(folder: PathBuf, events: &Path, file: File, run: Run) -> Result<Recorder> {
        let lock = LockFile::open(events)?;
        let lock = match lock.try_lock(0, Mode::Alone) {
            Ok(false) => {
                return Err(Error::usage(format!("{} is still running", files::shown(&folder))));
            }
            taken => taken.ok().map(|_| lock),
        };
        let state = Written { events: file, run, fault: None };
        Ok(Recorder { folder, state: Mutex::new(state), _lock: lock })
    }

    /// Adds an event. It stands in memory even if it cannot be written.
    pub fn emit(&self, event: Event) -> Result<()> {
        let event = crate::secrets::mask_data(event);
        let line = crate::text::json(&event) + "\n";
        // A long measurement must also survive a crash of the machine.
        let must_reach_disk =
            matches!(&event, Event::Execution(execution) if execution.seconds > 2.0);
        let state = &mut *self.state.lock().unwrap();
        state.run.apply(event);
        if state.fault.is_none() {
            let mut written = state.events.write_all(line.as_bytes());
            if must_reach_disk {
                written = written.and_then(|()| state.events.sync_data());
            }
            state.fault = written.cannot("write", &self.folder.join(EVENTS)).err();
        }
        state.fault.clone().map_or(Ok(()), Err)
    }

    /// Removes the record of a fleet that could not start, unless it has rounds from before it was resumed.
    pub fn discard(&self) -> Result<()> {
        if self.with_run(|run| run.searches.is_empty()) {
            files::remove_tree(&self.folder)
        } else {
            Ok(())
        }
    }

    /// Looks at the run so far.
    pub fn with_run<T>(&self, look: impl FnOnce(&Run) -> T) -> T {
        look(&self.state.lock().unwrap().run)
    }

    /// A path inside the record, as the record states it.
    pub fn relative(&self, path: &Path) -> String {
        path.strip_prefix(&self.folder).unwrap_or(path).display().to_string()
    }

    /// Writes `RECIPE.STEP.csv` and `RECIPE.STEP.samples.csv` for each table.
    pub fn save_tables(&self, tables: &[Table]) -> Result<()> {
        for table in tables {
            let [recipe, step] = [&table.heading.recipe, &table.heading.step].map(|n| file_part(n));
            for (ending, samples) in [("csv", false), ("samples.csv", true)] {
                let path = self.folder.join(format!("{recipe}.{step}.{ending}"));
                let mut text = Vec::new();
                csv::write(&mut text, table, samples).cannot("write", &path)?;
                files::write_whole(&path, text)?;
            }
        }
        Ok(())
    }

    /// Hands over the run as if it had ended with `exit`, to be judged. [`Recorder::finish`] must follow.
    pub fn take_record(&self, at: jiff::Timestamp, exit: Exit) -> Record {
        let mut run = std::mem::take(&mut self.state.lock().unwrap().run);
        run.apply(Event::End { at, exit: exit.code(), own_exit: Some(exit.code()) });
        let mut record =
            Record { folder: self.folder.clone(), run, is_live: false, hosts: Vec::new() };
        if record.is_of_fleet() {
            // The links to hosts, and a scheduler, write their logs themselves.
            files::mask_files_in(&self.folder.join("logs"));
        }
        record.open_hosts();
        record
    }

    /// Ends the record that was taken, with the status that it has been given.
    pub fn finish(self, record: &mut Record, at: jiff::Timestamp, exit: Exit) -> Result<()> {
        record.run.exit = Some(exit.code());
        let ended = self.emit(Event::End { at, exit: exit.code(), own_exit: record.run.own_exit });
        let summary =
            serde_json::to_string_pretty(&record.run).expect("a run is plain data") + "\n";
        ended.and(files::write_whole(&self.folder.join(SUMMARY), summary))
    }
}

fn new_folder(run: &Run) -> Result<PathBuf> {
    files::create_folder(Path::new(RESULTS))?;
    let time = run.started.to_zoned_datetime(TimeZone::system()).strftime("%Y%m%d-%H%M%S");
    for number in 1.. {
        let suffix = if number > 1 { format!("-{number}") } else { String::new() };
        let folder = Path::new(RESULTS).join(format!("{time}-{}{suffix}", file_part(&run.name)));
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => return made.cannot("create", &folder).map(|()| folder),
        }
    }
    unreachable!("some number is free")
}
