#!/bin/bash
# The tests' images have no compiler, so this compiles beforehand what install.sh puts in place. Given an
# image's ROOT folder, it installs another hipBLASLt there instead: version 800, at half the speed.
#
# usage: prepare.sh [ROOT]
set -eu
here=$(dirname "$(realpath "$0")")
library() { cc -shared -fPIC "$here/library.c" -Wl,-soname,libhipblaslt.so.0 -ldl "$@"; }

if (($#)); then
  mkdir -p "$1/opt/rocm/lib/hipblaslt/library"
  cd "$1/opt/rocm/lib"
  library -DVERSION=800 -DSPEED=0.5 -o libhipblaslt.so.0
  touch hipblaslt/library/Kernels_gfx942.co
else
  mkdir -p "$here/compiled"
  cd "$here/compiled"
  library -DVERSION=1000 -DSPEED=1 -o libhipblaslt.so.0.10
  # A RUNPATH, which LD_LIBRARY_PATH outranks.
  cc ../bench.c libhipblaslt.so.0.10 -Wl,--enable-new-dtags,-rpath,\$ORIGIN/../../library -o hipblaslt-bench
fi
