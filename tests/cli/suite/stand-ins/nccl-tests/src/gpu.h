// Real all-reduces, with a rank for each GPU of one process.
#ifdef MPI_SUPPORT
#error "on real GPUs, this stand-in runs as one process"
#endif
#include <chrono>
#include <vector>

#define CUDA(call) \
  do { \
    cudaError_t error = call; \
    if (error != cudaSuccess) fail("CUDA", __LINE__, cudaGetErrorString(error), ""); \
  } while (0)
#define NCCL(call) \
  do { \
    ncclResult_t error = call; \
    if (error != ncclSuccess) fail("NCCL", __LINE__, ncclGetErrorString(error), ncclGetLastError(NULL)); \
  } while (0)

struct Rank {
  cudaStream_t stream;
  float *input, *output;
  unsigned long long *wrong;
};

static std::vector<Rank> everyone;
static std::vector<ncclComm_t> communicators;
const int BLOCKS = 1024, THREADS = 256;

// Small whole numbers, so that sums are exact in any order.
__device__ float pattern(Bytes index, int weight) { return (index % 251 + 1) * weight; }

__global__ void fill(float *data, Bytes elements, int weight) {
  for (Bytes index = blockIdx.x * THREADS + threadIdx.x; index < elements; index += BLOCKS * THREADS)
    data[index] = pattern(index, weight);
}

__global__ void count_wrong(const float *data, Bytes elements, int weight, unsigned long long *wrong) {
  for (Bytes index = blockIdx.x * THREADS + threadIdx.x; index < elements; index += BLOCKS * THREADS)
    if (data[index] != pattern(index, weight)) atomicAdd(wrong, 1ULL);
}

static void log_call(int, char **) {}

static int device_count() {
  int count;
  CUDA(cudaGetDeviceCount(&count));
  return count;
}

static Device describe(int index) {
  cudaDeviceProp properties;
  CUDA(cudaGetDeviceProperties(&properties, index));
  Device device = {"", properties.pciDomainID, properties.pciBusID, properties.pciDeviceID,
                   (Bytes)properties.totalGlobalMem};
  snprintf(device.name, sizeof device.name, "%s", properties.name);
  return device;
}

static void start(int ranks, Bytes size) {
  if (!is_program("all_reduce_perf")) fail("NCCL", __LINE__, "on real GPUs, this stand-in has only all-reduce", "");
  everyone.resize(ranks);
  communicators.resize(ranks);
  for (int rank = 0; rank < ranks; rank++) {
    CUDA(cudaSetDevice(rank));
    CUDA(cudaStreamCreate(&everyone[rank].stream));
    CUDA(cudaMalloc(&everyone[rank].input, size));
    CUDA(cudaMalloc(&everyone[rank].output, size));
    CUDA(cudaMalloc(&everyone[rank].wrong, sizeof *everyone[rank].wrong));
  }
  NCCL(ncclCommInitAll(communicators.data(), ranks, NULL));
}

static void all_reduce(int ranks, Bytes elements, bool in_place, int times) {
  while (times-- > 0) {
    NCCL(ncclGroupStart());
    for (int rank = 0; rank < ranks; rank++) {
      Rank &one = everyone[rank];
      NCCL(ncclAllReduce(in_place ? one.output : one.input, one.output, elements, ncclFloat, ncclSum,
                         communicators[rank], one.stream));
    }
    NCCL(ncclGroupEnd());
  }
  for (Rank &one : everyone) CUDA(cudaStreamSynchronize(one.stream));
}

// Rank r gives the pattern r + 1 times, so the sum has it 1 + 2 + ... + ranks times.
static long long wrong_sums(int ranks, Bytes elements, bool in_place) {
  for (int rank = 0; rank < ranks; rank++) {
    Rank &one = everyone[rank];
    CUDA(cudaSetDevice(rank));
    CUDA(cudaMemsetAsync(one.wrong, 0, sizeof *one.wrong, one.stream));
    cudaGetLastError();  // Drops any error that NCCL met and dealt with.
    fill<<<BLOCKS, THREADS, 0, one.stream>>>(one.input, elements, rank + 1);
    fill<<<BLOCKS, THREADS, 0, one.stream>>>(one.output, elements, in_place ? rank + 1 : 0);
    CUDA(cudaGetLastError());
  }
  all_reduce(ranks, elements, in_place, !fault("wrong"));
  long long total = 0;
  for (int rank = 0; rank < ranks; rank++) {
    Rank &one = everyone[rank];
    unsigned long long wrong;
    CUDA(cudaSetDevice(rank));
    cudaGetLastError();
    count_wrong<<<BLOCKS, THREADS, 0, one.stream>>>(one.output, elements, ranks * (ranks + 1) / 2, one.wrong);
    CUDA(cudaGetLastError());
    CUDA(cudaMemcpy(&wrong, one.wrong, sizeof wrong, cudaMemcpyDeviceToHost));
    total += wrong;
  }
  return total;
}

static Figures measure(int ranks, Bytes elements, bool in_place, int warmups, int iterations) {
  long long wrong = wrong_sums(ranks, elements, in_place);
  all_reduce(ranks, elements, in_place, warmups);
  auto began = std::chrono::steady_clock::now();
  all_reduce(ranks, elements, in_place, iterations);
  double microseconds =
      std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count() / iterations;
  return figures(microseconds, 4 * elements / 1e3 / microseconds, ranks, wrong);
}

static void finish(int ranks) {
  for (int rank = 0; rank < ranks; rank++) NCCL(ncclCommDestroy(communicators[rank]));
}
