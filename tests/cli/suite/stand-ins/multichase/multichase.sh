#!/bin/bash
# shellcheck source=/dev/null
. "$SANDBOX/stand-ins/machine/program.sh"
refuse() { echo "$*" >&2 && exit 1; }
while getopts :s:m:n: flag; do
  case $flag in
    s) [[ $OPTARG =~ ^[0-9]+[kmgKMG]?$ ]] || refuse "stride must be a positive integer (suffixed with k, m, or g)" ;;
    m) [[ $OPTARG =~ ^[0-9]+[kmgKMG]?$ ]] || refuse "total_memory must be a positive integer (suffixed with k, m or g)" ;;
    n) [[ $OPTARG =~ ^[0-9]+$ ]] || refuse "nr_samples must be a non-negative integer" ;;
    *) refuse "usage: $0 [options]" ;;
  esac
done
if [[ ${STAND_IN_CPU_NODE-} == "${STAND_IN_MEMORY_NODE-}" ]]; then echo "98.125"; else echo " 187.5"; fi
