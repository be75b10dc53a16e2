#!/bin/bash
# As nvcc, hipcc or amdclang++ in SANDBOX/TOOLKIT/bin, of the release in TOOLKIT/.info/version.
#
# It compiles C++ for the host. A script is installed as if it had been compiled, provided that its
# `#include` lines and the libraries resolve. It then has the variable `built_for`, and one for each
# -DNAME=VALUE.
set -eu
name=${0##*/}
toolkit=$(dirname "$(dirname "$(realpath "$0")")")
sandbox=${toolkit%/*}
[[ $name == nvcc ]] && release=12.8 || release=6.3
[[ ! -f $toolkit/.info/version ]] || release=$(<"$toolkit/.info/version")
IFS=.- read -r major minor _ <<<"$release"
release=$((100 * major + minor))
fail() { echo "$*" >&2 && exit 1; }

if [[ ${1-} == --version ]]; then
  if [[ $name == nvcc ]]; then
    echo "nvcc: NVIDIA (R) Cuda compiler driver"
    echo "Copyright (c) 2005-2025 NVIDIA Corporation"
    echo "Built on Fri_Feb_21_20:23:50_PST_2025"
    echo "Cuda compilation tools, release $major.$minor, V$major.$minor.93"
    echo "Build cuda_$major.$minor.r$major.$minor/compiler.35583870_0"
  else
    [[ $name != hipcc ]] || echo "HIP version: $major.$minor.42133-1b9c17779"
    echo "AMD clang version 18.0.0git (roc-$major.$minor.1 24491)"
    echo "Target: $(uname -m)-unknown-linux-gnu"
    echo "InstalledDir: $toolkit/lib/llvm/bin"
  fi
  exit
fi

if [[ $name == hipcc && $* != *--offload-arch=* && -n ${HCC_AMDGPU_TARGET-} ]]; then
  set -- "--offload-arch=$HCC_AMDGPU_TARGET" "$@"
fi
echo "$name $*" >>"$sandbox/calls"

flags=() sources=() libraries=() targets=() defines=()
while (($#)); do
  case $1 in
    -o) output=$2 && shift ;;
    -ccbin) type -P "$2" >/dev/null || fail "$2: No such file or directory"; shift ;;
    -Xcompiler | -Xlinker | -x | --threads) shift ;;
    -gencode | --generate-code | -arch) set -- "$1" "$1=$2" "${@:3}" ;;
    -gencode=* | --generate-code=*) IFS=',[]"' read -ra codes <<<"${1##*code=}" && targets+=("${codes[@]}") ;;
    -arch=* | --offload-arch=*) IFS=, read -ra codes <<<"${1#*=}," && targets+=("${codes[@]}") ;;
    -D*=*) flags+=("$1") && defines+=("${1#-D}") ;;
    -[DIL]* | -Wl,* | -c | -fPIC) flags+=("$1") ;;
    -l* | *.a | *.so) libraries+=("$1") ;;
    *.sh) script=$1 ;;
    *.cu | *.cpp) sources+=("$1") ;;
  esac
  shift
done

# The first release that knows a target, and the first that no longer does.
known() {
  case $1 in
    '' | native | all | all-major) return ;;
    5[023] | 6[012] | 7[02]) ((release < 1300)) ;;
    75) true ;;
    80) ((release >= 1100)) ;;
    8[67]) ((release >= 1101)) ;;
    89 | 90 | 90a) ((release >= 1108)) ;;
    1[02]0 | 1[02]0a) ((release >= 1208)) ;;
    103 | 121) ((release >= 1209)) ;;
    110) ((release >= 1300)) ;;
    *) false ;;
  esac
}
if [[ $name == nvcc ]]; then
  for target in "${targets[@]}"; do
    [[ $target != *_ ]] && known "${target#*_}" && continue
    fail "nvcc fatal   : Unsupported gpu architecture 'compute_${target#*_}'"
  done
  for folder in "$toolkit"/targets/*; do flags+=("-I$folder/include" "-L$folder/lib" "-L$folder/lib/stubs"); done
else
  ((${#targets[@]})) || fail "$name: error: cannot determine amdgcn architecture; consider passing it via '--offload-arch'"
  for target in "${targets[@]}"; do
    [[ $target == gfx* ]] && [[ $target != gfx950* || $release -ge 605 ]] && continue
    fail "clang++: error: invalid target ID '$target'"
  done
  flags+=(-D__HIPCC__ "-DHIP_VERSION_MAJOR=$major" "-DHIP_VERSION_MINOR=$minor" "-I$toolkit/include" "-L$toolkit/lib")
fi
flags+=("-DBUILT_FOR=\"${targets[*]}\"")

if [[ -v script ]]; then
  { grep '^#include ' "$script" || true; echo 'int main() {}'; } |
    c++ "${flags[@]}" -x c++ - -x none "${libraries[@]}" -o "$output"
else
  exec c++ "${flags[@]}" -x c++ "${sources[@]}" -x none "${libraries[@]}" -o "$output"
fi
{
  head -n 1 "$script"
  for define in "built_for=${targets[*]}" "${defines[@]}"; do printf '%s=%q\n' "${define%%=*}" "${define#*=}"; done
  tail -n +2 "$script"
} >"$output"
chmod 755 "$output"
