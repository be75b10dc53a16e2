#include "nccl.h"

int stand_in_version(void) { return 22907; }
