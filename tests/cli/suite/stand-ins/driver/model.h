// What the stand-ins for the driver, cuBLASLt and NCCL share. No kernel runs, and large buffers have no
// content. Each only has a state, which kernels and copies pass on, and which the checking kernels count.
// Time is what the work would take at the GPU's made-up speed.
#pragma once
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef unsigned long long u64;

enum state { UNWRITTEN, RIGHT, SPOILT };

struct buffer {
    u64 address, bytes;
    int gpu; // -1 for the host
    enum state state;
    u64 small[4]; // the content, if it is no larger
};

// The buffer that has these bytes. Any other address aborts, as a real GPU would fault.
struct buffer *buffer_at(u64 address, u64 bytes);
// The same, and it must be on the current GPU.
struct buffer *own_buffer(u64 address, u64 bytes);
// The current GPU has computed `output` from `input`, which may be null.
void computed(struct buffer *output, struct buffer *input);
// Moves the current GPU's clock on, by this time at full speed.
void spend(double seconds);
// A number in a file of the current GPU's folder.
double setting(const char *name, double otherwise);

static inline const char *variable(const char *name, const char *otherwise) {
    return getenv(name) ? getenv(name) : otherwise;
}
