//! Attaches a process to a follower, and moves it from one follower to another.
//!
//! Only the follower that has attached a process can serve its stops, and it must let go before
//! another can attach. Meanwhile each call that the filter stops would fail. So the process spends
//! that time *parked*: it waits with all signals blocked, in place of the call that it was about
//! to make. The other follower then has it make that call again.

use std::io;

use super::registers::{Registers, checked};
use crate::process::proc;

/// Makes the calling thread the tracer of a process and of its descendants.
pub fn seize(pid: i32) -> io::Result<()> {
    let options = libc::PTRACE_O_TRACESECCOMP
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEEXEC
        | libc::PTRACE_O_TRACESYSGOOD
        | libc::PTRACE_O_EXITKILL;
    // SAFETY: the call takes plain numbers.
    checked(unsafe { libc::ptrace(libc::PTRACE_SEIZE, pid, 0usize, options as usize) })
}

/// The kernel's set of signals.
type Signals = u64;

/// A process that no follower has attached, and its state at the start of its call.
pub struct Parked {
    pub pid: i32,
    registers: Registers,
    blocked: Signals,
}

impl Parked {
    /// Lets go of a process that the filter has stopped, so that any descendant of the process
    /// `tracer` can take it. The error is `ESRCH` if it has been killed.
    pub fn new(pid: i32, tracer: u32) -> io::Result<Parked> {
        let (registers, blocked) = (Registers::of(pid)?, blocked_signals(pid)?);
        block_signals(pid, Signals::MAX)?;
        // Yama, as on Ubuntu, lets only an ancestor attach unless the process names another.
        let permission = [libc::PR_SET_PTRACER as u64, tracer.into()];
        registers.calling(libc::SYS_prctl, &permission).give_to(pid)?;
        // SAFETY: the call takes plain numbers.
        checked(unsafe { libc::ptrace(libc::PTRACE_SYSCALL, pid, 0usize, 0usize) })?;
        await_stop(pid)?;
        // With no files and no time limit, it waits for ever.
        registers.calling(libc::SYS_ppoll, &[0; 4]).before_call().give_to(pid)?;
        // SAFETY: the call takes plain numbers.
        checked(unsafe { libc::ptrace(libc::PTRACE_DETACH, pid, 0usize, 0usize) })?;
        Ok(Parked { pid, registers, blocked })
    }

    /// Attaches it to the calling thread, for which it then has a stop to report. The error is
    /// `ESRCH` if it has been killed.
    pub fn take(&self) -> io::Result<()> {
        let pid = self.pid;
        // For a zombie the kernel says only that it is not permitted.
        let gone = || io::Error::from_raw_os_error(libc::ESRCH);
        seize(pid).map_err(|error| if proc::is_alive(pid) { error } else { gone() })?;
        // SAFETY: the call takes plain numbers.
        checked(unsafe { libc::ptrace(libc::PTRACE_INTERRUPT, pid, 0usize, 0usize) })?;
        await_stop(pid)?;
        // A filter of the build's own may have refused the wait.
        if !Registers::of(pid)?.are_still_at(&self.registers) {
            return Err(io::Error::other("it has not waited"));
        }
        self.registers.before_call().give_to(pid)?;
        block_signals(pid, self.blocked)
    }
}

/// Returns at the process's next stop or at its end, and leaves that to be reported.
fn await_stop(pid: i32) -> io::Result<()> {
    let options = libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT | libc::__WALL | libc::__WNOTHREAD;
    let mut report = std::mem::MaybeUninit::uninit();
    // SAFETY: the pointer is to room for one report.
    checked(unsafe { libc::waitid(libc::P_PID, pid as u32, report.as_mut_ptr(), options) }.into())
}

fn blocked_signals(pid: i32) -> io::Result<Signals> {
    let mut blocked: Signals = 0;
    let size = size_of::<Signals>();
    // SAFETY: the kernel writes no more than the size that it is told of.
    checked(unsafe { libc::ptrace(libc::PTRACE_GETSIGMASK as _, pid, size, &raw mut blocked) })?;
    Ok(blocked)
}

fn block_signals(pid: i32, blocked: Signals) -> io::Result<()> {
    let size = size_of::<Signals>();
    // SAFETY: the kernel reads no more than the size that it is told of.
    checked(unsafe { libc::ptrace(libc::PTRACE_SETSIGMASK as _, pid, size, &raw const blocked) })
}
