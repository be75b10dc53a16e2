// Patterns that are written to memory and looked for again. Each thread takes two words. Sizes are
// whole MiB, and so whole blocks.

#include "common.cuh"

enum Pattern { ZEROS, STRIPES, WALKING_BIT, ADDRESS, RANDOM };

__device__ u64 word_at(u64 index, u64 pattern, u64 inverted, u64 seed) {
    u64 word = 0;
    if (pattern == STRIPES) word = 0x5555555555555555;
    if (pattern == WALKING_BIT) word = u64(1) << (index + seed) % 64;
    if (pattern == ADDRESS) word = index;
    if (pattern == RANDOM) word = scramble(index ^ seed << 48);
    return inverted ? ~word : word;
}

// `first` is the index that the first word has in the pattern.
KERNEL write_pattern(ulonglong2 *words, u64 first, u64 pattern, u64 inverted, u64 seed) {
    u64 index = first + 2 * thread_index();
    words[thread_index()] = {word_at(index, pattern, inverted, seed),
                             word_at(index + 1, pattern, inverted, seed)};
}

KERNEL check_pattern(u64 *wrong, const ulonglong2 *words, u64 first, u64 pattern, u64 inverted,
                     u64 seed) {
    u64 index = first + 2 * thread_index();
    ulonglong2 got = words[thread_index()];
    int misses = (got.x != word_at(index, pattern, inverted, seed)) +
                 (got.y != word_at(index + 1, pattern, inverted, seed));
    if (misses) atomicAdd(wrong, misses);
}
