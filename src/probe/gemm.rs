//! The sustained speed of matrix products.

use std::path::PathBuf;

use super::gpu::{Gpu, Tally, calls_in, seconds_per_call};
use super::kernels;
use super::matmul::{Element, Product, Values};
use super::peak::{self, MeanClock};
use super::report::{Report, if_known};
use crate::error::Result;

/// The elements of D that are checked, each by a warp of 32 threads.
const SAMPLES: u64 = 16_384;
/// The length of a batch of the warm-up, in seconds.
const BATCH: f64 = 0.05;

pub struct Request {
    pub cublaslt: Option<PathBuf>,
    pub input: Element,
    /// M, N and K.
    pub shape: [u64; 3],
    /// Of the warm-up, and again of the timed products. Without a warm-up, a short run ends before the
    /// power limit lowers the clock, and can read 20% higher.
    pub seconds: f64,
}

pub fn measure(request: &Request, report: Report) -> Result<()> {
    let Request { input, shape: [m, n, k], seconds: length, .. } = *request;
    let gpu = Gpu::first()?;
    let product =
        Product::new(&gpu, request.cublaslt.as_deref(), request.shape, input, Element::Fp16)?;
    let [fill, check_samples, note_moment] =
        kernels::load(kernels::PRODUCTS, ["fill_matrix", "check_samples", "note_moment"])?;
    let (clock, wrong) = (MeanClock::new(&gpu, note_moment)?, Tally::new()?);
    let check = |tolerance: f64| {
        let (a, b, d) = (product.inputs.a.address, product.inputs.b.address, product.d.address);
        let (input, output) = (input as u64, product.output as u64);
        let arguments = [wrong.address(), d, a, b, m, n, k, input, output, tolerance.to_bits()];
        check_samples.start(32 * SAMPLES, arguments)
    };

    // Sums of -1, 0 and 1 are never rounded, so this pass notices even one missing term.
    product.inputs.fill(fill, Values::Signs)?;
    product.d.erase()?;
    product.start()?;
    check(0.0)?;

    product.inputs.fill(fill, Values::Uniform)?;
    let (mut seconds, mut spent) = (seconds_per_call(3, || product.start())?, 0.0);
    while spent < length {
        let calls = calls_in(BATCH, seconds);
        seconds = seconds_per_call(calls, || product.start())?;
        spent += calls as f64 * seconds;
    }
    product.d.erase()?;
    clock.start()?;
    let seconds = seconds_per_call(calls_in(length, seconds), || product.start())?;
    let mhz = clock.mhz_since_start()?;

    // Fast accumulation truncates, so its error grows with K.
    let deviation_of_d = (k as f64).sqrt() / 3.0;
    let is_fp8 = input == Element::Fp8;
    check(deviation_of_d * if is_fp8 { 0.01 + k as f64 * 1e-5 } else { 0.01 })?;

    let peak = peak::tensor_tflops(&gpu, mhz)?.map(|fp16| if is_fp8 { 2.0 * fp16 } else { fp16 });
    let row = format!(
        "by={} dtype={} m={m} n={n} k={k} time_us={:.2} tflops={:.3} clock_mhz={} peak_tflops={}",
        product.by(),
        input.name(),
        seconds * 1e6,
        product.tflops(seconds),
        if_known(mhz),
        if_known(peak),
    );
    let misses = |wrong| format!("{wrong} of {} sampled elements of a product", 2 * SAMPLES);
    report.checked_row(row, wrong.if_any(misses)?)
}
