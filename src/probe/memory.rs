//! Writes patterns to nearly all of a GPU's memory, and reads each back once all of it is written.
//!
//! Every bit is tested as 0 and as 1, beside like and unlike neighbours. The patterns that depend on the
//! address also find two addresses that reach one cell.

use cudarc::driver::sys::CUdevice_attribute as Attribute;

use super::gpu::{Buffer, Gpu, MIB, Room};
use super::pattern::{Pattern, Patterns, Shape};
use super::report::Report;
use crate::error::{Error, Result};

const SMALLEST_PIECE: u64 = 64 * MIB;
const LARGEST_PIECE: u64 = 1024 * MIB;
const LEFT_TO_THE_DRIVER: u64 = 128 * MIB;
const SHAPES: [Shape; 5] =
    [Shape::Zeros, Shape::Stripes, Shape::WalkingBit, Shape::Address, Shape::Random];

pub fn test(rounds: u64, mut must_flip_a_bit: bool, report: Report) -> Result<()> {
    let gpu = Gpu::first()?;
    if gpu.attribute(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0 {
        return Err(Error::lacking(format!("{} has no memory of its own", gpu.name)));
    }
    let patterns = Patterns::load()?;
    let room = Room::now()?;
    // Where the kernel manages the GPU's memory, as on Grace, its page cache counts as used. It gives
    // way to an allocation.
    let has_page_cache = gpu
        .attribute(Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)?
        != 0;
    let pieces = take_up_to(if has_page_cache { room.total } else { room.free })?;
    let last = pieces.last().ok_or_else(|| Error::failed("the GPU has no free memory"))?;

    let mut passes = 0;
    for seed in 0..rounds {
        for (shape, is_inverted) in SHAPES.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let at =
                |piece: &Buffer| Pattern { shape, is_inverted, seed, first: piece.address / 8 };
            pieces.iter().try_for_each(|piece| patterns.write(*piece, at(piece)))?;
            if std::mem::take(&mut must_flip_a_bit) {
                last.flip_a_bit()?;
            }
            pieces.iter().try_for_each(|piece| patterns.check(*piece, at(piece)))?;
            passes += 1;
        }
    }

    let bytes: u64 = pieces.iter().map(|piece| piece.bytes).sum();
    let percent = 100.0 * bytes as f64 / room.total as f64;
    let row = format!("tested_mib={} tested_percent={percent:.1} passes={passes}", bytes / MIB);
    report.checked_row(row, patterns.wrong.if_any(|wrong| format!("{wrong} in {passes} passes"))?)
}

/// Takes ever smaller pieces of memory, until there is no more or they come to `limit`.
fn take_up_to(limit: u64) -> Result<Vec<Buffer>> {
    let Some(reserve) = Buffer::if_there_is_room(LEFT_TO_THE_DRIVER)? else {
        return Ok(Vec::new());
    };
    let (mut pieces, mut left, mut size) =
        (Vec::new(), limit.saturating_sub(LEFT_TO_THE_DRIVER), LARGEST_PIECE);
    while size >= SMALLEST_PIECE {
        if size <= left
            && let Some(piece) = Buffer::if_there_is_room(size)?
        {
            pieces.push(piece);
            left -= size;
        } else {
            size /= 2;
        }
    }
    reserve.free().map(|()| pieces)
}
