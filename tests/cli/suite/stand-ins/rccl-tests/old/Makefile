ROCM_PATH ?= /opt/rocm

# hipify-perl must be on the PATH, and nothing here names a target.
build/all_reduce_perf: src/all_reduce.cu
	mkdir -p build
	cp types.h build/all_reduce.cpp
	hipify-perl -quiet-warnings $< >> build/all_reduce.cpp
	$(ROCM_PATH)/bin/hipcc $(if $(NCCL_HOME),-I$(NCCL_HOME)/include) $(addprefix -L,$(CUSTOM_RCCL_LIB)) \
		$(if $(NCCL_HOME),-L$(NCCL_HOME)/lib) -Isrc build/all_reduce.cpp -lhsa-runtime64 -lrccl -ldl -o $@
