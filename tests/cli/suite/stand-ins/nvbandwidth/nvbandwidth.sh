#!/bin/bash
# shellcheck source=/dev/null
. "$SANDBOX/stand-ins/machine/program.sh"
while getopts b:i:t: flag; do [[ $flag != t ]] || test=$OPTARG; done

# TITLE ROWS FIGURE SUM: each cell is the figure, with its row and column as decimals.
matrix() {
  echo "memcpy CE $1 bandwidth (GB/s)"
  printf '  '
  for ((column = 0; column < STAND_IN_COUNT; column++)); do printf '%10s' "$column"; done
  for ((row = 0; row < $2; row++)); do
    printf '\n%2s' "$row"
    for ((column = 0; column < STAND_IN_COUNT; column++)); do
      [[ $1 == GPU* && $row == "$column" ]] && cell=N/A || cell=$3.$row$column
      printf '%10s' "$cell"
    done
  done
  printf '\n\nSUM %s 1.00\n\n' "$4"
}

printf 'nvbandwidth Version: v0.8\n\nDevice 0: %s (00000000:10:00)\n\n' "$STAND_IN_NAME"
case $test in
  host_to_device_memcpy_??) echo "Running $test." && matrix 'CPU(row) -> GPU(column)' 1 51 "$test" ;;
  device_to_host_memcpy_??) echo "Running $test." && matrix 'CPU(row) <- GPU(column)' 1 52 "$test" ;;
  device_to_device_bidirectional_memcpy_read_??)
    [[ ${STAND_IN_FAULT-} != no-peers ]] || { echo "Waived:" && exit; }
    echo "Running $test."
    for part in Read1:330 Read2:340 Total:670; do
      name=${part%:*}
      matrix "GPU(row) <-> GPU(column) $name" "$STAND_IN_COUNT" "${part#*:}" "${test}_${name,,}"
    done
    ;;
  *) echo "ERROR: Testcase $test not found!" ;;
esac
