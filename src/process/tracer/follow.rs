//! Starts a command under ptrace, and follows it and its descendants to their end.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};

use super::calls::{self, Call};
use super::notebook::Notebook;
use super::stopped::{Stopped, name_of, operands};
use super::{Gap, Request, Trace, Use};
use crate::process::child::LINGER;
use crate::process::{caller, strays};

/// What went wrong in the child, before it became the command.
#[derive(Serialize, Deserialize)]
enum Mishap {
    NoFilter(String),
    NoStart(i32),
}

struct Tracer {
    notebook: Notebook,
    /// Each `make`, and whether it may call `realpath`. One that may stops at every system call.
    makes: HashMap<i32, bool>,
    gap: Option<Gap>,
}

/// Runs the command of a request. This process must have no other thread.
pub fn command(request: &Request) -> io::Result<(ExitStatus, Trace)> {
    let ((gate, mut opener), (mishaps, reporter)) = (io::pipe()?, io::pipe()?);
    // SAFETY: this process has no other thread.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => {
            drop(opener);
            become_command(request, gate, reporter)
        }
        child => child,
    };
    drop(reporter);
    // The command's group gets these, and the command can act on them only while we live.
    for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT] {
        // SAFETY: this installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    let refusal = |what: &str, error: &dyn std::fmt::Display| {
        Gap::Unseen(format!("the kernel refuses {what}: {error}"))
    };
    let gap = seize(child).err().map(|error| refusal("ptrace", &error));
    opener.write_all(&[u8::from(gap.is_none())])?;

    let mut tracer = Tracer { notebook: Notebook::new(request), makes: HashMap::new(), gap };
    let status = tracer.follow(child);
    let mut trace = Trace { gap: tracer.gap, ..tracer.notebook.finish() };
    if !matches!(trace.gap, Some(Gap::Aborted(_))) {
        for mishap in serde_json::Deserializer::from_reader(mishaps).into_iter() {
            match mishap? {
                Mishap::NoFilter(error) => trace.gap = Some(refusal("a seccomp filter", &error)),
                Mishap::NoStart(number) => trace.start_error = Some(number),
            }
        }
    }
    Ok((status, trace))
}

fn become_command(request: &Request, mut gate: PipeReader, reporter: PipeWriter) -> ! {
    let mut execute = || {
        let mut is_traced = [0];
        gate.read_exact(&mut is_traced)?;
        let mut command =
            request.launch.command(&std::env::var(strays::MARK).unwrap_or_default())?;
        command.process_group(rustix::process::getpgrp().as_raw_nonzero().get());
        let reporter = reporter.try_clone()?;
        let filter = move || {
            // With no tracer, each call that the filter stops would fail.
            match (is_traced == [1]).then(calls::install_filter) {
                Some(Err(error)) => {
                    Ok(serde_json::to_writer(&reporter, &Mishap::NoFilter(error.to_string()))?)
                }
                _ => Ok(()),
            }
        };
        // SAFETY: `exec` runs the hook in this process, which has no other thread.
        Err::<(), _>(unsafe { command.pre_exec(filter) }.exec())
    };
    let number = execute().err().and_then(|error| error.raw_os_error()).unwrap_or(libc::EINVAL);
    let _ = serde_json::to_writer(&reporter, &Mishap::NoStart(number));
    std::process::exit(127)
}

fn seize(pid: i32) -> io::Result<()> {
    let options = libc::PTRACE_O_TRACESECCOMP
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEEXEC
        | libc::PTRACE_O_TRACESYSGOOD
        | libc::PTRACE_O_EXITKILL;
    // SAFETY: the call takes plain numbers.
    match unsafe { libc::ptrace(libc::PTRACE_SEIZE, pid, 0usize, options as usize) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Interrupts each wait from `LINGER` on.
fn set_alarm() {
    extern "C" fn wake(_: i32) {}
    let time = libc::timeval { tv_sec: 0, tv_usec: LINGER.subsec_micros().into() };
    let timer = libc::itimerval { it_interval: time, it_value: time };
    // SAFETY: zero is valid for each field of the action, whose handler does nothing.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = wake as *const () as usize;
        libc::sigaction(libc::SIGALRM, &raw const action, std::ptr::null_mut());
        libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &raw const timer, 0usize);
    }
}

impl Tracer {
    /// Gives the child's status. Whatever outlives it by more than a moment is killed when we exit.
    fn follow(&mut self, child: i32) -> ExitStatus {
        let failure = ExitStatus::from_raw(1 << 8);
        let mut ended: Option<(ExitStatus, std::time::Instant)> = None;
        while !matches!(self.gap, Some(Gap::Aborted(_)))
            && ended.is_none_or(|(_, at)| at.elapsed() < LINGER)
        {
            let mut status = 0;
            // SAFETY: the pointer is to a live value.
            match unsafe { libc::waitpid(-1, &raw mut status, libc::__WALL) } {
                -1 => break,
                pid if libc::WIFSTOPPED(status) => self.handle_stop(pid, status),
                pid => {
                    self.makes.remove(&pid);
                    self.notebook.forget_process(pid);
                    if pid == child {
                        ended = Some((ExitStatus::from_raw(status), std::time::Instant::now()));
                        set_alarm();
                    }
                }
            }
        }
        ended.map_or(failure, |(status, _)| status)
    }

    fn handle_stop(&mut self, pid: i32, status: i32) {
        const AT_CALL: i32 = libc::SIGTRAP | 0x80;
        let (event, signal) = (status >> 16, libc::WSTOPSIG(status));
        let (mut request, mut passed_on) = (libc::PTRACE_CONT, 0);
        match (event, signal) {
            (libc::PTRACE_EVENT_SECCOMP, _) | (0, AT_CALL) => self.note_call(pid, event == 0),
            (libc::PTRACE_EVENT_EXEC, _) => self.note_program(pid),
            // It stays stopped until SIGCONT, as it would with no tracer.
            (
                libc::PTRACE_EVENT_STOP,
                libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU,
            ) => {
                request = libc::PTRACE_LISTEN;
            }
            (0, _) => passed_on = signal,
            _ => {}
        }
        if request == libc::PTRACE_CONT && self.makes.get(&pid) == Some(&true) {
            request = libc::PTRACE_SYSCALL;
        }
        if !matches!(self.gap, Some(Gap::Aborted(_))) {
            // SAFETY: the call takes plain numbers. It fails only if the process has been killed.
            unsafe { libc::ptrace(request, pid, 0usize, passed_on as usize) };
        }
    }

    /// Some programs give a script or a Makefile the result of `realpath`, which the filter passes over.
    fn note_program(&mut self, pid: i32) {
        self.makes.remove(&pid);
        match name_of(pid).as_str() {
            "make" | "gmake" => {
                let given = ["cmdline", "environ"].map(|it| fs::read(format!("/proc/{pid}/{it}")));
                self.makes.insert(pid, given.iter().flatten().any(|text| may_call_realpath(text)));
            }
            // A script may run thousands of these, so they must not stop at every call.
            "realpath" | "readlink" => {
                for path in operands(pid).unwrap_or_default() {
                    let existing = path.ancestors().find(|above| above.exists());
                    for path in [&*path].into_iter().chain(existing) {
                        self.notebook.note_use(pid, path, Use::LookedAt);
                    }
                }
            }
            _ => {}
        }
    }

    /// `is_unfiltered` is a stop of a `make`, which comes before and after each of its calls.
    fn note_call(&mut self, pid: i32, is_unfiltered: bool) {
        let (call, arguments) = match calls::current(pid) {
            Ok(Some(current)) => current,
            Ok(None) => return,
            Err(_) => return self.abort(format!("{} is a 32-bit program", name_of(pid))),
        };
        if is_unfiltered && !matches!(call, Call::Look(_)) {
            return;
        }
        let process = Stopped { pid, arguments };
        let noted = self.note_paths(&process, call);
        if noted.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
            self.gap.get_or_insert_with(|| Gap::Unseen(process.refusal()));
        }
    }

    /// An error that is the caller's own, such as a bad pointer, also fails its call.
    fn note_paths(&mut self, process: &Stopped, call: Call) -> io::Result<()> {
        let (notebook, pid) = (&mut self.notebook, process.pid);
        match call {
            Call::Look(at) => notebook.note_use(pid, &process.path(at)?, Use::LookedAt),
            Call::Open(at) => {
                let path = process.path(at)?;
                notebook.note_open(pid, &path, process.arguments[at.path + 1] as i32);
                if let Some(may @ false) = self.makes.get_mut(&pid) {
                    *may = text_of(&path).is_some_and(|text| may_call_realpath(&text));
                }
            }
            Call::OpenHow(at) => {
                let mut flags = [0; 8];
                process.read(process.arguments[at.path + 1], &mut flags)?;
                notebook.note_open(pid, &process.path(at)?, u64::from_ne_bytes(flags) as i32);
            }
            Call::Run(at) => {
                let path = process.path(at)?;
                notebook.note_run(pid, &path, &process.link("cwd")?);
                if needs_privileges(&path) {
                    self.abort(format!("{} is a setuid program", path.display()));
                }
            }
            Call::Write(at) => notebook.note_write(&process.path(at)?),
            Call::Symlink(at) => notebook.note_new_link(&process.path(at)?),
            Call::Link(from, to) => {
                notebook.note_use(pid, &process.path(from)?, Use::Opened);
                notebook.note_write(&process.path(to)?);
            }
            Call::Rename(from, to) => {
                notebook.note_write(&process.path(from)?);
                notebook.note_placing(&process.path(to)?);
            }
            Call::Trace => self.abort(format!("{} needs ptrace", name_of(pid))),
            Call::ChangeRoot => {
                self.gap
                    .get_or_insert(Gap::Unseen(format!("{} has a root of its own", name_of(pid))));
            }
        }
        Ok(())
    }

    fn abort(&mut self, reason: String) {
        self.gap = Some(Gap::Aborted(reason));
    }
}

/// Quotes mean nothing to make, so `realpath "` is for the shell.
fn may_call_realpath(makefile: &[u8]) -> bool {
    memchr::memmem::find_iter(makefile, "realpath")
        .any(|start| !makefile[start..].starts_with(b"realpath \""))
}

/// A file up to its first zero byte, which comes early in a library.
fn text_of(path: &Path) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    BufReader::new(file).read_until(0, &mut text).ok().map(|_| text)
}

/// Whether a program would run with other rights than ours, which it does not get under a tracer.
fn needs_privileges(program: &Path) -> bool {
    let (user, group) = caller();
    let Ok(file) = fs::metadata(program) else { return false };
    let has_capabilities =
        || rustix::fs::getxattr(program, "security.capability", &mut [0; 64][..]).is_ok();
    let changes_user = file.mode() & libc::S_ISUID != 0 && file.uid() != user;
    let changes_group = file.mode() & libc::S_ISGID != 0 && file.gid() != group;
    file.is_file() && (changes_user || user != 0 && (changes_group || has_capabilities()))
}
