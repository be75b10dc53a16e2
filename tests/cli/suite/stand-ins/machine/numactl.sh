#!/bin/bash
# Tells the program which nodes it was given.
set -eu
[[ $1 == -N && $3 == -m ]]
STAND_IN_CPU_NODE=$2 STAND_IN_MEMORY_NODE=$4 exec "${@:5}"
