//! Follows processes and their descendants from stop to stop.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Arc;

use super::Use;
use super::calls::{self, Call};
use super::pool::Pool;
use super::stopped::{Stopped, name_of, operands};
use crate::process::caller;

/// A follower that has this many programs hands the next to another. So the jobs of a parallel build
/// have one each, and the short programs that a script runs one by one stay with the script's.
const PROGRAMS_PER_FOLLOWER: usize = 2;

#[derive(PartialEq)]
enum Program {
    /// One that may call `realpath` stops at every system call.
    Make {
        may_call_realpath: bool,
    },
    Other,
}

/// What becomes of a process after a stop.
enum Next {
    GoOn,
    /// Another follower has it, or the command is about to be ended.
    LeaveAlone,
}

struct Follower<'a> {
    pool: &'a Arc<Pool>,
    /// Its processes that have started a program. The others are copies of their parents, or threads.
    programs: HashMap<i32, Program>,
}

/// Follows those that the calling thread has attached, and returns when it has none left.
pub fn processes(pool: &Arc<Pool>) {
    let mut follower = Follower { pool, programs: HashMap::new() };
    loop {
        let mut status = 0;
        // SAFETY: the pointer is to a live value.
        match unsafe { libc::waitpid(-1, &raw mut status, libc::__WALL | libc::__WNOTHREAD) } {
            -1 => return,
            pid => follower.handle(pid, status),
        }
    }
}

impl Follower<'_> {
    fn handle(&mut self, pid: i32, status: i32) {
        if libc::WIFSTOPPED(status) {
            return self.handle_stop(pid, status);
        }
        self.programs.remove(&pid);
        self.pool.note_end(pid, ExitStatus::from_raw(status));
    }

    fn handle_stop(&mut self, pid: i32, status: i32) {
        const AT_CALL: i32 = libc::SIGTRAP | 0x80;
        let (event, signal) = (status >> 16, libc::WSTOPSIG(status));
        let (mut request, mut passed_on) = (libc::PTRACE_CONT, 0);
        match (event, signal) {
            (libc::PTRACE_EVENT_SECCOMP, _) | (0, AT_CALL) => {
                if let Next::LeaveAlone = self.handle_call(pid, event == 0) {
                    return;
                }
            }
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
        if request == libc::PTRACE_CONT
            && self.programs.get(&pid) == Some(&Program::Make { may_call_realpath: true })
        {
            request = libc::PTRACE_SYSCALL;
        }
        // SAFETY: the call takes plain numbers. It fails only if the process has been killed.
        unsafe { libc::ptrace(request, pid, 0usize, passed_on as usize) };
    }

    /// Some programs give a script or a Makefile the result of `realpath`, which the filter passes over.
    fn note_program(&mut self, pid: i32) {
        let program = match name_of(pid).as_str() {
            "make" | "gmake" => {
                let given = ["cmdline", "environ"].map(|it| fs::read(format!("/proc/{pid}/{it}")));
                let may_call_realpath = given.iter().flatten().any(|text| may_call_realpath(text));
                Program::Make { may_call_realpath }
            }
            // A script may run thousands of these, so they must not stop at every call.
            "realpath" | "readlink" => {
                for path in operands(pid).unwrap_or_default() {
                    let existing = path.ancestors().find(|above| above.exists());
                    for path in [&*path].into_iter().chain(existing) {
                        self.pool.notebook().note_use(pid, path, Use::LookedAt);
                    }
                }
                Program::Other
            }
            _ => Program::Other,
        };
        self.programs.insert(pid, program);
    }

    /// `is_unfiltered` is a stop of a `make`, which comes before and after each of its calls.
    fn handle_call(&mut self, pid: i32, is_unfiltered: bool) -> Next {
        let (call, arguments) = match calls::current(pid) {
            Ok(Some(current)) => current,
            Ok(None) => return Next::GoOn,
            Err(_) => return self.abort(format!("{} is a 32-bit program", name_of(pid))),
        };
        if is_unfiltered && !matches!(call, Call::Look(_)) {
            return Next::GoOn;
        }
        let process = Stopped { pid, arguments };
        // An error that is the caller's own, such as a bad pointer, also fails its call.
        self.note_call(&process, call).unwrap_or_else(|error| {
            if error.kind() == io::ErrorKind::PermissionDenied {
                self.pool.note_unseen(process.refusal());
            }
            Next::GoOn
        })
    }

    /// Each path is read before the notebook is locked, which all followers share.
    fn note_call(&mut self, process: &Stopped, call: Call) -> io::Result<Next> {
        let (pool, pid) = (self.pool, process.pid);
        match call {
            Call::Look(at) => {
                let path = process.path(at)?;
                pool.notebook().note_use(pid, &path, Use::LookedAt);
            }
            Call::Open(at) => {
                let path = process.path(at)?;
                pool.notebook().note_open(pid, &path, process.arguments[at.path + 1] as i32);
                if let Some(Program::Make { may_call_realpath: may @ false }) =
                    self.programs.get_mut(&pid)
                {
                    *may = text_of(&path).is_some_and(|text| may_call_realpath(&text));
                }
            }
            Call::OpenHow(at) => {
                let (path, mut flags) = (process.path(at)?, [0; 8]);
                process.read(process.arguments[at.path + 1], &mut flags)?;
                pool.notebook().note_open(pid, &path, u64::from_ne_bytes(flags) as i32);
            }
            Call::Run(at) => return self.note_run(process, &process.path(at)?),
            Call::Write(at) => {
                let path = process.path(at)?;
                pool.notebook().note_write(&path);
            }
            Call::Symlink(at) => {
                let path = process.path(at)?;
                pool.notebook().note_new_link(&path);
            }
            Call::Link(from, to) => {
                let (from, to) = (process.path(from)?, process.path(to)?);
                let mut notebook = pool.notebook();
                notebook.note_use(pid, &from, Use::Opened);
                notebook.note_write(&to);
            }
            Call::Rename(from, to) => {
                let (from, to) = (process.path(from)?, process.path(to)?);
                let mut notebook = pool.notebook();
                notebook.note_write(&from);
                notebook.note_placing(&to);
            }
            Call::Trace => return Ok(self.abort(format!("{} needs ptrace", name_of(pid)))),
            Call::ChangeRoot => pool.note_unseen(format!("{} has a root of its own", name_of(pid))),
        }
        Ok(Next::GoOn)
    }

    /// A process that is handed over makes its call again, and the other follower notes it.
    fn note_run(&self, process: &Stopped, program: &Path) -> io::Result<Next> {
        let pid = process.pid;
        let is_one_too_many =
            self.programs.len() >= PROGRAMS_PER_FOLLOWER && !self.programs.contains_key(&pid);
        if is_one_too_many && has_one_thread(pid) && self.pool.hand_over(pid) {
            return Ok(Next::LeaveAlone);
        }
        let working_folder = process.link("cwd")?;
        self.pool.notebook().note_run(pid, program, &working_folder);
        if needs_privileges(program) {
            return Ok(self.abort(format!("{} is a setuid program", program.display())));
        }
        Ok(Next::GoOn)
    }

    fn abort(&self, reason: String) -> Next {
        self.pool.abort(reason);
        Next::LeaveAlone
    }
}

/// Only such a process is handed over. The end of a first thread is not reported before that of the
/// others, so a wait for it alone could last for ever.
fn has_one_thread(pid: i32) -> bool {
    const LINKS_OF_EMPTY_FOLDER: u64 = 2;
    let threads = fs::metadata(format!("/proc/{pid}/task"));
    threads.is_ok_and(|folder| folder.nlink() == LINKS_OF_EMPTY_FOLDER + 1)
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
