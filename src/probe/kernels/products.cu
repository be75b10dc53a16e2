// The inputs of D = transpose(A) * B, and two checks of it that use no tensor core. A is K by M, B is
// K by N and D is M by N, each column by column.

#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "common.cuh"

enum Element { INT8, FP8, FP16, FP32 };
enum Values { UNIFORM, SIGNS, BYTES };

// The values are between -1 and 1, or those rounded to -1, 0 or 1, or whole numbers from -127 to 127.
// The data matters: a GPU at its power limit runs faster on values that flip fewer bits.
KERNEL fill_matrix(void *matrix, u64 count, u64 element, u64 values, u64 seed) {
    u64 i = thread_index(), bits = scramble(seed << 48 | i);
    if (i >= count) return;
    float value = (bits >> 40) * 0x1p-23f - 1;
    if (values == SIGNS) value = rintf(value);
    if (values == BYTES) value = int(bits % 255) - 127;
    if (element == INT8) static_cast<signed char *>(matrix)[i] = value;
    if (element == FP8) static_cast<__nv_fp8_e4m3 *>(matrix)[i] = __nv_fp8_e4m3(value);
    if (element == FP16) static_cast<__half *>(matrix)[i] = value;
}

__device__ double element_at(const void *matrix, u64 element, u64 i) {
    if (element == FP8) return float(static_cast<const __nv_fp8_e4m3 *>(matrix)[i]);
    if (element == FP16) return float(static_cast<const __half *>(matrix)[i]);
    return static_cast<const float *>(matrix)[i];
}

// Each warp sums one element of D in double precision: the first, the last, or a scattered one.
// `tolerance` has the bits of a double.
KERNEL check_samples(u64 *wrong, const void *d, const void *a, const void *b, u64 m, u64 n, u64 k,
                     u64 input, u64 output, u64 tolerance) {
    u64 sample = thread_index() / WARP, lane = thread_index() % WARP;
    u64 place = sample == 0 ? 0 : sample == 1 ? m * n - 1 : scramble(sample) % (m * n);
    u64 in_a = place % m * k, in_b = place / m * k;
    double sum = 0;
#pragma unroll 1
    for (u64 x = lane; x < k; x += WARP)
        sum += element_at(a, input, in_a + x) * element_at(b, input, in_b + x);
    double miss = fabs(warp_sum(sum) - element_at(d, output, place));
    if (lane == 0 && !(miss <= __longlong_as_double(tolerance))) atomicAdd(wrong, 1);
}

// All of D from inputs of one byte each. A block makes TILE by TILE elements.
KERNEL multiply_in_integers(float *d, const int *a, const int *b, u64 m, u64 k) {
    constexpr int TILE = 16;
    __shared__ int of_a[TILE][TILE + 1], of_b[TILE][TILE + 1];
    int x = threadIdx.x % TILE, y = threadIdx.x / TILE, sum = 0;
    u64 words = k / 4, row = blockIdx.x % (m / TILE) * TILE, column = blockIdx.x / (m / TILE) * TILE;
#pragma unroll 1
    for (u64 first = 0; first < words; first += TILE) {
        of_a[y][x] = a[(row + y) * words + first + x];
        of_b[y][x] = b[(column + y) * words + first + x];
        __syncthreads();
        for (int word = 0; word < TILE; word++) sum = __dp4a(of_a[x][word], of_b[y][word], sum);
        __syncthreads();
    }
    d[(column + y) * m + row + x] = sum;
}

// It also erases the product, so that the next one cannot pass by writing nothing.
KERNEL check_and_erase(u64 *wrong, float4 *product, const float4 *expected) {
    u64 i = thread_index();
    float4 got = product[i], want = expected[i];
    int misses = (got.x != want.x) + (got.y != want.y) + (got.z != want.z) + (got.w != want.w);
    if (misses) atomicAdd(wrong, misses);
    product[i] = {NAN, NAN, NAN, NAN};
}

// Notes the cycles and the nanoseconds. Each SM has its own counter of cycles, so of many blocks only
// those that land on the first SM do it.
KERNEL note_moment(ulonglong2 *moment) {
    unsigned sm;
    u64 nanoseconds;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    if (sm == 0 && threadIdx.x == 0) *moment = {u64(clock64()), nanoseconds};
}
