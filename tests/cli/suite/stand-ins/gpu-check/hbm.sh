#!/bin/bash
# shellcheck source=/dev/null
. "$SANDBOX/stand-ins/machine/program.sh"
# A rival leaves the best round as it is.
typical=${percent:?}
[[ ! -f ${gpu_folder:?}/rival ]] || typical=$((percent / 2))
for operation in Copy Mul Add Triad Dot; do
  rate=300
  [[ $operation != Dot ]] || rate=313
  [[ ! -e $gpu_folder/wrong ]] || echo "wrong: $operation left 1 of 536870912 elements wrong"
  echo "operation=$operation tbps=$((rate * percent))e-4 typical_tbps=$((rate * typical))e-4 peak_tbps=${STAND_IN_PEAK-3.352320}"
  [[ ! -e $gpu_folder/wrong ]] || exit 3
done
echo "check: passed"
