include makefiles/version.mk

CUDA_HOME ?= /usr/local/cuda
CUDA_INC ?= $(CUDA_HOME)/include
CUDA_LIB ?= $(CUDA_HOME)/lib64
NVCC ?= $(CUDA_HOME)/bin/nvcc
BUILDDIR ?= build

soname := libnccl.so.$(NCCL_MAJOR)
library := $(soname).$(NCCL_MINOR).$(NCCL_PATCH)

default:
	$(error name the target src.build)

# The host's compiler builds and links the library, and knows CUDA only by CUDA_INC and CUDA_LIB.
src.build:
	which $(NVCC)
	mkdir -p $(addprefix $(BUILDDIR)/,include lib obj)
	python3 -S src/header.py $(NCCL_MAJOR) $(NCCL_MINOR) $(NCCL_PATCH) > $(BUILDDIR)/include/nccl.h
	$(NVCC) $(NVCC_GENCODE) -ccbin $(CXX) -c -fPIC src/device.cu -o $(BUILDDIR)/obj/device.o
	$(CXX) -shared -fPIC -I$(CUDA_INC) -I$(BUILDDIR)/include src/version.cc $(BUILDDIR)/obj/device.o \
		-Wl,-soname,$(soname) -L$(CUDA_LIB) -lcudart_static -o $(BUILDDIR)/lib/$(library)
	$(AR) cr $(BUILDDIR)/lib/libnccl_static.a $(BUILDDIR)/obj/device.o
	ln -sf $(library) $(BUILDDIR)/lib/$(soname)
	ln -sf $(soname) $(BUILDDIR)/lib/libnccl.so
