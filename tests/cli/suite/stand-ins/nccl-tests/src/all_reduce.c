#ifdef MPI_SUPPORT
#include <mpi.h>
#endif
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static long long bytes(const char *text) {
  char *unit;
  long long number = strtoll(text, &unit, 10);
  return *unit ? number << 10 * (strchr("KMG", *unit) - "KMG" + 1) : number;
}

static const char *variable(const char *name) { return getenv(name) ? getenv(name) : "unset"; }

int main(int count, char **words) {
  char path[4096];
  snprintf(path, sizeof path, "%s/calls", getenv("SANDBOX"));
  FILE *calls = fopen(path, "a");
  fprintf(calls, "all_reduce_perf");
  for (int index = 1; index < count; index++) fprintf(calls, " %s", words[index]);
  fprintf(calls, " with NCCL_ALGO %s\n", variable("NCCL_ALGO"));
  fclose(calls);

  long long first = 0, last = 0, factor = 2, gpus = 1;
  for (int flag; (flag = getopt(count, words, "b:e:f:g:n:")) != -1;) {
    if (flag == 'b') first = bytes(optarg);
    if (flag == 'e') last = bytes(optarg);
    if (flag == 'f') factor = atoi(optarg);
    if (flag == 'g') gpus = atoi(optarg);
  }
  if (!strcmp(variable("STAND_IN_FAULT"), "usage")) return puts("USAGE: all_reduce_perf") < 0;
#ifdef MPI_SUPPORT
  int rank, ranks;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Finalize();
  if (rank > 0) return 0;
  gpus *= ranks;
#endif

  printf("# nccl-tests version 2.18.2 nccl-headers=22907 nccl-library=%d\n", stand_in_version());
  puts("#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong");
  for (long long size = first; size <= last; size *= factor) {
    printf("%12lld %12lld float sum -1", size, size / 4);
    /* In place is the faster, so that a table of the wrong columns shows. */
    for (int algbw = 250; algbw <= 272; algbw += 22)
      printf(" %8.2f %7.2f %7.2f 0", size / 1e3 / algbw, 1.0 * algbw, algbw * 2.0 * (gpus - 1) / gpus);
    puts("");
  }
  puts("# Out of bounds values : 0 OK");
}
