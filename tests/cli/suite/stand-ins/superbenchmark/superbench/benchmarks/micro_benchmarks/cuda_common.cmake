# What enabling the CUDA language would do. It does not look in CUDAToolkit_ROOT.
find_program(CMAKE_CUDA_COMPILER NAMES $ENV{CUDACXX} nvcc)
if(NOT CMAKE_CUDA_COMPILER)
  message(FATAL_ERROR "No CMAKE_CUDA_COMPILER could be found.")
endif()
set(CMAKE_CUDA_FLAGS "$ENV{CUDAFLAGS}" CACHE STRING "")
