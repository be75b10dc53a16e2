//! Keeps a GPU at its power limit with fp16 matrix products, and compares every element of every one.
//!
//! The inputs are whole numbers from -127 to 127, so that each sum is exact in fp32 in any order. The
//! right answer comes from the integer units, which share no arithmetic with the tensor cores.

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::gpu::{Buffer, Gpu, Room, Tally, calls_in, seconds_per_call};
use super::kernels;
use super::matmul::{Element, Inputs, Product, Values};
use super::peak::{self, MeanClock};
use super::report::{Report, if_known};
use crate::error::{Error, Result};
use crate::process::thread;

const SHAPE: [u64; 3] = [8192, 8192, 16_384];
/// The seconds of work that the GPU is given at a time.
const BATCH: f64 = 0.1;
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

pub struct Request {
    pub cublaslt: Option<PathBuf>,
    pub duration: Duration,
    /// About how long the load lasts for each row. There is at least one.
    pub every: Duration,
    pub flips_a_bit: bool,
}

/// A GPU that hangs early in a long load is given up at once.
pub fn load(request: Request, report: Report) -> Result<()> {
    let (alive, signs) = mpsc::channel();
    let worker = thread::start(move || multiply(&request, report, || _ = alive.send(())))?;
    loop {
        match signs.recv_timeout(LONGEST_SILENCE) {
            Ok(()) => {}
            Err(RecvTimeoutError::Timeout) => {
                let silence = crate::text::duration(LONGEST_SILENCE);
                return Err(Error::failed(format!("the GPU has finished no work for {silence}")));
            }
            Err(RecvTimeoutError::Disconnected) => {
                return worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            }
        }
    }
}

fn multiply(request: &Request, report: Report, tell_of_progress: impl Fn()) -> Result<()> {
    let gpu = Gpu::first()?;
    let product =
        Product::new(&gpu, request.cublaslt.as_deref(), SHAPE, Element::Fp16, Element::Fp32)?;
    let [fill, in_integers, check_and_erase, note_moment] = kernels::load(
        kernels::PRODUCTS,
        ["fill_matrix", "multiply_in_integers", "check_and_erase", "note_moment"],
    )?;
    let ([m, n, k], d) = (SHAPE, product.d);
    Room::require((m + n) * k + d.bytes)?;
    let (bytes, expected) = (Inputs::new(SHAPE, Element::Int8)?, Buffer::new(d.bytes)?);
    let (clock, wrong) = (MeanClock::new(&gpu, note_moment)?, Tally::new()?);
    product.inputs.fill(fill, Values::Bytes)?;
    bytes.fill(fill, Values::Bytes)?;
    in_integers.start(m * n, [expected.address, bytes.a.address, bytes.b.address, m, k])?;

    let check = || check_and_erase.start(m * n / 4, [wrong.address(), d.address, expected.address]);
    // The first product also loads the library's kernel.
    product.start()?;
    if request.flips_a_bit {
        d.flip_a_bit()?;
    }
    check()?;
    let multiply_and_check = || product.start().and_then(|()| check());
    let mut seconds_each = seconds_per_call(1, multiply_and_check)?;

    let length = request.duration.as_secs_f64();
    let rows = calls_in(length, request.every.as_secs_f64());
    let (mut elapsed, mut products) = (0.0, 2);
    for row in 1..=rows {
        let (end, elapsed_before, products_before) =
            (length * row as f64 / rows as f64, elapsed, products);
        clock.start()?;
        while products == products_before || elapsed + seconds_each / 2.0 < end {
            let calls = calls_in(BATCH.min(end - elapsed), seconds_each);
            seconds_each = seconds_per_call(calls, multiply_and_check)?;
            elapsed += calls as f64 * seconds_each;
            products += calls;
            tell_of_progress();
        }
        let tflops =
            product.tflops((elapsed - elapsed_before) / (products - products_before) as f64);
        let (by, mhz) = (product.by(), clock.mhz_since_start()?);
        let [mhz, peak] = [mhz, peak::tensor_tflops(&gpu, mhz)?].map(if_known);
        let row = format!(
            "by={by} elapsed_s={elapsed:.2} tflops={tflops:.2} clock_mhz={mhz} peak_tflops={peak}"
        );
        let misses = wrong.if_any(|wrong| format!("{wrong} wrong in {products} matrix products"));
        report.checked_row(row, misses?)?;
    }
    Ok(())
}
