//! Starts NVIDIA's driver, and says why it cannot be started.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{DriverError, result};

use crate::error::{Context, Error, Result};

const LIBRARY: &str = "libcuda.so.1";
/// The version of CUDA that the kernels' PTX needs, as the driver counts.
const OLDEST_CUDA: i32 = 11_000;

pub trait Doing<T> {
    /// An error says that the driver failed at this, as in `copying to the GPU`.
    fn doing(self, what: &str) -> Result<T>;
}

impl<T> Doing<T> for Result<T, DriverError> {
    fn doing(self, what: &str) -> Result<T> {
        self.map_err(|error| Error::failed(format!("{what}: {}", describe(error))))
    }
}

fn describe(error: DriverError) -> String {
    let text = error.error_string().map(|text| text.to_string_lossy());
    format!("{} (CUDA error {})", text.unwrap_or("unknown".into()), error.0 as u32)
}

/// Gives the number of GPUs, which is at least 1.
pub fn start() -> Result<usize> {
    pass_over_stubs()?;
    // SAFETY: the driver's library is made to be opened at run time.
    let library = unsafe { libloading::Library::new(LIBRARY) }.map_err(|error| {
        Error::lacking(format!("no NVIDIA driver: {}", super::library::reason(&error)))
            .help("install the driver. A container must be started with its GPUs")
    })?;
    // cudarc opens it again, and would panic if it were absent.
    std::mem::forget(library);

    // SAFETY: neither function touches anything but `version`.
    let mut version = 0;
    let started = unsafe { sys::cuInit(0) };
    if started == CUresult::CUDA_ERROR_STUB_LIBRARY {
        let message = format!("no NVIDIA driver: this {LIBRARY} is the toolkit's stub");
        return Err(Error::lacking(message).help("take the folder `stubs` off LD_LIBRARY_PATH"));
    }
    started.result().map_err(not_started)?;
    unsafe { sys::cuDriverGetVersion(&mut version) }
        .result()
        .doing("asking the driver's version")?;
    if version < OLDEST_CUDA {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        let message = format!("the NVIDIA driver is too old: it is for CUDA {major}.{minor}");
        return Err(Error::lacking(message).help("install driver 450 or later"));
    }
    match result::device::get_count().doing("counting the GPUs")? {
        count @ 1.. => Ok(count as usize),
        _ => Err(not_started(DriverError(CUresult::CUDA_ERROR_NO_DEVICE))),
    }
}

fn not_started(error: DriverError) -> Error {
    let failure = Error::failed(format!("starting the NVIDIA driver: {}", describe(error)));
    match error.0 {
        CUresult::CUDA_ERROR_NO_DEVICE => {
            Error::lacking("the NVIDIA driver shows no GPU").help("look at CUDA_VISIBLE_DEVICES")
        }
        CUresult::CUDA_ERROR_SYSTEM_NOT_READY => failure.help("start the fabric manager"),
        CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH => failure
            .help("the library and the kernel's module differ in version. Restart the machine"),
        _ => failure,
    }
}

/// cudarc prefers `libcuda.so` to the name that programs load. So it would find the toolkit's stub for
/// linkers in a folder that harms no other program. The loader has read its path by now, and so the
/// process starts again without such folders.
fn pass_over_stubs() -> Result<()> {
    let path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let is_for_linkers =
        |folder: &PathBuf| folder.join("libcuda.so").exists() && !folder.join(LIBRARY).exists();
    let (stubs, others): (Vec<_>, Vec<_>) = std::env::split_paths(&path).partition(is_for_linkers);
    if stubs.is_empty() {
        return Ok(());
    }
    let mut again = Command::new("/proc/self/exe");
    again.arg0("pipe").args(std::env::args_os().skip(1));
    again.env("LD_LIBRARY_PATH", std::env::join_paths(others).unwrap_or_default());
    Err(again.exec()).context(|| "cannot start pipe again".to_owned())
}
