#!/bin/bash
# shellcheck source=/dev/null
. "$SANDBOX/stand-ins/machine/program.sh"
lanes=16
[[ ! -f ${gpu_folder:?}/pcie.link.width.current ]] || lanes=$(<"$gpu_folder/pcie.link.width.current")
for direction in host_to_device device_to_host; do
  echo "direction=$direction gbps=$((${percent:?} * lanes / 32)) peak_gbps=${STAND_IN_PEAK-63.02}"
done
echo "check: passed"
