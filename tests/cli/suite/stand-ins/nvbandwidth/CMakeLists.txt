cmake_minimum_required(VERSION 3.20)
project(nvbandwidth NONE)

# What enabling the languages would do.
find_program(CMAKE_CUDA_COMPILER NAMES $ENV{CUDACXX} nvcc REQUIRED)
find_program(CMAKE_CXX_COMPILER NAMES $ENV{CXX} c++ g++ clang++ REQUIRED)
set(CMAKE_LIBRARY_ARCHITECTURE ${CMAKE_HOST_SYSTEM_PROCESSOR}-linux-gnu)

# With no GPU in sight, the real project's list begins with one that CUDA 13 has dropped.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 70 80 90)
endif()
list(TRANSFORM CMAKE_CUDA_ARCHITECTURES PREPEND -arch=sm_ OUTPUT_VARIABLE architectures)

find_path(Boost_INCLUDE_DIR boost/program_options.hpp)
find_library(Boost_LIBRARY libboost_program_options.a)
if(NOT Boost_INCLUDE_DIR OR NOT Boost_LIBRARY)
  message(FATAL_ERROR "Could NOT find Boost (missing: program_options)")
endif()

# Outside a repository this gives nothing, and the build goes on.
execute_process(COMMAND git describe --always --tags WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}
  OUTPUT_VARIABLE described OUTPUT_STRIP_TRAILING_WHITESPACE)

add_custom_target(program ALL
  ${CMAKE_CUDA_COMPILER} ${architectures} -DGIT_VERSION=${described} -I${Boost_INCLUDE_DIR}
    ${CMAKE_SOURCE_DIR}/nvbandwidth.sh ${Boost_LIBRARY} -lnvidia-ml -lcuda -o nvbandwidth
  VERBATIM)
