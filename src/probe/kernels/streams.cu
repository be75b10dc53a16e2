// Five streaming operations on arrays of doubles. Sizes are whole MiB, and so whole blocks.

#include "common.cuh"

constexpr int PERIOD = 251;
constexpr int DOT_STEPS = 16; // pairs of elements for each thread of Dot

// Small whole numbers make every result exact, so the checks need no tolerance.
__device__ double a_at(u64 i) { return 1 + i % PERIOD; }
__device__ double b_at(u64 i) { return 300 + 7 * i % PERIOD; }

KERNEL fill_arrays(double *a, double *b) {
    u64 i = thread_index();
    a[i] = a_at(i);
    b[i] = b_at(i);
}

// Each thread takes two doubles, to keep more bytes in flight.
KERNEL stream_copy(double2 *c, const double2 *a, const double2 *) {
    c[thread_index()] = a[thread_index()];
}

KERNEL stream_mul(double2 *c, const double2 *, const double2 *b) {
    double2 y = b[thread_index()];
    c[thread_index()] = {3 * y.x, 3 * y.y};
}

KERNEL stream_add(double2 *c, const double2 *a, const double2 *b) {
    double2 x = a[thread_index()], y = b[thread_index()];
    c[thread_index()] = {x.x + y.x, x.y + y.y};
}

KERNEL stream_triad(double2 *c, const double2 *a, const double2 *b) {
    double2 x = a[thread_index()], y = b[thread_index()];
    c[thread_index()] = {x.x + 3 * y.x, x.y + 3 * y.y};
}

KERNEL stream_dot(double *total, const double2 *a, const double2 *b) {
    u64 first = u64(blockIdx.x) * BLOCK * DOT_STEPS + threadIdx.x;
    double sum = 0;
#pragma unroll
    for (int step = 0; step < DOT_STEPS; step++) {
        double2 x = a[first + step * BLOCK], y = b[first + step * BLOCK];
        sum += x.x * y.x + x.y * y.y;
    }
    sum = warp_sum(sum);
    __shared__ double warp_sums[BLOCK / WARP];
    if (threadIdx.x % WARP == 0) warp_sums[threadIdx.x / WARP] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int warp = 1; warp < BLOCK / WARP; warp++) sum += warp_sums[warp];
        atomicAdd(total, sum);
    }
}

KERNEL check_array(u64 *wrong, const double *c, u64 times_a, u64 times_b) {
    u64 i = thread_index();
    if (c[i] != times_a * a_at(i) + times_b * b_at(i)) atomicAdd(wrong, 1);
}

// One thread works out in integers what Dot must give for arrays of `count` elements.
KERNEL check_dot(u64 *wrong, const double *total, u64 count) {
    if (thread_index() > 0) return;
    u64 expected = 0;
#pragma unroll 1
    for (int i = 0; i < PERIOD; i++)
        expected += u64(a_at(i)) * u64(b_at(i)) * (count / PERIOD + (i < count % PERIOD));
    if (*total != double(expected)) atomicAdd(wrong, 1);
}
