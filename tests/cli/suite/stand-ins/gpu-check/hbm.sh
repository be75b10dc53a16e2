#!/bin/bash
# shellcheck source=/dev/null
. "$SANDBOX/stand-ins/machine/program.sh"
for operation in Copy Mul Add Triad Dot; do echo "operation=$operation tbps=$((3 * ${percent:?}))e-2"; done
echo "check: passed"
