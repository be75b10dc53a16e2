//! The head's end of the link to one host.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use signal_hook::low_level::signal_name;

use super::boot::{self, BootStage};
use super::messages::{Done, FromNode, ToNode};
use super::wire::{self, LastContact, Outbox, TrackedReader};
use super::{FleetPlan, Transport, mirror};
use crate::error::{Context, Error, Exit, Result};
use crate::process::{Link, stop, thread};
use crate::{limits, record, secrets, text};

/// How long the link's program may take to end once the node has.
const LINGER: Duration = Duration::from_secs(3);
/// A link that takes longer to open is likely to a dead host, and keeps no other from opening.
const USUAL_CONNECT: Duration = Duration::from_secs(3);

/// A smaller difference between two clocks can be the time that a message takes.
const LEAST_CLOCK_LEAD: Duration = Duration::from_secs(5);

pub enum Heard {
    BootStage(BootStage),
    Message(FromNode),
    /// With what was wrong with the stream, if it did not simply end.
    End(Option<String>),
}

/// Why the head has ended a link itself.
enum LinkFault {
    Silent(Duration),
    /// It has printed more than any login does.
    Talkative,
    Interrupted,
    BadStream(String),
}

/// How a host has ended.
#[derive(Default)]
pub struct HostEnding {
    /// Absent unless the node has told it.
    pub exit: Option<Exit>,
    /// Why it has failed other than in a step.
    pub error: Option<Error>,
    pub time: Duration,
    pub log: Option<PathBuf>,
    pub clock_lead_s: i64,
}

impl HostEnding {
    /// Of a host that never had a link.
    pub fn failed(error: Error) -> HostEnding {
        HostEnding { error: Some(error), ..HostEnding::default() }
    }
}

pub struct Session {
    link: Link,
    pub outbox: Outbox,
    last_contact: LastContact,
    pub stage: BootStage,
    /// The step that the node is at.
    pub step: Option<String>,
    /// From 1.
    pub attempt: u32,
    started: Instant,
    /// What the link's program, the prelude and the node wrote to stderr.
    log: PathBuf,
    /// Nothing before this place in the log explains a failure now.
    settled_length: u64,
    done: Option<Done>,
    /// Since when only the link's end is awaited.
    closing: Option<Instant>,
    fault: Option<LinkFault>,
    clock_lead: Option<jiff::SignedDuration>,
}

impl Session {
    /// Starts a host, whose record goes into the fleet's `folder`. All that it says goes to `hear`,
    /// until that fails.
    pub fn open(
        plan: &FleetPlan,
        transport: &dyn Transport,
        host: &str,
        attempt: u32,
        folder: &Path,
        hear: impl Fn(Heard) -> io::Result<()> + Send + 'static,
    ) -> Result<Session> {
        let log = folder.join(format!("logs/{}.log", record::file_part(host)));
        let stderr = File::options().append(true).create(true).open(&log).cannot("create", &log)?;
        let settled_length = stderr.metadata().cannot("read", &log)?.len();
        let shell = transport.shell(host, !plan.prelude.is_empty());
        let script = boot::script(&plan.program, &plan.prelude, &shell);
        let (link, input, output) = Link::open(shell.command, stderr)
            .context(|| format!("cannot run {}", transport.program()))?;
        let last_contact = LastContact::new();
        let outbox = Outbox::new(input, last_contact.clone())?;
        outbox.send_text(&script);

        let contact = last_contact.clone();
        let (host_folder, own_log) = (record::host_folder(folder, host), log.clone());
        thread::start(move || {
            let mut output = BufReader::new(output);
            let ended = await_greeting(&mut output, &own_log, &contact, &hear).and_then(|()| {
                listen(&mut TrackedReader::buffered(output, &contact), &host_folder, &hear)
            });
            let fault = ended.err().filter(|error| error.kind() != io::ErrorKind::UnexpectedEof);
            hear(Heard::End(fault.map(|error| error.to_string())))
        })?;
        Ok(Session {
            link,
            outbox,
            last_contact,
            stage: BootStage::Connecting,
            step: None,
            attempt,
            started: Instant::now(),
            log,
            settled_length,
            done: None,
            closing: None,
            fault: None,
            clock_lead: None,
        })
    }

    /// Before the node runs, its input is the shell's, and must carry nothing else.
    pub fn tell(&self, message: &ToNode) {
        if self.stage == BootStage::Running {
            self.outbox.send(message);
        }
    }

    pub fn note_stage(&mut self, stage: BootStage) {
        self.stage = stage;
        if stage == BootStage::Running {
            self.settled_length = self.log_length();
        }
    }

    fn log_length(&self) -> u64 {
        self.log.metadata().map_or(0, |file| file.len())
    }

    /// A delay only makes the node's clock seem later, so the greatest lead is the truest.
    pub fn note_clock(&mut self, its_time: jiff::Timestamp) {
        self.clock_lead =
            self.clock_lead.max(Some(its_time.duration_since(jiff::Timestamp::now())));
    }

    pub fn note_done(&mut self, done: Done) {
        self.tell(&ToNode::Received);
        self.done = Some(done);
        self.closing.get_or_insert_with(Instant::now);
    }

    pub fn note_end(&mut self, fault: Option<String>) {
        self.closing.get_or_insert_with(Instant::now);
        if let Some(fault) = fault {
            self.give_up(LinkFault::BadStream(fault));
        }
    }

    pub fn interrupt(&mut self) {
        self.give_up(LinkFault::Interrupted);
    }

    /// Ends the link, upon which the node ends all that it runs.
    fn give_up(&mut self, fault: LinkFault) {
        self.link.hang_up();
        self.fault.get_or_insert(fault);
        self.closing.get_or_insert_with(Instant::now);
    }

    pub fn is_connecting(&self) -> bool {
        self.stage == BootStage::Connecting && self.started.elapsed() < USUAL_CONNECT
    }

    pub fn is_closing(&self) -> bool {
        self.closing.is_some()
    }

    /// Gives up on a host that has been silent too long, and says whether the session is over.
    pub fn is_over(&mut self, patience: Duration) -> bool {
        if self.closing.is_none() && self.last_contact.silence() > patience {
            self.give_up(LinkFault::Silent(patience));
        } else if self.stage != BootStage::Running && self.log_length() > limits::LOGIN_OUTPUT_BYTES
        {
            self.give_up(LinkFault::Talkative);
        }
        self.closing.is_some_and(|since| self.link.status().is_some() || since.elapsed() > LINGER)
    }

    /// Whether the link ended before anything ran, for a reason that may pass.
    pub fn was_turned_away(&self, transport: &dyn Transport) -> bool {
        self.stage == BootStage::Connecting
            && self.fault.is_none()
            && self.last_words().is_some_and(|words| transport.should_retry(&words))
    }

    pub fn ending(mut self, transport: &mut dyn Transport, host: &str) -> HostEnding {
        // A file that the prelude sources can have secrets, which `set -x` then shows by name.
        secrets::learn("", &String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()));
        let said = self.last_words().unwrap_or_else(|| self.link_status(transport.program()));
        let exit = self.done.as_ref().map(|done| Exit::from_code(done.exit_code));
        let error = match (exit, self.done.take().and_then(|done| done.error)) {
            (None, _) => Some(self.why_unfinished(transport, host, &said)),
            (Some(Exit::Signal(number)), _) => {
                // A scheduler stops a node by a signal, and can tell why.
                let reason =
                    if stop::requested().is_none() { transport.why_lost(host) } else { None };
                let name = signal_name(i32::from(number)).unwrap_or("a signal");
                Some(Error::failed(reason.unwrap_or(format!("stopped by {name}"))))
            }
            (_, Some(error)) => Some(Error::failed(error)),
            (Some(Exit::Usage | Exit::Lacking), None) => Some(Error::failed(said)),
            (_, None) => None,
        };
        let time = self.started.elapsed();
        if self.log_length() == 0 {
            let _ = std::fs::remove_file(&self.log);
        }
        let log = Some(self.log).filter(|log| log.exists());
        let lead = self.clock_lead.filter(|lead| lead.unsigned_abs() >= LEAST_CLOCK_LEAD);
        HostEnding { exit, error, time, log, clock_lead_s: lead.map_or(0, |lead| lead.as_secs()) }
    }

    fn link_status(&mut self, program: &str) -> String {
        match self.link.status().map(|status| status.code()) {
            Some(Some(code)) => format!("{program} exited with {code}"),
            Some(None) => format!("{program} was killed"),
            None => "its output ended".to_owned(),
        }
    }

    fn why_unfinished(&self, transport: &mut dyn Transport, host: &str, said: &str) -> Error {
        const OTHER_FOLDER: &str = "--prelude 'export PIPE_CACHE=DIR' gives it another folder";
        const LOGIN_SCRIPTS: &str =
            "with --prelude, /etc/profile and ~/.bash_profile must return, and not `exec` a shell";
        let failed = |what: &str| Error::failed(format!("{what}: {said}"));
        let in_step = self.step.as_ref().map(|step| format!(" step `{}`", text::printable(step)));
        let during = in_step.as_ref().map(|step| format!(", in{step}")).unwrap_or_default();
        match (&self.fault, self.stage) {
            (Some(LinkFault::Interrupted), _) => Error::failed("interrupted"),
            (Some(LinkFault::BadStream(fault)), _) => Error::failed(fault),
            (Some(LinkFault::Talkative), stage) => {
                let most = text::exact_bytes(limits::LOGIN_OUTPUT_BYTES);
                failed(&format!("it printed over {most} while {}", stage.doing()))
            }
            (Some(LinkFault::Silent(time)), stage) => {
                let (time, doing) = (text::duration(*time), stage.doing());
                let step = in_step.unwrap_or_default();
                let error = Error::failed(format!("no answer for {time} while {doing}{step}"));
                let advice = match stage {
                    BootStage::Connecting => transport.advice_on_silence(),
                    BootStage::Login => Some(LOGIN_SCRIPTS.to_owned()),
                    _ => None,
                };
                advice.into_iter().fold(error, Error::help)
            }
            (None, _) if let Some(reason) = transport.why_lost(host) => {
                Error::failed(reason + &during)
            }
            (None, BootStage::Connecting) => failed("unreachable"),
            (None, BootStage::Login) => {
                failed("bash did not reach the prelude").help(LOGIN_SCRIPTS)
            }
            (None, BootStage::Prelude) => failed("the prelude failed"),
            (None, BootStage::Looking | BootStage::Copying) => {
                failed("cannot copy pipe").help(OTHER_FOLDER)
            }
            // Its folder is on a file system that is mounted `noexec`.
            (None, BootStage::Starting) if said.contains("Permission denied") => {
                failed("cannot execute pipe there").help(OTHER_FOLDER)
            }
            (None, BootStage::Starting) => failed("cannot execute pipe there").help(
                "--program FILE sends another build of pipe, such as that of scripts/build-portable for that CPU",
            ),
            (None, BootStage::Running) => failed(&format!("lost midway{during}")),
        }
    }

    fn last_words(&self) -> Option<String> {
        let log = std::fs::read(&self.log).ok()?;
        let start = log.len().saturating_sub(4096).max(self.settled_length as usize);
        let said = String::from_utf8_lossy(log.get(start..)?);
        let lines = said.lines().map(|line| line.trim().trim_start_matches("× "));
        let lines: Vec<&str> = lines.filter(|line| !line.is_empty()).collect();
        // A failure is the last line, and may have been explained in the one before. But Lmod
        // follows its error with many lines of advice.
        let of_lmod = lines.iter().rposition(|line| line.starts_with("Lmod has detected"));
        let first = of_lmod.unwrap_or(lines.len().saturating_sub(2));
        let separator = if of_lmod.is_some() { " " } else { "; " };
        let last = lines[first..lines.len().min(first + 2)].join(separator);
        (!last.is_empty()).then(|| text::shorten(&text::printable(&last), 300).into_owned())
    }
}

/// Until the node speaks, only a new stage is a sign of life. A login script can print without end.
fn await_greeting(
    input: &mut impl BufRead,
    log: &Path,
    last_contact: &LastContact,
    hear: &dyn Fn(Heard) -> io::Result<()>,
) -> io::Result<()> {
    let mut reached = BootStage::Connecting;
    while reached != BootStage::Running {
        let line = wire::read_line(input)?.ok_or(io::ErrorKind::UnexpectedEof)?;
        let line = String::from_utf8_lossy(&line);
        reached = match (line.strip_prefix(wire::GREETING), BootStage::announced_by(&line)) {
            (Some(wire::VERSION), _) => BootStage::Running,
            (Some(other), _) => {
                let (other, own) = (text::printable(other), wire::VERSION);
                return Err(io::Error::other(format!(
                    "--program is pipe {other}, and this is {own}: build both from the same source"
                )));
            }
            (_, Some(stage)) if stage > reached => stage,
            _ => {
                let mut log = File::options().append(true).open(log)?;
                log.write_all(format!("{line}\n").as_bytes())?;
                continue;
            }
        };
        last_contact.note();
        hear(Heard::BootStage(reached))?;
    }
    Ok(())
}

fn listen(
    input: &mut impl BufRead,
    folder: &Path,
    hear: &dyn Fn(Heard) -> io::Result<()>,
) -> io::Result<()> {
    while let Some(message) = wire::read(input)? {
        match message {
            FromNode::Entry(path, entry) => mirror::receive(folder, Path::new(&path), entry, input)
                .map_err(|error| {
                    io::Error::new(error.kind(), format!("cannot keep its record: {error}"))
                })?,
            FromNode::Build(request) => {
                super::builds::head::receive(&request, input)?;
                hear(Heard::Message(FromNode::Build(request)))?
            }
            FromNode::Alive => {}
            message => hear(Heard::Message(message))?,
        }
    }
    Ok(())
}
