// The mean clock of a GPU over some work, from the cycle counter of one SM.
#pragma once

#include "common.cuh"

struct Moment {
    long long cycles, nanoseconds;
};

// Each SM has its own counter. Of many blocks, those that land on the first SM take the reading.
__global__ void note_moment(Moment *moment) {
    unsigned sm;
    long long nanoseconds;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    if (sm == 0 && threadIdx.x == 0) *moment = {clock64(), nanoseconds};
}

class MeanClock {
  public:
    void start() {
        CUDA(cudaMemsetAsync(moments, 0, 2 * sizeof(Moment)));
        launch(note_moment, threads, moments);
    }

    // NaN if the counter could not be read.
    double mhz_since_start() {
        launch(note_moment, threads, moments + 1);
        Moment at[2];
        CUDA(cudaMemcpy(at, moments, sizeof at, cudaMemcpyDeviceToHost));
        if (!at[0].nanoseconds || at[1].cycles <= at[0].cycles) return NAN;
        return 1e3 * (at[1].cycles - at[0].cycles) / (at[1].nanoseconds - at[0].nanoseconds);
    }

  private:
    Moment *moments = device_array<Moment>(2);
    size_t threads = size_t(16) * BLOCK * attribute(cudaDevAttrMultiProcessorCount);
};
