ROCM_PATH ?= /opt/rocm

build/all_reduce_perf: src/all_reduce.sh
	mkdir -p build
	$(ROCM_PATH)/bin/hipcc --offload-arch=$(GPU_TARGETS) -I$(NCCL_HOME)/include -L$(CUSTOM_RCCL_LIB) $< -o $@
