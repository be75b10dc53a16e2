//! The threads of the tracer, and what they share.
//!
//! A stop takes about 10 µs, and a build on many cores makes more of them than one thread can serve.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard};
use std::{mem, panic, thread};

use super::attach::{self, Parked};
use super::follow::Follower;
use super::notebook::Notebook;
use super::registers::CAN_REPLACE_CALL;
use super::stopped::name_of;
use super::{Gap, Trace};
use crate::process::child::LINGER;

/// Most of a build's threads wait, as their shells and compiler drivers do.
static MOST_THREADS: LazyLock<usize> =
    LazyLock::new(|| 4 * thread::available_parallelism().map_or(1, usize::from));

pub struct Pool {
    /// The process of the command itself.
    command: i32,
    notebook: Mutex<Notebook>,
    state: Mutex<State>,
    /// Tells of the command's end, of an abort, and that all threads are idle.
    news: Condvar,
}

#[derive(Default)]
struct State {
    threads: usize,
    /// The way to each thread that has no process.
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
    /// Has a first thread attach the command, which must not have started anything yet.
    pub fn following(command: i32, notebook: Notebook) -> io::Result<Arc<Pool>> {
        let (notebook, state, news) = (Mutex::new(notebook), Mutex::default(), Condvar::new());
        let pool = Arc::new(Pool { command, notebook, state, news });
        let (reporter, report) = mpsc::channel();
        pool.start_thread(&mut pool.state(), move |_, _| {
            _ = reporter.send(attach::seize(command))
        })?;
        report.recv().map_err(io::Error::other)??;
        Ok(pool)
    }

    /// Waits for the command's end. Whatever outlives it by more than a moment is killed when we exit.
    pub fn finish(&self) -> (ExitStatus, Trace) {
        let runs = |state: &mut State| state.status.is_none() && !state.is_aborted();
        let lingers = |state: &mut State| state.idle.len() < state.threads && !state.is_aborted();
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

    /// Moves a process that the filter has stopped to an idle thread. False if none can be had.
    pub fn hand_over(self: &Arc<Pool>, pid: i32) -> bool {
        let Some(other) = self.idle_thread() else { return false };
        match Parked::new(pid) {
            Ok(parked) => _ = other.send(parked),
            Err(error) => {
                self.note_idle(other);
                self.note_lost(pid, &error);
            }
        }
        true
    }

    /// A process that could not be moved cannot go on, unless the cause is that it was killed.
    pub fn note_lost(&self, pid: i32, error: &io::Error) {
        if error.raw_os_error() != Some(libc::ESRCH) {
            self.abort(format!("{} cannot be followed: {error}", name_of(pid)));
        }
    }

    fn idle_thread(self: &Arc<Pool>) -> Option<Sender<Parked>> {
        let mut state = self.state();
        if !CAN_REPLACE_CALL || state.idle.is_empty() && state.threads >= *MOST_THREADS {
            return None;
        }
        state.idle.pop().or_else(|| self.start_thread(&mut state, take_next).ok())
    }

    /// The thread comes by its first process through `begin`, and by later ones through its inbox.
    fn start_thread(
        self: &Arc<Pool>,
        state: &mut State,
        begin: impl FnOnce(&mut Follower, &Receiver<Parked>) + Send + 'static,
    ) -> io::Result<Sender<Parked>> {
        let (way, inbox) = mpsc::channel();
        let (pool, own_way) = (Arc::clone(self), way.clone());
        let serve = move || {
            let mut follower = Follower::new(Arc::clone(&pool));
            begin(&mut follower, &inbox);
            loop {
                follower.follow();
                pool.note_idle(own_way.clone());
                take_next(&mut follower, &inbox);
            }
        };
        // The others would wait in vain for a thread that has panicked.
        thread::Builder::new().spawn(|| {
            let _ = panic::catch_unwind(panic::AssertUnwindSafe(serve));
            std::process::exit(1)
        })?;
        state.threads += 1;
        Ok(way)
    }

    fn note_idle(&self, thread: Sender<Parked>) {
        let mut state = self.state();
        state.idle.push(thread);
        if state.idle.len() == state.threads {
            self.news.notify_one();
        }
    }
}

fn take_next(follower: &mut Follower, inbox: &Receiver<Parked>) {
    follower.take_over(&inbox.recv().expect("a thread keeps a way to itself"));
}
