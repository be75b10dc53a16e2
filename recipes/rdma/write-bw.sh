#!/bin/bash
# Runs perftest's ib_write_bw on each port in turn, and between two hosts then on all ports at once. It prints
# a row for each. A port over which nothing could be written has a rate of 0, and the others are still measured.
#
# usage: write-bw.sh loopback|serve|SERVER_ADDRESS NIC[:PORT]...
# It takes SECONDS_EACH, FIRST_PORT, QUEUE_PAIRS, GID_INDEX and GPU_BUSES from the environment.
set -euo pipefail
role=$1
shift
nics=("$@")
sysfs=${PIPE_SYSFS-/sys}
devices=$sysfs/class/infiniband
seconds=${SECONDS_EACH:?}
connect_seconds=15
most_seconds=$((seconds + 20))
flags=$([[ -z ${GPU_BUSES-} ]] || ib_write_bw --help 2>&1 || true)

# Where an adapter is among the PCIe devices.
path_of() { realpath -m "$devices/${1%:*}/device"; }

# Sets `gpu` to the nearest GPU under the same PCIe switch as an adapter, and `top` to the folder that has both.
# The way through the CPU is slow by design, so without such a GPU they stay empty.
find_gpu() {
    local place bus
    gpu='' top=''
    [[ $flags == *--use_cuda_bus_id* ]] || return 0
    [[ -d $sysfs/module/nvidia_peermem || $flags == *--use_cuda_dmabuf* ]] || return 0
    place=$(path_of "$1")
    while [[ -r $place/max_link_speed ]]; do
        for bus in $GPU_BUSES; do
            [[ $(realpath -m "$sysfs/bus/pci/devices/$bus") != "$place"/* ]] || { gpu=$bus top=$place && return; }
        done
        place=${place%/*}
    done
}

# Sets `folder` to the kernel's files for a port, and `command` to what both of its sides run.
prepare() {
    local name=${1%:*} number=1 index=0 other
    [[ $1 != *:* ]] || number=${1#*:}
    folder=$devices/$name/ports/$number
    [[ -d $folder ]] || { echo "there is no port $1" >&2 && exit 2; }
    # Ports that are down count too, so that two hosts choose the same TCP port for a rail.
    for other in "$devices"/*/ports/*; do
        [[ $other != "$folder" ]] || break
        index=$((index + 1))
    done
    command=(ib_write_bw -d "$name" -i "$number" -p $((${FIRST_PORT:?} + index)) -q "${QUEUE_PAIRS:?}")
    command+=(-s 8388608 -D "$seconds" -f 0 -F --report_gbits)
    [[ -z ${GID_INDEX-} ]] || command+=(-x "$GID_INDEX")
    find_gpu "$1"
    [[ -z $gpu ]] || command+=("--use_cuda_bus_id=$gpu")
    [[ -z $gpu || -d $sysfs/module/nvidia_peermem ]] || command+=(--use_cuda_dmabuf)
    # The buffers then lie on the NIC's own NUMA node. A job may have none of its CPUs.
    local cpus=$devices/$name/device/local_cpulist
    if [[ -r $cpus ]] && taskset --cpu-list "$(<"$cpus")" true 2>/dev/null; then
        command=(taskset --cpu-list "$(<"$cpus")" "${command[@]}")
    fi
}

# The Gb/s that the PCIe links between a port and its memory leave it, of which headers take a tenth. The ports
# that follow it as arguments are at work too, and it is one of them. It goes by what the links can do, so that
# one that has trained too slowly does not lower what is asked.
bus_rate() {
    local place other sharing
    place=$(path_of "$1")
    shift
    while [[ -r $place/max_link_speed && $place != "$top" ]]; do
        sharing=0
        for other; do [[ $(path_of "$other")/ != "$place"/* ]] || sharing=$((sharing + 1)); done
        echo "$sharing $(cat "$place/max_link_width") $(cat "$place/max_link_speed")"
        place=${place%/*}
    done 2>/dev/null | awk '$2 > 0 && $2 <= 32 && $3 + 0 > 0 && (!least || $2 * $3 / $1 < least) { least = $2 * $3 / $1 }
        END { print int(least * 0.9 * 128 / 130) }'
}

# Fails if a log shows that a port was never opened, which says nothing of the hardware.
check_set_up() {
    local nic=$1 log=$2 advice='Give it /dev/infiniband, and no limit on locked memory'
    grep -qE "Unable to find the Infiniband|Couldn't (get context|allocate MR|init memory)|Failed to init(ialize)? (memory|cuda)" "$log" || return 0
    [[ -z $gpu ]] || advice+=". If GPUDirect is not set up, give --set gpu_memory=false"
    sed 's/^/# /' "$log" >&2
    echo "error: this process cannot use $nic. $advice" >&2
    exit 1
}

# The server tells nobody when it listens, so the client tries until it does. `load` is alone or together.
measure() {
    local nic=$1 server=$2 load=$3 end=$((SECONDS + connect_seconds)) log=client-$1-$3.log rate bus gbitps
    until timeout $most_seconds "${command[@]}" "$server" &>"$log"; do
        if ! grep -q "Couldn't connect to" "$log" || ((SECONDS >= end)); then break; fi
        sleep 0.1
    done
    check_set_up "$nic" "$log"
    sed 's/^/# /' "$log"
    read -r rate _ <"$folder/rate"
    gbitps=$(awk 'found && $1 == 8388608 { print $4; exit } /BW average\[Gb\/sec\]/ { found = 1 }' "$log")
    if [[ $load == together ]]; then
        bus=$(bus_rate "$nic" "${nics[@]}")
    else
        bus=$(bus_rate "$nic" "$nic")
        # A virtual machine can show links that are slower than the real ones, as a higher figure then proves.
        awk "BEGIN { exit (${gbitps:-0} > $bus / 0.9) }" || bus=0
    fi
    if ((bus > 0 && bus < ${rate%.*})); then rate=$bus; fi
    [[ -n $gbitps ]] || echo "no result on $nic: $(tail -n 2 "$log" | tr -s '\n ' ' ')"
    echo "memory of $nic: ${gpu:+GPU }${gpu:-host}"
    echo "$load nic=$nic rate=$rate gbitps=${gbitps:-0}"
}

# The client reports a rail that fails. A server gives up on one that the other host lacks, but only when
# the client would have come even if all other rails hung.
serve() {
    local end=$((SECONDS + (${#nics[@]} + 1) * most_seconds + connect_seconds))
    for _ in "${loads[@]}"; do
        ((SECONDS < end)) || break
        timeout $((end - SECONDS)) "${command[@]}" &>"server-$1.log" || true
        check_set_up "$1" "server-$1.log"
    done
}

# Waits for all that is in `started`, and fails if any of it does.
finish() {
    local pid
    for pid in "${started[@]}"; do wait "$pid"; done
}

loads=(alone) started=()
[[ $role == loopback ]] || (($# == 1)) || loads+=(together)
for nic; do
    prepare "$nic"
    case $role in
    loopback)
        "${command[@]}" &>"server-$nic.log" &
        measure "$nic" 127.0.0.1 alone
        kill $! 2>/dev/null || true
        ;;
    serve)
        serve "$nic" &
        started+=($!)
        ;;
    *) measure "$nic" "$role" alone ;;
    esac
done
if [[ $role != serve && ${loads[*]} == *together ]]; then
    for nic; do
        prepare "$nic"
        measure "$nic" "$role" together >"together-$nic.log" &
        started+=($!)
    done
    finish
    cat together-*.log
else
    finish
fi
