cmake_minimum_required(VERSION 3.16)
project(TransferBench NONE)
add_custom_target(program ALL
  ${CMAKE_CXX_COMPILER} --offload-arch=${GPU_TARGETS} ${CMAKE_SOURCE_DIR}/client.sh -o TransferBench)
