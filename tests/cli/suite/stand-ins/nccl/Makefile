CUDA_HOME ?= /usr/local/cuda

default:
	$(error name the target src.build)

src.build:
	mkdir -p build/include build/lib
	cp src/nccl.h build/include/
	$(CUDA_HOME)/bin/nvcc $(NVCC_GENCODE) -shared -fPIC src/version.c -o build/lib/libnccl.so
