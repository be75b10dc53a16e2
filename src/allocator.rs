//! The program's allocator: the system's at first, and mimalloc once there is much to allocate.
//!
//! A large recipe takes about twice as long to read with glibc's. But mimalloc starts with huge pages,
//! and clearing them is a third of all the CPU time of a small run. Its own switch for that would also
//! turn them off for the benchmarks that we start.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mimalloc::MiMalloc;

const SYSTEMS_SHARE: usize = 8 << 20;
/// The bytes asked for so far. It stops counting past the system's share.
static ASKED: AtomicUsize = AtomicUsize::new(0);

pub struct Tiered;

fn is_past_the_share() -> bool {
    ASKED.load(Relaxed) > SYSTEMS_SHARE
}

fn goes_to_mimalloc(size: usize) -> bool {
    is_past_the_share() || ASKED.fetch_add(size, Relaxed) + size > SYSTEMS_SHARE
}

fn is_mimallocs(block: *mut u8) -> bool {
    // SAFETY: the function takes any address, and does not read what is there.
    is_past_the_share() && unsafe { libmimalloc_sys::mi_any_heap_contains(block.cast()) }
}

// SAFETY: each block goes back to the allocator that made it, with the caller's own promises.
unsafe impl GlobalAlloc for Tiered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match goes_to_mimalloc(layout.size()) {
            true => unsafe { MiMalloc.alloc(layout) },
            false => unsafe { System.alloc(layout) },
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        match goes_to_mimalloc(layout.size()) {
            true => unsafe { MiMalloc.alloc_zeroed(layout) },
            false => unsafe { System.alloc_zeroed(layout) },
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match is_mimallocs(block) {
            true => unsafe { MiMalloc.dealloc(block, layout) },
            false => unsafe { System.dealloc(block, layout) },
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        match is_mimallocs(block) {
            true => unsafe { MiMalloc.realloc(block, layout, size) },
            false => unsafe { System.realloc(block, layout, size) },
        }
    }
}
