// Sustained cuBLASLt throughput of D = transpose(A) * B, with fp8 or fp16 inputs and fp16 output.
// A figure is 2*M*N*K operations over the mean time of the calls that follow the warm-up. Without
// a warm-up, a short run ends before the power limit lowers the clock and can read 20% higher.

#include <cublasLt.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "common.cuh"

#define CUBLAS(call) CHECK_STATUS(call, CUBLAS_STATUS_SUCCESS, cublasLtGetStatusString)

constexpr size_t WORKSPACE_BYTES = 64 * MIB;
constexpr size_t SAMPLES = 64; // the check covers this many rows by this many columns

struct Problem {
    const char *type;
    size_t m, n, k;
    double warmup_seconds, timed_seconds;
};

// Uniform in -1..1, or if `whole` that rounded to -1, 0 or 1. The data matters: a GPU at its power
// limit runs faster on values that flip fewer bits.
template <class T> __global__ void fill(T *matrix, size_t count, uint64_t seed, bool whole) {
    size_t i = thread_index();
    float value = (scramble(seed << 48 | i) >> 40) * 0x1p-23f - 1;
    if (i < count) matrix[i] = T(whole ? rintf(value) : value);
}

template <class T> std::vector<double> download(const T *device, size_t count) {
    std::vector<T> raw(count);
    CUDA(cudaMemcpy(raw.data(), device, count * sizeof(T), cudaMemcpyDeviceToHost));
    std::vector<double> values(count);
    for (size_t i = 0; i < count; i++) values[i] = float(raw[i]);
    return values;
}

// The first index, the last, and scattered ones between.
static size_t sample(size_t which, size_t size) {
    return which == 0 ? 0 : which == 1 ? size - 1 : scramble(which) % size;
}

// Compares sampled elements of D with sums made on the CPU in double precision.
template <class T>
void verify(const Problem &p, const T *a, const T *b, const __half *d, double tolerance) {
    std::vector<std::vector<double>> rows;
    for (size_t s = 0; s < SAMPLES; s++) rows.push_back(download(a + sample(s, p.m) * p.k, p.k));
    for (size_t t = 0; t < SAMPLES; t++) {
        size_t j = sample(t, p.n);
        std::vector<double> column = download(b + j * p.k, p.k);
        for (size_t s = 0; s < SAMPLES; s++) {
            size_t i = sample(s, p.m);
            double expected = 0, got = download(d + j * p.m + i, 1)[0];
            for (size_t x = 0; x < p.k; x++) expected += rows[s][x] * column[x];
            if (!(fabs(got - expected) <= tolerance))
                fail(1, "error: D[%zu,%zu] is %g, expected %g within %g", i, j, got, expected,
                     tolerance);
        }
    }
}

template <class T> void measure(const Problem &p, cudaDataType_t input_type) {
    bool fp8 = input_type == CUDA_R_8F_E4M3;
    cudaDeviceProp gpu = first_gpu();
    if (fp8 && gpu.major * 10 + gpu.minor < 89)
        fail(1, "error: fp8e4m3 needs compute capability 8.9; %s has %d.%d, so use fp16", gpu.name,
             gpu.major, gpu.minor);
    size_t d_bytes = p.m * p.n * sizeof(__half);
    size_t bytes = (p.m + p.n) * p.k * sizeof(T) + d_bytes + WORKSPACE_BYTES;
    if (bytes > usable_bytes())
        fail(1, "error: this shape needs %zu MiB of GPU memory, but only %zu MiB is usable",
             bytes / MIB, usable_bytes() / MIB);
    T *a = device_array<T>(p.m * p.k), *b = device_array<T>(p.n * p.k);
    __half *d = device_array<__half>(p.m * p.n);
    char *workspace = device_array<char>(WORKSPACE_BYTES);

    cublasLtHandle_t handle;
    CUBLAS(cublasLtCreate(&handle));
    cublasLtMatmulDesc_t product;
    CUBLAS(cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    cublasOperation_t transpose = CUBLAS_OP_T;
    CUBLAS(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_TRANSA, &transpose,
                                          sizeof transpose));
    // SuperBench's cublaslt_gemm, the source of Azure's figures, also turns this on for fp8.
    int8_t fast_accumulation = fp8;
    CUBLAS(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_FAST_ACCUM,
                                          &fast_accumulation, sizeof fast_accumulation));
    cublasLtMatrixLayout_t a_layout, b_layout, d_layout;
    CUBLAS(cublasLtMatrixLayoutCreate(&a_layout, input_type, p.k, p.m, p.k));
    CUBLAS(cublasLtMatrixLayoutCreate(&b_layout, input_type, p.k, p.n, p.k));
    CUBLAS(cublasLtMatrixLayoutCreate(&d_layout, CUDA_R_16F, p.m, p.n, p.m));

    cublasLtMatmulPreference_t preference;
    CUBLAS(cublasLtMatmulPreferenceCreate(&preference));
    CUBLAS(cublasLtMatmulPreferenceSetAttribute(preference,
                                                CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                &WORKSPACE_BYTES, sizeof WORKSPACE_BYTES));
    cublasLtMatmulHeuristicResult_t choice;
    int found = 0;
    CUBLAS(cublasLtMatmulAlgoGetHeuristic(handle, product, a_layout, b_layout, d_layout, d_layout,
                                          preference, 1, &choice, &found));
    if (!found) fail(1, "error: cuBLASLt has no %s algorithm for this shape", p.type);
    CUBLAS(choice.state);

    auto multiply = [&] {
        float alpha = 1, beta = 0;
        CUBLAS(cublasLtMatmul(handle, product, &alpha, a, a_layout, b, b_layout, &beta, d, d_layout,
                              d, d_layout, &choice.algo, workspace, WORKSPACE_BYTES, nullptr));
    };
    auto fill_inputs = [&](bool whole) {
        launch(fill<T>, p.m * p.k, a, p.m * p.k, 1, whole);
        launch(fill<T>, p.n * p.k, b, p.n * p.k, 2, whole);
    };
    auto erase_output = [&] { CUDA(cudaMemset(d, 0xff, d_bytes)); }; // all NaN

    // Sums of -1, 0 and 1 are never rounded, so this pass notices even one missing term.
    fill_inputs(true);
    erase_output();
    multiply();
    verify(p, a, b, d, 0);

    // Batches of about 50 ms keep the GPU busy while its clock settles under the power limit.
    fill_inputs(false);
    double seconds = seconds_per_call(3, multiply);
    for (double spent = 0; spent < p.warmup_seconds;) {
        long calls = ceil(0.05 / seconds);
        seconds = seconds_per_call(calls, multiply);
        spent += calls * seconds;
    }
    erase_output();
    seconds = seconds_per_call(ceil(p.timed_seconds / seconds), multiply);

    // Fast accumulation truncates, so its error grows with K. On an H200 the largest errors are a
    // quarter of this tolerance or less.
    double typical = sqrt(p.k) / 3; // the standard deviation of an element of D
    verify(p, a, b, d, typical * (fp8 ? 0.01 + p.k * 1e-5 : 0.01));
    report("dtype=%s m=%zu n=%zu k=%zu time_us=%.2f tflops=%.1f", p.type, p.m, p.n, p.k,
           seconds * 1e6, 2.0 * p.m * p.n * p.k / seconds / 1e12);
}

static double seconds_argument(const char *text, const char *name, double min) {
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= min && value <= 3600))
        fail(2, "error: %s must be a number from %g to 3600, not '%s'", name, min, text);
    return value;
}

int main(int argc, char **argv) {
    if (argc < 5 || argc > 7)
        fail(2, "usage: gemm fp8e4m3|fp16 M N K [WARMUP_SECONDS] [TIMED_SECONDS]");
    Problem p;
    p.type = argv[1];
    p.m = whole_argument(argv[2], "M", 1, 1 << 24);
    p.n = whole_argument(argv[3], "N", 1, 1 << 24);
    p.k = whole_argument(argv[4], "K", 1, 1 << 15); // beyond this, fp8 rounding blunts the check
    p.warmup_seconds = argc > 5 ? seconds_argument(argv[5], "WARMUP_SECONDS", 0) : 2;
    p.timed_seconds = argc > 6 ? seconds_argument(argv[6], "TIMED_SECONDS", 0.01) : 2;

    if (strcmp(p.type, "fp16") == 0) {
        measure<__half>(p, CUDA_R_16F);
    } else if (strcmp(p.type, "fp8e4m3") == 0) {
        if (p.m % 8 || p.k % 16) fail(2, "error: fp8e4m3 needs M divisible by 8 and K by 16");
        measure<__nv_fp8_e4m3>(p, CUDA_R_8F_E4M3);
    } else {
        fail(2, "error: TYPE must be fp8e4m3 or fp16, not '%s'", p.type);
    }
    report("check: passed");
}
