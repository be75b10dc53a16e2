#!/bin/bash
# shellcheck source=/dev/null
. "$SANDBOX/stand-ins/machine/program.sh"
printf 'direction=%s gbps=%s\n' host_to_device $((${percent:?} / 2)) device_to_host $((percent / 2))
echo "check: passed"
