// GPU memory bandwidth of five streaming operations on arrays of doubles.
// A figure is 10^12 bytes read and written per second, in the best round and in the median one.
// The first round does not count. A rival process can leave the best round untouched.

#include "common.cuh"

enum Operation { COPY, MUL, ADD, TRIAD };
constexpr int ROUNDS = 50;
constexpr size_t PERIOD = 251;
constexpr int DOT_STEPS = 16; // pairs of elements for each thread of Dot

// Small whole numbers make every result exact, so the checks need no tolerance.
__host__ __device__ double a_at(size_t i) { return 1 + i % PERIOD; }
__host__ __device__ double b_at(size_t i) { return 300 + 7 * i % PERIOD; }

// Array sizes are whole MiB and so whole blocks: no kernel needs a bounds check.
__global__ void fill(double *a, double *b, double *c) {
    size_t i = thread_index();
    a[i] = a_at(i), b[i] = b_at(i), c[i] = 0;
}

// Each thread takes two doubles, to keep more bytes in flight.
template <Operation op> __global__ void stream(const double2 *a, const double2 *b, double2 *c) {
    size_t i = thread_index();
    double2 x = op == MUL ? double2{} : a[i], y = op == COPY ? double2{} : b[i];
    if (op == COPY) c[i] = x;
    if (op == MUL) c[i] = {3 * y.x, 3 * y.y};
    if (op == ADD) c[i] = {x.x + y.x, x.y + y.y};
    if (op == TRIAD) c[i] = {x.x + 3 * y.x, x.y + 3 * y.y};
}

__global__ void dot(const double2 *a, const double2 *b, double *total) {
    size_t first = size_t(blockIdx.x) * BLOCK * DOT_STEPS + threadIdx.x;
    double sum = 0;
#pragma unroll
    for (int step = 0; step < DOT_STEPS; step++) {
        double2 x = a[first + step * BLOCK], y = b[first + step * BLOCK];
        sum += x.x * y.x + x.y * y.y;
    }
    for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_down_sync(~0u, sum, lanes);
    __shared__ double warp_sums[BLOCK / 32];
    if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int warp = 1; warp < BLOCK / 32; warp++) sum += warp_sums[warp];
        atomicAdd(total, sum);
    }
}

__device__ unsigned long long wrong_elements;

__global__ void count_wrong(const double *c, int times_a, int times_b) {
    size_t i = thread_index();
    if (c[i] != times_a * a_at(i) + times_b * b_at(i)) atomicAdd(&wrong_elements, 1);
}

// Memory moves data on both edges of its clock.
static double peak_tbps() {
    double hertz = 1e3 * attribute(cudaDevAttrMemoryClockRate);
    double peak = 2 * hertz * attribute(cudaDevAttrGlobalMemoryBusWidth) / 8 / 1e12;
    return peak > 0 ? peak : NAN;
}

static void report_rounds(const char *operation, size_t bytes, std::vector<double> seconds) {
    seconds.erase(seconds.begin());
    std::sort(seconds.begin(), seconds.end());
    report("operation=%s tbps=%.6f typical_tbps=%.6f peak_tbps=%.6f", operation,
           bytes / seconds[0] / 1e12, bytes / seconds[seconds.size() / 2] / 1e12, peak_tbps());
}

int main(int argc, char **argv) {
    if (argc > 2) fail(2, "usage: hbm [MIB_PER_ARRAY]");
    // The upper limit keeps Dot below 2^53.
    size_t wanted = argc > 1 ? whole_argument(argv[1], "MIB_PER_ARRAY", 1, 1 << 18) : 4096;
    size_t least = 4 * size_t(first_gpu().l2CacheSize) / MIB + 1;
    if (wanted < least)
        fail(2, "error: MIB_PER_ARRAY below %zu would measure this GPU's L2 cache", least);
    size_t mib = std::min(wanted, usable_bytes() / 3 / MIB);
    if (mib < least) fail(1, "error: too little free GPU memory for three %zu MiB arrays", least);
    if (mib < wanted) fprintf(stderr, "note: arrays cut to %zu MiB to fit the GPU\n", mib);

    size_t n = mib * MIB / sizeof(double);
    double *a = device_array<double>(n), *b = device_array<double>(n), *c = device_array<double>(n);
    launch(fill, n, a, b, c);

    const struct {
        const char *name;
        void (*kernel)(const double2 *, const double2 *, double2 *);
        int arrays_moved, times_a, times_b;
    } operations[] = {{"Copy", stream<COPY>, 2, 1, 0},
                      {"Mul", stream<MUL>, 2, 0, 3},
                      {"Add", stream<ADD>, 3, 1, 1},
                      {"Triad", stream<TRIAD>, 3, 1, 3}};
    for (auto &op : operations) {
        std::vector<double> rounds(ROUNDS);
        for (double &seconds : rounds)
            seconds = seconds_per_call(
                1, [&] { launch(op.kernel, n / 2, (double2 *)a, (double2 *)b, (double2 *)c); });
        launch(count_wrong, n, c, op.times_a, op.times_b);
        unsigned long long wrong;
        CUDA(cudaMemcpyFromSymbol(&wrong, wrong_elements, sizeof wrong));
        if (wrong) report("wrong: %s left %llu of %zu elements wrong", op.name, wrong, n);
        report_rounds(op.name, op.arrays_moved * mib * MIB, rounds);
        if (wrong) return WRONG_RESULTS;
    }

    double expected = 0, *total = device_array<double>(1);
    for (size_t i = 0; i < PERIOD; i++)
        expected += a_at(i) * b_at(i) * (n / PERIOD + (i < n % PERIOD));
    std::vector<double> rounds(ROUNDS);
    bool is_right = true;
    for (double &seconds : rounds) {
        CUDA(cudaMemset(total, 0, sizeof *total));
        seconds = seconds_per_call(
            1, [&] { launch(dot, n / 2 / DOT_STEPS, (double2 *)a, (double2 *)b, total); });
        double got;
        CUDA(cudaMemcpy(&got, total, sizeof got, cudaMemcpyDeviceToHost));
        if (got != expected) report("wrong: Dot gave %.0f, expected %.0f", got, expected);
        is_right &= got == expected;
    }
    report_rounds("Dot", 2 * mib * MIB, rounds);
    if (!is_right) return WRONG_RESULTS;
    report("check: passed");
}
