/* Passes messages round a ring of MPI ranks, checks what arrives, and prints the rate for each size.
 * Usage: ring RANKS MAX_BYTES */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 10, SMALLEST = 1024, FACTOR = 32 };

static void fail(const char *cause) {
    fprintf(stderr, "ring: %s\n", cause);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    long most = argc == 3 ? atol(argv[2]) : 0;
    if (most < SMALLEST || most > 1L << 30) fail("usage: ring RANKS MAX_BYTES, with 1 KiB to 1 GiB");
    /* A launcher that does not suit this MPI starts copies that each think they are alone. */
    if (ranks != atoi(argv[1])) fail("the ranks have not found one another");

    unsigned char *out = malloc(most), *in = malloc(most);
    if (!out || !in) fail("out of memory");
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    memset(out, rank % 255 + 1, most);
    for (long bytes = SMALLEST; bytes <= most; bytes *= FACTOR) {
        double start = 0;
        /* Round 0 sets up the connections, and is not timed. */
        for (int round = 0; round <= ROUNDS; round++) {
            if (round == 1) {
                memset(in, 0, bytes);
                MPI_Barrier(MPI_COMM_WORLD);
                start = MPI_Wtime();
            }
            MPI_Sendrecv(out, bytes, MPI_BYTE, next, 0, in, bytes, MPI_BYTE, previous, 0,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        double own = MPI_Wtime() - start, slowest;
        for (long at = 0; at < bytes; at++)
            if (in[at] != previous % 255 + 1) fail("a message arrived damaged");
        MPI_Reduce(&own, &slowest, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
        if (rank == 0) printf("bytes=%ld mbps=%.6g\n", bytes, 1e-6 * bytes * ROUNDS / slowest);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("check: passed on %d ranks\n", ranks);
    free(out);
    free(in);
    MPI_Finalize();
    return 0;
}
