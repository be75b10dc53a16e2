//! Starts a measurement from a small process, so that its peak memory is its own.
//!
//! Linux counts a parent's memory towards the peak of the program that its child executes. So the
//! worker starts `pipe` again as the starter, and hands it each measurement. The starter forks twice, so
//! that the worker adopts the second fork. The worker starts the clock, and then lets that fork execute
//! the step's program.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, PipeWriter, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, setpgid, waitpid};

use super::Launch;
use super::strays::{self, Known, Role};

/// The name under which `pipe` acts as the starter.
const NAME: &str = "pipe-starter";

/// Whether a step's process is still a copy of `pipe`, as it is until it executes its program.
pub(super) fn is_waiting(pid: i32) -> bool {
    let words = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    words.is_empty() || words.starts_with(NAME.as_bytes())
}

static STARTER: Mutex<Option<Starter>> = Mutex::new(None);

/// Room for a measurement's descriptors: its gate, stdout and stderr.
const ROOM: usize = rustix::cmsg_space!(ScmRights(3));

/// The worker's hold on the starter.
struct Starter {
    socket: UnixStream,
    process: Child,
    _known: Known,
}

impl Starter {
    fn start() -> io::Result<Starter> {
        set_child_subreaper(Some(getpid()))?;
        let (socket, far_end) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0(NAME).env_clear().envs(own_variables()).current_dir("/");
        command.stdin(OwnedFd::from(far_end)).stdout(Stdio::null()).stderr(Stdio::null());
        let (process, known) = strays::start(Role::Monitor, || command.spawn(), Child::id)?;
        Ok(Starter { socket, process, _known: known })
    }

    fn send(&self, descriptors: [BorrowedFd; 3]) -> io::Result<()> {
        let mut room = [MaybeUninit::uninit(); ROOM];
        let mut message = SendAncillaryBuffer::new(&mut room);
        message.push(SendAncillaryMessage::ScmRights(&descriptors));
        let bytes = [IoSlice::new(b"\n")];
        rustix::net::sendmsg(&self.socket, &bytes, &mut message, SendFlags::NOSIGNAL)?;
        Ok(())
    }
}

impl Drop for Starter {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Ends the starter, if there is one.
pub(super) fn end() {
    STARTER.lock().unwrap().take();
}

/// The worker's hold on a fork that waits to execute the step's program.
pub(super) struct Gate {
    /// It carries the fork's id, or an error's number negated.
    socket: UnixStream,
}

impl Gate {
    pub fn prepare(
        launch: &Launch,
        mark: &str,
        stdout: PipeWriter,
        stderr: PipeWriter,
    ) -> io::Result<(Gate, Known)> {
        let dir = std::path::absolute(&launch.dir)?;
        let mut request = serde_json::to_vec(&(Launch { dir, ..launch.clone() }, mark))?;
        request.push(b'\n');

        let mut slot = STARTER.lock().unwrap();
        // A step may have killed it.
        slot.take_if(|starter| !matches!(starter.process.try_wait(), Ok(None)));
        let starter = match &mut *slot {
            Some(starter) => starter,
            None => slot.insert(Starter::start()?),
        };
        let (mut socket, far_end) = UnixStream::pair()?;
        let fork = || {
            starter.send([far_end.as_fd(), stdout.as_fd(), stderr.as_fd()])?;
            drop(far_end);
            let pid = socket.write_all(&request).and_then(|()| receive(&mut socket));
            // By this answer, the fork has become our child.
            receive(&mut starter.socket).and(pid)
        };
        let (_, known) = strays::start(Role::Work, fork, |pid| *pid)?;
        Ok((Gate { socket }, known))
    }

    pub fn open(&mut self) -> io::Result<()> {
        self.socket.write_all(b"\n")
    }

    /// Once the process has ended: why it could not execute the program, if it could not.
    pub fn check_executed(mut self) -> io::Result<()> {
        self.socket.set_nonblocking(true)?;
        match receive(&mut self.socket) {
            Err(error) if is_silence(&error) => Ok(()),
            answer => answer.map(drop),
        }
    }
}

/// What another copy of `pipe` needs to start. A step's variables, such as LD_PRELOAD, are not for it.
pub(super) fn own_variables() -> Vec<(OsString, OsString)> {
    Vec::from_iter(std::env::vars_os().find(|(name, _)| name == "LD_LIBRARY_PATH"))
}

fn is_silence(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionReset, UnexpectedEof, WouldBlock};
    matches!(error.kind(), UnexpectedEof | WouldBlock | ConnectionReset)
}

fn receive(socket: &mut UnixStream) -> io::Result<u32> {
    let mut bytes = [0; 4];
    socket.read_exact(&mut bytes)?;
    let number = i32::from_ne_bytes(bytes);
    u32::try_from(number).map_err(|_| io::Error::from_raw_os_error(-number))
}

/// Returns unless this process is the starter. It must have no other thread.
pub fn run_if_asked() {
    if std::env::args_os().next().is_none_or(|name| name != NAME) {
        return;
    }
    if let Ok(descriptor) = io::stdin().as_fd().try_clone_to_owned() {
        let _ = serve(&UnixStream::from(descriptor));
    }
    std::process::exit(1);
}

/// Goes on until the worker has gone.
fn serve(mut worker: &UnixStream) -> io::Result<Infallible> {
    loop {
        let [gate, stdout, stderr] = next_descriptors(worker)?;
        // SAFETY: this process has no other thread.
        let outcome = match unsafe { libc::fork() } {
            -1 => negated(&io::Error::last_os_error()),
            0 => {
                let mut gate = UnixStream::from(gate);
                let Err(error) = execute_step(&gate, stdout, stderr);
                let _ = gate.write_all(&negated(&error));
                std::process::exit(1)
            }
            child => {
                drop((gate, stdout, stderr));
                waitpid(Pid::from_raw(child), WaitOptions::empty())?;
                [0; 4]
            }
        };
        worker.write_all(&outcome)?;
    }
}

fn next_descriptors(worker: &UnixStream) -> io::Result<[OwnedFd; 3]> {
    let (mut room, mut byte) = ([MaybeUninit::uninit(); ROOM], [0]);
    let mut message = RecvAncillaryBuffer::new(&mut room);
    let bytes = &mut [IoSliceMut::new(&mut byte)];
    rustix::net::recvmsg(worker, bytes, &mut message, RecvFlags::CMSG_CLOEXEC)?;
    let descriptors = match message.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => Vec::from_iter(descriptors),
        _ => Vec::new(),
    };
    descriptors.try_into().map_err(|_| io::ErrorKind::UnexpectedEof.into())
}

fn negated(error: &io::Error) -> [u8; 4] {
    (-error.raw_os_error().unwrap_or(libc::EINVAL)).to_ne_bytes()
}

/// The second fork comes after all other preparation, whose time and memory would else be the step's.
fn execute_step(socket: &UnixStream, stdout: OwnedFd, stderr: OwnedFd) -> io::Result<Infallible> {
    let mut command = read_request(socket)?;
    command.stdout(stdout).stderr(stderr);
    let socket = socket.try_clone()?;
    // SAFETY: `exec` runs the hook in this process, which has no other thread.
    unsafe { command.pre_exec(move || fork_and_wait(&socket)) };
    Err(command.exec())
}

/// Returns in the fork, once the worker has opened the gate.
fn fork_and_wait(mut socket: &UnixStream) -> io::Result<()> {
    let (descriptor, mut byte) = (socket.as_raw_fd(), 0u8);
    // SAFETY: this process has no other thread.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        // Not through `Read`: each page of code that the fork touches counts towards its memory.
        // SAFETY: the buffer has room for the one byte.
        0 => match unsafe { libc::read(descriptor, (&raw mut byte).cast(), 1) } {
            1 => Ok(()),
            _ => std::process::exit(1),
        },
        child => {
            setpgid(Pid::from_raw(child), Pid::from_raw(child))?;
            socket.write_all(&child.to_ne_bytes())?;
            std::process::exit(0)
        }
    }
}

fn read_request(socket: &UnixStream) -> io::Result<Command> {
    let mut line = String::new();
    BufReader::new(socket).read_line(&mut line)?;
    let (launch, mark): (Launch, String) = serde_json::from_str(&line)?;
    launch.command(&mark)
}
