#!/bin/bash
# Lays out a vendor's toolkit in FOLDER, which lies directly in the sandbox. Most headers and libraries
# are empty, but builds fail without them. `conda` is CUDA without include and lib64 at its top.
#
# usage: toolkit.sh cuda|conda|rocm [FOLDER]
set -eu
here=$(dirname "$(realpath "$0")")
mkdir -p "${2-toolkit}"/{bin,.info}
cd "${2-toolkit}"

if [[ $1 == rocm ]]; then
  echo 6.3.1-48 >.info/version
  install -m 755 "$here/compiler.sh" bin/hipcc
  install -m 755 "$here/compiler.sh" bin/amdclang++
  install -m 755 "$here/hipify-perl.sh" bin/hipify-perl
  mkdir -p include/{hip,hsa,rccl} lib/cmake/hip
  touch include/{hip/hip_runtime.h,hsa/hsa.h} lib/{libamdhip64.so,libhsa-runtime64.so,cmake/hip/hip-config.cmake}
  cp "$here/rccl.h" include/rccl/
  cc -shared -fPIC -Iinclude "$here/rccl.c" -Wl,-soname,librccl.so.1 -o lib/librccl.so.1.0
  ln -sf librccl.so.1.0 lib/librccl.so.1
  ln -sf librccl.so.1 lib/librccl.so
else
  echo 12.8 >.info/version
  install -m 755 "$here/compiler.sh" bin/nvcc
  target=targets/$(uname -m)-linux
  mkdir -p "$target"/{include,lib/stubs}
  touch "$target"/include/{cuda,cuda_runtime,cuda_fp8,cuda_fp4,cublasLt,curand_kernel,nvml}.h
  touch "$target"/lib/{libcudart.so,libcudart_static.a,libcublas.so,libcublasLt.so,stubs/lib{cuda,nvidia-ml}.so}
  cp "$here/../driver/libcublasLt.so.12" "$target/lib/"
  if [[ $1 == cuda ]]; then
    ln -sfn "$target/include" include
    ln -sfn "$target/lib" lib64
  fi
fi
