//! Watches a running process: copies its output to logs, and notices when it has ended or must end.

use std::io::{PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open};

use super::{EndOn, Ending, Launch, Log, signal, signal_group, stop};
use crate::error::{Context, Result};

/// How long a process may take to die of SIGKILL before it is given up on.
const DYING: Duration = Duration::from_secs(10);
/// The longest wait when something is looked for that wakes no descriptor.
const SHORT_WAIT: Duration = Duration::from_millis(20);
const LONG_WAIT: Duration = Duration::from_secs(1);
/// A wait that takes this much too long means that `pipe` was held up. A frozen cgroup or a stuck
/// disk does that with no signal.
const STALL: Duration = Duration::from_secs(3);
const BUFFER_BYTES: usize = 256 << 10;
/// A read of this size shows that the process prints much, so its pipe is enlarged.
const LARGE_READ: usize = 16 << 10;

pub(super) struct Watch<'a> {
    pid: i32,
    /// Readable once the process has exited. Old kernels have no such descriptor.
    exit: Option<OwnedFd>,
    /// Those that are still open.
    streams: Vec<(PipeReader, &'a mut Log)>,
    buffer: Vec<u8>,
    on_output: &'a mut dyn FnMut(&[u8]),
    pub was_paused: bool,
}

/// What ends a wait, besides output.
#[derive(Clone, Copy, PartialEq)]
enum Wake {
    Never,
    OnExit,
    OnExitOrSignal,
}

impl<'a> Watch<'a> {
    pub fn new(
        pid: i32,
        pipes: Vec<PipeReader>,
        logs: &'a mut [Log],
        on_output: &'a mut dyn FnMut(&[u8]),
    ) -> Watch<'a> {
        let streams = pipes.into_iter().zip(logs).collect();
        let exit = Pid::from_raw(pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        Watch { pid, exit, streams, buffer: vec![0; BUFFER_BYTES], on_output, was_paused: false }
    }

    /// Copies output until the process exits, or gives the reason to end it early.
    pub fn until_exit(
        &mut self,
        started: Instant,
        timeout: Option<Duration>,
        end_on: EndOn,
    ) -> Result<Option<Ending>> {
        let signals_allowed = match end_on {
            EndOn::NextSignal => stop::requests().max(1),
            _ => 0,
        };
        let wake = if signals_allowed == 0 { Wake::OnExitOrSignal } else { Wake::OnExit };
        let is_woken = self.exit.is_some() && matches!(end_on, EndOn::Signal);
        let longest = if is_woken { LONG_WAIT } else { SHORT_WAIT };
        let pauses = stop::pauses();
        let mut last_look = started;
        loop {
            let left = timeout.unwrap_or(Duration::MAX).saturating_sub(started.elapsed());
            self.copy(wake, left.min(longest))?;
            if stop::pauses() != pauses || last_look.elapsed() > longest + STALL {
                self.was_paused = true;
            }
            last_look = Instant::now();

            if Launch::has_exited(self.pid) {
                return Ok(None);
            }
            if stop::requests() > signals_allowed {
                return Ok(Some(Ending::Interrupted));
            }
            if matches!(end_on, EndOn::Cancelled(flag) | EndOn::Examined(flag, _) if flag.load(Ordering::SeqCst))
            {
                return Ok(Some(Ending::Cancelled));
            }
            if let Some(limit) = timeout
                && started.elapsed() >= limit
            {
                if let EndOn::Examined(_, examine) = end_on {
                    examine();
                }
                return Ok(Some(Ending::TimedOut(limit)));
            }
        }
    }

    pub fn terminate(&mut self, grace: Duration) {
        signal_group(self.pid, Signal::TERM);
        signal_group(self.pid, Signal::CONT);
        let started = Instant::now();
        while !Launch::has_exited(self.pid) && started.elapsed() < grace + DYING {
            if started.elapsed() >= grace || stop::is_urgent() {
                signal_group(self.pid, Signal::KILL);
                signal(self.pid, Signal::KILL);
            }
            // The ending is settled, and a log that cannot be written changes nothing about it.
            let _ = self.copy(Wake::OnExit, SHORT_WAIT);
        }
    }

    /// Copies what is in the pipes, and what comes within `linger` while they stay open.
    pub fn drain(&mut self, linger: Duration) -> Result<()> {
        // Each pipe holds at most four buffers, but something may still be writing to it.
        const MOST_LATE_READS: usize = 8;
        let started = Instant::now();
        let mut late_reads = 0;
        while !self.streams.is_empty() {
            let left = linger.saturating_sub(started.elapsed());
            let has_copied = self.copy(Wake::Never, left)?;
            if left.is_zero() {
                late_reads += 1;
                if !has_copied || late_reads > MOST_LATE_READS {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Waits for output and copies it. Says whether a pipe was ready.
    fn copy(&mut self, wake: Wake, longest: Duration) -> Result<bool> {
        let mut descriptors: Vec<BorrowedFd> =
            self.streams.iter().map(|(pipe, _)| pipe.as_fd()).collect();
        if wake != Wake::Never {
            descriptors.extend(self.exit.as_ref().map(AsFd::as_fd));
        }
        if wake == Wake::OnExitOrSignal {
            descriptors.extend(stop::wake_descriptor());
        }
        let mut requests: Vec<PollFd> =
            descriptors.iter().map(|descriptor| PollFd::new(descriptor, PollFlags::IN)).collect();
        stop::poll(&mut requests, longest);
        let is_ready = |index: &usize| !requests[*index].revents().is_empty();
        let ready = Vec::from_iter((0..self.streams.len()).filter(is_ready));

        for &index in &ready {
            let (pipe, log) = &mut self.streams[index];
            let read = pipe.read(&mut self.buffer);
            match &self.buffer[..read.context(|| "cannot read a step's output".to_owned())?] {
                [] => {
                    self.streams.remove(index);
                    break;
                }
                output => {
                    log.append(output)?;
                    (self.on_output)(output);
                    if output.len() >= LARGE_READ {
                        // A pipe that stays small is only slower.
                        let _ = rustix::pipe::fcntl_setpipe_size(&*pipe, 4 * BUFFER_BYTES);
                    }
                }
            }
        }
        Ok(!ready.is_empty())
    }
}
