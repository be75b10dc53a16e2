// What the kernels share. Each parameter of a kernel is a pointer or a u64, so that the host can pass
// all as one list. After a change, run scripts/make-ptx.
#pragma once

#define KERNEL extern "C" __global__ void

using u64 = unsigned long long;

constexpr int BLOCK = 256;
constexpr int WARP = 32;

__device__ inline u64 thread_index() { return u64(blockIdx.x) * BLOCK + threadIdx.x; }

// Random-looking bits from a counter, so that any element can be made on its own.
__device__ inline u64 scramble(u64 x) {
    for (int round = 0; round < 3; round++) {
        x = (x + 1) * 0x9e3779b97f4a7c15; // 2^64 divided by the golden ratio
        x ^= x >> 32;
    }
    return x;
}

// The sum over a warp, which its first lane gets.
__device__ inline double warp_sum(double own) {
    for (int lanes = WARP / 2; lanes > 0; lanes /= 2) own += __shfl_down_sync(~0u, own, lanes);
    return own;
}
