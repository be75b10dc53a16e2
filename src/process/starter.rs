//! Starts a measurement from a fresh, small process, so that its peak memory is its own.
//!
//! Linux counts a parent's memory towards the peak of the program that its child executes. So the
//! worker starts `pipe` again as the starter, which forks and exits. The worker adopts the fork,
//! starts the clock, and then lets it execute the step's program.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, getpid, set_child_subreaper, setpgid};

use super::Launch;

/// The name under which `pipe` acts as the starter.
const NAME: &str = "pipe-starter";

/// Whether a step's process is still a copy of `pipe`, as it is until it executes its program.
pub(super) fn is_waiting(pid: i32) -> bool {
    let words = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    words.is_empty() || words.starts_with(NAME.as_bytes())
}

/// The worker's hold on a fork that waits to execute the step's program.
pub(super) struct Gate {
    pub pid: u32,
    /// It carries the fork's id, or an error's number negated.
    socket: UnixStream,
}

impl Gate {
    pub fn prepare(
        launch: &Launch,
        mark: &str,
        stdout: PipeWriter,
        stderr: PipeWriter,
    ) -> io::Result<Gate> {
        set_child_subreaper(Some(getpid()))?;
        let (mut socket, far_end) = UnixStream::pair()?;
        let mut request = serde_json::to_vec(&(launch, mark))?;
        request.push(b'\n');
        let mut starter = Command::new("/proc/self/exe")
            .arg0(NAME)
            .env_clear()
            .envs(own_variables())
            .stdin(OwnedFd::from(far_end))
            .stdout(stdout)
            .stderr(stderr)
            .spawn()?;
        let pid = socket.write_all(&request).and_then(|()| receive(&mut socket));
        starter.wait()?;
        Ok(Gate { pid: pid?, socket })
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
        let mut socket = UnixStream::from(descriptor);
        let Err(error) = execute_step(&socket);
        let number = error.raw_os_error().unwrap_or(libc::EINVAL);
        let _ = socket.write_all(&(-number).to_ne_bytes());
    }
    std::process::exit(1);
}

/// The fork comes after all other preparation, whose time and memory would else be the step's.
fn execute_step(socket: &UnixStream) -> io::Result<Infallible> {
    let mut command = read_request(socket)?;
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
