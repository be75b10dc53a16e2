#!/bin/bash
# shellcheck source=/dev/null
. "$SANDBOX/stand-ins/machine/program.sh"
number=0 bytes=$((${2%M} << 20))
while read -r line; do
  [[ $line =~ ^1\ ([0-9]+)\ \((..)-\>(..)-\>(..)\)$ ]] || { echo "[ERROR] Parsing error: $line" && exit 1; }
  route="${BASH_REMATCH[2]} -> ${BASH_REMATCH[3]}:${BASH_REMATCH[1]} -> ${BASH_REMATCH[4]}"
  number=$((number + 1))
  cat <<END
Test $number:
  Executor: GPU 00 │  5$number.100 GB/s │   5.254 ms │   $bytes bytes │  5$number.500 GB/s (sum)
     Transfer 0    │  5$number.500 GB/s │   5.212 ms │   $bytes bytes │ $route
   Aggregate (CPU) │  50.000 GB/s │   5.369 ms │   $bytes bytes │ Overhead 0.115 ms
END
done <"$1"
