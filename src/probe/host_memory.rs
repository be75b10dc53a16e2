//! The bandwidth of the CPU's memory, in five streaming operations on arrays of doubles.
//!
//! A figure counts the bytes that an operation reads and writes, and not the extra read that most CPUs
//! make of a line before they write it. It is that of the median round, from the first thread's start to
//! the last one's end. Each thread keeps to one CPU and to huge pages of its own, and the operations
//! take turns, so that a short disturbance spoils no figure. On a shared host the best round is luck, and varies
//! twice as much.

use std::sync::atomic::{AtomicBool, Ordering, compiler_fence};
use std::sync::{Arc, Barrier, OnceLock};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::report::Report;
use crate::error::{Context, Error, Exit, Result};
use crate::model::Stat;
use crate::process::thread;

const LEAST_ROUNDS: usize = 4;
const HUGE_PAGE: usize = 2 << 20;

/// The doubles of a cache line.
type Line = [f64; 8];

#[derive(Clone, Copy, Debug)]
enum Operation {
    Copy,
    Mul,
    Add,
    Triad,
    Dot,
}

const OPERATIONS: [Operation; 5] =
    [Operation::Copy, Operation::Mul, Operation::Add, Operation::Triad, Operation::Dot];

impl Operation {
    /// The factors of a and b in its result. None for Dot, which writes nothing.
    fn factors(self) -> Option<[f64; 2]> {
        match self {
            Operation::Copy => Some([1.0, 0.0]),
            Operation::Mul => Some([0.0, 3.0]),
            Operation::Add => Some([1.0, 1.0]),
            Operation::Triad => Some([1.0, 3.0]),
            Operation::Dot => None,
        }
    }

    fn arrays_moved(self) -> usize {
        if let Operation::Add | Operation::Triad = self { 3 } else { 2 }
    }
}

pub struct Request {
    pub threads: usize,
    /// Of each of the three arrays.
    pub mib: usize,
    pub duration: Duration,
}

pub fn measure(request: &Request, report: Report) -> Result<()> {
    // Linux grants an oversized allocation, and then swaps or kills the process when it is touched.
    let memory = rustix::system::sysinfo();
    let memory_mib = (memory.totalram as usize * memory.mem_unit as usize) >> 20;
    if 3 * request.mib > memory_mib {
        let mib = request.mib;
        return Err(Error::failed(format!(
            "three arrays of {mib} MiB do not fit in {memory_mib} MiB of memory"
        )));
    }
    let allowed = sched_getaffinity(None).map_err(std::io::Error::from);
    let allowed = allowed.context(|| "cannot tell which CPUs are allowed".to_owned())?;
    let cpus = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)));
    let lines = ((request.mib << 20) / size_of::<Line>() / request.threads).max(1);
    let team = Arc::new(Team {
        barrier: Barrier::new(request.threads),
        duration: request.duration,
        is_over: AtomicBool::new(false),
        wrong: OnceLock::new(),
    });

    let start = |number: usize| {
        // With fewer threads than CPUs, the kernel knows better which share no core or quota.
        let cpu = (request.threads >= cpus.len()).then(|| cpus[number % cpus.len()]);
        let team = team.clone();
        thread::start(move || team.work(cpu, lines))
    };
    let workers = (0..request.threads).map(start).collect::<Result<Vec<_>>>()?;
    let spans = Vec::from_iter(
        workers.into_iter().map(|worker| worker.join().expect("a worker does not panic")),
    );
    if let Some(wrong) = team.wrong.get() {
        return Err(Error::new(Exit::Bad, format!("wrong results: {wrong}")));
    }

    for (position, operation) in OPERATIONS.into_iter().enumerate() {
        let seconds = |turn: usize| {
            let start = spans.iter().map(|own| own[turn].0).min()?;
            Some((spans.iter().map(|own| own[turn].1).max()? - start).as_secs_f64())
        };
        // The first round does not count.
        let turns = (position..spans[0].len()).step_by(OPERATIONS.len()).skip(1);
        let median =
            Stat::Median.of(&Vec::from_iter(turns.filter_map(seconds))).unwrap_or(f64::NAN);
        let bytes = operation.arrays_moved() * lines * size_of::<Line>() * request.threads;
        report.line(format!("operation={operation:?} gbps={:.3}", bytes as f64 / median / 1e9))?;
    }
    Ok(())
}

struct Team {
    barrier: Barrier,
    duration: Duration,
    is_over: AtomicBool,
    wrong: OnceLock<String>,
}

impl Team {
    /// Gives the start and end of each of this thread's turns.
    fn work(&self, cpu: Option<usize>, lines: usize) -> Vec<(Instant, Instant)> {
        if let Some(cpu) = cpu {
            let mut only = CpuSet::new();
            only.set(cpu);
            // A thread that cannot stay is only less steady.
            let _ = sched_setaffinity(None, &only);
        }
        let mut arrays = Arrays::new(lines);
        let (mut spans, mut first_counted) = (Vec::new(), Instant::now());
        for round in 1.. {
            for operation in OPERATIONS {
                self.barrier.wait();
                let start = Instant::now();
                let dot = arrays.sweep(operation);
                spans.push((start, Instant::now()));
                if round == 1 && !arrays.is_right(operation, dot) {
                    let _ = self.wrong.set(format!("{operation:?} has not given what it should"));
                }
            }
            if round == 1 {
                first_counted = Instant::now();
            }
            if self.barrier.wait().is_leader() {
                let is_enough = round >= LEAST_ROUNDS && first_counted.elapsed() >= self.duration;
                self.is_over.store(is_enough, Ordering::Relaxed);
            }
            self.barrier.wait();
            if self.is_over.load(Ordering::Relaxed) {
                break;
            }
        }
        spans
    }
}

/// One thread's part of each array. It makes them itself, which puts them on its own NUMA node.
struct Arrays {
    a: Vec<Line>,
    b: Vec<Line>,
    c: Vec<Line>,
}

/// Small whole numbers make every result exact, so the checks need no tolerance.
fn inputs_at(line: usize) -> [f64; 2] {
    [(1 + line % 251) as f64, (300 + line % 241) as f64]
}

impl Arrays {
    fn new(lines: usize) -> Arrays {
        let array = |value: fn(usize) -> f64| {
            let mut array = Vec::<Line>::with_capacity(lines);
            let (start, bytes) = (array.as_mut_ptr().cast::<u8>(), lines * size_of::<Line>());
            let skipped = start.align_offset(HUGE_PAGE).min(bytes);
            // SAFETY: the range is the vector's own, and the advice changes no content. A kernel may
            // have no huge pages.
            let _ = unsafe {
                rustix::mm::madvise(
                    start.add(skipped).cast(),
                    bytes - skipped,
                    rustix::mm::Advice::LinuxHugepage,
                )
            };
            array.extend((0..lines).map(|line| [value(line); 8]));
            array
        };
        Arrays {
            a: array(|line| inputs_at(line)[0]),
            b: array(|line| inputs_at(line)[1]),
            c: array(|_| 0.0),
        }
    }

    /// Gives the sum, for Dot.
    fn sweep(&mut self, operation: Operation) -> f64 {
        match operation {
            Operation::Copy => self.write(|a, _| a),
            Operation::Mul => self.write(|_, b| 3.0 * b),
            Operation::Add => self.write(|a, b| a + b),
            Operation::Triad => self.write(|a, b| a + 3.0 * b),
            Operation::Dot => return self.dot(),
        }
        0.0
    }

    fn write(&mut self, value: impl Fn(f64, f64) -> f64) {
        for ((c, a), b) in self.c.iter_mut().zip(&self.a).zip(&self.b) {
            *c = std::array::from_fn(|at| value(a[at], b[at]));
            // Otherwise Copy becomes a memcpy, whose stores bypass the cache as no others here do.
            compiler_fence(Ordering::SeqCst);
        }
    }

    /// With a single running sum, it would wait for the adder and not for the memory.
    fn dot(&self) -> f64 {
        let mut sums = Line::default();
        for (a, b) in self.a.iter().zip(&self.b) {
            sums = std::array::from_fn(|at| sums[at] + a[at] * b[at]);
        }
        std::hint::black_box(sums.iter().sum())
    }

    fn is_right(&self, operation: Operation, dot: f64) -> bool {
        let mut inputs = (0..self.c.len()).map(inputs_at);
        match operation.factors() {
            Some([of_a, of_b]) => {
                inputs.by_ref().zip(&self.c).all(|([a, b], c)| *c == [of_a * a + of_b * b; 8])
            }
            None => dot == inputs.map(|[a, b]| 8.0 * a * b).sum::<f64>(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_changed_input_is_noticed_by_each_operation_that_reads_it() {
        let mut arrays = Arrays::new(1000);
        let results = |arrays: &mut Arrays| {
            OPERATIONS.map(|operation| {
                let dot = arrays.sweep(operation);
                arrays.is_right(operation, dot)
            })
        };
        assert_eq!(results(&mut arrays), [true; 5]);
        arrays.a[777][3] += 1.0;
        assert_eq!(results(&mut arrays), [false, true, false, false, false]);
    }
}
