//! The bandwidth between pinned host memory and a GPU, one direction at a time.

use std::fs::File;

use cudarc::driver::result;
use cudarc::driver::sys::{cuMemcpyDtoHAsync_v2, cuMemcpyHtoDAsync_v2};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::driver::Doing;
use super::gpu::{Buffer, Gpu, MIB, Room, calls_in, seconds_per_call};
use super::pattern::{Pattern, Patterns};
use super::report::{Report, if_known};
use crate::error::{Context, Result};
use crate::machine::facts::numbers_in;
use crate::machine::pci::Card;

const BYTES: u64 = 256 * MIB;
/// For each direction.
const SECONDS: f64 = 0.1;

pub fn measure(takes_turns: bool, flips_a_bit: bool, report: Report) -> Result<()> {
    let gpu = Gpu::first()?;
    let card = Card::at(&gpu.bus_id()?);
    move_near(&card);
    Room::require(2 * BYTES)?;
    let (sent, received) = (Buffer::new(BYTES)?, Buffer::zeroed(BYTES)?);
    // SAFETY: only the driver touches this memory, and it is never freed.
    let host = unsafe { result::malloc_host(BYTES as usize, 0) }.doing("pinning host memory")?;
    let (patterns, pattern) = (Patterns::load()?, Pattern::random(1));
    patterns.write(sent, pattern)?;

    let turn = takes_turns.then(wait_for_turn).transpose()?;
    let (bytes, stream) = (BYTES as usize, result::stream::null());
    // SAFETY: all three buffers have this size.
    let to_host = gbps(|| {
        let copy = unsafe { cuMemcpyDtoHAsync_v2(host, sent.address, bytes, stream) };
        copy.result().doing("copying to the host")
    })?;
    let to_device = gbps(|| {
        let copy = unsafe { cuMemcpyHtoDAsync_v2(received.address, host, bytes, stream) };
        copy.result().doing("copying to the GPU")
    })?;
    // Some virtual machines make the link up, and a Grace CPU has a faster path than PCIe.
    let peak = if_known(link_gbps(&card).filter(|peak| *peak >= to_host.max(to_device)));
    drop(turn);

    if flips_a_bit {
        received.flip_a_bit()?;
    }
    patterns.check(received, pattern)?;
    let changed =
        |wrong| format!("{wrong} of {} words changed on the way to the host and back", BYTES / 8);
    let row =
        |direction, gbps: f64| format!("direction={direction} gbps={gbps:.2} peak_gbps={peak}");
    report.checked_row(row("host_to_device", to_device), patterns.wrong.if_any(changed)?)?;
    report.line(row("device_to_host", to_host))
}

fn gbps(copy: impl Fn() -> Result<()>) -> Result<f64> {
    // These also wake the link, which runs at a lower speed while it is idle.
    let first = seconds_per_call(4, &copy)?;
    Ok(BYTES as f64 / seconds_per_call(calls_in(SECONDS, first), &copy)? / 1e9)
}

/// Memory of the other socket would make half of the GPUs look slow. A job that may not use the nearby
/// CPUs stays where it is, as the kernel refuses an empty set.
fn move_near(card: &Card) {
    let Ok(allowed) = sched_getaffinity(None) else { return };
    let list = card.attribute("local_cpulist").unwrap_or_default();
    let mut near = CpuSet::new();
    let cpus = numbers_in(&list).map(|cpu| cpu as usize);
    cpus.filter(|cpu| *cpu < CpuSet::MAX_CPU && allowed.is_set(*cpu)).for_each(|cpu| near.set(cpu));
    let _ = sched_setaffinity(None, &near);
}

/// What the GPU's lanes carry at the speed that the link has now.
fn link_gbps(card: &Card) -> Option<f64> {
    let number = |name| card.attribute(name)?.split(' ').next()?.parse::<f64>().ok();
    let gigatransfers = number("current_link_speed")?;
    let coding = if gigatransfers < 8.0 { 8.0 / 10.0 } else { 128.0 / 130.0 };
    Some(gigatransfers * coding * number("max_link_width")? / 8.0)
}

/// GPUs behind one PCIe switch share its link to the host. The lock is on /dev, which every process of
/// this machine can open and no other machine shares.
fn wait_for_turn() -> Result<File> {
    let lock = || File::open("/dev").and_then(|folder| folder.lock().map(|()| folder));
    lock().context(|| "cannot lock /dev".to_owned())
}
