//! A GPU, its memory and its timer. All work goes to the default stream of the thread's current GPU.

use std::time::Duration;

use cudarc::driver::DriverError;
use cudarc::driver::result::{self, event};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

use super::driver::{self, Doing};
use crate::error::{Error, Result};
use crate::machine::gpu::{Device, Gpus, Sight};

pub const MIB: u64 = 1 << 20;
const LISTING_LIMIT: Duration = Duration::from_secs(30);

pub struct Gpu {
    pub device: sys::CUdevice,
    pub context: sys::CUcontext,
    pub name: String,
    /// Such as 90 for compute capability 9.0.
    pub sm: u64,
}

impl Gpu {
    /// Starts the driver, and opens the first GPU that it shows.
    pub fn first() -> Result<Gpu> {
        driver::start()?;
        Gpu::open(0)
    }

    /// It becomes the thread's current GPU.
    pub fn open(index: usize) -> Result<Gpu> {
        let opening = format!("opening GPU {index}");
        let device = result::device::get(index as i32).doing(&opening)?;
        // SAFETY: the driver has given this device.
        let context = unsafe { result::primary_ctx::retain(device) }.doing(&opening)?;
        let name = result::device::get_name(device).doing(&opening)?;
        let mut gpu = Gpu { device, context, name, sm: 0 };
        gpu.sm = 10 * gpu.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + gpu.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        if gpu.sm < 70 {
            let message = format!("{} is sm_{}, and the probe needs sm_70", gpu.name, gpu.sm);
            return Err(Error::lacking(message));
        }
        gpu.make_current()?;
        Ok(gpu)
    }

    pub fn make_current(&self) -> Result<()> {
        // SAFETY: the context is never released.
        unsafe { result::ctx::set_current(self.context) }.doing("choosing the GPU")
    }

    pub fn attribute(&self, which: Attribute) -> Result<u64> {
        // SAFETY: the driver has given this device.
        let value = unsafe { result::device::get_attribute(self.device, which) };
        Ok(value.doing("asking about the GPU")? as u64)
    }

    pub fn sm_count(&self) -> Result<u64> {
        self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
    }

    pub fn bus_id(&self) -> Result<String> {
        let domain = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?;
        let bus = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?;
        let device = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?;
        Ok(format!("{domain:04x}:{bus:02x}:{device:02x}.0"))
    }
}

/// The bytes of the current GPU's memory.
pub struct Room {
    pub free: u64,
    pub total: u64,
}

impl Room {
    pub fn now() -> Result<Room> {
        let (free, total) = result::mem_get_info().doing("asking for the GPU's free memory")?;
        Ok(Room { free: free as u64, total: total as u64 })
    }

    /// What a test may take, leaving some to the libraries.
    pub fn usable() -> Result<u64> {
        Ok(Room::now()?.free / 10 * 8)
    }

    pub fn require(bytes: u64) -> Result<()> {
        let usable = Room::usable()?;
        if bytes <= usable {
            return Ok(());
        }
        let (needed, usable) = (bytes.div_ceil(MIB), usable / MIB);
        let message =
            format!("it needs {needed} MiB of the GPU's memory, and can have {usable} MiB");
        Err(Error::failed(message).help("look for another process on the GPU"))
    }
}

/// Memory on a GPU. The driver takes it back when the process ends.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub address: u64,
    pub bytes: u64,
}

impl Buffer {
    pub fn new(bytes: u64) -> Result<Buffer> {
        let lacking = || Error::failed(format!("the GPU has no room for {bytes} more bytes"));
        Buffer::if_there_is_room(bytes)?.ok_or_else(lacking)
    }

    pub fn if_there_is_room(bytes: u64) -> Result<Option<Buffer>> {
        // SAFETY: the host never reads this memory but through the driver, which checks each address.
        match unsafe { result::malloc_sync(bytes as usize) } {
            Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => Ok(None),
            taken => Ok(Some(Buffer { address: taken.doing("taking GPU memory")?, bytes })),
        }
    }

    pub fn zeroed(bytes: u64) -> Result<Buffer> {
        let buffer = Buffer::new(bytes)?;
        buffer.fill(0).map(|()| buffer)
    }

    pub fn free(self) -> Result<()> {
        // SAFETY: as for `if_there_is_room`.
        unsafe { result::free_sync(self.address) }.doing("freeing GPU memory")
    }

    pub fn part(self, offset: u64, bytes: u64) -> Buffer {
        Buffer { address: self.address + offset, bytes }
    }

    pub fn fill(self, byte: u8) -> Result<()> {
        let stream = result::stream::null();
        // SAFETY: as for `if_there_is_room`.
        unsafe { result::memset_d8_async(self.address, byte, self.bytes as usize, stream) }
            .doing("filling GPU memory")
    }

    /// Afterwards every floating-point number in it is NaN, which passes no check.
    pub fn erase(self) -> Result<()> {
        self.fill(0xff)
    }

    /// Its first words, once all earlier work is done.
    pub fn read<const N: usize>(self) -> Result<[u64; N]> {
        let mut words = [0; N];
        // SAFETY: the copy ends before this returns.
        unsafe { result::memcpy_dtoh_sync(&mut words, self.address) }
            .doing("waiting for the GPU")?;
        Ok(words)
    }

    pub fn write(self, words: &[u64]) -> Result<()> {
        // SAFETY: the driver has taken the words before this returns.
        unsafe { result::memcpy_htod_sync(self.address, words) }.doing("writing to the GPU")
    }

    /// Changes the lowest bit of one word, to prove that a check would notice.
    pub fn flip_a_bit(self) -> Result<()> {
        let place = self.part(self.bytes / 8 / 3 * 8, 8);
        let [word] = place.read()?;
        place.write(&[word ^ 1])
    }
}

/// A number on the GPU, to which the checking kernels add what they find wrong.
#[derive(Clone, Copy)]
pub struct Tally(Buffer);

impl Tally {
    pub fn new() -> Result<Tally> {
        Buffer::zeroed(8).map(Tally)
    }

    pub fn address(self) -> u64 {
        self.0.address
    }

    pub fn count(self) -> Result<u64> {
        self.0.read().map(|[count]| count)
    }

    /// What `describe` makes of the count, unless that is 0.
    pub fn if_any(self, describe: impl FnOnce(u64) -> String) -> Result<Option<String>> {
        Ok(Some(self.count()?).filter(|count| *count > 0).map(describe))
    }
}

/// A point in the current GPU's work.
pub struct Event(sys::CUevent);

impl Event {
    pub fn now() -> Result<Event> {
        let made = event::create(sys::CUevent_flags::CU_EVENT_DEFAULT).doing("making an event")?;
        // SAFETY, here and below: the event lives until it is dropped.
        unsafe { event::record(made, result::stream::null()) }.doing("recording an event")?;
        Ok(Event(made))
    }

    pub fn has_passed(&self) -> Result<bool> {
        match unsafe { event::query(self.0) } {
            Err(DriverError(CUresult::CUDA_ERROR_NOT_READY)) => Ok(false),
            state => state.doing("waiting for the GPU").map(|()| true),
        }
    }

    /// Waits until it has passed.
    pub fn seconds_since(&self, start: &Event) -> Result<f64> {
        unsafe { event::synchronize(self.0) }.doing("waiting for the GPU")?;
        match unsafe { event::elapsed(start.0, self.0) }.doing("reading the GPU's timer")? {
            milliseconds if milliseconds > 0.0 => Ok(f64::from(milliseconds) / 1e3),
            odd => Err(Error::failed(format!("the GPU's timer measured {odd} ms"))),
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // A GPU that fails here fails again in the next call.
        let _ = unsafe { event::destroy(self.0) };
    }
}

/// The GPU's mean time for calls of `work` that follow one another with no gap.
pub fn seconds_per_call(calls: u64, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let start = Event::now()?;
    (0..calls).try_for_each(|_| work())?;
    Ok(Event::now()?.seconds_since(&start)? / calls as f64)
}

/// How many calls of this length fill a time. It is at least 1.
pub fn calls_in(seconds: f64, seconds_per_call: f64) -> u64 {
    ((seconds / seconds_per_call).round() as u64).max(1)
}

/// What the tables call each of the driver's `count` GPUs. The driver numbers only those that
/// `CUDA_VISIBLE_DEVICES` leaves, from 0.
pub fn numbers(count: usize) -> Vec<usize> {
    let listed = std::env::var_os("CUDA_VISIBLE_DEVICES")
        .and_then(|_| Gpus::probe(LISTING_LIMIT, false, Sight::Visible).ok())
        .unwrap_or_default();
    let number = |position| listed.devices.get(position).map_or(position, |it: &Device| it.index);
    (0..count).map(number).collect()
}
