//! Starts threads. Unlike the standard library's plain calls, these give an error and no panic when
//! the limit on processes has been reached.

use std::io;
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

/// The CPUs that this process may use.
pub fn cpu_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Runs both at once, or in turn if no thread can be started.
pub fn both<A, B: Send>(first: impl FnOnce() -> A, second: impl Fn() -> B + Sync) -> (A, B) {
    std::thread::scope(|scope| {
        let started = start_in(scope, &second);
        (first(), started.map_or_else(|_| second(), join))
    })
}

/// As `items.chunks(size).map(work)`, but with one chunk at a time on each CPU.
pub fn map_chunks<'a, T: Sync, U: Send>(
    items: &'a [T],
    size: usize,
    work: impl Fn(&'a [T]) -> U + Sync,
) -> impl Iterator<Item = U> {
    // Counting the CPUs reads several files, and most lists are one chunk.
    let cpus = if items.len() > size { cpu_count() } else { 1 };
    items.chunks(size * cpus).flat_map(move |round| {
        let (own, others) = round.split_at(size.min(round.len()));
        let work = &work;
        std::thread::scope(|scope| {
            let start = |chunk| (chunk, start_in(scope, move || work(chunk)));
            let threads: Vec<_> = others.chunks(size).map(start).collect();
            let mut results = vec![work(own)];
            for (chunk, started) in threads {
                results.push(started.map_or_else(|_| work(chunk), join));
            }
            results
        })
    })
}

fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|cause| std::panic::resume_unwind(cause))
}

/// To be asked before a library starts a thread, if that library would panic.
pub fn can_start() -> bool {
    start(|| {}).is_ok_and(|thread| thread.join().is_ok())
}

/// Refuses a limit under which the first thread would overflow its stack.
pub fn check_stack_limit() -> Result<()> {
    const LEAST_KIB: u64 = if cfg!(debug_assertions) { 512 } else { 128 };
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

#[cfg(test)]
mod tests {
    #[test]
    fn chunks_come_back_whole_and_in_order() {
        for count in [0, 1, 3, 4, 7, 1000] {
            let items = Vec::from_iter(0..count);
            let chunks: Vec<&[u32]> = super::map_chunks(&items, 3, |chunk| chunk).collect();
            assert_eq!(chunks, Vec::from_iter(items.chunks(3)));
        }
    }
}
