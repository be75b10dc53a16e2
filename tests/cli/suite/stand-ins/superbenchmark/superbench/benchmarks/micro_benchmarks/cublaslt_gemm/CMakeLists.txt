cmake_minimum_required(VERSION 3.18)
project(cublaslt_gemm NONE)
find_program(CMAKE_CXX_COMPILER NAMES $ENV{CXX} c++ g++ clang++ REQUIRED)

# The toolkit is sought before the CUDA language is on, so CMAKE_CUDA_COMPILER does not lead to it.
find_program(toolkit_nvcc nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_PATH
  PATHS /usr/local/cuda PATH_SUFFIXES bin)
execute_process(COMMAND ${toolkit_nvcc} --version OUTPUT_VARIABLE said)

# With no toolkit, or one that is too old, nothing is built and nothing fails.
if(said MATCHES "release ([0-9.]+)" AND CMAKE_MATCH_1 VERSION_GREATER_EQUAL 11.8)
  include(../cuda_common.cmake)
  separate_arguments(flags UNIX_COMMAND "${CMAKE_CUDA_FLAGS}")
  # The target's own list overrides CMAKE_CUDA_ARCHITECTURES.
  foreach(sm 80 86 90)
    list(APPEND flags "--generate-code=arch=compute_${sm},code=[compute_${sm},sm_${sm}]")
  endforeach()
  add_custom_target(gemm ALL
    ${CMAKE_CUDA_COMPILER} ${flags} ${CMAKE_SOURCE_DIR}/gemm.sh -lcublas -lcublasLt -lcudart -o cublaslt_gemm
    VERBATIM)
endif()
