// libcuda.so.1, after the declarations and error codes of cuda.h. Arguments are checked as the real
// driver would: a kernel must be in its PTX, get as many arguments, and stay inside its buffers.
#include "model.h"
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MIB = 1 << 20, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, NO_CODE = 209, NOT_FOUND = 500 };

static struct gpu {
    char folder[32];
    double clock, percent;
    int is_wrong, has_rival, sinks, rounds;
    u64 taken, peers;
} gpus[64];
static int count;
static __thread int current = -1;
static struct buffer buffers[4096];
static int buffer_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void require(int holds, const char *what) {
    if (!holds) fprintf(stderr, "stand-in driver: %s\n", what), abort();
}

static int read_line(int gpu, const char *name, char line[128]) {
    const char *folders[] = {gpus[gpu].folder, "all"};
    for (int which = 0; which < 2; which++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/gpus/%s/%s", getenv("SANDBOX"), folders[which], name);
        FILE *file = fopen(path, "r");
        if (!file) continue;
        if (!fgets(line, 128, file)) *line = 0;
        line[strcspn(line, "\n")] = 0;
        fclose(file);
        return 1;
    }
    return 0;
}

static double setting_of(int gpu, const char *name, double otherwise) {
    char line[128];
    return read_line(gpu, name, line) ? atof(line) : otherwise;
}

double setting(const char *name, double otherwise) { return setting_of(current, name, otherwise); }

static int sm(void) { return atof(getenv("STAND_IN_CAPABILITY")) * 10 + 0.5; }

// The call is logged, and waits for others, as that of any stand-in program.
static char **words;
__attribute__((constructor)) static void note_words(int argc, char **argv) { words = argv + (argc > 2 ? 2 : 0); }

static int announce(void) {
    char *command[64] = {"bash", "-c", ". \"$SANDBOX/stand-ins/machine/program.sh\""};
    for (int word = 0; words[word] && word < 60; word++) command[3 + word] = words[word];
    int status, child = fork();
    if (!child) execvp("bash", command), _exit(127);
    waitpid(child, &status, 0);
    return status;
}

int cuInit(unsigned flags) {
    if (getenv("STAND_IN_INIT_ERROR")) return atoi(getenv("STAND_IN_INIT_ERROR"));
    require(!flags && !announce(), "it cannot start");
    char *visible = getenv("CUDA_VISIBLE_DEVICES") ? strdup(getenv("CUDA_VISIBLE_DEVICES")) : NULL;
    for (char *id = visible ? strtok(visible, ",") : NULL; id; id = strtok(NULL, ",")) {
        char *last = strrchr(id, '-');
        snprintf(gpus[count++].folder, 32, "%s", last ? last + 1 : id);
    }
    for (; !visible && count < atoi(getenv("STAND_IN_COUNT")); count++) sprintf(gpus[count].folder, "%d", count);
    for (int index = 0; index < count; index++) {
        struct gpu *gpu = gpus + index;
        char line[128];
        gpu->percent = setting_of(index, "percent", strcmp(gpu->folder, variable("STAND_IN_SLOW", "")) ? 100 : 80);
        gpu->is_wrong = read_line(index, "wrong", line);
        gpu->has_rival = read_line(index, "rival", line);
        gpu->sinks = read_line(index, "sinks", line);
    }
    return count ? 0 : NO_DEVICE;
}

int cuDriverGetVersion(int *version) { return *version = atoi(variable("STAND_IN_CUDA", "12060")), 0; }
int cuGetErrorString(int error, const char **text) { return *text = error == 802 ? "system not yet initialized" : "it failed", 0; }
int cuDeviceGetCount(int *found) { return *found = count, 0; }
int cuDeviceGet(int *device, int index) { return *device = index, index < count ? 0 : 101; }
int cuDeviceGetName(char *name, int room, int) { return snprintf(name, room, "%s", getenv("STAND_IN_NAME")), 0; }
int cuDevicePrimaryCtxRetain(struct gpu **context, int device) { return *context = gpus + device, 0; }
int cuCtxSetCurrent(struct gpu *context) { return current = context - gpus, 0; }

int cuDeviceGetAttribute(int *value, int which, int device) {
    switch (which) {
    case 16: return *value = 132, 0;                                       // SMs
    case 33: return *value = 0x10 + atoi(gpus[device].folder), 0;          // PCI bus
    case 36: return *value = getenv("STAND_IN_PEAK") ? 0 : 2619000, 0;     // memory clock
    case 37: return *value = 5120, 0;                                      // bus width
    case 38: return *value = 50 * MIB, 0;                                  // L2
    case 75: return *value = sm() / 10, 0;
    case 76: return *value = sm() % 10, 0;
    case 18: case 34: case 50: case 100: return *value = 0, 0;
    default: return INVALID_VALUE;
    }
}

// Memory

int cuMemGetInfo_v2(size_t *free, size_t *total) {
    *total = (u64)atoi(getenv("STAND_IN_MIB")) * MIB;
    *free = (gpus[current].has_rival ? *total / 1000 * 602 : *total - 520 * MIB) - gpus[current].taken;
    return 0;
}

static u64 add_buffer(u64 bytes, int gpu) {
    pthread_mutex_lock(&lock);
    struct buffer *buffer = buffers + buffer_count++;
    *buffer = (struct buffer){.address = (u64)buffer_count << 44, .bytes = bytes, .gpu = gpu};
    pthread_mutex_unlock(&lock);
    return buffer->address;
}

struct buffer *buffer_at(u64 address, u64 bytes) {
    require(address >> 44 && address >> 44 <= (u64)buffer_count, "an address is in no buffer");
    struct buffer *buffer = buffers + (address >> 44) - 1;
    require(address + bytes <= buffer->address + buffer->bytes, "an access leaves its buffer");
    return buffer;
}

struct buffer *own_buffer(u64 address, u64 bytes) {
    require(buffer_at(address, bytes)->gpu == current, "a buffer is on another GPU");
    return buffer_at(address, bytes);
}

static char *content(u64 address, u64 bytes) {
    struct buffer *buffer = own_buffer(address, bytes);
    return buffer->bytes <= sizeof buffer->small ? (char *)buffer->small + (address - buffer->address) : NULL;
}

int cuMemAlloc_v2(u64 *address, size_t bytes) {
    size_t free, total;
    cuMemGetInfo_v2(&free, &total);
    if (bytes > free) return OUT_OF_MEMORY;
    gpus[current].taken += bytes;
    return *address = add_buffer(bytes, current), 0;
}

int cuMemFree_v2(u64 address) {
    struct buffer *buffer = own_buffer(address, 1);
    gpus[current].taken -= buffer->bytes;
    return buffer->bytes = 0;
}

int cuMemHostAlloc(u64 *address, size_t bytes, unsigned) { return *address = add_buffer(bytes, -1), 0; }

int cuMemsetD8Async(u64 address, unsigned char byte, size_t bytes, void *) {
    if (content(address, bytes)) memset(content(address, bytes), byte, bytes);
    return own_buffer(address, bytes)->state = UNWRITTEN, 0;
}

int cuMemcpyDtoH_v2(void *to, u64 from, size_t bytes) {
    content(from, bytes) ? memcpy(to, content(from, bytes), bytes) : memset(to, 0, bytes);
    return 0;
}

// A word that the host writes into a large buffer spoils it.
int cuMemcpyHtoD_v2(u64 to, const void *from, size_t bytes) {
    if (content(to, bytes)) return memcpy(content(to, bytes), from, bytes), 0;
    return own_buffer(to, bytes)->state = SPOILT, 0;
}

// Time

void spend(double seconds) {
    struct gpu *gpu = gpus + current;
    // A rival leaves every fifth piece of work as it is.
    double share = gpu->has_rival && ++gpu->rounds % 5 ? 0.5 : 1;
    if (gpu->sinks && gpu->clock > 6) share *= 0.8;
    gpu->clock += seconds * 100 / gpu->percent / share;
}

int cuEventCreate(double **event, unsigned) { return *event = malloc(sizeof **event), 0; }
int cuEventRecord(double *event, void *) { return *event = gpus[current].clock, 0; }
int cuEventQuery(double *) { return 0; }
int cuEventSynchronize(double *) { return 0; }
int cuEventElapsedTime(float *ms, double *start, double *end) { return *ms = (*end - *start) * 1e3, 0; }
int cuEventDestroy_v2(double *event) { return free(event), 0; }

// Copies

static int copy(u64 to, u64 from, size_t bytes, double gbps) {
    buffer_at(to, bytes)->state = buffer_at(from, bytes)->state;
    return spend(bytes / gbps / 1e9), 0;
}

static double pcie_gbps(void) { return 50 * setting("pcie.link.width.current", 16) / 16; }
int cuMemcpyDtoHAsync_v2(u64 to, u64 from, size_t bytes, void *) { return copy(to, from, bytes, pcie_gbps()); }
int cuMemcpyHtoDAsync_v2(u64 to, u64 from, size_t bytes, void *) { return copy(to, from, bytes, pcie_gbps()); }

static int has_nvlinks(int gpu) {
    const char *name = getenv("STAND_IN_NAME");
    return setting_of(gpu, "nvlinks", strstr(name, "HBM3") || strstr(name, "SXM")) > 0;
}

int cuDeviceGetP2PAttribute(int *value, int which, int source, int target) {
    if (which == 1) return *value = 0, 0;                                          // the rank
    if (which == 2) return *value = setting_of(source, "peer_access", 1), 0;
    if (which == 3) return *value = has_nvlinks(source) && has_nvlinks(target), 0; // atomics
    return INVALID_VALUE;
}

int cuCtxEnablePeerAccess(struct gpu *peer, unsigned) {
    u64 bit = 1ull << (peer - gpus), before = gpus[current].peers;
    return gpus[current].peers |= bit, before & bit ? 704 : 0;
}

int cuMemcpyPeerAsync(u64 to, struct gpu *target, u64 from, struct gpu *source, size_t bytes, void *) {
    require(buffer_at(to, bytes)->gpu == target - gpus && own_buffer(from, bytes)->gpu == source - gpus,
            "a buffer is in another context");
    char name[64];
    int is_direct = source->peers >> (target - gpus) & 1;
    sprintf(name, "gbps_to_%s", target->folder);
    copy(to, from, bytes, !is_direct ? 20 : setting(name, has_nvlinks(current) ? 390 : 48));
    sprintf(name, "spoils_to_%s", target->folder);
    if (setting(name, 0)) buffer_at(to, bytes)->state = SPOILT;
    return 0;
}

// Kernels

struct kernel {
    char name[64];
    int gpu, parameters, shared_bytes;
};

int cuModuleLoadData(char **module, const char *ptx) {
    if (atoi(strstr(ptx, ".target sm_") + 11) > sm()) return NO_CODE;
    return *module = strdup(ptx), 0;
}

int cuModuleGetFunction(struct kernel **function, char *ptx, const char *name) {
    char heading[128];
    sprintf(heading, ".entry %s(", name);
    char *start = strstr(ptx, heading);
    if (!start) return NOT_FOUND;
    struct kernel *kernel = *function = calloc(1, sizeof *kernel);
    *kernel = (struct kernel){.gpu = current, .shared_bytes = 48 << 10};
    strcpy(kernel->name, name);
    for (char *at = start; (at = strstr(at + 1, ".param .u64")) && at < strchr(start, ')');) kernel->parameters++;
    return 0;
}

int cuFuncSetAttribute(struct kernel *kernel, int which, int bytes) {
    if (which != 8 || bytes > (sm() < 80 ? 64 : 99) << 10) return INVALID_VALUE;
    return kernel->shared_bytes = bytes, 0;
}

void computed(struct buffer *output, struct buffer *input) {
    output->state = gpus[current].is_wrong || (input && input->state != RIGHT) ? SPOILT : RIGHT;
}

int cuLaunchKernel(struct kernel *kernel, unsigned blocks, unsigned, unsigned, unsigned block, unsigned,
                   unsigned, unsigned shared_bytes, void *, u64 **arguments, void *) {
    require(kernel->gpu == current, "a kernel is of another GPU");
    if (!blocks || (int)shared_bytes > kernel->shared_bytes) return INVALID_VALUE;
    u64 threads = (u64)blocks * block, at[16];
    for (int index = 0; index < kernel->parameters; index++) at[index] = *arguments[index];
#define IS(start) !strncmp(kernel->name, start, strlen(start))

    if (IS("check_")) {
        // The bytes that the kernel reads of its first buffer.
        u64 bytes = IS("check_pattern") || IS("check_and_erase") ? 16 * threads
                    : IS("check_array")                          ? 8 * threads
                    : IS("check_sums") || IS("check_shares")     ? 4 * at[2] : 8;
        struct buffer *checked = own_buffer(at[1], bytes);
        own_buffer(at[0], 8)->small[0] += checked->state == SPOILT ? 1 : checked->state == UNWRITTEN ? threads : 0;
        if (IS("check_and_erase")) checked->state = UNWRITTEN;
    } else if (IS("stream_")) {
        u64 bytes = threads * (IS("stream_dot") ? 256 : 16);
        own_buffer(at[2], bytes);
        computed(own_buffer(at[0], IS("stream_dot") ? 8 : bytes), own_buffer(at[1], bytes));
        spend(bytes * (IS("stream_add") || IS("stream_triad") ? 3 : 2) / (IS("stream_dot") ? 3.13e12 : 3e12));
    } else if (IS("multiply_on_tensor_cores")) {
        u64 elements = threads * 128;
        computed(own_buffer(at[0], 4 * elements), own_buffer(at[1], 2 * at[3] * at[4]));
        spend(2.0 * elements * at[4] / 450e12);
    } else if (IS("note_moment")) {
        u64 *moment = (u64 *)content(at[0], 16);
        moment[0] = 1 + gpus[current].clock * 1321e6;
        moment[1] = getenv("STAND_IN_PEAK") ? 0 : 1 + gpus[current].clock * 1e9;
    } else {
        u64 bytes = IS("write_pattern") ? 16 * threads : IS("fill_arrays") ? 8 * threads
                    : IS("fill_matrix") ? at[1] : IS("fill_for_rank") ? 4 * at[1] : 4 * threads;
        own_buffer(at[0], bytes)->state = RIGHT;
    }
    return 0;
}
