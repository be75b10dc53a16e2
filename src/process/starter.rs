//! Starts a measurement from a fresh, small process, so that its peak memory is its own.
//!
//! Linux counts a parent's memory towards the peak of the program that its child executes. So the
//! worker starts `pipe` again as the starter, which forks and exits. The worker adopts the fork,
//! starts the clock, and then lets it execute the step's program.

use std::io::{self, BufRead, BufReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, getpid, set_child_subreaper, setpgid};

use super::Launch;

/// The name under which `pipe` acts as the starter.
const NAME: &str = "pipe-starter";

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
        // The step's variables, such as LD_PRELOAD, are not for the starter.
        let library_path =
            std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path));
        let mut starter = Command::new("/proc/self/exe")
            .arg0(NAME)
            .env_clear()
            .envs(library_path)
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
        let answer = fork_step(&socket)
            .unwrap_or_else(|error| -error.raw_os_error().unwrap_or(libc::EINVAL));
        let _ = socket.write_all(&answer.to_ne_bytes());
    }
    std::process::exit(0);
}

/// In the starter, gives the fork's id. In the fork, it returns only with an error.
fn fork_step(mut socket: &UnixStream) -> io::Result<i32> {
    let mut command = read_request(socket)?;
    // SAFETY: this process has no other thread.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            socket.read_exact(&mut [0])?;
            Err(command.exec())
        }
        child => {
            // The worker may signal the group before the fork has got as far as making it.
            setpgid(Pid::from_raw(child), Pid::from_raw(child))?;
            Ok(child)
        }
    }
}

fn read_request(socket: &UnixStream) -> io::Result<Command> {
    let mut line = String::new();
    BufReader::new(socket).read_line(&mut line)?;
    let (launch, mark): (Launch, String) = serde_json::from_str(&line)?;
    launch.command(&mark)
}
