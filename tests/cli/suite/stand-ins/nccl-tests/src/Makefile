CUDA_HOME ?= /usr/local/cuda
CUDA_LIB ?= $(CUDA_HOME)/lib64
NVCC ?= $(CUDA_HOME)/bin/nvcc
BUILDDIR ?= ../build

ifeq ($(MPI),1)
with_mpi = -DMPI_SUPPORT -I$(MPI_HOME)/include -L$(MPI_HOME)/lib -L$(MPI_HOME)/lib64 -lmpi
endif

# With no rpath, so that the program starts only where LD_LIBRARY_PATH has the library.
$(BUILDDIR)/all_reduce_perf: all_reduce.cu gpu.h no_gpu.h
	mkdir -p $(@D)
	$(NVCC) $(NVCC_GENCODE) -ccbin $(CXX) -O2 -I$(NCCL_HOME)/include $< -o $@ \
		-L$(CUDA_LIB) -lcudart -L$(NCCL_HOME)/lib -lnccl $(with_mpi)
	for other in all_gather reduce_scatter alltoall; do cp $@ $(@D)/$${other}_perf; done
