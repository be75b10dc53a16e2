cmake_minimum_required(VERSION 3.13)
project(BabelStream NONE)

# Every model needs a C++ compiler for the host.
find_program(CMAKE_CXX_COMPILER NAMES $ENV{CXX} c++ g++ clang++)
if(NOT CMAKE_CXX_COMPILER)
  message(FATAL_ERROR "No CMAKE_CXX_COMPILER could be found.")
endif()

set(main ${CMAKE_SOURCE_DIR}/src/main.sh)
if(MODEL STREQUAL "cuda" AND CMAKE_CUDA_COMPILER AND CUDA_ARCH)
  # The real project chooses this old policy, which a later CMake may refuse.
  if(POLICY CMP0104)
    cmake_policy(SET CMP0104 OLD)
  endif()
  set(compile ${CMAKE_CUDA_COMPILER} -arch=${CUDA_ARCH} ${CUDA_EXTRA_FLAGS} ${main} -lcudart_static -o)
elseif(MODEL STREQUAL "hip")
  set(compile ${CMAKE_CXX_COMPILER} ${CXX_EXTRA_FLAGS} ${main} -lamdhip64 -o)
elseif(MODEL STREQUAL "omp")
  set(compile install -m 755 ${main})
else()
  message(FATAL_ERROR "MODEL or one of its required settings is missing")
endif()
add_custom_target(stream ALL ${compile} ${MODEL}-stream VERBATIM)
