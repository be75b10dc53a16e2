// libnccl.so.2, after the declarations of nccl.h. The id names a file, in which the ranks of all
// processes wait for one another. A collective runs at the least $STAND_IN_BUSBW of its ranks.
#include "model.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { FLOAT64 = 8, MAX = 2, SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4 };

typedef struct {
    char path[128];
} id;

struct meeting {
    _Atomic int arrivals;
    double values[1024];
};

struct communicator {
    struct meeting *meeting;
    int rank, ranks, waits;
    double gbps;
};

static void wait_for_all(struct communicator *own) {
    own->meeting->arrivals++;
    for (own->waits++; own->meeting->arrivals < own->waits * own->ranks;) usleep(200);
}

static double largest(struct communicator *own, double value) {
    own->meeting->values[own->rank] = value;
    wait_for_all(own);
    for (int rank = 0; rank < own->ranks; rank++)
        if (own->meeting->values[rank] > value) value = own->meeting->values[rank];
    wait_for_all(own);
    return value;
}

const char *ncclGetErrorString(int) { return "unhandled system error (run with NCCL_DEBUG=INFO for details)"; }
int ncclGetVersion(int *version) { return *version = 22803, 0; }
int ncclCommGetAsyncError(void *, int *state) { return *state = 0; }
int ncclCommDestroy(void *) { return 0; }
int ncclGroupStart(void) { return 0; }
int ncclGroupEnd(void) { return 0; }

int ncclGetUniqueId(id *made) {
    snprintf(made->path, sizeof made->path, "%s/nccl-XXXXXX", getenv("SANDBOX"));
    return ftruncate(mkstemp(made->path), sizeof(struct meeting)) ? SYSTEM_ERROR : 0;
}

int ncclCommInitRank(struct communicator **made, int ranks, id given, int rank) {
    struct meeting *meeting = mmap(0, sizeof *meeting, PROT_READ | PROT_WRITE, MAP_SHARED, open(given.path, O_RDWR), 0);
    if (meeting == MAP_FAILED || setting("nccl_fails", 0)) return SYSTEM_ERROR;
    if (rank >= ranks) return INVALID_ARGUMENT;
    if (!strcmp(variable("NCCL_DEBUG", ""), "INFO"))
        printf("host:%d:%d [0] NCCL INFO Using network %s\n", getpid(), gettid(), variable("STAND_IN_NET", "IB"));
    struct communicator *own = *made = calloc(1, sizeof *own);
    *own = (struct communicator){meeting, rank, ranks, 0, 0};
    own->gbps = -largest(own, -atof(variable("STAND_IN_BUSBW", "390")));
    return 0;
}

static int move(struct communicator *own, u64 from, u64 read, u64 to, u64 written, double over_the_bus) {
    computed(own_buffer(to, written), own_buffer(from, read));
    return spend(1e-9 + over_the_bus * (own->ranks - 1) / own->ranks / own->gbps / 1e9), 0;
}

int ncclAllReduce(u64 from, u64 to, size_t count, int type, int reduction, struct communicator *own, void *) {
    if (type != FLOAT64 || reduction != MAX) return move(own, from, 4 * count, to, 4 * count, 8.0 * count);
    double value;
    memcpy(&value, own_buffer(from, 8)->small, 8);
    value = largest(own, value);
    return memcpy(own_buffer(to, 8)->small, &value, 8), 0;
}

int ncclReduceScatter(u64 from, u64 to, size_t count, int, int, struct communicator *own, void *) {
    return move(own, from, 4 * count * own->ranks, to, 4 * count, 4.0 * count * own->ranks);
}

int ncclAllGather(u64 from, u64 to, size_t count, int, struct communicator *own, void *) {
    return move(own, from, 4 * count, to, 4 * count * own->ranks, 4.0 * count * own->ranks);
}

int ncclSend(u64 from, size_t count, int, int peer, struct communicator *own, void *) {
    own_buffer(from, 4 * count);
    return spend(peer == own->rank ? 1e-9 : 4.0 * count / own->gbps / 1e9), 0;
}

int ncclRecv(u64 to, size_t count, int, int, struct communicator *, void *) {
    return computed(own_buffer(to, 4 * count), NULL), 0;
}
