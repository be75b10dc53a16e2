#!/bin/bash
# As nvcc or hipcc in SANDBOX/toolkit/bin: compiles C, and installs a script as if it had compiled it.
set -eu
sandbox=$(dirname "$0")/../..
[[ $1 != --version ]] || exec echo "stand-in compiler"
echo "${0##*/} $*" >>"$sandbox/calls"
plain=()
while (($#)); do
  case $1 in
    -o) output=$2 && shift ;;
    *.sh) script=$1 ;;
    *.cu) script=$sandbox/stand-ins/gpu-check/${1%.cu}.sh ;;
    *.c | -[DIL]* | -lnccl | -lmpi | -shared | -fPIC) plain+=("$1") ;;
  esac
  shift
done
if [[ -v script ]]; then install -m 755 "$script" "$output"; else cc "${plain[@]}" -o "$output"; fi
