//! Starts threads. Unlike the standard library's plain calls, these give an error and no panic when
//! the limit on processes has been reached.

use std::io;
use std::sync::Mutex;
use std::thread::{Builder, JoinHandle, Scope, ScopedJoinHandle};

use crate::error::{Error, Result};

pub fn start<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    Builder::new().spawn(work).map_err(refusal)
}

pub fn start_in<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    Builder::new().spawn_scoped(scope, work).map_err(refusal)
}

/// `work` for each item, on all CPUs. The results are in the order of the items. If no thread can
/// start, this one does all.
pub fn map_on_all_cpus<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    let mut results = Vec::from_iter(items.iter().map(|_| None));
    let queue = Mutex::new(items.iter().zip(&mut results));
    let next = || queue.lock().unwrap().next();
    let drain = || {
        while let Some((item, result)) = next() {
            *result = Some(work(item));
        }
    };
    std::thread::scope(|scope| {
        if items.len() > 1 {
            (1..cpu_count().min(items.len())).for_each(|_| drop(start_in(scope, drain)));
        }
        drain();
    });
    results.into_iter().flatten().collect()
}

/// The same for work as quick as a look at one file, which a few items do not repay a thread for.
pub fn map_in_batches<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    const BATCH: usize = 256;
    let batches = Vec::from_iter(items.chunks(BATCH));
    let done = map_on_all_cpus(&batches, |batch| Vec::from_iter(batch.iter().map(&work)));
    done.into_iter().flatten().collect()
}

/// The CPUs that this process may use.
pub fn cpu_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// To be asked before a library starts a thread, if that library would panic.
pub fn can_start() -> bool {
    start(|| {}).is_ok_and(|thread| thread.join().is_ok())
}

/// Refuses a limit under which the first thread would overflow its stack.
pub fn check_stack_limit() -> Result<()> {
    const LEAST_KIB: u64 = if cfg!(debug_assertions) { 768 } else { 256 };
    let limit = rustix::process::getrlimit(rustix::process::Resource::Stack).current;
    if limit.is_some_and(|bytes| bytes < LEAST_KIB << 10) {
        return Err(Error::lacking(format!("pipe needs a stack of {LEAST_KIB} KiB"))
            .help("raise `ulimit -s`"));
    }
    Ok(())
}

fn refusal(cause: io::Error) -> Error {
    Error::lacking(format!("cannot start a thread: {cause}"))
        .help("raise the limit on processes (ulimit -u) or on memory (ulimit -v)")
}
