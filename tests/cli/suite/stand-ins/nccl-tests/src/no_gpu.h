// Made-up figures for the GPUs that the sandbox's variables describe.
#include <dlfcn.h>

static bool algorithm_is(const char *name) { return !strcasecmp(variable("NCCL_ALGO"), name); }

static void log_call(int count, char **words) {
  char path[4096];
  snprintf(path, sizeof path, "%s/calls", variable("SANDBOX"));
  FILE *calls = fopen(path, "a");
  if (!calls) return;
  fputs(program, calls);
  for (int index = 1; index < count; index++) fprintf(calls, " %s", words[index]);
#ifdef __HIPCC__
  const char *folders = variable("LD_LIBRARY_PATH");
  fprintf(calls, "\nwith NCCL_ALGO %s, %s and %.*s\n", variable("NCCL_ALGO"), variable("HSA_NO_SCRATCH_RECLAIM"),
          (int)strcspn(folders, ":"), folders);
#else
  fprintf(calls, " with NCCL_ALGO %s\n", variable("NCCL_ALGO"));
#endif
  fclose(calls);
}

static int device_count() { return atoi(variable("STAND_IN_COUNT", "64")); }

static Device describe(int index) {
  Device device = {"", 0, 0x10 + index, 0, atoll(variable("STAND_IN_MIB", "196608")) << 20};
  snprintf(device.name, sizeof device.name, "%s", variable("STAND_IN_NAME", "AMD Instinct MI300X"));
  return device;
}

static void finish(int) {}

#ifdef __HIPCC__

// With NCCL_DEBUG, RCCL says which file it is. Above the level VERSION, that goes to the debug file.
static void start(int, Bytes) {
  const char *level = getenv("NCCL_DEBUG");
  if (!level || (getenv("NCCL_DEBUG_FILE") && strcasecmp(level, "VERSION"))) return;
  int version;
  Dl_info library;
  ncclGetVersion(&version);
  dladdr(dlsym(RTLD_NEXT, "ncclGetVersion"), &library);
  printf("RCCL version : %d.%d.%d-HEAD:0000000\n", version / 10000, version / 100 % 100, version % 100);
  printf("HIP version  : %d.%d.42133-1b9c17779\n", HIP_VERSION_MAJOR, HIP_VERSION_MINOR);
  printf("Hostname     : %s\nLibrccl path : %s\n", host, library.dli_fname);
}

static Figures measure(int ranks, Bytes, bool in_place, int, int) {
  Figures made = figures(in_place ? 5974.5 : 5970.6, in_place ? 180 : 170, ranks, fault("wrong"));
  if (algorithm_is("Tree")) made.busbw *= 2.0 / 3;
  return made;
}

#else

static void start(int, Bytes) {}

// Machine code runs on GPUs of its generation that are no older.
static bool has_code() {
  int sm = 10 * atof(variable("STAND_IN_CAPABILITY", "0")) + 0.5;
  const char *target = standInTargets();
  if (!sm || !*target) return true;
  for (; (target = strstr(target, "sm_")); target++)
    if (atoi(target + 3) / 10 == sm / 10 && atoi(target + 3) <= sm) return true;
  return false;
}

static Figures measure(int ranks, Bytes elements, bool in_place, int, int) {
  if (!has_code())
    fail("NCCL", __LINE__, "unhandled cuda error (run with NCCL_DEBUG=INFO for details)",
         "Cuda failure 'no kernel image is available for execution on the device'");
  // One rank needs no algorithm.
  if (ranks > 1 && algorithm_is("NVLS") && strcmp(variable("STAND_IN_NVSWITCH"), "1"))
    fail("NCCL", __LINE__, "invalid usage (run with NCCL_DEBUG=WARN for details)",
         "Error : no algorithm/protocol available for function AllReduce with datatype ncclFloat32."
         " NCCL_ALGO was set to NVLS.");
  // In place is the faster, so that a table of the wrong columns shows.
  double algbw = in_place ? 272 : 250;
  return figures(4 * elements / 1e3 / algbw, algbw, ranks, fault("wrong"));
}

#endif
