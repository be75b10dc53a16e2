//! Carries messages over a link: lines of JSON, some with a file's bytes after them.

use std::fs::File;
use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Context, Result};
use crate::process::thread;
use crate::store::collect::fleet::Cache;
use crate::{files, text};

/// A node's first line. The version follows.
pub const GREETING: &str = "@pipe node ";
/// Any change of the source can change the messages, so both ends must be built from the same.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("PIPE_SOURCE_HASH"));
const LONGEST_LINE: u64 = 32 << 20;

/// How often each end says that it is alive.
pub fn heartbeat_interval(patience: Duration) -> Duration {
    (patience / 5).min(Duration::from_secs(10))
}

/// When the other end last showed that it is there.
#[derive(Clone)]
pub struct LastContact(Arc<Mutex<Instant>>);

impl LastContact {
    pub fn new() -> LastContact {
        LastContact(Arc::new(Mutex::new(Instant::now())))
    }

    pub fn note(&self) {
        *self.0.lock().unwrap() = Instant::now();
    }

    pub fn silence(&self) -> Duration {
        self.0.lock().unwrap().elapsed()
    }
}

/// A stream whose every read is a sign of life.
pub struct TrackedReader<R> {
    inner: R,
    last_contact: LastContact,
}

impl<R: Read> TrackedReader<R> {
    pub fn buffered(inner: R, last_contact: &LastContact) -> io::BufReader<TrackedReader<R>> {
        let last_contact = last_contact.clone();
        io::BufReader::with_capacity(64 << 10, TrackedReader { inner, last_contact })
    }
}

impl<R: Read> Read for TrackedReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|_| self.last_contact.note())
    }
}

/// The next whole line that is not blank, or none at the stream's end.
pub fn read_line(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    loop {
        let mut line = Vec::new();
        input.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
        if line.pop() != Some(b'\n') {
            return Ok(None);
        } else if !line.is_empty() {
            return Ok(Some(line));
        }
    }
}

pub fn read<T: DeserializeOwned>(input: &mut impl BufRead) -> io::Result<Option<T>> {
    let Some(line) = read_line(input)? else { return Ok(None) };
    serde_json::from_slice(&line).map(Some).map_err(|_| {
        let line = text::printable(&String::from_utf8_lossy(&line));
        io::Error::other(format!("`{}` is no message of pipe's", text::shorten(&line, 60)))
    })
}

/// Copies exactly `length` bytes.
pub fn copy(from: impl Read, length: u64, to: &mut impl Write) -> io::Result<()> {
    let copied = io::copy(&mut from.take(length), to)?;
    (copied == length).then_some(()).ok_or(io::ErrorKind::UnexpectedEof.into())
}

/// Sends from a thread of its own, so that nobody else is stuck when the network is. The stream
/// closes when the last clone is dropped.
#[derive(Clone)]
pub struct Outbox(mpsc::Sender<Outgoing>);

#[derive(Default)]
struct Outgoing {
    line: String,
    file: Option<(PathBuf, Range<u64>)>,
    /// Dropped once all before it is sent, or can never be.
    _receipt: Option<mpsc::Sender<()>>,
}

impl Outbox {
    /// That the other end takes a file's bytes counts as its `last_contact`.
    pub fn new(mut out: impl Write + Send + 'static, last_contact: LastContact) -> Result<Outbox> {
        let (sender, queue) = mpsc::channel::<Outgoing>();
        let deliver = move |outgoing: Outgoing| {
            out.write_all(outgoing.line.as_bytes())?;
            if let Some((path, part)) = &outgoing.file {
                let mut file = File::open(path)?;
                file.seek(SeekFrom::Start(part.start))?;
                let tracked = TrackedReader::buffered(file, &last_contact);
                copy(tracked, part.end - part.start, &mut out)?;
                // srun holds output back until a line ends.
                out.write_all(b"\n")?;
            }
            out.flush()
        };
        thread::start(move || queue.into_iter().try_for_each(deliver))?;
        Ok(Outbox(sender))
    }

    /// A stream that has broken shows where it is read, so no sender needs to know.
    fn enqueue(&self, outgoing: Outgoing) {
        let _ = self.0.send(outgoing);
    }

    pub fn send(&self, message: &impl Serialize) {
        self.send_text(&text::json(message));
    }

    pub fn send_with(&self, message: &impl Serialize, path: PathBuf, part: Range<u64>) {
        let line = text::json(message) + "\n";
        self.enqueue(Outgoing { line, file: Some((path, part)), _receipt: None });
    }

    pub fn send_text(&self, text: &str) {
        self.enqueue(Outgoing { line: format!("{text}\n"), ..Outgoing::default() });
    }

    pub fn send_file(&self, path: PathBuf, length: u64) {
        self.enqueue(Outgoing { file: Some((path, 0..length)), ..Outgoing::default() });
    }

    /// Waits until all is sent, or until `is_hopeless`.
    pub fn flush(&self, is_hopeless: impl Fn() -> bool) {
        let (receipt, sent) = mpsc::channel();
        self.enqueue(Outgoing { _receipt: Some(receipt), ..Outgoing::default() });
        let is_pending = || {
            sent.recv_timeout(Duration::from_millis(100)) == Err(mpsc::RecvTimeoutError::Timeout)
        };
        while is_pending() && !is_hopeless() {}
    }
}

/// Saves a file that comes over the link. All of its bytes are read whatever happens, so that the
/// link stays in step.
pub fn save_file(input: &mut impl BufRead, length: u64, path: &Path) -> Result<()> {
    let mut bytes = io::Read::take(input, length);
    let saved = Cache::keep(path, |draft| {
        let mut file = File::create(draft).cannot("write", path)?;
        // It can hold private files and secrets.
        files::Readers::OWNER.restrict(draft)?;
        copy(&mut bytes, length, &mut file).cannot("write", path)
    });
    let _ = io::copy(&mut bytes, &mut io::sink());
    saved
}
