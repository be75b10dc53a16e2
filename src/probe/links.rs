//! Copies from each GPU to each other one, a pair at a time.

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUdevice_P2PAttribute as Between, CUresult};

use super::driver::{self, Doing};
use super::gpu::{Buffer, Gpu, MIB, Room, calls_in, numbers, seconds_per_call};
use super::pattern::{Pattern, Patterns};
use super::report::{Report, if_known};
use crate::error::{Error, Result};

const BYTES: u64 = 256 * MIB;
/// For each pair and direction.
const SECONDS: f64 = 0.02;

struct End {
    index: usize,
    gpu: Gpu,
    buffer: Buffer,
    patterns: Patterns,
}

#[derive(Clone, Copy, PartialEq)]
enum Path {
    /// Pairs of one rank have as many links, as the driver sees it.
    NvLink {
        rank: i32,
    },
    Pcie,
    /// The GPUs cannot reach each other, and the driver copies by way of the host.
    Host,
}

struct Measured {
    source: usize,
    target: usize,
    path: Path,
    gbps: f64,
}

pub fn measure(flips_a_bit: bool, report: Report) -> Result<()> {
    let count = driver::start()?;
    if count < 2 {
        return Err(Error::lacking("it needs two GPUs, and the driver shows one"));
    }
    let ends = numbers(count).into_iter().enumerate().map(End::open).collect::<Result<Vec<_>>>()?;
    let mut all = Vec::new();
    for source in &ends {
        for target in ends.iter().filter(|target| target.index != source.index) {
            let (measured, wrong) = copy(source, target, flips_a_bit)?;
            if wrong.is_some() {
                return report.checked_row(row(&measured, &[]), wrong);
            }
            all.push(measured);
        }
    }
    all.iter().try_for_each(|measured| report.line(row(measured, &all)))
}

/// PCIe paths differ by design, so only NVLinks have a best of their like.
fn row(own: &Measured, all: &[Measured]) -> String {
    let like = all.iter().filter(|other| other.path == own.path).map(|other| other.gbps);
    let (path, best) = match own.path {
        Path::NvLink { .. } => ("nvlink", like.reduce(f64::max)),
        Path::Pcie => ("pcie", None),
        Path::Host => ("host", None),
    };
    let Measured { source, target, gbps, .. } = own;
    format!(
        "source={source} target={target} path={path} gbps={gbps:.2} best_gbps={}",
        if_known(best)
    )
}

impl End {
    fn open((position, index): (usize, usize)) -> Result<End> {
        let gpu = Gpu::open(position)?;
        Room::require(BYTES)?;
        Ok(End { index, gpu, buffer: Buffer::new(BYTES)?, patterns: Patterns::load()? })
    }
}

/// Also gives what has arrived wrong.
fn copy(source: &End, target: &End, flips_a_bit: bool) -> Result<(Measured, Option<String>)> {
    let copying = format!("copying from GPU {} to GPU {}", source.index, target.index);
    // Each pair has a pattern of its own, so that none passes on what an earlier one has left.
    let pattern = Pattern::random((source.index << 8 | target.index) as u64);
    source.gpu.make_current()?;
    let path = connect(&source.gpu, &target.gpu).doing(&copying)?;
    source.patterns.write(source.buffer, pattern)?;
    let copy = || {
        let (to, from, stream) =
            (target.buffer.address, source.buffer.address, result::stream::null());
        // SAFETY: both buffers have this size.
        unsafe {
            result::memcpy_peer_async(
                target.gpu.context,
                to,
                source.gpu.context,
                from,
                BYTES as usize,
                stream,
            )
        }
        .doing(&copying)
    };
    // The first copy wakes the links, and the second tells how many to time.
    seconds_per_call(1, copy)?;
    let calls = calls_in(SECONDS, seconds_per_call(1, copy)?);
    let gbps = BYTES as f64 / seconds_per_call(calls, copy)? / 1e9;

    target.gpu.make_current()?;
    if flips_a_bit {
        target.buffer.flip_a_bit()?;
    }
    target.patterns.check(target.buffer, pattern)?;
    let changed = |wrong| format!("{copying} changed {wrong} of {} words", BYTES / 8);
    let measured = Measured { source: source.index, target: target.index, path, gbps };
    Ok((measured, target.patterns.wrong.if_any(changed)?))
}

/// Lets the current GPU, which is `source`, write to the other, if it can.
fn connect(source: &Gpu, target: &Gpu) -> Result<Path, cudarc::driver::DriverError> {
    let ask = |which| {
        let mut value = 0;
        // SAFETY, here and below: the driver has given both devices and their contexts.
        let asked = unsafe {
            sys::cuDeviceGetP2PAttribute(&mut value, which, source.device, target.device)
        };
        asked.result().map(|()| value)
    };
    if ask(Between::CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED)? == 0 {
        return Ok(Path::Host);
    }
    match unsafe { sys::cuCtxEnablePeerAccess(target.context, 0) } {
        // Without a switch, a GPU can have only eight peers.
        CUresult::CUDA_ERROR_TOO_MANY_PEERS => return Ok(Path::Host),
        enabled => enabled.result()?,
    }
    // PCIe carries no atomic operations of one GPU on another's memory.
    if ask(Between::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED)? == 0 {
        return Ok(Path::Pcie);
    }
    Ok(Path::NvLink { rank: ask(Between::CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK)? })
}
