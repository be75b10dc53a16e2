# make [-j] [CUDA_HOME=/usr/local/cuda] [ARCH='sm_90 sm_100'] [NCCL_HOME=/opt/nccl] [PROGRAM...]
#
# Only allreduce needs NCCL; without NCCL_HOME it uses the system's. CUDA 13 starts at sm_75, so
# sm_70 needs CUDA 12.

CUDA_HOME ?= /usr/local/cuda
ARCH ?= native
NCCL_HOME ?=

PROGRAMS := hbm gemm copy allreduce burn memtest

# Link and run-time search paths for the library folders that exist under a prefix.
libraries = $(foreach dir,$(abspath $(wildcard $(1)/lib64 $(1)/lib $(1)/targets/*/lib)),-L$(dir) -Xlinker -rpath=$(dir))

targets = $(if $(filter native,$(ARCH)),-arch=native,$(foreach sm,$(ARCH),-gencode=arch=$(subst sm,compute,$(sm)),code=$(sm)))

all: $(PROGRAMS)

gemm burn: EXTRA := -lcublasLt
# NCCL is named by its soname because its Python wheels have no libnccl.so link.
allreduce: EXTRA := $(if $(NCCL_HOME),-I$(NCCL_HOME)/include $(call libraries,$(NCCL_HOME))) -l:libnccl.so.2

$(PROGRAMS): %: %.cu $(wildcard *.cuh) Makefile
	$(CUDA_HOME)/bin/nvcc -O2 -std=c++17 $(targets) -Xcompiler -Wall,-Wextra $< -o $@ \
		$(EXTRA) $(call libraries,$(CUDA_HOME))

clean:
	rm -f $(PROGRAMS)

.PHONY: all clean
.DELETE_ON_ERROR:
