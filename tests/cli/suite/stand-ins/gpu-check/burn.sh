#!/bin/bash
# shellcheck source=/dev/null
. "$SANDBOX/stand-ins/machine/program.sh"
[[ ${2-} == --flip-a-bit || -e ${gpu_folder:?}/wrong ]] && wrong=1 || wrong=0
echo "products=651 wrong=$wrong tflops=$((65 * ${percent:?} / 10)) clock_mhz=1425"
exit $((3 * wrong))
