#!/bin/bash
# shellcheck source=/dev/null
. "$SANDBOX/stand-ins/machine/program.sh"
[[ $0 != *omp-stream ]] || echo "with $OMP_NUM_THREADS threads, $OMP_PROC_BIND" >>"$SANDBOX/calls"
[[ ${STAND_IN_FAULT-} != validation ]] || echo "Validation failed on a[]. Average error 0.1" >&2
# Outside per_gpu, each execution is 1000 MB/s faster than the last.
drift=0
[[ -n ${visible?} ]] || drift=$((1000 * ($(grep -c '^[a-z]*-stream ' "$SANDBOX/calls") - 1)))
cat <<END
BabelStream
Version: 5.0
Running kernels 100 times
Init: 0.131000 s (=6147.376 MBytes/sec)
Read: 0.001000 s (=805306.368 MBytes/sec)
Function    MBytes/sec  Min (sec)   Max         Average
END
for row in Copy:29000 Mul:29100 Add:29700 Triad:29800 Dot:31800; do
  printf '%-12s%-12s0.00719     0.00725     0.00721\n' "${row%:*}" "$((${row#*:} * ${percent:?} + drift)).000"
done
