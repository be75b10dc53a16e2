//! Attaches a process to a thread of the tracer, and moves it from one thread to another.
//!
//! Only the thread that has attached a process can serve its stops, and it must let go before
//! another can attach. Meanwhile each call that the filter stops would fail. So the process spends
//! that time *parked*: it is in `pause` with all signals blocked, in place of the call that it
//! was about to make. The other thread then has it make that call again.

use std::io;

use super::registers::Registers;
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

fn checked(result: libc::c_long) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The kernel's set of signals.
type Signals = u64;

/// A process that no thread has attached, and its state at the start of its call.
pub struct Parked {
    pub pid: i32,
    registers: Registers,
    blocked: Signals,
}

impl Parked {
    /// Lets go of a process that the filter has stopped.
    pub fn new(pid: i32) -> io::Result<Parked> {
        let parked = Parked { pid, registers: Registers::of(pid)?, blocked: blocked_signals(pid)? };
        block_signals(pid, Signals::MAX)?;
        parked.registers.pausing().give_to(pid)?;
        // SAFETY: the call takes plain numbers.
        checked(unsafe { libc::ptrace(libc::PTRACE_DETACH, pid, 0usize, 0usize) })?;
        Ok(parked)
    }

    /// Attaches it to the calling thread, and gives the status of its first stop or of its end.
    /// The error is `ESRCH` if it has been killed.
    pub fn take(&self) -> io::Result<i32> {
        let (pid, mut status) = (self.pid, 0);
        // For a zombie the kernel says only that it is not permitted.
        let gone = || io::Error::from_raw_os_error(libc::ESRCH);
        seize(pid).map_err(|error| if proc::is_alive(pid) { error } else { gone() })?;
        // SAFETY: the calls take plain numbers, and a pointer to a live value.
        unsafe {
            checked(libc::ptrace(libc::PTRACE_INTERRUPT, pid, 0usize, 0usize))?;
            checked(libc::waitpid(pid, &raw mut status, libc::__WALL | libc::__WNOTHREAD).into())?;
        }
        if libc::WIFSTOPPED(status) {
            // A filter of the build's own may have refused `pause`.
            if !Registers::of(pid)?.are_still_at(&self.registers) {
                return Err(io::Error::other("it may not pause"));
            }
            self.registers.before_call().give_to(pid)?;
            block_signals(pid, self.blocked)?;
        }
        Ok(status)
    }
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
