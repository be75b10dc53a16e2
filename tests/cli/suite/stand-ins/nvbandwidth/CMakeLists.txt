cmake_minimum_required(VERSION 3.20)
project(nvbandwidth NONE)
add_custom_target(program ALL
  ${CMAKE_CUDA_COMPILER} -arch=sm_${CMAKE_CUDA_ARCHITECTURES} ${CMAKE_SOURCE_DIR}/nvbandwidth.sh -o nvbandwidth)
