#!/bin/bash
# shellcheck source=/dev/null
. "$SANDBOX/stand-ins/machine/program.sh"
# A rival leaves the best round as it is.
typical=${percent:?}
[[ ! -f ${gpu_folder:?}/rival ]] || typical=$((percent / 2))
for operation in Copy Mul Add Triad Dot; do
  rate=300
  [[ $operation != Dot ]] || rate=313
  echo "operation=$operation tbps=$((rate * percent))e-4 typical_tbps=$((rate * typical))e-4 peak_tbps=${STAND_IN_PEAK-3.352320}"
done
echo "check: passed"
