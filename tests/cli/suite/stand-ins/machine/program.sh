# shellcheck shell=bash
# What each stand-in program does first. `percent` is then its GPU's speed.
set -eu
visible=${CUDA_VISIBLE_DEVICES-${ROCR_VISIBLE_DEVICES-}}
echo "${0##*/}${*:+ $*}${visible:+ on $visible}" >>"$SANDBOX/calls"

# With STAND_IN_AT_ONCE=N, a program goes on only once N have started. Without it, it must be alone.
if [[ ${STAND_IN_AT_ONCE-} == any ]]; then
  true
elif [[ -v STAND_IN_AT_ONCE ]]; then
  echo >>"$SANDBOX/started"
  wanted=$((($(wc -l <"$SANDBOX/started") + STAND_IN_AT_ONCE - 1) / STAND_IN_AT_ONCE * STAND_IN_AT_ONCE))
  until (($(wc -l <"$SANDBOX/started") >= wanted)); do ((SECONDS < 100)) && sleep 0.02 || exit 9; done
else
  mkdir "$SANDBOX/busy"
  trap 'rmdir "$SANDBOX/busy"' EXIT
  sleep 0.02
fi

percent=100
[[ ${visible##*-} != "${STAND_IN_SLOW-none}" ]] || percent=80
gpu_folder=${visible:-0}
gpu_folder=$SANDBOX/gpus/${gpu_folder##*-}
[[ ! -f $gpu_folder/percent ]] || percent=$(<"$gpu_folder/percent")
export percent

# Whether the program has machine code that the NVIDIA GPU runs: that of its generation, and no newer.
# PTX does not count, as with a driver that is older than the toolkit.
has_code() {
  local target sm=${STAND_IN_CAPABILITY/./}
  for target in ${built_for-}; do
    [[ $target =~ ^sm_([0-9]+) ]] || continue
    ((BASH_REMATCH[1] / 10 != sm / 10 || BASH_REMATCH[1] > sm)) || return 0
  done
  return 1
}

# Ends as an uncaught C++ exception of this type and text does.
throw() {
  printf "terminate called after throwing an instance of 'std::%s'\n  what():  %s\n" "$1" "$2" >&2
  exit 134
}
