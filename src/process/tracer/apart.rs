//! Runs the work of a thread in a process of its own, which shares our memory.
//!
//! Linux wakes a tracer under a lock of the tracer's process. Threads would spin on that lock, and
//! sixteen of them serve hardly more stops than one does.

use std::ffi::c_void;

use rustix::io::Errno;
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect};
use rustix::process::{self, Pid, Signal, WaitOptions};

const STACK_BYTES: usize = 8 << 20;

/// Returns when the work has ended or its process was killed. That process dies with this thread.
/// If none can be started, this thread does the work.
pub fn run(mut work: impl FnMut()) {
    let parent = process::getpid();
    let started = start_and_wait(&mut || {
        let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
        if process::getppid() == Some(parent) {
            work();
        }
    });
    if started.is_err() {
        work();
    }
}

fn start_and_wait(mut work: &mut dyn FnMut()) -> Result<(), Errno> {
    extern "C" fn enter(work: *mut c_void) -> i32 {
        // SAFETY: this is the pointer below, whose owner waits until we have ended.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        0
    }
    let flags = libc::CLONE_VM | libc::SIGCHLD;
    // SAFETY: the child has a stack of its own, and borrows this thread's thread-local storage, in
    // which the allocator keeps its state. So until the child ends, this thread only waits, by a
    // call that touches none of that. `CLONE_VFORK` would add the wait to the machine's load.
    let child = unsafe { libc::clone(enter, new_stack()?, flags, (&raw mut work).cast()) };
    if child == -1 {
        return Err(Errno::AGAIN);
    }
    while let Err(Errno::INTR) = process::waitpid(Pid::from_raw(child), WaitOptions::empty()) {}
    Ok(())
}

/// Gives its top. A page at its bottom guards against overflow.
fn new_stack() -> Result<*mut c_void, Errno> {
    let (rights, kind) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::STACK);
    // SAFETY: the memory is new, and is never freed.
    unsafe {
        let bottom = mmap_anonymous(std::ptr::null_mut(), STACK_BYTES, rights, kind)?;
        mprotect(bottom, rustix::param::page_size(), MprotectFlags::empty())?;
        Ok(bottom.byte_add(STACK_BYTES))
    }
}
