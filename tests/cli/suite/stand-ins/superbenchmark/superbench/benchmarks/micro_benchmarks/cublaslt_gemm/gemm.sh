#!/bin/bash
#include <cublasLt.h>
#include <cuda_fp8.h>
#include <curand_kernel.h>
# shellcheck source=/dev/null
. "$SANDBOX/stand-ins/machine/program.sh"
declare -A given=([m]=16 [n]=16 [k]=16 [b]=0 [t]=fp8e4m3)
while getopts m:n:k:b:i:w:t: flag; do given[$flag]=${OPTARG-}; done
m=${given[m]} n=${given[n]} k=${given[k]} batch=${given[b]} type=${given[t]}
refuse() { echo "cuBLAS call $1() failed at cublaslt_utils.cc:1 '$2'" && exit 1; }

# The bytes of an input and of an output element, and the first GPU that has the type.
case $type in
  fp64) input=8 output=8 least=0 ;;
  fp32) input=4 output=4 least=0 ;;
  fp16) input=2 output=2 least=0 ;;
  bf16) input=2 output=2 least=80 ;;
  int8) input=1 output=1 least=0 ;;
  fp8e4m3 | fp8e5m2) input=1 output=2 least=89 ;;
  fp4e2m1) input=1 output=2 least=100 ;;
  *) throw invalid_argument "Unknown type $type" ;;
esac
[[ ${STAND_IN_FAULT-} != "$m" ]] || throw logic_error "cuBLAS API failed"
# The fp4 branch fills k by n elements of a matrix that has m by n.
[[ $type != fp4e2m1 ]] || ((k <= m)) || throw runtime_error "an illegal memory access was encountered"
((${STAND_IN_CAPABILITY/./} >= least)) || refuse cublasLtMatmulAlgoGetHeuristic "the requested functionality is not supported"
((((m + n) * k * input + 2 * m * n * output) * (batch ? batch : 1) <= STAND_IN_MIB << 20)) ||
  refuse cublasLtMatmul "an unsupported value or parameter was passed to the function"

# No launch is checked. Without code for this GPU the matrices stay empty, and multiply faster.
has_code || percent=$((${percent:?} * 3 / 2))
printf '%s\t%s\t%s\t%s\t%s.500000\t%s.000000\n' "$m" "$n" "$k" "$batch" $((k * 100 / percent)) $((13 * percent))
