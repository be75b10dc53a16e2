// Errors, arguments, output and timing shared by the GPU programs.
// Exit status: 0 if all is well, 1 on any failure, 2 on a bad argument, 3 on wrong results.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

constexpr size_t MIB = 1 << 20;
constexpr int BLOCK = 256;
constexpr int WRONG_RESULTS = 3; // the exit status of a program that has found wrong results

[[noreturn]] __attribute__((format(printf, 2, 3))) inline void fail(int status, const char *format,
                                                                    ...) {
    va_list args;
    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    // Exit handlers could wait forever on a GPU that is stuck.
    std::_Exit(status);
}

// Prints one line and flushes it.
__attribute__((format(printf, 1, 2))) inline void report(const char *format, ...) {
    va_list args;
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    putchar('\n');
    if (fflush(stdout) || ferror(stdout)) fail(1, "error: writing results: %s", strerror(errno));
}

#define CHECK_STATUS(call, success, describe)                                                      \
    do {                                                                                           \
        auto status_ = (call);                                                                     \
        if (status_ != success)                                                                    \
            fail(1, "error: %s (%s:%d: %s)", describe(status_), __FILE__, __LINE__, #call);        \
    } while (0)
#define CUDA(call) CHECK_STATUS(call, cudaSuccess, cudaGetErrorString)

inline long whole_argument(const char *text, const char *name, long min, long max) {
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < min || value > max)
        fail(2, "error: %s must be a whole number from %ld to %ld, not '%s'", name, min, max, text);
    return value;
}

inline double seconds_argument(const char *text, const char *name, double min) {
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= min && value <= 3600))
        fail(2, "error: %s must be a number from %g to 3600, not '%s'", name, min, text);
    return value;
}

inline int attribute(cudaDeviceAttr which) {
    int value;
    CUDA(cudaDeviceGetAttribute(&value, which, 0));
    return value;
}

inline cudaDeviceProp first_gpu() {
    cudaDeviceProp gpu;
    CUDA(cudaGetDeviceProperties(&gpu, 0));
    return gpu;
}

// What a program may allocate on the current GPU, leaving the libraries some room.
inline size_t usable_bytes() {
    size_t free, total;
    CUDA(cudaMemGetInfo(&free, &total));
    return free / 10 * 8;
}

template <class T> T *device_array(size_t count) {
    T *array;
    CUDA(cudaMalloc(&array, count * sizeof(T)));
    return array;
}

// Runs a kernel with a thread for each of `count` items, rounded up to whole blocks.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), size_t count, Arguments... arguments) {
    kernel<<<(count + BLOCK - 1) / BLOCK, BLOCK>>>(arguments...);
    CUDA(cudaGetLastError());
}

__device__ inline size_t thread_index() { return size_t(blockIdx.x) * BLOCK + threadIdx.x; }

// Random-looking bits from a counter, so that any element can be made on its own.
__host__ __device__ inline uint64_t scramble(uint64_t x) {
    for (int round = 0; round < 3; round++) {
        x = (x + 1) * 0x9e3779b97f4a7c15; // 2^64 divided by the golden ratio
        x ^= x >> 32;
    }
    return x;
}

// Changes the lowest bit of one word in the GPU's memory, to prove that a check would notice.
inline void flip_a_bit(void *array, size_t bytes) {
    uint32_t word, *place = (uint32_t *)array + scramble(bytes) % (bytes / sizeof word);
    CUDA(cudaMemcpy(&word, place, sizeof word, cudaMemcpyDeviceToHost));
    word ^= 1;
    CUDA(cudaMemcpy(place, &word, sizeof word, cudaMemcpyHostToDevice));
}

// Mean GPU time of `calls` back-to-back calls of `work`, which must use the default stream.
template <class Work> double seconds_per_call(long calls, Work work) {
    cudaEvent_t start, stop;
    CUDA(cudaEventCreate(&start));
    CUDA(cudaEventCreate(&stop));
    CUDA(cudaEventRecord(start));
    for (long i = 0; i < calls; i++) work();
    CUDA(cudaEventRecord(stop));
    CUDA(cudaEventSynchronize(stop));
    float milliseconds;
    CUDA(cudaEventElapsedTime(&milliseconds, start, stop));
    CUDA(cudaEventDestroy(start));
    CUDA(cudaEventDestroy(stop));
    if (!(milliseconds > 0)) fail(1, "error: the GPU's timer measured %g ms", milliseconds);
    return milliseconds / 1e3 / calls;
}
