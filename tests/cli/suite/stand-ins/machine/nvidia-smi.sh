#!/bin/bash
# Answers queries about the GPUs that the sandbox's variables describe.
set -eu
[[ $1 == --query-gpu=* ]] || exit 0
IFS=, read -ra fields <<<"${1#*=}"
for ((index = 0; index < STAND_IN_COUNT; index++)); do
  line=
  for field in "${fields[@]}"; do
    case $field in
      index) value=$index ;;
      uuid) value=GPU-stand-in-$index ;;
      pci.bus_id) value=00000000:1$index:00.0 ;;
      name) value=$STAND_IN_NAME ;;
      compute_cap) value=$STAND_IN_CAPABILITY ;;
      memory.total) value=$STAND_IN_MIB ;;
      driver_version) value=560.35.03 ;;
      *) value='[N/A]' ;;
    esac
    line+="${line:+, }$value"
  done
  echo "$line"
done
