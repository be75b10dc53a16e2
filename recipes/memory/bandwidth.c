// CPU memory bandwidth of five streaming operations on arrays of doubles.
//
// Build: cc -O2 -pthread bandwidth.c -o bandwidth
//
// A figure is 10^9 bytes per second in the best round but the first. It counts the bytes the
// operation reads and writes, not the extra read most CPUs make of a line before writing it.
// Arrays that are not several times the last-level cache measure that cache instead.

#define _POSIX_C_SOURCE 200809L
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

// Explicit vectors keep the result independent of what a compiler vectorises at -O2.
typedef double pair __attribute__((vector_size(16), may_alias));

enum operation { COPY, MUL, ADD, TRIAD, DOT };
static const char *const NAMES[] = {"Copy", "Mul", "Add", "Triad", "Dot"};
static const int ARRAYS_MOVED[] = {2, 2, 3, 3, 2};
enum { LINE = 8 }; // doubles in a 64-byte cache line

struct worker {
    pthread_t thread;
    size_t begin, end;
    double started, finished, dot;
};

static double *a, *b, *c;
static size_t length;
static long threads, rounds;
static struct worker *workers;
static pthread_barrier_t barrier;

__attribute__((noreturn, format(printf, 2, 3))) static void fail(int status, const char *format,
                                                                 ...) {
    va_list args;
    va_start(args, format);
    flockfile(stderr); // never released: only the first thread to fail reports and exits
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    exit(status);
}

static void require(int error, const char *what) {
    if (error) fail(1, "error: %s: %s", what, strerror(error));
}

static long argument(const char *text, const char *name, long min, long max) {
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < min || value > max)
        fail(2, "error: %s must be a whole number from %ld to %ld, not '%s'", name, min, max, text);
    return value;
}

static double now(void) {
    struct timespec time;
    require(clock_gettime(CLOCK_MONOTONIC, &time) ? errno : 0, "clock_gettime");
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void meet(void) {
    int status = pthread_barrier_wait(&barrier);
    require(status == PTHREAD_BARRIER_SERIAL_THREAD ? 0 : status, "pthread_barrier_wait");
}

// Small whole numbers make every result exact, so the checks need no tolerance.
static int a_at(size_t i) { return 1 + i % 251; }
static int b_at(size_t i) { return 300 + i % 241; }

static int c_at(enum operation op, size_t i) {
    return op == COPY  ? a_at(i)
           : op == MUL ? 3 * b_at(i)
           : op == ADD ? a_at(i) + b_at(i)
                       : a_at(i) + 3 * b_at(i);
}

// The empty asm stops the compiler from replacing Copy with memcpy, whose cache-bypassing stores
// would put it on a different footing from the other operations.
#define EACH_LINE(STEP)                                                                            \
    for (size_t i = 0; i < pairs; i += 4) {                                                        \
        STEP(0), STEP(1), STEP(2), STEP(3);                                                        \
        __asm__ volatile("" ::: "memory");                                                         \
    }
#define COPY_STEP(j) z[i + j] = x[i + j]
#define MUL_STEP(j) z[i + j] = 3.0 * y[i + j]
#define ADD_STEP(j) z[i + j] = x[i + j] + y[i + j]
#define TRIAD_STEP(j) z[i + j] = x[i + j] + 3.0 * y[i + j]
#define DOT_STEP(j) sum##j += x[i + j] * y[i + j]

static double sweep(enum operation op, size_t begin, size_t end) {
    const pair *x = (pair *)(a + begin), *y = (pair *)(b + begin);
    pair *z = (pair *)(c + begin);
    size_t pairs = (end - begin) / 2;
    // With a single running sum, Dot would wait on the adder instead of on memory.
    pair sum0 = {0, 0}, sum1 = sum0, sum2 = sum0, sum3 = sum0;
    switch (op) {
    case COPY: EACH_LINE(COPY_STEP) break;
    case MUL: EACH_LINE(MUL_STEP) break;
    case ADD: EACH_LINE(ADD_STEP) break;
    case TRIAD: EACH_LINE(TRIAD_STEP) break;
    case DOT: EACH_LINE(DOT_STEP) break;
    }
    pair sum = sum0 + sum1 + sum2 + sum3;
    return sum[0] + sum[1];
}

static void expect(enum operation op, char array, size_t i, double got, int expected) {
    if (got != expected)
        fail(1, "error: %s: %c[%zu] is %.17g, expected %d", NAMES[op], array, i, got, expected);
}

// Checks what the operation wrote; after Dot, which comes last, its sum and both inputs.
static void verify(enum operation op, const struct worker *self) {
    if (op != DOT) {
        for (size_t i = self->begin; i < self->end; i++) expect(op, 'c', i, c[i], c_at(op, i));
        return;
    }
    long long dot = 0;
    for (size_t i = self->begin; i < self->end; i++) {
        expect(op, 'a', i, a[i], a_at(i));
        expect(op, 'b', i, b[i], b_at(i));
        dot += a_at(i) * b_at(i);
    }
    if (self->dot != dot) fail(1, "error: Dot gave %.17g, expected %lld", self->dot, dot);
}

// First start to last finish, which stays right when there are more threads than CPUs.
static double round_seconds(void) {
    double first = INFINITY, last = 0;
    for (struct worker *w = workers; w < workers + threads; w++) {
        if (w->started < first) first = w->started;
        if (w->finished > last) last = w->finished;
    }
    if (last <= first) fail(1, "error: the clock is too coarse for arrays this small");
    return last - first;
}

static void *work(void *worker) {
    struct worker *self = worker;
    // The first write to a page places it on the NUMA node of the thread that makes it.
    for (size_t i = self->begin; i < self->end; i++) a[i] = a_at(i), b[i] = b_at(i), c[i] = 0;

    for (enum operation op = COPY; op <= DOT; op++) {
        double best = INFINITY;
        for (long round = 0; round < rounds; round++) {
            meet();
            self->started = now();
            self->dot = sweep(op, self->begin, self->end);
            self->finished = now();
            meet();
            if (self == workers && round > 0 && round_seconds() < best) best = round_seconds();
        }
        verify(op, self);
        meet();
        if (self == workers) {
            double bytes = (double)ARRAYS_MOVED[op] * length * sizeof(double);
            printf("operation=%s gbps=%.3f\n", NAMES[op], bytes / best / 1e9);
            require(fflush(stdout) ? errno : 0, "writing the results");
        }
    }
    return NULL;
}

static double *allocate(size_t bytes) {
    void *memory;
    require(posix_memalign(&memory, 4096, bytes), "allocating an array");
    return memory;
}

int main(int argc, char **argv) {
    if (argc != 4) fail(2, "usage: bandwidth THREADS MIB_PER_ARRAY ROUNDS");
    threads = argument(argv[1], "THREADS", 1, 4096);
    long mib = argument(argv[2], "MIB_PER_ARRAY", 1, 1 << 18); // keeps Dot below 2^53
    rounds = argument(argv[3], "ROUNDS", 2, 1000000);

    // Linux grants an oversized allocation, then swaps or kills the process when it is touched.
    double ram_mib = (double)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / (1 << 20);
    if (ram_mib > 0 && 3.0 * mib > ram_mib)
        fail(1, "error: three arrays of %ld MiB do not fit in %.0f MiB of memory", mib, ram_mib);

    size_t bytes = (size_t)mib << 20;
    length = bytes / sizeof(double);
    a = allocate(bytes), b = allocate(bytes), c = allocate(bytes);
    workers = calloc(threads, sizeof *workers);
    require(workers ? 0 : ENOMEM, "allocating the workers");
    require(pthread_barrier_init(&barrier, NULL, threads), "pthread_barrier_init");
    for (long t = 0; t < threads; t++) {
        workers[t].begin = length / LINE * t / threads * LINE;
        workers[t].end = length / LINE * (t + 1) / threads * LINE;
        require(pthread_create(&workers[t].thread, NULL, work, &workers[t]), "pthread_create");
    }
    for (long t = 0; t < threads; t++)
        require(pthread_join(workers[t].thread, NULL), "pthread_join");

    puts("check: passed");
    require(fflush(stdout) ? errno : 0, "writing the results");
    return 0;
}
