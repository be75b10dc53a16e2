#!/bin/bash
#include <hip/hip_runtime.h>
#include <numa.h>
# shellcheck source=/dev/null
. "$SANDBOX/stand-ins/machine/program.sh"
refuse() { echo "[ERROR] $*" && exit 1; }

# Only the last character counts as a unit.
bytes=${2%%[!0-9]*}
case $2 in
  *[Kk]) bytes=$((bytes << 10)) ;;
  *[Mm]) bytes=$((bytes << 20)) ;;
  *[Gg]) bytes=$((bytes << 30)) ;;
esac
((bytes % 4 == 0)) || refuse "numBytesPerTransfer ($bytes) must be a multiple of 4"
[[ -f $1 ]] || refuse "Unable to open transfer configuration file: [$1]"

echo "TransferBench v1.67.00"
number=0
while read -r line; do
  [[ $line && $line != '#'* ]] || continue
  [[ $line =~ ^1\ ([0-9]+)\ \((..)-\>(..)-\>(..)\)$ ]] || refuse "Parsing error: $line"
  executor=${BASH_REMATCH[3]}
  route="${BASH_REMATCH[2]} -> $executor:${BASH_REMATCH[1]} -> ${BASH_REMATCH[4]}"
  number=$((number + 1))
  cat <<END
Test $number:
  Executor: GPU 00 │  5$number.100 GB/s │   5.254 ms │   $bytes bytes │  5$number.500 GB/s (sum)
     Transfer 0    │  5$number.500 GB/s │   5.212 ms │   $bytes bytes │ $route
   Aggregate (CPU) │  50.000 GB/s │   5.369 ms │   $bytes bytes │ Overhead 0.115 ms
END
  if [[ $executor == D* && ${HSA_ENABLE_SDMA-} == 0 ]]; then
    echo "[WARN] DMA functionality disabled due to environment variable HSA_ENABLE_SDMA=0." \
      "DMA ${executor#D} copies will fallback to blit (GFX) kernels"
  fi
done <"$1"
