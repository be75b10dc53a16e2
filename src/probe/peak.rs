//! The figures that a GPU could reach in theory, from its own properties.

use cudarc::driver::sys::CUdevice_attribute as Attribute;

use super::gpu::{Buffer, Gpu};
use super::kernels::{BLOCK, Kernel};
use crate::error::Result;

/// Memory moves data on both edges of its clock.
pub fn memory_tbps(gpu: &Gpu) -> Result<Option<f64>> {
    let hertz = 1e3 * gpu.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)? as f64;
    let bytes = gpu.attribute(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)? as f64 / 8.0;
    Ok(Some(2.0 * hertz * bytes / 1e12).filter(|peak| *peak > 0.0))
}

/// Of fp16 products with sums in fp32, at this clock.
pub fn tensor_tflops(gpu: &Gpu, mhz: Option<f64>) -> Result<Option<f64>> {
    let sms = gpu.sm_count()? as f64;
    let of_sm = operations_per_cycle(gpu.sm, &gpu.name);
    Ok(of_sm.zip(mhz).map(|(operations, mhz)| f64::from(operations) * sms * mhz / 1e6))
}

fn operations_per_cycle(sm: u64, name: &str) -> Option<u32> {
    let is_halved =
        name.contains("GeForce") || ["NVIDIA L40", "NVIDIA L20", "NVIDIA A10G"].contains(&name);
    Some(match sm {
        75 | 86 | 89 | 120 if is_halved => 512,
        70 | 75 | 86 | 89 | 120 => 1024,
        80 => 2048,
        90 if name.contains("H20") && !name.contains("H200") => 1024,
        90 => 4096,
        100 | 103 => 8192,
        _ => return None,
    })
}

/// The mean clock of a GPU over some work, from the cycles that one SM has counted.
pub struct MeanClock {
    note_moment: Kernel,
    /// The cycles and the nanoseconds at the start, and at the end.
    moments: Buffer,
    threads: u64,
}

impl MeanClock {
    pub fn new(gpu: &Gpu, note_moment: Kernel) -> Result<MeanClock> {
        let threads = 16 * BLOCK * gpu.sm_count()?;
        Ok(MeanClock { note_moment, moments: Buffer::new(32)?, threads })
    }

    pub fn start(&self) -> Result<()> {
        self.moments.fill(0)?;
        self.note_moment.start(self.threads, [self.moments.address])
    }

    pub fn mhz_since_start(&self) -> Result<Option<f64>> {
        self.note_moment.start(self.threads, [self.moments.address + 16])?;
        let [first_cycle, start, last_cycle, end] = self.moments.read()?;
        let is_read = start > 0 && end > start && last_cycle > first_cycle;
        Ok(is_read.then(|| 1e3 * (last_cycle - first_cycle) as f64 / (end - start) as f64))
    }
}

#[cfg(test)]
mod tests {
    use super::operations_per_cycle;

    /// The figures are the dense fp16 TFLOPS of the vendor's data sheets, with SMs and boost clocks.
    #[test]
    fn the_peaks_are_those_of_the_data_sheets() {
        for (sm, name, sms, mhz, tflops) in [
            (70, "Tesla V100-SXM2-32GB", 80, 1530, 125.0),
            (75, "Tesla T4", 40, 1590, 65.0),
            (80, "NVIDIA A100-SXM4-80GB", 108, 1410, 312.0),
            (86, "NVIDIA A10G", 80, 1710, 70.0),
            (89, "NVIDIA L40", 142, 2490, 181.0),
            (89, "NVIDIA L40S", 142, 2520, 362.0),
            (90, "NVIDIA H200", 132, 1830, 989.0),
            (90, "NVIDIA H20", 78, 1830, 148.0),
        ] {
            let peak =
                f64::from(operations_per_cycle(sm, name).unwrap() * sms) * f64::from(mhz) / 1e6;
            assert!((peak / tflops - 1.0).abs() < 0.02, "{name}: {peak}");
        }
        assert_eq!(operations_per_cycle(150, "NVIDIA Unheard Of"), None);
    }
}
