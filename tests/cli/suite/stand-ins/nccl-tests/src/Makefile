CUDA_HOME ?= /usr/local/cuda

# With no rpath, so that the program starts only where LD_LIBRARY_PATH has the library.
../build/all_reduce_perf: all_reduce.c
	mkdir -p ../build
	$(CUDA_HOME)/bin/nvcc $(NVCC_GENCODE) -I$(NCCL_HOME)/include $< -L$(NCCL_HOME)/lib -lnccl -o $@
