#define NCCL_MAJOR 2
#define NCCL_MINOR 22
#define NCCL_PATCH 3
#define NCCL_VERSION_CODE 22203

#ifdef __cplusplus
extern "C"
#endif
int ncclGetVersion(int *version);
