// D = transpose(A) * B on the tensor cores, from fp16 inputs into fp32, for a machine without cuBLASLt.
// The layout is that of products.cu. M, N and K are multiples of 256.
//
// A block makes a tile of D from 256 columns of A and 128 of B, and each warp 64 by 64 of that. Slices
// of those columns pass through shared memory, where several wait while one is used.

#include "common.cuh"

constexpr int OF_A = 256, OF_B = 128, OF_WARP = 64;
constexpr int PIECES = 4; // a column's part of a slice, in pieces of 16 bytes
constexpr int SLICE = (OF_A + OF_B) * PIECES;

#if __CUDA_ARCH__ >= 800

constexpr int WAITING = 4; // the host gives room for this many slices

__device__ void start_copy(uint4 *to, const uint4 *from) {
    unsigned address = __cvta_generic_to_shared(to);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from) : "memory");
}

__device__ void end_slice() { asm volatile("cp.async.commit_group;" ::: "memory"); }

__device__ void wait_for_oldest_slice() {
    asm volatile("cp.async.wait_group %0;" ::"n"(WAITING - 2) : "memory");
}

// 16 by 16 elements times 16 by 8.
__device__ void multiply_add(float4 &sum, uint4 left, uint2 right) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
        : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right.x), "r"(right.y));
}

#else

constexpr int WAITING = 2;

__device__ void start_copy(uint4 *to, const uint4 *from) { *to = *from; }
__device__ void end_slice() {}
__device__ void wait_for_oldest_slice() {}

__device__ void multiply_add(float4 &sum, unsigned upper, unsigned lower, unsigned other) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
        : "r"(upper), "r"(lower), "r"(other));
}

__device__ void multiply_add(float4 &sum, uint4 left, uint2 right) {
    multiply_add(sum, left.x, left.y, right.x);
    multiply_add(sum, left.z, left.w, right.y);
}

#endif

// Where a piece lies in its slice. The order differs between columns, so that the same piece of eight
// neighbours lies in eight different banks.
__device__ int place_of(int column, int piece) { return column * PIECES + (piece ^ column / 2 % PIECES); }

// Each lane names a piece, and each eight lanes' pieces become one register across the warp.
__device__ uint4 load_for_warp(const uint4 *piece) {
    uint4 loaded;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(loaded.x), "=r"(loaded.y), "=r"(loaded.z), "=r"(loaded.w)
                 : "r"(unsigned(__cvta_generic_to_shared(piece)))
                 : "memory");
    return loaded;
}

KERNEL __launch_bounds__(BLOCK)
    multiply_on_tensor_cores(float *d, const uint4 *a, const uint4 *b, u64 m, u64 k) {
    extern __shared__ uint4 shared[];
    u64 pieces_in_column = k / 8;
    u64 first_of_a = blockIdx.x % (m / OF_A) * OF_A, first_of_b = blockIdx.x / (m / OF_A) * OF_B;
    int slices = pieces_in_column / PIECES;

    u64 own_piece = threadIdx.x / PIECES * pieces_in_column + threadIdx.x % PIECES;
    a += first_of_a * pieces_in_column + own_piece;
    b += first_of_b * pieces_in_column + own_piece;
    auto fetch = [&](int slice) {
        uint4 *to = shared + slice % WAITING * SLICE + place_of(threadIdx.x / PIECES, threadIdx.x % PIECES);
#pragma unroll
        for (int column = 0; column < OF_A + OF_B; column += BLOCK / PIECES) {
            const uint4 *from = column < OF_A ? a + column * pieces_in_column
                                              : b + (column - OF_A) * pieces_in_column;
            if (slice < slices) start_copy(to + column * PIECES, from + slice * PIECES);
        }
        end_slice();
    };

    int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    int warp_in_a = warp % (OF_A / OF_WARP) * OF_WARP, warp_in_b = warp / (OF_A / OF_WARP) * OF_WARP;
    float4 sums[4][8] = {};
    for (int slice = 0; slice < WAITING - 1; slice++) fetch(slice);
#pragma unroll 1
    for (int slice = 0; slice < slices; slice++) {
        wait_for_oldest_slice();
        __syncthreads();
        const uint4 *of_a = shared + slice % WAITING * SLICE + warp_in_a * PIECES;
        const uint4 *of_b = shared + slice % WAITING * SLICE + (OF_A + warp_in_b) * PIECES;
        uint4 right[8];
#pragma unroll
        for (int i = 0; i < 8; i++)
            right[i] = load_for_warp(of_a + 8 * i * PIECES + place_of(lane % 8, lane / 8));
#pragma unroll
        for (int half = 0; half < 2; half++) {
#pragma unroll
            for (int j = 0; j < 4; j++) {
                uint4 left = load_for_warp(of_b + 16 * j * PIECES + place_of(lane % 16, 2 * half + lane / 16));
#pragma unroll
                for (int i = 0; i < 8; i++) {
                    uint4 both = right[i];
                    multiply_add(sums[j][i], left, half ? uint2{both.z, both.w} : uint2{both.x, both.y});
                }
            }
            if (half == 0) fetch(slice + WAITING - 1);
        }
    }

    d += (first_of_b + warp_in_b + lane / 4) * m + first_of_a + warp_in_a + lane % 4 * 2;
#pragma unroll
    for (int j = 0; j < 4; j++) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            float4 sum = sums[j][i];
            *reinterpret_cast<float2 *>(d + 16 * j * m + 8 * i) = {sum.x, sum.y};
            *reinterpret_cast<float2 *>(d + (16 * j + 8) * m + 8 * i) = {sum.z, sum.w};
        }
    }
}
