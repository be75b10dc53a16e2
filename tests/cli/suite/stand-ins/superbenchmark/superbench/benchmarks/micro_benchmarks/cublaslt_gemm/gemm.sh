#!/bin/bash
# shellcheck source=/dev/null
. "$SANDBOX/stand-ins/machine/program.sh"
declare -A given
while getopts m:n:k:b:i:w:t: flag; do given[$flag]=$OPTARG; done
if [[ ${STAND_IN_FAULT-} == "${given[m]}" ]]; then
  echo "terminate called after throwing an instance of 'std::logic_error'" >&2
  exit 134
fi
printf '%s\t%s\t%s\t%s\t%s.500000\t%s.000000\n' "${given[m]}" "${given[n]}" "${given[k]}" "${given[b]}" \
  $((given[k] * 100 / ${percent:?})) $((13 * percent))
