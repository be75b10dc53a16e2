// The inputs of collectives, and checks of their outputs. An input is a whole number that is the sum of
// one part for its rank and one for its place. Sums over 40,000 ranks are still exact in any order.

#include "common.cuh"

constexpr int RANK_PERIOD = 127;

__device__ float part_of_rank(u64 rank) { return 1 + rank % RANK_PERIOD; }
__device__ float part_of_place(u64 i) { return i % 251; }

KERNEL fill_for_rank(float *input, u64 count, u64 rank) {
    u64 i = thread_index();
    if (i < count) input[i] = part_of_rank(rank) + part_of_place(i);
}

// The output must be the sum of all inputs, from their element `first` on.
KERNEL check_sums(u64 *wrong, const float *output, u64 count, u64 first, u64 ranks) {
    u64 i = thread_index(), rest = ranks % RANK_PERIOD;
    u64 of_ranks = ranks / RANK_PERIOD * (RANK_PERIOD * (RANK_PERIOD + 1) / 2) + rest * (rest + 1) / 2;
    if (i < count && output[i] != of_ranks + ranks * part_of_place(first + i)) atomicAdd(wrong, 1);
}

// The output must have `share` elements of each rank's input in turn, from its element `first` on.
KERNEL check_shares(u64 *wrong, const float *output, u64 count, u64 first, u64 share) {
    u64 i = thread_index();
    if (i < count && output[i] != part_of_rank(i / share) + part_of_place(first + i % share))
        atomicAdd(wrong, 1);
}
