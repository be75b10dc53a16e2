//! The head's end of the link to one host.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use super::boot::{self, Stage};
use super::head::FleetPlan;
use super::wire::{self, FromNode, LastContact, Outbox, ToNode, TrackedReader};
use super::{Route, mirror};
use crate::error::{Context, Error, Exit, Result};
use crate::process::Link;
use crate::{record, text};

/// How long `ssh` or `srun` may take to end once the node has.
const LINGER: Duration = Duration::from_secs(3);

pub enum Heard {
    Stage(Stage),
    Message(FromNode),
    /// With what was wrong with the stream, if it did not simply end.
    End(Option<String>),
}

pub struct Session {
    link: Link,
    pub outbox: Outbox,
    last_contact: LastContact,
    pub stage: Stage,
    pub started: Instant,
    /// What `ssh` or `srun`, the prelude and the node wrote to stderr.
    pub log: PathBuf,
    /// Its length when the node began to run. Nothing before that explains a later failure.
    settled_length: u64,
    /// The node's last word: its exit status, and any error.
    done: Option<(u8, Option<String>)>,
    /// Since when only the link's end is awaited.
    closing: Option<Instant>,
    fault: Option<String>,
}

impl Session {
    /// Starts the host at `index`. All that it says goes to `sender`, and its record into `folder`.
    pub fn open(
        plan: &FleetPlan,
        index: usize,
        folder: &Path,
        sender: Sender<(usize, Heard)>,
    ) -> Result<Session> {
        let (route, host) = (&plan.route, &plan.hosts[index]);
        let name = crate::hostlist::name_of(host);
        let log = folder.join(format!("logs/{}.log", record::file_part(name)));
        let stderr = File::options().append(true).create(true).open(&log).cannot("create", &log)?;
        let (link, input, output) = Link::open(route.to(host), stderr)
            .context(|| format!("cannot run {}", route.program()))?;
        let last_contact = LastContact::new();
        let outbox = Outbox::new(input, last_contact.clone());
        let logs_in = matches!(route, Route::Ssh(_));
        outbox.send_text(&boot::script(&plan.program, &plan.prelude, logs_in));
        let mut input =
            BufReader::with_capacity(64 << 10, TrackedReader(output, last_contact.clone()));
        let (folder, noise) = (record::host_folder(folder, name), log.clone());
        std::thread::spawn(move || {
            let hear =
                |heard| sender.send((index, heard)).map_err(|_| io::Error::other("too late"));
            let ended = listen(&mut input, &folder, &noise, &hear).err();
            let fault = ended.filter(|error| error.kind() != io::ErrorKind::UnexpectedEof);
            hear(Heard::End(fault.map(|error| error.to_string())))
        });
        let (stage, started) = (Stage::Connecting, Instant::now());
        Ok(Session {
            link,
            outbox,
            last_contact,
            stage,
            started,
            log,
            settled_length: 0,
            done: None,
            closing: None,
            fault: None,
        })
    }

    /// Before the node runs, its input is the shell's, and must carry nothing else.
    pub fn tell(&self, message: &ToNode) {
        if self.stage == Stage::Running {
            self.outbox.send(message);
        }
    }

    pub fn note_stage(&mut self, stage: Stage) {
        self.stage = stage;
        if stage == Stage::Running {
            self.settled_length = self.log_length();
        }
    }

    fn log_length(&self) -> u64 {
        self.log.metadata().map_or(0, |file| file.len())
    }

    pub fn note_done(&mut self, exit: u8, error: Option<String>) {
        self.tell(&ToNode::Received);
        self.done = Some((exit, error));
        self.closing.get_or_insert_with(Instant::now);
    }

    pub fn note_end(&mut self, fault: Option<String>) {
        self.closing.get_or_insert_with(Instant::now);
        fault.into_iter().for_each(|fault| self.give_up(fault));
    }

    /// Ends the link, upon which the node ends all that it runs.
    pub fn give_up(&mut self, why: String) {
        self.link.hang_up();
        self.fault.get_or_insert(why);
        self.closing.get_or_insert_with(Instant::now);
    }

    pub fn is_closing(&self) -> bool {
        self.closing.is_some()
    }

    /// Gives up on a host that has been silent too long, and says whether the session is over.
    pub fn is_over(&mut self, patience: Duration) -> bool {
        if self.closing.is_none() && self.last_contact.silence() > patience {
            let (time, doing) = (text::duration(patience), self.stage.doing());
            self.give_up(format!("no answer for {time} while {doing}"));
        }
        self.closing.is_some_and(|since| self.link.status().is_some() || since.elapsed() > LINGER)
    }

    /// The node's exit status if it told it, and why the host has failed other than in a step.
    pub fn outcome(mut self, route: &Route) -> (Option<u8>, Result<()>) {
        let said = self.last_words();
        if self.log_length() == 0 {
            let _ = std::fs::remove_file(&self.log);
        }
        let status = self.link.status().map(|status| match status.code() {
            Some(code) => format!("{} exited with {code}", route.program()),
            None => format!("{} was killed", route.program()),
        });
        let said = said.or(status).unwrap_or("its output ended".to_owned());
        let error = match (&self.done, self.fault, self.stage) {
            (Some((exit, _)), ..) if *exit > 128 => {
                let name = signal_hook::low_level::signal_name(i32::from(exit - 128));
                Error::failed(format!("stopped by {}", name.unwrap_or("a signal")))
            }
            (Some((_, Some(error))), ..) => Error::failed(error),
            (Some((exit, None)), ..)
                if *exit <= Exit::Failed.code() || *exit == Exit::Wanting.code() =>
            {
                return (Some(*exit), Ok(()));
            }
            (Some(_), ..) => Error::failed(said),
            (None, Some(fault), _) => Error::failed(fault),
            (.., Stage::Connecting) => Error::failed(format!("unreachable: {said}")),
            (.., Stage::Prelude) => Error::failed(format!("the prelude failed: {said}")),
            (.., Stage::Looking | Stage::Copying) => {
                Error::failed(format!("cannot copy pipe: {said}"))
                    .help("--prelude 'export PIPE_CACHE=DIR' gives it another folder")
            }
            (.., Stage::Starting) => Error::failed(format!("cannot execute pipe there: {said}"))
                .help(
                    "--program FILE sends a static pipe, built for that CPU, in place of this one",
                ),
            (.., Stage::Running) => Error::failed(format!("lost midway: {said}")),
        };
        (self.done.map(|(exit, _)| exit), Err(error))
    }

    fn last_words(&self) -> Option<String> {
        let mut log = File::open(&self.log).ok()?;
        let start = self.settled_length.max(self.log_length().saturating_sub(4096));
        let mut bytes = Vec::new();
        log.seek(SeekFrom::Start(start)).and_then(|_| log.read_to_end(&mut bytes)).ok()?;
        let said = String::from_utf8_lossy(&bytes);
        let lines = said.lines().map(|line| line.trim().trim_start_matches("× "));
        let lines: Vec<&str> = lines.filter(|line| !line.is_empty()).collect();
        // The prelude's failure is the last line, and may have been explained in the one before.
        let last = lines[lines.len().saturating_sub(2)..].join("; ");
        (!last.is_empty()).then(|| text::shorten(&text::printable(&last), 300).into_owned())
    }
}

fn listen(
    input: &mut impl BufRead,
    folder: &Path,
    log: &Path,
    hear: &dyn Fn(Heard) -> io::Result<()>,
) -> io::Result<()> {
    loop {
        let Some(line) = wire::read_line(input)? else { return Ok(()) };
        let line = String::from_utf8_lossy(&line);
        match (line.strip_prefix(wire::GREETING), Stage::announced_by(&line)) {
            (Some(wire::VERSION), _) => break,
            (Some(other), _) => {
                let (other, own) = (text::printable(other), wire::VERSION);
                return Err(io::Error::other(format!(
                    "--program is pipe {other}, and this is {own}"
                )));
            }
            (_, Some(stage)) => hear(Heard::Stage(stage))?,
            // What a login script prints.
            _ => writeln!(File::options().append(true).open(log)?, "{line}")?,
        }
    }
    hear(Heard::Stage(Stage::Running))?;
    while let Some(message) = wire::read(input)? {
        match message {
            FromNode::File { path, part, is_executable } => {
                mirror::receive(folder, &path, part, is_executable, input).map_err(|error| {
                    io::Error::new(error.kind(), format!("cannot keep its record: {error}"))
                })?
            }
            FromNode::Alive => {}
            message => hear(Heard::Message(message))?,
        }
    }
    Ok(())
}
