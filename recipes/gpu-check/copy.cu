// Bandwidth between pinned host memory and the GPU, one direction at a time.
// A figure is 10^9 bytes per second, the mean of several copies after a warm-up.

#include "common.cuh"

constexpr int COPIES = 20;

static double gbps(void *to, const void *from, size_t bytes, cudaMemcpyKind direction) {
    auto copy = [&] { CUDA(cudaMemcpyAsync(to, from, bytes, direction)); };
    seconds_per_call(3, copy); // an idle PCIe link runs at a lower speed
    return bytes / seconds_per_call(COPIES, copy) / 1e9;
}

int main(int argc, char **) {
    if (argc > 1) fail(2, "usage: copy");
    size_t mib = std::min<size_t>(512, usable_bytes() / MIB);
    if (mib < 32) fail(1, "error: too little free GPU memory for a 32 MiB buffer");
    if (mib < 512) fprintf(stderr, "note: buffer cut to %zu MiB to fit the GPU\n", mib);

    size_t bytes = mib * MIB, n = bytes / sizeof(uint64_t);
    uint64_t *host, *device = device_array<uint64_t>(n);
    CUDA(cudaMallocHost(&host, bytes));
    CUDA(cudaMemset(device, 0, bytes));
    for (size_t i = 0; i < n; i++) host[i] = scramble(i);

    double to_device = gbps(device, host, bytes, cudaMemcpyHostToDevice);
    memset(host, 0, bytes);
    double to_host = gbps(host, device, bytes, cudaMemcpyDeviceToHost);

    for (size_t i = 0; i < n; i++)
        if (host[i] != scramble(i)) fail(1, "error: word %zu changed on the round trip", i);
    report("direction=host_to_device gbps=%.2f", to_device);
    report("direction=device_to_host gbps=%.2f", to_host);
    report("check: passed");
}
