#!/bin/bash
# shellcheck source=/dev/null
. "$SANDBOX/stand-ins/machine/program.sh"
echo "with NCCL_ALGO ${NCCL_ALGO-unset}, $HSA_NO_SCRATCH_RECLAIM and ${LD_LIBRARY_PATH%%:*}" >>"$SANDBOX/calls"
[[ ${NCCL_ALGO-} == Tree ]] && busbw=210.00 || busbw=315.00
echo "RCCL version : 2.22.3-HEAD:0000000"
for size in 1073741824 8589934592; do
  echo "  $size $((size / 4)) float sum -1 5970.6 170.00 297.50 0 5974.5 180.00 $busbw 0"
done
echo "# Errors with asterisks indicate errors that have exceeded the maximum threshold."
echo "# Out of bounds values : 0 OK"
