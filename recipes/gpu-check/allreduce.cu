// NCCL all-reduce (float sum, out of place) across the GPUs of one machine, from one process.
// algbw is size / time and busbw is algbw * 2(n-1)/n, both in 10^9 bytes per second. With one GPU
// NCCL only makes a local copy, and busbw is 0.

#include <nccl.h>

#include <chrono>

#include "common.cuh"

#define NCCL(call) CHECK_STATUS(call, ncclSuccess, ncclGetErrorString)

constexpr size_t SMALLEST = MIB, LARGEST = 1024 * MIB;
constexpr int WARMUP_CALLS = 5, TIMED_CALLS = 40;

// Whole numbers, different on each GPU, that add up exactly in any order.
__device__ float input_at(int rank, size_t i) { return (rank + 1) * (1 + i % 251); }

// Sizes are whole MiB and so whole blocks: no kernel needs a bounds check.
__global__ void fill(float *input, int rank) {
    input[thread_index()] = input_at(rank, thread_index());
}

__device__ unsigned long long wrong_elements; // each GPU has its own

__global__ void count_wrong(const float *output, int gpus) {
    size_t i = thread_index();
    float expected = 0;
    for (int rank = 0; rank < gpus; rank++) expected += input_at(rank, i);
    if (output[i] != expected) atomicAdd(&wrong_elements, 1);
}

int main(int argc, char **argv) {
    if (argc > 2) fail(2, "usage: allreduce [GPUS]");
    int gpus = argc > 1 ? whole_argument(argv[1], "GPUS", 1, 256) : 0, visible;
    CUDA(cudaGetDeviceCount(&visible));
    if (gpus > visible) fail(2, "error: GPUS is %d, but CUDA sees only %d", gpus, visible);
    if (gpus == 0) gpus = visible;
    auto on_each_gpu = [&](auto work) {
        for (int rank = 0; rank < gpus; rank++) {
            CUDA(cudaSetDevice(rank));
            work(rank);
        }
    };

    int version;
    NCCL(ncclGetVersion(&version));
    report("nccl version: %d.%d.%d", version / 10000, version / 100 % 100, version % 100);
    std::vector<ncclComm_t> comms(gpus);
    NCCL(ncclCommInitAll(comms.data(), gpus, nullptr));

    size_t largest = LARGEST;
    on_each_gpu([&](int) {
        while (2 * largest > usable_bytes()) largest /= 4;
    });
    if (largest < SMALLEST) fail(1, "error: too little free GPU memory for two 1 MiB buffers");
    if (largest < LARGEST)
        fprintf(stderr, "note: sizes stop at %zu MiB to fit the GPUs\n", largest / MIB);

    std::vector<float *> inputs(gpus), outputs(gpus);
    std::vector<cudaStream_t> streams(gpus);
    on_each_gpu([&](int rank) {
        CUDA(cudaStreamCreate(&streams[rank]));
        inputs[rank] = device_array<float>(largest / sizeof(float));
        outputs[rank] = device_array<float>(largest / sizeof(float));
        launch(fill, largest / sizeof(float), inputs[rank], rank);
        CUDA(cudaDeviceSynchronize());
    });

    // Returns when every GPU has finished. It polls because a blocking wait would never return
    // after a failure inside NCCL.
    auto all_reduce = [&](size_t count, int calls) {
        for (int call = 0; call < calls; call++) {
            NCCL(ncclGroupStart());
            for (int rank = 0; rank < gpus; rank++)
                NCCL(ncclAllReduce(inputs[rank], outputs[rank], count, ncclFloat, ncclSum,
                                   comms[rank], streams[rank]));
            NCCL(ncclGroupEnd());
        }
        for (bool busy = true; busy;) {
            busy = false;
            on_each_gpu([&](int rank) {
                cudaError_t stream_state = cudaStreamQuery(streams[rank]);
                if (stream_state == cudaErrorNotReady) busy = true;
                else CUDA(stream_state);
                ncclResult_t communicator_state;
                NCCL(ncclCommGetAsyncError(comms[rank], &communicator_state));
                NCCL(communicator_state);
            });
        }
    };

    for (size_t size = SMALLEST; size <= largest; size *= 4) {
        size_t count = size / sizeof(float);
        all_reduce(count, WARMUP_CALLS);
        on_each_gpu([&](int rank) { // so that the check sees the work of the timed calls
            CUDA(cudaMemset(outputs[rank], 0, size));
            CUDA(cudaDeviceSynchronize());
        });

        auto start = std::chrono::steady_clock::now();
        all_reduce(count, TIMED_CALLS);
        std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

        on_each_gpu([&](int rank) {
            launch(count_wrong, count, outputs[rank], gpus);
            unsigned long long wrong;
            CUDA(cudaMemcpyFromSymbol(&wrong, wrong_elements, sizeof wrong));
            if (wrong) fail(1, "error: %llu of %zu sums are wrong on GPU %d", wrong, count, rank);
        });
        double seconds = elapsed.count() / TIMED_CALLS, algbw = size / seconds / 1e9;
        report("size=%zu time_us=%.1f algbw=%.2f busbw=%.2f", size, seconds * 1e6, algbw,
               algbw * 2 * (gpus - 1) / gpus);
    }

    for (ncclComm_t comm : comms) NCCL(ncclCommDestroy(comm));
    report("check: passed");
}
