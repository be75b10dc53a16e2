// RCCL 2.24, and so ROCm 7, renamed the FP8 types.
#if HIP_VERSION_MAJOR >= 7
#error "use of undeclared identifier 'ncclFp8E4M3'"
#endif
