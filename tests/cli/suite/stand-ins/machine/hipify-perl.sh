#!/bin/bash
exec perl -pe 's/cuda_runtime\.h/hip\/hip_runtime.h/' "${@: -1}"
