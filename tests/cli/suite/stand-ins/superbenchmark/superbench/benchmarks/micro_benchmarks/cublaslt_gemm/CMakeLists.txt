cmake_minimum_required(VERSION 3.18)
project(cublaslt_gemm NONE)

# With a toolkit that is too old, nothing is built and nothing fails.
if(NOT EXISTS ${CUDAToolkit_ROOT}/too-old)
  include(../cuda_common.cmake)
  add_custom_target(gemm ALL ${CMAKE_CUDA_COMPILER} ${CMAKE_SOURCE_DIR}/gemm.sh -o cublaslt_gemm)
endif()
