"""Prints nccl.h for a major, minor and patch version."""

import sys

major, minor, patch = map(int, sys.argv[1:])
print(f"""#include <cuda_runtime.h>

#define NCCL_MAJOR {major}
#define NCCL_MINOR {minor}
#define NCCL_PATCH {patch}
#define NCCL_VERSION_CODE {major}{minor:02}{patch:02}

extern "C" int ncclGetVersion(int *version);
extern "C" const char *standInTargets();""")
