#!/bin/bash
# Answers queries about the GPUs that the sandbox's variables describe. A file gpus/INDEX/FIELD in the
# sandbox gives that GPU another value, gpus/INDEX/mig lists its MIG profiles, and a GPU with the file
# gpus/INDEX/lost is not listed.
set -eu

value_of() {
  if [[ -f $SANDBOX/gpus/$gpu/$1 ]]; then
    value=$(<"$SANDBOX/gpus/$gpu/$1")
    return
  fi
  case $1 in
    index) value=$index ;;
    uuid) value=GPU-stand-in-$gpu ;;
    pci.bus_id) value=00000000:1$gpu:00.0 ;;
    name) value=$STAND_IN_NAME ;;
    compute_cap) value=$STAND_IN_CAPABILITY ;;
    memory.total) value=$STAND_IN_MIB ;;
    driver_version) value=560.35.03 ;;
    *) value='[N/A]' ;;
  esac
}

list() {
  value_of name
  echo "GPU $index: $value (UUID: GPU-stand-in-$gpu)"
  [[ -f $SANDBOX/gpus/$gpu/mig ]] || return 0
  local instance=0 profile
  while read -r profile; do
    printf '  MIG %-11s Device %2d: (UUID: MIG-stand-in-%s-%s)\n' "$profile" "$instance" "$gpu" "$instance"
    instance=$((instance + 1))
  done <"$SANDBOX/gpus/$gpu/mig"
}

query() {
  local line='' field fields
  IFS=, read -ra fields <<<"$1"
  for field in "${fields[@]}"; do
    value_of "$field"
    line+="${line:+, }$value"
  done
  echo "$line"
}

# The indices after a lost GPU shift.
index=0
for ((gpu = 0; gpu < STAND_IN_COUNT; gpu++)); do
  [[ ! -e $SANDBOX/gpus/$gpu/lost ]] || continue
  case $1 in
    -L) list ;;
    --query-gpu=*) query "${1#*=}" ;;
  esac
  index=$((index + 1))
done
exit "${STAND_IN_SMI_EXIT-0}"
