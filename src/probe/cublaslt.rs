//! D = transpose(A) * B by cuBLASLt, with sums in fp32.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{from_ref, null_mut};

use cudarc::cublaslt::sys::{
    cublasComputeType_t as ComputeType, cublasLtHandle_t as Handle,
    cublasLtMatmulAlgo_t as Algorithm, cublasLtMatmulDesc_t as Description,
    cublasLtMatmulDescAttributes_t as Attribute, cublasLtMatmulHeuristicResult_t as Choice,
    cublasLtMatmulPreference_t as Preference, cublasLtMatmulPreferenceAttributes_t as Wish,
    cublasLtMatrixLayout_t as Layout, cudaDataType_t as DataType,
};

use super::gpu::{Buffer, MIB};
use super::library::functions;
use crate::error::{Error, Result};

pub const WORKSPACE_BYTES: u64 = 64 * MIB;
/// `CUBLAS_OP_T`
const TRANSPOSED: c_int = 1;

functions!(Functions {
    cublasLtGetStatusString(c_int) -> *const c_char;
    cublasLtCreate(*mut Handle) -> c_int;
    cublasLtMatmulDescCreate(*mut Description, ComputeType, DataType) -> c_int;
    cublasLtMatmulDescSetAttribute(Description, Attribute, *const c_void, usize) -> c_int;
    cublasLtMatrixLayoutCreate(*mut Layout, DataType, u64, u64, i64) -> c_int;
    cublasLtMatmulPreferenceCreate(*mut Preference) -> c_int;
    cublasLtMatmulPreferenceSetAttribute(Preference, Wish, *const c_void, usize) -> c_int;
    cublasLtMatmulAlgoGetHeuristic(
        Handle, Description, Layout, Layout, Layout, Layout, Preference, c_int, *mut Choice, *mut c_int
    ) -> c_int;
    cublasLtMatmul(
        Handle, Description, *const f32, u64, Layout, u64, Layout, *const f32, u64, Layout, u64, Layout,
        *const Algorithm, u64, usize, *mut c_void
    ) -> c_int;
});

impl Functions {
    fn check(&self, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it gives a constant text for any status.
        let text = unsafe { CStr::from_ptr((self.cublasLtGetStatusString)(status)) };
        Err(Error::failed(format!("cuBLASLt: {}", text.to_string_lossy())))
    }
}

/// One shape of product, with the algorithm that the library has chosen for it.
pub struct Plan {
    functions: Functions,
    handle: Handle,
    description: Description,
    /// Of A, B and D.
    layouts: [Layout; 3],
    choice: Choice,
    workspace: Buffer,
}

impl Plan {
    pub fn new(
        library: &Path,
        [m, n, k]: [u64; 3],
        input: DataType,
        output: DataType,
    ) -> Result<Plan> {
        let lt = Functions::open(library)?;
        let (mut handle, mut description, mut preference) = (null_mut(), null_mut(), null_mut());
        let mut layouts = [null_mut(); 3];
        // SAFETY: each handle is made before its use, each value has the size that is given with it, and
        // zeros are a valid choice.
        unsafe {
            lt.check((lt.cublasLtCreate)(&mut handle))?;
            let (compute, scale) = (ComputeType::CUBLAS_COMPUTE_32F, DataType::CUDA_R_32F);
            lt.check((lt.cublasLtMatmulDescCreate)(&mut description, compute, scale))?;
            let set = |which, value, bytes| {
                lt.check((lt.cublasLtMatmulDescSetAttribute)(description, which, value, bytes))
            };
            set(Attribute::CUBLASLT_MATMUL_DESC_TRANSA, from_ref(&TRANSPOSED).cast(), 4)?;
            // SuperBench's cublaslt_gemm, the source of Azure's figures, also turns this on for fp8.
            if input == DataType::CUDA_R_8F_E4M3 {
                set(Attribute::CUBLASLT_MATMUL_DESC_FAST_ACCUM, from_ref(&1i8).cast(), 1)?;
            }
            let shapes = [(input, k, m), (input, k, n), (output, m, n)];
            for (layout, (kind, rows, columns)) in layouts.iter_mut().zip(shapes) {
                lt.check((lt.cublasLtMatrixLayoutCreate)(
                    layout,
                    kind,
                    rows,
                    columns,
                    rows as i64,
                ))?;
            }

            lt.check((lt.cublasLtMatmulPreferenceCreate)(&mut preference))?;
            let (wish, room) =
                (Wish::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, from_ref(&WORKSPACE_BYTES));
            lt.check((lt.cublasLtMatmulPreferenceSetAttribute)(preference, wish, room.cast(), 8))?;
            let ([a, b, d], mut choice, mut found) = (layouts, std::mem::zeroed(), 0);
            lt.check((lt.cublasLtMatmulAlgoGetHeuristic)(
                handle,
                description,
                a,
                b,
                d,
                d,
                preference,
                1,
                &mut choice,
                &mut found,
            ))?;
            if found == 0 {
                return Err(Error::failed("cuBLASLt has no algorithm for this type and shape"));
            }
            let workspace = Buffer::new(WORKSPACE_BYTES)?;
            Ok(Plan { functions: lt, handle, description, layouts, choice, workspace })
        }
    }

    pub fn start(&self, a: Buffer, b: Buffer, d: Buffer) -> Result<()> {
        let ([of_a, of_b, of_d], room) = (self.layouts, self.workspace);
        // SAFETY: the buffers are the GPU's, and the rest lives as long as the plan.
        self.functions.check(unsafe {
            (self.functions.cublasLtMatmul)(
                self.handle,
                self.description,
                &1.0,
                a.address,
                of_a,
                b.address,
                of_b,
                &0.0,
                d.address,
                of_d,
                d.address,
                of_d,
                &self.choice.algo,
                room.address,
                room.bytes as usize,
                null_mut(),
            )
        })
    }
}
