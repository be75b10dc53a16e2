ROCM_PATH ?= /opt/rocm
HIPCC ?= $(ROCM_PATH)/bin/amdclang++
GPU_TARGETS ?= gfx906 gfx908 gfx90a gfx942 gfx1030 gfx1100

build/all_reduce_perf: src/all_reduce.cu
	mkdir -p build
	$(ROCM_PATH)/bin/hipify-perl -quiet-warnings $< > build/all_reduce.cpp
	$(HIPCC) $(addprefix --offload-arch=,$(GPU_TARGETS)) \
		$(if $(NCCL_HOME),-I$(NCCL_HOME)/include) $(addprefix -L,$(CUSTOM_RCCL_LIB)) \
		$(if $(NCCL_HOME),-L$(NCCL_HOME)/lib) -Isrc build/all_reduce.cpp -lhsa-runtime64 -lrccl -ldl -o $@
