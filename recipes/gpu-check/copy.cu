// Bandwidth between pinned host memory and the GPU, one direction at a time.
// A figure is 10^9 bytes per second, the mean of several copies after a warm-up.

#include <fcntl.h>
#include <sched.h>
#include <sys/file.h>
#include <unistd.h>

#include <fstream>
#include <sstream>
#include <string>

#include "common.cuh"

constexpr int COPIES = 20;

// One of the kernel's files about the GPU. It is empty where there is none.
static std::string pci_file(const char *name) {
    cudaDeviceProp gpu = first_gpu();
    char path[128];
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%04x:%02x:%02x.0/%s", gpu.pciDomainID,
             gpu.pciBusID, gpu.pciDeviceID, name);
    std::string line;
    std::getline(std::ifstream(path), line);
    return line;
}

// Memory of the other socket would make half of the GPUs look slow. A job that may not use the nearby
// CPUs stays where it is.
static void move_near_the_gpu() {
    cpu_set_t allowed, near;
    CPU_ZERO(&near);
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return;
    std::istringstream ranges(pci_file("local_cpulist"));
    for (std::string range; std::getline(ranges, range, ',');) {
        int first = 0, last = -1;
        if (sscanf(range.c_str(), "%d-%d", &first, &last) == 1) last = first;
        for (int cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++)
            if (CPU_ISSET(cpu, &allowed)) CPU_SET(cpu, &near);
    }
    if (CPU_COUNT(&near)) sched_setaffinity(0, sizeof near, &near);
}

// What the GPU's lanes carry at the speed that the link has now.
static double link_gbps() {
    double gigatransfers = atof(pci_file("current_link_speed").c_str());
    double coding = gigatransfers < 8 ? 8.0 / 10 : 128.0 / 130;
    return gigatransfers * coding * atof(pci_file("max_link_width").c_str()) / 8;
}

// GPUs behind one PCIe switch share its link to the host. The lock is on /dev, which every process of
// this machine can open and no other machine shares. It lasts until the file is closed.
static int wait_for_turn() {
    int lock = open("/dev", O_RDONLY);
    if (lock < 0 || flock(lock, LOCK_EX)) fail(1, "error: locking /dev: %s", strerror(errno));
    return lock;
}

static double gbps(void *to, const void *from, size_t bytes, cudaMemcpyKind direction) {
    auto copy = [&] { CUDA(cudaMemcpyAsync(to, from, bytes, direction)); };
    seconds_per_call(3, copy); // an idle PCIe link runs at a lower speed
    return bytes / seconds_per_call(COPIES, copy) / 1e9;
}

int main(int argc, char **argv) {
    bool takes_turns = argc == 2 && strcmp(argv[1], "--take-turns") == 0;
    if (argc != 1 + takes_turns) fail(2, "usage: copy [--take-turns]");
    size_t mib = std::min<size_t>(512, usable_bytes() / MIB);
    if (mib < 32) fail(1, "error: too little free GPU memory for a 32 MiB buffer");
    if (mib < 512) fprintf(stderr, "note: buffer cut to %zu MiB to fit the GPU\n", mib);

    move_near_the_gpu();
    size_t bytes = mib * MIB, n = bytes / sizeof(uint64_t);
    uint64_t *sent, *received, *device = device_array<uint64_t>(n);
    CUDA(cudaMallocHost(&sent, bytes));
    CUDA(cudaMallocHost(&received, bytes));
    CUDA(cudaMemset(device, 0, bytes));
    for (size_t i = 0; i < n; i++) sent[i] = scramble(i);
    memset(received, 0, bytes);

    int lock = takes_turns ? wait_for_turn() : -1;
    double to_device = gbps(device, sent, bytes, cudaMemcpyHostToDevice);
    double to_host = gbps(received, device, bytes, cudaMemcpyDeviceToHost);
    double peak = link_gbps();
    if (takes_turns) close(lock);

    for (size_t i = 0; i < n; i++)
        if (received[i] != sent[i]) fail(1, "error: word %zu changed on the round trip", i);
    // Some virtual machines make the link up, and a Grace CPU has a faster path than PCIe.
    if (std::max(to_device, to_host) > peak) peak = NAN;
    report("direction=host_to_device gbps=%.2f peak_gbps=%.2f", to_device, peak);
    report("direction=device_to_host gbps=%.2f peak_gbps=%.2f", to_host, peak);
    report("check: passed");
}
