#!/bin/bash
# shellcheck source=/dev/null
. "$SANDBOX/stand-ins/machine/program.sh"
[[ $0 != *omp-stream ]] || echo "with ${OMP_NUM_THREADS-all} threads, ${OMP_PROC_BIND-unbound}" >>"$SANDBOX/calls"
refuse() { echo "$*" >&2 && exit 1; }

size=33554432 times=100
while (($#)); do
  case $1 in
    -s | --arraysize) size=${2-} ;;
    -n | --numtimes) times=${2-} ;;
    --device) ;;
    *) refuse "Unrecognized argument '$1' (try '--help')" ;;
  esac
  shift 2
done
[[ $size =~ ^[1-9][0-9]*$ && $size -lt $((1 << 31)) ]] || refuse "Invalid array size."
((times >= 2)) || refuse "Number of times must be 2 or more"

printf 'BabelStream\nVersion: 5.0\nRunning kernels %s times\nPrecision: double\n' "$times"
if [[ $0 != *omp-stream ]]; then
  ((size % 1024 == 0)) || throw runtime_error "Array size must be a multiple of 1024"
  echo "Using $([[ $0 == *hip-stream ]] && echo HIP || echo CUDA) device ${STAND_IN_NAME-AMD Instinct MI300X}"
  ((3 * 8 * size <= ${STAND_IN_MIB-196608} << 20)) ||
    throw runtime_error "Device does not have enough memory for all 3 buffers"
fi
[[ $0 != *cuda-stream ]] || has_code || refuse "Error: no kernel image is available for execution on the device"
[[ ${STAND_IN_FAULT-} != validation ]] || echo "Validation failed on a[]. Average error 0.1" >&2
# Outside per_gpu, each execution is 1000 MB/s faster than the last.
drift=0
[[ -n ${visible?} ]] || drift=$((1000 * ($(grep -c '^[a-z]*-stream ' "$SANDBOX/calls") - 1)))
cat <<END
Init: 0.131000 s (=6147.376 MBytes/sec)
Read: 0.001000 s (=805306.368 MBytes/sec)
Function    MBytes/sec  Min (sec)   Max         Average
END
for row in Copy:29000 Mul:29100 Add:29700 Triad:29800 Dot:31800; do
  printf '%-12s%-12s0.00719     0.00725     0.00721\n' "${row%:*}" "$((${row#*:} * ${percent:?} + drift)).000"
done
