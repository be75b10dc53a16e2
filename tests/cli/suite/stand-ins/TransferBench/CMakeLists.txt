cmake_minimum_required(VERSION 3.16)
project(TransferBench NONE)
set(CMAKE_LIBRARY_ARCHITECTURE ${CMAKE_HOST_SYSTEM_PROCESSOR}-linux-gnu)

# Defines alone set these two: the environment does not.
set(ROCM_PATH /opt/rocm CACHE PATH "")
set(GPU_TARGETS gfx906 gfx908 gfx90a gfx942 gfx1030 gfx1100 CACHE STRING "")

find_package(hip REQUIRED CONFIG PATHS ${ROCM_PATH})
if(NOT CMAKE_CXX_COMPILER MATCHES "hipcc|clang[+][+]")
  message(FATAL_ERROR "The C++ compiler must be hipcc or a Clang that knows HIP")
endif()

find_path(NUMA_INCLUDE_DIR numa.h)
find_library(NUMA_LIBRARY numa)
find_path(HSA_INCLUDE_DIR hsa.h PATHS ${ROCM_PATH}/include/hsa)
find_library(HSA_LIBRARY hsa-runtime64 PATHS ${ROCM_PATH}/lib)
foreach(needed NUMA_INCLUDE_DIR NUMA_LIBRARY HSA_INCLUDE_DIR HSA_LIBRARY)
  if(NOT ${needed})
    message(FATAL_ERROR "${needed} is used in this project, but it is set to NOTFOUND")
  endif()
endforeach()

list(TRANSFORM GPU_TARGETS PREPEND --offload-arch= OUTPUT_VARIABLE architectures)
add_custom_target(program ALL
  ${CMAKE_CXX_COMPILER} ${architectures} -I${NUMA_INCLUDE_DIR} ${CMAKE_SOURCE_DIR}/client.sh
    ${NUMA_LIBRARY} ${HSA_LIBRARY} -o TransferBench
  VERBATIM)
