//! The tracer's followers, and what they share.
//!
//! A stop takes about 10 µs, and a build on many cores makes more of them than one follower can
//! serve. The first is a thread. More are started as they are needed, each as [a process](apart).

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard};
use std::{mem, panic, thread};

use super::attach::{self, Parked};
use super::notebook::Notebook;
use super::registers::CAN_REPLACE_CALL;
use super::stopped::name_of;
use super::{Gap, Trace, apart, room};
use crate::process::child::LINGER;

static MOST_FOLLOWERS: LazyLock<usize> = LazyLock::new(room::most_followers);

/// Serves the stops of the calling follower, and returns when that has no process left.
type Follow = fn(&Arc<Pool>);

pub struct Pool {
    /// The process of the command itself.
    command: i32,
    /// The process from which all followers descend.
    tracer: u32,
    follow: Follow,
    notebook: Mutex<Notebook>,
    state: Mutex<State>,
    /// Tells of the command's end, of an abort, and that all followers are idle.
    news: Condvar,
}

#[derive(Default)]
struct State {
    followers: usize,
    /// The address of each follower that has no process.
    idle: Vec<Sender<Parked>>,
    status: Option<ExitStatus>,
    gap: Option<Gap>,
}

impl State {
    fn is_aborted(&self) -> bool {
        matches!(self.gap, Some(Gap::Aborted(_)))
    }
}

impl Pool {
    /// Has the first follower attach the command, which must not have started anything yet.
    /// The inner error is the kernel's refusal of ptrace.
    pub fn following(
        command: i32,
        notebook: Notebook,
        follow: Follow,
    ) -> io::Result<io::Result<Arc<Pool>>> {
        let pool = Arc::new(Pool {
            command,
            tracer: std::process::id(),
            follow,
            notebook: Mutex::new(notebook),
            state: Mutex::new(State { followers: 1, ..State::default() }),
            news: Condvar::new(),
        });
        let ((reporter, report), shared) = (mpsc::channel(), Arc::clone(&pool));
        start_thread(move || {
            let _ = reporter.send(attach::seize(command));
            shared.serve(&Inbox::new());
        })?;
        Ok(report.recv().map_err(io::Error::other)?.map(|()| pool))
    }

    /// Waits for the command's end. Whatever outlives it by more than a moment is killed when we exit.
    pub fn finish(&self) -> (ExitStatus, Trace) {
        let runs = |state: &mut State| state.status.is_none() && !state.is_aborted();
        let lingers = |state: &mut State| state.idle.len() < state.followers && !state.is_aborted();
        let state = self.news.wait_while(self.state(), runs).unwrap();
        drop(self.news.wait_timeout_while(state, LINGER, lingers).unwrap());

        let mut notebook = self.notebook();
        let trace = notebook.finish();
        // It stays locked, so whatever still runs gets no further than its next stop.
        mem::forget(notebook);
        let state = self.state();
        let failure = ExitStatus::from_raw(1 << 8);
        (state.status.unwrap_or(failure), Trace { gap: state.gap.clone(), ..trace })
    }

    pub fn notebook(&self) -> MutexGuard<'_, Notebook> {
        self.notebook.lock().unwrap()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn note_end(&self, pid: i32, status: ExitStatus) {
        self.notebook().forget_process(pid);
        if pid == self.command {
            self.state().status.get_or_insert(status);
            self.news.notify_one();
        }
    }

    pub fn note_unseen(&self, reason: String) {
        self.state().gap.get_or_insert(Gap::Unseen(reason));
    }

    pub fn abort(&self, reason: String) {
        let mut state = self.state();
        if !state.is_aborted() {
            state.gap = Some(Gap::Aborted(reason));
        }
        self.news.notify_one();
    }

    /// Moves a process that the filter has stopped to an idle follower. False if none can be had.
    pub fn hand_over(self: &Arc<Pool>, pid: i32) -> bool {
        let Some(other) = CAN_REPLACE_CALL.then(|| self.idle_follower()).flatten() else {
            return false;
        };
        match Parked::new(pid, self.tracer) {
            Ok(parked) => _ = other.send(parked),
            Err(error) => {
                self.note_idle(other);
                self.note_lost(pid, &error);
            }
        }
        true
    }

    /// A process that could not be moved cannot go on, unless the cause is that it was killed.
    fn note_lost(&self, pid: i32, error: &io::Error) {
        if error.raw_os_error() != Some(libc::ESRCH) {
            self.abort(format!("{} cannot be followed: {error}", name_of(pid)));
        }
    }

    fn idle_follower(self: &Arc<Pool>) -> Option<Sender<Parked>> {
        let mut state = self.state();
        if let Some(idle) = state.idle.pop() {
            return Some(idle);
        } else if state.followers >= *MOST_FOLLOWERS {
            return None;
        }
        let (pool, inbox) = (Arc::clone(self), Inbox::new());
        let address = inbox.address.clone();
        start_thread(move || {
            apart::run(|| {
                pool.take_next(&inbox);
                pool.serve(&inbox);
            })
        })
        .ok()?;
        state.followers += 1;
        Some(address)
    }

    /// The life of a follower, from the time that it has its first process.
    fn serve(self: &Arc<Pool>, inbox: &Inbox) {
        loop {
            (self.follow)(self);
            self.note_idle(inbox.address.clone());
            self.take_next(inbox);
        }
    }

    fn take_next(&self, inbox: &Inbox) {
        let parked = inbox.parked.recv().expect("an inbox keeps its own address");
        if let Err(error) = parked.take() {
            self.note_lost(parked.pid, &error);
        }
    }

    fn note_idle(&self, follower: Sender<Parked>) {
        let mut state = self.state();
        state.idle.push(follower);
        if state.idle.len() == state.followers {
            self.news.notify_one();
        }
    }
}

/// Where a follower gets the processes that are handed to it.
struct Inbox {
    address: Sender<Parked>,
    parked: Receiver<Parked>,
}

impl Inbox {
    fn new() -> Inbox {
        let (address, parked) = mpsc::channel();
        Inbox { address, parked }
    }
}

/// A follower ends only if it panics or is killed. The tracer then fails, as its trace has a hole.
fn start_thread(follower: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().spawn(|| {
        let _ = panic::catch_unwind(panic::AssertUnwindSafe(follower));
        // SAFETY: the call takes a plain number.
        unsafe { libc::_exit(1) }
    })?;
    Ok(())
}
