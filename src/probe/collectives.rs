//! NCCL's collectives on floats, between the GPUs of one host or of several. Each GPU has a thread.
//!
//! Sizes and bandwidths are counted as nccl-tests counts them.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use super::driver;
use super::gpu::{Buffer, Event, Gpu, Room, Tally, calls_in};
use super::kernels::{self, Kernel};
pub use super::meeting::Place;
use super::meeting::{self, Seats};
use super::nccl::{Communicator, Nccl};
use super::report::Report;
use crate::error::{Error, Result};
use crate::process::thread;

const WARM_UP_CALLS: u64 = 2;
const MOST_CALLS: u64 = 1000;

#[derive(Clone, Copy)]
pub enum Operation {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
}

impl Operation {
    pub const ALL: [Operation; 4] =
        [Operation::AllReduce, Operation::AllGather, Operation::ReduceScatter, Operation::AllToAll];

    pub fn name(self) -> &'static str {
        match self {
            Operation::AllReduce => "all_reduce",
            Operation::AllGather => "all_gather",
            Operation::ReduceScatter => "reduce_scatter",
            Operation::AllToAll => "all_to_all",
        }
    }

    /// What each rank must send, as a multiple of the size.
    fn bus_factor(self, ranks: u64) -> f64 {
        let to_others = (ranks - 1) as f64 / ranks as f64;
        if let Operation::AllReduce = self { 2.0 * to_others } else { to_others }
    }
}

pub struct Request {
    pub nccl: Option<PathBuf>,
    pub operations: Vec<Operation>,
    /// In bytes, of the larger of a rank's input and output.
    pub sizes: Vec<u64>,
    /// For each operation and size.
    pub seconds: f64,
    pub place: Option<Place>,
    pub flips_a_bit: bool,
}

/// Only the host with the first rank prints figures.
pub fn measure(request: Request, report: Report) -> Result<()> {
    let gpus = driver::start()?;
    let lacking =
        || Error::lacking("no NCCL found").help("install it, or name libnccl.so.2 with --nccl");
    let nccl = Nccl::open(request.nccl.as_ref().ok_or_else(lacking)?)?;
    let seats = meeting::meet(request.place.as_ref(), nccl, gpus as u64)?;
    if seats.first_rank == 0 {
        report.line(format!("nccl version: {}", nccl.version()?))?;
    }
    let (request, (ended, outcomes)) = (Arc::new(request), mpsc::channel());
    for (index, number) in super::gpu::numbers(gpus).into_iter().enumerate() {
        let (request, ended) = (request.clone(), ended.clone());
        thread::start(move || {
            let outcome =
                Rank::join(index, nccl, seats, &request).and_then(|it| it.work(&request, report));
            ended.send(outcome.map_err(|error| error.during(format!("GPU {number}"))))
        })?;
    }
    drop(ended);
    // After one rank's failure the others would wait for it for ever, so they are not joined.
    let finished = outcomes.iter().collect::<Result<Vec<()>>>()?;
    if finished.len() < gpus {
        return Err(Error::failed("a rank has ended with no result"));
    }
    if seats.first_rank == 0 { report.passed() } else { Ok(()) }
}

struct Rank {
    communicator: Communicator,
    input: Buffer,
    output: Buffer,
    check_sums: Kernel,
    check_shares: Kernel,
    wrong: Tally,
}

impl Rank {
    /// All that could make a GPU wait for another is done before the first collective.
    fn join(index: usize, nccl: Nccl, seats: Seats, request: &Request) -> Result<Rank> {
        Gpu::open(index)?;
        let rank = seats.first_rank + index as u64;
        let shares = request.sizes.iter().map(|size| share_in(*size, seats.ranks));
        let count = shares.max().unwrap_or(1) * seats.ranks;
        Room::require(2 * 4 * count)?;
        let (input, output, wrong) =
            (Buffer::new(4 * count)?, Buffer::new(4 * count)?, Tally::new()?);
        let [fill, check_sums, check_shares] =
            kernels::load(kernels::RANKS, ["fill_for_rank", "check_sums", "check_shares"])?;
        fill.start(count, [input.address, count, rank])?;
        let communicator = nccl.join(seats.id, rank, seats.ranks)?;
        Ok(Rank { communicator, input, output, check_sums, check_shares, wrong })
    }

    fn work(self, request: &Request, report: Report) -> Result<()> {
        let Communicator { rank, ranks, .. } = self.communicator;
        for &operation in &request.operations {
            for &size in &request.sizes {
                let share = share_in(size, ranks);
                // The first call makes the connections.
                self.seconds_per_call(1, operation, share)?;
                let rough = self.seconds_per_call(WARM_UP_CALLS, operation, share)?;
                self.output.erase()?;
                let calls = calls_in(request.seconds, rough).min(MOST_CALLS);
                let seconds = self.seconds_per_call(calls, operation, share)?;

                let (name, algbw) = (operation.name(), (4 * share * ranks) as f64 / seconds / 1e9);
                let row = format!(
                    "operation={name} size={size} ranks={ranks} time_us={:.1} algbw={algbw:.3} busbw={:.3}",
                    seconds * 1e6,
                    algbw * operation.bus_factor(ranks),
                );
                self.check(operation, share, request.flips_a_bit && rank == ranks - 1)?;
                let wrong = self
                    .wrong
                    .if_any(|wrong| format!("{name} left {wrong} elements wrong on rank {rank}"))?;
                if wrong.is_some() {
                    return report.checked_row(row, wrong);
                }
                // No row is printed before every rank has found its results right.
                self.communicator.largest(0.0)?;
                if rank == 0 {
                    report.line(row)?;
                }
            }
        }
        self.communicator.leave()
    }

    /// That of the slowest rank, so that all ranks have the same.
    fn seconds_per_call(&self, calls: u64, operation: Operation, share: u64) -> Result<f64> {
        let Rank { communicator, input, output, .. } = self;
        communicator.largest(0.0)?;
        let start = Event::now()?;
        for _ in 0..calls {
            match operation {
                Operation::AllReduce => {
                    communicator.all_reduce(*input, *output, share * communicator.ranks)
                }
                Operation::AllGather => communicator.all_gather(*input, *output, share),
                Operation::ReduceScatter => communicator.reduce_scatter(*input, *output, share),
                Operation::AllToAll => communicator.all_to_all(*input, *output, share),
            }?;
        }
        let seconds = communicator.wait()?.seconds_since(&start)?;
        communicator.largest(seconds / calls as f64)
    }

    fn check(&self, operation: Operation, share: u64, flips_a_bit: bool) -> Result<()> {
        let Communicator { rank, ranks, .. } = self.communicator;
        let (kernel, count, first, last_argument) = match operation {
            Operation::AllReduce => (self.check_sums, share * ranks, 0, ranks),
            Operation::ReduceScatter => (self.check_sums, share, share * rank, ranks),
            Operation::AllGather => (self.check_shares, share * ranks, 0, share),
            Operation::AllToAll => (self.check_shares, share * ranks, share * rank, share),
        };
        if flips_a_bit {
            self.output.part(0, 4 * count).flip_a_bit()?;
        }
        kernel
            .start(count, [self.wrong.address(), self.output.address, count, first, last_argument])
    }
}

/// The floats of one rank's share. NCCL is slower if shares do not start at multiples of 16 bytes.
fn share_in(size: u64, ranks: u64) -> u64 {
    (size / 16 / ranks).max(1) * 4
}
