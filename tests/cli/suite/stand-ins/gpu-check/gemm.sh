#!/bin/bash
# shellcheck source=/dev/null
. "$SANDBOX/stand-ins/machine/program.sh"
[[ ! -e ${gpu_folder:?}/wrong ]] || echo "wrong: D[0,0] is 3, expected 2 within 0"
echo "dtype=$1 m=$2 n=$3 k=$4 time_us=$((80000 / ${percent:?})) tflops=$((13 * percent)) clock_mhz=1321 peak_tflops=${STAND_IN_PEAK-1428.7}"
[[ ! -e $gpu_folder/wrong ]] || exit 3
echo "check: passed"
