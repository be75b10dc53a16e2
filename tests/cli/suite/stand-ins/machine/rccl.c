#include <rccl/rccl.h>

int ncclGetVersion(int *version) {
  *version = NCCL_VERSION_CODE;
  return 0;
}
