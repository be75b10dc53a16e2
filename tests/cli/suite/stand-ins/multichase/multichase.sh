#!/bin/bash
# shellcheck source=/dev/null
. "$SANDBOX/stand-ins/machine/program.sh"
if [[ ${STAND_IN_CPU_NODE-} == "${STAND_IN_MEMORY_NODE-}" ]]; then echo "98.125"; else echo " 187.5"; fi
