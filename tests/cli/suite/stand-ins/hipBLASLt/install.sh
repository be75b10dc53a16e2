#!/bin/bash
set -eu
fail() { echo "$*" >&2 && exit 2; }
architecture=all clients=false dependencies=false
while getopts dca: flag; do
  case $flag in
    d) dependencies=true ;;
    c) clients=true ;;
    a) architecture=$OPTARG ;;
    *) fail "Unexpected command line parameter received; aborting" ;;
  esac
done
[[ $architecture =~ ^(all|gfx90a|gfx94[012])$ ]] || fail "Unsupported GPU target: $architecture"
# The image's apt-get notes its calls, and works only for root.
! $dependencies || apt-get install gfortran libmsgpack-dev
grep -q llvm-dev /etc/apt-calls || fail "Could not find a package configuration file provided by LLVM"

rm -rf build/release
mkdir -p build/release/{library,Tensile/library}
cp compiled/libhipblaslt.so.0.10 build/release/library/
ln -s libhipblaslt.so.0.10 build/release/library/libhipblaslt.so.0
ln -s libhipblaslt.so.0 build/release/library/libhipblaslt.so
touch "build/release/Tensile/library/Kernels_${architecture/all/gfx942}.co"
# The real library has its commit compiled in.
[[ ! -f .git/HEAD ]] || cut -c 1-8 .git/HEAD >build/release/library/revision

if $clients; then
  $dependencies || fail "Could NOT find cblas"
  mkdir -p build/release/clients/staging
  cp compiled/hipblaslt-bench build/release/clients/staging/
  [[ ! -f checks ]] || cp checks build/release/clients/staging/
fi
