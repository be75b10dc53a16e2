#!/usr/bin/env python3
"""The flags, the TCP handshake and the table of perftest's ib_write_bw, with made-up figures.

A port reaches 97% of its rate, or the percentage in the file nics/NAME of the simulated node. Where
that file is nics/NAME.cable, it holds only between nodes. With nics/NAME.closed the adapter cannot be
opened. With nics/NAME.hangs its client never ends between nodes. With $STAND_IN_PERFTEST_CUDA
it has the flags of a build for CUDA.
"""

import argparse
import os
import signal
import socket
import sys
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("-d", required=True)
for flag, default in {"i": 1, "p": 18515, "s": 65536, "D": 0, "f": 0, "q": 1, "x": 0}.items():
    parser.add_argument(f"-{flag}", type=int, default=default)
parser.add_argument("-F", action="store_true")
parser.add_argument("--report_gbits", action="store_true")
if "STAND_IN_PERFTEST_CUDA" in os.environ:
    parser.add_argument("--use_cuda_bus_id")
    parser.add_argument("--use_cuda_dmabuf", action="store_true")
parser.add_argument("server", nargs="?")
options = parser.parse_args()

node = Path(os.environ["SANDBOX"])
with open(node / "calls", "a") as calls:
    print("ib_write_bw", *sys.argv[1:], file=calls)
port = node / f"sys/class/infiniband/{options.d}/ports/{options.i}"
if not port.exists() or (node / "nics" / f"{options.d}.closed").exists():
    sys.exit(f"IB device {options.d} not found\n Unable to find the Infiniband/RoCE device")
if "ACTIVE" not in (port / "state").read_text():
    sys.exit(f" Port number {options.i} state is Down\n Couldn't set the link layer")

if options.server:
    try:
        link = socket.create_connection((options.server, options.p))
    except OSError:
        print(f"Couldn't connect to {options.server}:{options.p}", file=sys.stderr)
        sys.exit(
            "Unable to open file descriptor for socket connection Unable to init the socket connection"
        )
else:
    print("* Waiting for client to connect... *")
    link, _ = socket.create_server(("", options.p)).accept()

if options.server not in (None, "127.0.0.1") and (node / "nics" / f"{options.d}.hangs").exists():
    signal.pause()

files = [options.d] + [f"{options.d}.cable"] * (link.getpeername()[0] != "127.0.0.1")
planted = [int(path.read_text()) for name in files if (path := node / "nics" / name).exists()]
own = float((port / "rate").read_text().split()[0]) * min([97, *planted]) / 100
link.sendall(f"{own}\n".encode())
gbps = min(own, float(link.makefile().readline()))
if not gbps:
    sys.exit(" Completion with error at client\n Failed status 12: wr_id 0 syndrom 0x81")

unit, rate = ("Gb/sec", gbps) if options.report_gbits else ("MB/sec", gbps * 119.2)
print(f" #bytes     #iterations    BW peak[{unit}]    BW average[{unit}]   MsgRate[Mpps]")
print(f" {options.s:<7}    {5000:<10}       {0:<7.2f}            {rate:<7.2f}\t\t   0.005824")
