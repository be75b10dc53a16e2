CUDA_HOME ?= /usr/local/cuda
ifeq ($(MPI),1)
WITH_MPI = -DMPI_SUPPORT -I$(MPI_HOME)/include -L$(MPI_HOME)/lib -lmpi
endif

# With no rpath, so that the program starts only where LD_LIBRARY_PATH has the library.
../build/all_reduce_perf: all_reduce.c
	mkdir -p ../build
	$(CUDA_HOME)/bin/nvcc $(NVCC_GENCODE) -I$(NCCL_HOME)/include $< -L$(NCCL_HOME)/lib -lnccl $(WITH_MPI) -o $@
