//! The bandwidth of a GPU's memory, in five streaming operations on arrays of doubles.

use cudarc::driver::sys::CUdevice_attribute as Attribute;

use super::gpu::{Buffer, Gpu, MIB, Room, Tally, seconds_per_call};
use super::report::{Report, if_known};
use super::{kernels, peak};
use crate::error::Result;

const LARGEST_ARRAY: u64 = 4096 * MIB;
/// The first does not count.
const ROUNDS: usize = 30;
/// The elements that a thread of Dot takes, as in `streams.cu`. The other kernels take two.
const OF_DOT_THREAD: u64 = 32;

pub fn measure(report: Report) -> Result<()> {
    let gpu = Gpu::first()?;
    // A smaller array would measure the cache.
    let least = 4 * gpu.attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? + MIB;
    Room::require(3 * least)?;
    let bytes = LARGEST_ARRAY.min(Room::usable()? / 3 / MIB * MIB);
    let count = bytes / 8;
    let (a, b, c) = (Buffer::new(bytes)?, Buffer::new(bytes)?, Buffer::new(bytes)?);
    let (total, wrong) = (Buffer::new(8)?, Tally::new()?);
    let [fill, copy, mul, add, triad, dot, check_array, check_dot] = kernels::load(
        kernels::STREAMS,
        [
            "fill_arrays",
            "stream_copy",
            "stream_mul",
            "stream_add",
            "stream_triad",
            "stream_dot",
            "check_array",
            "check_dot",
        ],
    )?;
    fill.start(count, [a.address, b.address])?;

    let peak = if_known(peak::memory_tbps(&gpu)?);
    // A rival process can leave the best round untouched, but not the median one.
    let row = |operation: &str, arrays: u64, mut rounds: Vec<f64>| {
        rounds.remove(0);
        rounds.sort_by(f64::total_cmp);
        let [best, typical] =
            [0, rounds.len() / 2].map(|at| (arrays * bytes) as f64 / rounds[at] / 1e12);
        format!("operation={operation} tbps={best:.4} typical_tbps={typical:.4} peak_tbps={peak}")
    };

    let operations =
        [("Copy", copy, 1, 0), ("Mul", mul, 0, 3), ("Add", add, 1, 1), ("Triad", triad, 1, 3)];
    for (operation, kernel, times_a, times_b) in operations {
        let round =
            |_| seconds_per_call(1, || kernel.start(count / 2, [c.address, a.address, b.address]));
        let rounds = (0..ROUNDS).map(round).collect::<Result<_>>()?;
        check_array.start(count, [wrong.address(), c.address, times_a, times_b])?;
        let arrays = 1 + u64::from(times_a > 0) + u64::from(times_b > 0);
        let misses =
            wrong.if_any(|wrong| format!("{operation} left {wrong} of {count} elements wrong"));
        report.checked_row(row(operation, arrays, rounds), misses?)?;
    }

    let round = |_| {
        total.fill(0)?;
        let sum = || dot.start(count / OF_DOT_THREAD, [total.address, a.address, b.address]);
        let seconds = seconds_per_call(1, sum)?;
        check_dot.start(1, [wrong.address(), total.address, count]).map(|()| seconds)
    };
    let rounds = (0..ROUNDS).map(round).collect::<Result<_>>()?;
    let misses = wrong.if_any(|wrong| format!("Dot gave {wrong} wrong sums in {ROUNDS}"));
    report.checked_row(row("Dot", 2, rounds), misses?)
}
