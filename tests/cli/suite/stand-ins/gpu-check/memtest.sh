#!/bin/bash
# shellcheck source=/dev/null
. "$SANDBOX/stand-ins/machine/program.sh"
[[ ${2-} == --flip-a-bit ]] && wrong=1 || wrong=0
[[ -f ${gpu_folder:?}/rival ]] && tested=60 || tested=99
echo "tested_mib=$((STAND_IN_MIB * tested / 100)) tested_percent=$tested passes=$((10 * $1)) wrong=$wrong"
exit $((3 * wrong))
