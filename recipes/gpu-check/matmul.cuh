// D = transpose(A) * B by cuBLASLt, with sums in fp32. A is K by M, and B is K by N, column by column.
#pragma once

#include <cublasLt.h>
#include <cuda_fp16.h>

#include "common.cuh"

#define CUBLAS(call) CHECK_STATUS(call, CUBLAS_STATUS_SUCCESS, cublasLtGetStatusString)

constexpr size_t WORKSPACE_BYTES = 64 * MIB;

class Matmul {
  public:
    Matmul(size_t m, size_t n, size_t k, cudaDataType_t input_type, cudaDataType_t output_type) {
        workspace = device_array<char>(WORKSPACE_BYTES);
        CUBLAS(cublasLtCreate(&handle));
        CUBLAS(cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
        cublasOperation_t transpose = CUBLAS_OP_T;
        CUBLAS(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_TRANSA, &transpose,
                                              sizeof transpose));
        // SuperBench's cublaslt_gemm, the source of Azure's figures, also turns this on for fp8.
        int8_t fast_accumulation = input_type == CUDA_R_8F_E4M3;
        CUBLAS(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_FAST_ACCUM,
                                              &fast_accumulation, sizeof fast_accumulation));
        CUBLAS(cublasLtMatrixLayoutCreate(&a_layout, input_type, k, m, k));
        CUBLAS(cublasLtMatrixLayoutCreate(&b_layout, input_type, k, n, k));
        CUBLAS(cublasLtMatrixLayoutCreate(&d_layout, output_type, m, n, m));

        cublasLtMatmulPreference_t preference;
        CUBLAS(cublasLtMatmulPreferenceCreate(&preference));
        CUBLAS(cublasLtMatmulPreferenceSetAttribute(preference,
                                                    CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                    &WORKSPACE_BYTES, sizeof WORKSPACE_BYTES));
        int found = 0;
        CUBLAS(cublasLtMatmulAlgoGetHeuristic(handle, product, a_layout, b_layout, d_layout,
                                              d_layout, preference, 1, &choice, &found));
        if (!found) fail(1, "error: cuBLASLt has no algorithm for this type and shape");
        CUBLAS(choice.state);
    }

    // Starts one product on the default stream.
    void operator()(const void *a, const void *b, void *d) const {
        float alpha = 1, beta = 0;
        CUBLAS(cublasLtMatmul(handle, product, &alpha, a, a_layout, b, b_layout, &beta, d, d_layout,
                              d, d_layout, &choice.algo, workspace, WORKSPACE_BYTES, nullptr));
    }

  private:
    char *workspace;
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t product;
    cublasLtMatrixLayout_t a_layout, b_layout, d_layout;
    cublasLtMatmulHeuristicResult_t choice;
};
