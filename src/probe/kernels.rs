//! The kernels, as PTX that the driver compiles for its GPU. Their source is in `kernels/`.

use std::ffi::CString;

use cudarc::driver::result::{self, function, module};
use cudarc::driver::sys::{self, CUfunction_attribute};

use super::driver::Doing;
use crate::error::Result;

pub const PATTERNS: &str = include_str!("kernels/ptx/patterns.ptx");
pub const STREAMS: &str = include_str!("kernels/ptx/streams.ptx");
pub const PRODUCTS: &str = include_str!("kernels/ptx/products.ptx");
pub const RANKS: &str = include_str!("kernels/ptx/ranks.ptx");
pub const TENSOR_SM75: &str = include_str!("kernels/ptx/tensor_sm75.ptx");
pub const TENSOR_SM80: &str = include_str!("kernels/ptx/tensor_sm80.ptx");

/// The threads of a block, as in `common.cuh`.
pub const BLOCK: u64 = 256;

/// It belongs to the GPU that was current when it was loaded.
#[derive(Clone, Copy)]
pub struct Kernel {
    name: &'static str,
    function: sys::CUfunction,
    shared_bytes: u32,
}

pub fn load<const N: usize>(ptx: &str, names: [&'static str; N]) -> Result<[Kernel; N]> {
    let text = |text: &str| CString::new(text).expect("the kernels have no NUL");
    // SAFETY: the PTX ends in a NUL, and the module is never unloaded.
    let loaded = unsafe { module::load_data(text(ptx).as_ptr().cast()) };
    let module = loaded.doing("compiling the kernels for this GPU")?;
    let mut kernels =
        names.map(|name| Kernel { name, function: std::ptr::null_mut(), shared_bytes: 0 });
    for kernel in &mut kernels {
        kernel.function =
            unsafe { module::get_function(module, text(kernel.name)) }.doing(kernel.name)?;
    }
    Ok(kernels)
}

impl Kernel {
    pub fn with_shared_memory(self, bytes: u32) -> Result<Kernel> {
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is loaded.
        unsafe { function::set_function_attribute(self.function, limit, bytes as i32) }
            .doing("asking for shared memory")?;
        Ok(Kernel { shared_bytes: bytes, ..self })
    }

    /// Starts it with this many threads, rounded up to whole blocks.
    pub fn start<const N: usize>(&self, threads: u64, mut arguments: [u64; N]) -> Result<()> {
        let mut pointers = arguments.each_mut().map(|argument| std::ptr::from_mut(argument).cast());
        let (grid, block) = ((threads.div_ceil(BLOCK) as u32, 1, 1), (BLOCK as u32, 1, 1));
        let stream = result::stream::null();
        // SAFETY: every parameter of a kernel has 64 bits, and the driver copies them before it returns.
        unsafe {
            result::launch_kernel(
                self.function,
                grid,
                block,
                self.shared_bytes,
                stream,
                &mut pointers,
            )
        }
        .doing(self.name)
    }
}
