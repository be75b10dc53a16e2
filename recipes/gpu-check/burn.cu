// Keeps the GPU at its power limit with fp16 matrix products, and compares every element of every one.
// The inputs are whole numbers from -127 to 127, so that each sum is exact in fp32 in any order. The
// right answer comes from the integer units, which share no arithmetic with the tensor cores.

#include "clock.cuh"
#include "matmul.cuh"

constexpr size_t SIDE = 8192, DEPTH = 16384; // the product is SIDE by SIDE
constexpr size_t INPUTS = SIDE * DEPTH, ELEMENTS = SIDE * SIDE;
constexpr int TILE = 16, WORDS = DEPTH / 4; // a word holds four inputs

__global__ void fill(__half *halves, int8_t *bytes, uint64_t seed) {
    size_t i = thread_index();
    int value = int(scramble(seed << 48 | i) % 255) - 127;
    halves[i] = float(value);
    bytes[i] = value;
}

// A block makes TILE by TILE elements.
__global__ void multiply_in_integers(const int *a, const int *b, float *expected) {
    __shared__ int of_a[TILE][TILE + 1], of_b[TILE][TILE + 1];
    int x = threadIdx.x % TILE, y = threadIdx.x / TILE, sum = 0;
    size_t row = blockIdx.x % (SIDE / TILE) * TILE, column = blockIdx.x / (SIDE / TILE) * TILE;
    for (int first = 0; first < WORDS; first += TILE) {
        of_a[y][x] = a[(row + y) * WORDS + first + x];
        of_b[y][x] = b[(column + y) * WORDS + first + x];
        __syncthreads();
        for (int word = 0; word < TILE; word++) sum = __dp4a(of_a[x][word], of_b[y][word], sum);
        __syncthreads();
    }
    expected[(column + y) * SIDE + row + x] = sum;
}

__device__ unsigned long long wrong_elements;

// It also erases the product, so that the next one cannot pass by writing nothing.
__global__ void compare_and_erase(float4 *product, const float4 *expected) {
    size_t i = thread_index();
    float4 got = product[i], want = expected[i];
    int wrong = (got.x != want.x) + (got.y != want.y) + (got.z != want.z) + (got.w != want.w);
    if (wrong) atomicAdd(&wrong_elements, wrong);
    product[i] = {NAN, NAN, NAN, NAN};
}

int main(int argc, char **argv) {
    bool must_flip = argc == 3 && strcmp(argv[2], "--flip-a-bit") == 0;
    if (argc != 2 + must_flip) fail(2, "usage: burn SECONDS [--flip-a-bit]");
    double wanted = seconds_argument(argv[1], "SECONDS", 0.1);

    __half *a = device_array<__half>(INPUTS), *b = device_array<__half>(INPUTS);
    int8_t *a_bytes = device_array<int8_t>(INPUTS), *b_bytes = device_array<int8_t>(INPUTS);
    float *product = device_array<float>(ELEMENTS), *expected = device_array<float>(ELEMENTS);
    Matmul multiply(SIDE, SIDE, DEPTH, CUDA_R_16F, CUDA_R_32F);
    MeanClock clock;
    launch(fill, INPUTS, a, a_bytes, 1);
    launch(fill, INPUTS, b, b_bytes, 2);
    launch(multiply_in_integers, ELEMENTS, (int *)a_bytes, (int *)b_bytes, expected);

    long products = 0;
    auto multiply_and_compare = [&] {
        multiply(a, b, product);
        if (++products == 5 && must_flip) flip_a_bit(product, ELEMENTS * sizeof(float));
        launch(compare_and_erase, ELEMENTS / 4, (float4 *)product, (float4 *)expected);
    };
    multiply_and_compare(); // the first call loads cuBLASLt's kernel
    long batch = ceil(0.1 / seconds_per_call(4, multiply_and_compare));

    // The first quarter is not timed, as the power limit takes a moment to lower the clock.
    for (double spent = 0; spent < wanted / 4;)
        spent += batch * seconds_per_call(batch, multiply_and_compare);
    double seconds = 0;
    long timed = 0;
    for (clock.start(); seconds < wanted * 3 / 4; timed += batch)
        seconds += batch * seconds_per_call(batch, multiply_and_compare);
    double mhz = clock.mhz_since_start();

    unsigned long long wrong;
    CUDA(cudaMemcpyFromSymbol(&wrong, wrong_elements, sizeof wrong));
    report("products=%ld wrong=%llu tflops=%.1f clock_mhz=%.0f", products, wrong,
           2.0 * ELEMENTS * DEPTH * timed / seconds / 1e12, mhz);
    return wrong ? WRONG_RESULTS : 0;
}
