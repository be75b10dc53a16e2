// The flags and the table of all_reduce_perf. Under a real nvcc it measures, and otherwise it makes its
// figures up. The stand-in for rccl-tests is built from the same files.
#include <cuda_runtime.h>
#ifdef __HIPCC__
#include <rccl/rccl.h>
#else
#include <nccl.h>
#endif
#ifdef MPI_SUPPORT
#define OMPI_SKIP_MPICXX
#include <mpi.h>
#endif
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef long long Bytes;
const Bytes GIB = 1LL << 30;

struct Device {
  char name[256];
  int domain, bus, slot;
  Bytes memory;
};

struct Figures {
  double microseconds, algbw, busbw;
  long long wrong;
};

static char host[256];
static const char *program; // the copies under other names are the other collectives

static bool is_program(const char *name) { return !strcmp(program, name); }

static const char *variable(const char *name, const char *otherwise = "unset") {
  return getenv(name) ? getenv(name) : otherwise;
}

static bool fault(const char *name) { return !strcmp(variable("STAND_IN_FAULT"), name); }

static void fail(const char *library, int line, const char *error, const char *detail) {
  printf("%s: Test %s failure all_reduce.cu:%d '%s%s%s'\n", host, library, line, error, *detail ? " / " : "", detail);
  printf(" .. %s pid %d: Test failure all_reduce.cu:%d\n", host, getpid(), line);
  exit(strcmp(library, "NCCL") ? 2 : 3);
}

static Figures figures(double microseconds, double algbw, int ranks, long long wrong) {
  return {microseconds, algbw, algbw * (is_program("all_reduce_perf") ? 2 : 1) * (ranks - 1) / ranks, wrong};
}

#ifdef __CUDACC__
#include "gpu.h"
#else
#include "no_gpu.h"
#endif

static Bytes parse_size(const char *text, const char *name) {
  const char *units = "KMG";
  char *rest;
  double number = strtod(text, &rest);
  const char *unit = *rest ? strchr(units, toupper(*rest)) : NULL;
  if (rest == text || number < 0 || (*rest && !unit)) {
    fprintf(stderr, "invalid size specified for '%s'\n", name);
    exit(255);
  }
  return number * (unit ? 1LL << 10 * (unit - units + 1) : 1);
}

// A figure loses decimals to fit its column, and then takes an exponent.
static void print_cell(double value, int width) {
  char text[400];
  int decimals = 2;
  while (decimals >= 0 && snprintf(text, sizeof text, "%.*f", decimals, value) > width) decimals--;
  if (decimals < 0) snprintf(text, sizeof text, "%.*e", width - 6, value);
  printf("  %*s", width, text);
}

static void print_header() {
  printf("#\n#%74s%31s          \n", "out-of-place", "in-place");
  const char *format = "# %10s  %12s  %8s  %6s  %6s  %7s  %6s  %6s  %6s  %7s  %6s  %6s  %6s \n";
  printf(format, "size", "count", "type", "redop", "root", "time", "algbw", "busbw", "#wrong", "time", "algbw",
         "busbw", "#wrong");
  printf(format, "(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "", "(us)", "(GB/s)", "(GB/s)", "");
}

// Three buffers must fit beside a reserve.
static Bytes largest_size(Bytes memory) {
  Bytes reserve = (memory + 16 * GIB - 1) / (16 * GIB);
  return (memory - ((reserve < 4 ? reserve : 4) + 1) * GIB) / 3;
}

int main(int count, char **words) {
  setlinebuf(stdout);
  gethostname(host, sizeof host - 1);
  program = basename(words[0]);
  log_call(count, words);

  Bytes first = 32 << 20, last = first, step = 1 << 20;
  int factor = 1, gpus = 1, iterations = 20, warmups = 1, check = 1;
  bool usage = fault("usage");
  for (int flag; !usage && (flag = getopt(count, words, "b:e:i:f:g:n:w:c:")) != -1;) {
    switch (flag) {
      case 'b': first = parse_size(optarg, "minbytes"); break;
      case 'e': last = parse_size(optarg, "maxbytes"); break;
      case 'i': step = parse_size(optarg, "stepBytes"); break;
      case 'f': factor = atoi(optarg); break;
      case 'g': gpus = atoi(optarg); break;
      case 'n': iterations = atoi(optarg); break;
      case 'w': warmups = atoi(optarg); break;
      case 'c': check = atoi(optarg); break;
      default: usage = true;
    }
  }
  if (usage) {
    puts("invalid option '?'\nUSAGE: all_reduce_perf ");
    return 0;
  }
  if (first > last) {
    fprintf(stderr, "invalid sizes for 'minbytes' and 'maxbytes': %lld > %lld\n", first, last);
    return 255;
  }

  int ranks = gpus;
#ifdef MPI_SUPPORT
  int process, processes;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &process);
  MPI_Comm_size(MPI_COMM_WORLD, &processes);
  MPI_Finalize();
  if (process > 0) return 0;
  ranks *= processes;
#endif

#ifndef __HIPCC__
  int version;
  ncclGetVersion(&version);
  printf("# nccl-tests version 2.18.2 nccl-headers=%d nccl-library=%d\n", NCCL_VERSION_CODE, version);
  printf("# Collective test starting: %s\n", program);
#endif
  printf("# nThread 1 nGpus %d minBytes %lld maxBytes %lld step: %lld(%s) warmup iters: %d iters: %d agg iters: 1"
         " validation: %d graph: 0\n#\n# Using devices\n",
         gpus, first, last, factor > 1 ? factor : step, factor > 1 ? "factor" : "bytes", warmups, iterations, check);
  if (gpus > device_count()) {
    fprintf(stderr, "Invalid number of GPUs: %d requested but only %d were found.\n", gpus, device_count());
    return 5;
  }
  Bytes limit = fault("reduced") ? last / 4 * 3 : last;
  for (int rank = 0; rank < ranks; rank++) {
    int index = rank % gpus;
    Device device = describe(index);
    printf("#  Rank %2d Group  0 Pid %6d on %10s device %2d [%04x:%02x:%02x] %s\n", rank, getpid(), host, index,
           device.domain, device.bus, device.slot, device.name);
    if (largest_size(device.memory) < limit) limit = largest_size(device.memory);
  }
  if (limit < last) {
    last = limit;
    if (first > last) first = last;
    printf("#\n# Reducing maxBytes to %lld due to memory limitation\n", last);
  }

  start(ranks, last);
  print_header();
  int failures = 0, measured = 0;
  double total = 0;
  if (fault("short")) last /= 4;
  for (Bytes size = first; size <= last; size = factor > 1 ? size * factor : size + step) {
    Bytes elements = size / 4;
    Figures both[2];
    for (int in_place = 0; in_place < 2; in_place++)
      both[in_place] = measure(ranks, elements, in_place, warmups, iterations);
    // The others give each rank an equal part, and count the elements of one.
    Bytes parts = is_program("all_reduce_perf") ? 1 : ranks;
    printf("%12lld  %12lld  %8s  %6s  %6d", elements / parts * parts * 4, elements / parts, "float",
           strstr(program, "reduce") ? "sum" : "none", -1);
    for (const Figures &one : both) {
      print_cell(one.microseconds, 7);
      print_cell(one.algbw, 6);
      print_cell(one.busbw, 6);
      if (check && !(is_program("alltoall_perf") && &one != both)) printf("  %6g", (double)one.wrong);
      else printf("  %6s", "N/A");
      failures += check && one.wrong;
      total += one.busbw;
      measured++;
    }
    puts("");
  }
  finish(ranks);

  double average = measured ? total / measured : 0, least = atof(variable("NCCL_TESTS_MIN_BW", "0"));
  bool slow = average < 0.9 * least;
#ifdef __HIPCC__
  puts("# Errors with asterisks indicate errors that have exceeded the maximum threshold.");
#endif
  printf("# Out of bounds values : %d %s\n", failures, failures ? "FAILED" : "OK");
  printf("# Avg bus bandwidth    : %g %s\n#\n", average, slow ? "FAILED" : least ? "OK" : "");
#ifndef __HIPCC__
  printf("# Collective test concluded: %s\n#\n", program);
#endif
  return failures || slow;
}
