//! The product D = transpose(A) * B, by cuBLASLt or by our own kernel.

use std::path::Path;

use cudarc::cublaslt::sys::cudaDataType_t as DataType;

use super::cublaslt;
use super::gpu::{Buffer, Gpu, Room};
use super::kernels::{self, BLOCK, Kernel};
use crate::error::{Error, Result};

/// In the order of `products.cu`.
#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    Int8,
    Fp8,
    Fp16,
    Fp32,
}

impl Element {
    pub fn name(self) -> &'static str {
        match self {
            Element::Int8 => "int8",
            Element::Fp8 => "fp8e4m3",
            Element::Fp16 => "fp16",
            Element::Fp32 => "fp32",
        }
    }

    pub(super) fn bytes(self) -> u64 {
        match self {
            Element::Int8 | Element::Fp8 => 1,
            Element::Fp16 => 2,
            Element::Fp32 => 4,
        }
    }

    fn data_type(self) -> DataType {
        match self {
            Element::Int8 => DataType::CUDA_R_8I,
            Element::Fp8 => DataType::CUDA_R_8F_E4M3,
            Element::Fp16 => DataType::CUDA_R_16F,
            Element::Fp32 => DataType::CUDA_R_32F,
        }
    }
}

/// What the inputs are filled with, in the order of `products.cu`.
#[derive(Clone, Copy)]
pub enum Values {
    /// From -1 to 1.
    Uniform,
    /// -1, 0 or 1.
    Signs,
    /// Whole numbers from -127 to 127.
    Bytes,
}

/// A and B.
#[derive(Clone, Copy)]
pub struct Inputs {
    pub a: Buffer,
    pub b: Buffer,
    pub element: Element,
}

impl Inputs {
    pub fn new([m, n, k]: [u64; 3], element: Element) -> Result<Inputs> {
        let matrix = |columns: u64| Buffer::new(columns * k * element.bytes());
        Ok(Inputs { a: matrix(m)?, b: matrix(n)?, element })
    }

    /// The values do not depend on the type of the elements, as far as that can hold them.
    pub fn fill(self, fill_matrix: Kernel, values: Values) -> Result<()> {
        [(self.a, 1), (self.b, 2)].into_iter().try_for_each(|(matrix, seed)| {
            let count = matrix.bytes / self.element.bytes();
            fill_matrix
                .start(count, [matrix.address, count, self.element as u64, values as u64, seed])
        })
    }
}

enum Multiplier {
    CublasLt(cublaslt::Plan),
    Own(Kernel),
}

pub struct Product {
    /// M, N and K.
    pub shape: [u64; 3],
    pub inputs: Inputs,
    pub d: Buffer,
    pub output: Element,
    multiplier: Multiplier,
}

/// Of a block of `tensor.cu`: the columns of A and B that it takes, and the bytes of one slice of them.
const TILE: [u64; 2] = [256, 128];
const SLICE_BYTES: u32 = 24 << 10;

impl Product {
    /// Without a library the output is in fp32, whatever is `wanted`.
    pub fn new(
        gpu: &Gpu,
        library: Option<&Path>,
        shape: [u64; 3],
        input: Element,
        wanted: Element,
    ) -> Result<Product> {
        let ([m, n, k], output) = (shape, if library.is_some() { wanted } else { Element::Fp32 });
        if input == Element::Fp8 && gpu.sm < 89 {
            return Err(Error::lacking(format!(
                "fp8 needs sm_89, and {} is sm_{}",
                gpu.name, gpu.sm
            )));
        }
        let d_bytes = m * n * output.bytes();
        Room::require((m + n) * k * input.bytes() + d_bytes + cublaslt::WORKSPACE_BYTES)?;
        let multiplier = match library {
            Some(path) => {
                let plan = cublaslt::Plan::new(path, shape, input.data_type(), output.data_type());
                Multiplier::CublasLt(plan?)
            }
            None => Multiplier::Own(own_kernel(gpu, shape, input)?),
        };
        let (inputs, d) = (Inputs::new(shape, input)?, Buffer::new(d_bytes)?);
        Ok(Product { shape, inputs, d, output, multiplier })
    }

    /// What a table calls the code that multiplies.
    pub fn by(&self) -> &'static str {
        match self.multiplier {
            Multiplier::CublasLt(_) => "cublaslt",
            Multiplier::Own(_) => "own",
        }
    }

    pub fn tflops(&self, seconds: f64) -> f64 {
        2.0 * self.shape.iter().product::<u64>() as f64 / seconds / 1e12
    }

    pub fn start(&self) -> Result<()> {
        let (Inputs { a, b, .. }, [m, n, k]) = (self.inputs, self.shape);
        match &self.multiplier {
            Multiplier::CublasLt(plan) => plan.start(a, b, self.d),
            Multiplier::Own(kernel) => {
                let blocks = m / TILE[0] * (n / TILE[1]);
                kernel.start(blocks * BLOCK, [self.d.address, a.address, b.address, m, k])
            }
        }
    }
}

fn own_kernel(gpu: &Gpu, shape: [u64; 3], input: Element) -> Result<Kernel> {
    let needs_library = |what: &str| Err(Error::lacking(format!("{what} needs cuBLASLt")));
    if input != Element::Fp16 {
        return needs_library(input.name());
    }
    if shape.iter().any(|side| !side.is_multiple_of(TILE[0])) {
        return needs_library("a size that is no multiple of 256");
    }
    let (ptx, slices) = match gpu.sm {
        80.. => (kernels::TENSOR_SM80, 4),
        75.. => (kernels::TENSOR_SM75, 2),
        _ => return needs_library("a GPU before sm_75"),
    };
    let [kernel] = kernels::load(ptx, ["multiply_on_tensor_cores"])?;
    kernel.with_shared_memory(slices * SLICE_BYTES)
}
