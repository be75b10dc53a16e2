#!/bin/bash
#include <boost/program_options.hpp>
#include <cuda.h>
#include <nvml.h>
# shellcheck source=/dev/null
. "$SANDBOX/stand-ins/machine/program.sh"
printf 'nvbandwidth Version: v0.8\nBuilt from Git version: %s\n\n' "${GIT_VERSION-}"
mib=512
while getopts :b:i:t: flag; do
  case $flag in
    b) mib=$OPTARG ;;
    i) ;;
    t) test=$OPTARG ;;
    *) echo "ERROR: Invalid Arguments " && exit 1 ;;
  esac
done

# TITLE ROWS FIGURE SUM: each cell is the figure, with its row and column as decimals.
matrix() {
  echo "memcpy CE $1 bandwidth (GB/s)"
  printf '  '
  for ((column = 0; column < STAND_IN_COUNT; column++)); do printf '%10s' "$column"; done
  for ((row = 0; row < $2; row++)); do
    printf '\n%2s' "$row"
    for ((column = 0; column < STAND_IN_COUNT; column++)); do
      [[ $1 == GPU* && $row == "$column" ]] && cell=N/A || cell=$3.$row$column
      printf '%10s' "$cell"
    done
  done
  printf '\n\nSUM %s 1.00\n\n' "$4"
}

# NAME TEXT EXPRESSION
cuda_error() { echo "[$1] $2 in expression $3 in main() : nvbandwidth.cpp:1" >&2 && exit 1; }

((mib >= 512)) || echo "NOTE: You have chosen a buffer size that is smaller than the default buffer size."
printf 'CUDA Runtime Version: 12060\nCUDA Driver Version: 12060\nDriver Version: 560.35.03\n\n%s\n' "$HOSTNAME"
for ((index = 0; index < STAND_IN_COUNT; index++)); do echo "Device $index: $STAND_IN_NAME (00000000:1$index:00)"; done
echo
has_code || cuda_error cudaErrorNoKernelImageForDevice "no kernel image is available" "preloadKernels()"
((mib < STAND_IN_MIB)) || cuda_error CUDA_ERROR_OUT_OF_MEMORY "out of memory" "cuMemAlloc()"

case $test in
  host_to_device_memcpy_??) echo "Running $test." && matrix 'CPU(row) -> GPU(column)' 1 51 "$test" ;;
  device_to_host_memcpy_??) echo "Running $test." && matrix 'CPU(row) <- GPU(column)' 1 52 "$test" ;;
  device_to_device_bidirectional_memcpy_read_??)
    if [[ ${STAND_IN_FAULT-} == no-peers || $STAND_IN_COUNT == 1 ]]; then
      echo "Waived: "
    else
      echo "Running $test."
      for part in Read1:330 Read2:340 Total:670; do
        name=${part%:*}
        matrix "GPU(row) <-> GPU(column) $name" "$STAND_IN_COUNT" "${part#*:}" "${test}_${name,,}"
      done
    fi
    ;;
  *) echo "ERROR: Testcase $test not found!" ;;
esac
[[ ${STAND_IN_FAULT-} != error ]] || echo "Error: the test threw an exception"
echo "NOTE: The reported results may not reflect the full capabilities of the platform."
