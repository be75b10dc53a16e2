#!/usr/bin/env python3
"""A rank of a collective that hangs, with the client port of NCCL 2.29's RAS: its commands and its text.

The ranks know of one another through files in $SANDBOX. The one with $STAND_IN_RANK=stop stops itself, and
the one with $STAND_IN_RANK=behind has launched an operation less. With $STAND_IN_RANK=slow its count rises,
and with $STAND_IN_RANK=cut its answers break off.
"""

import itertools
import os
import signal
import socket
from pathlib import Path

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
meeting = Path(os.environ["SANDBOX"], f"ranks-{os.environ['MASTER_PORT']}")
meeting.mkdir(exist_ok=True)
own = os.environ.get("STAND_IN_RANK", "")
host, port = os.environ["NCCL_RAS_ADDR"].rsplit(":", 1)
listener = socket.create_server((host, int(port)))
(meeting / str(rank)).write_text(own)
if own == "stop":
    os.kill(os.getpid(), signal.SIGSTOP)


def status(asked: int) -> str:
    text = "Communicators... (2.00s)\n=============\n\n"
    text += "Group     Comms     Nodes     Ranks     Ranks     Ranks    Status  Errors\n"
    text += "    #  in group  per comm  per node  per comm  in group\n"
    text += f"{0:5}  {1:8}  {1:8}  {ranks:8}  {ranks:8}  {ranks:8}   RUNNING  MISMATCH\n"
    text += "\nErrors\n======\n\n"
    if own == "cut":
        return text
    warnings = "Warnings\n========\n\n"
    for file in meeting.iterdir():
        where = "-- GPU 1 managed by process 4242 on node 127.0.0.1\n\n"
        if file.read_text() == "stop":
            text += "#0-0 (00000000000000ab) INCOMPLETE\n  Missing communicator data from 1 rank\n"
            text += f"  Rank {file.name} {where}"
        elif file.read_text() in ("behind", "slow"):
            count = 40 + (asked if file.read_text() == "slow" else 0)
            warnings += "#0-0 (00000000000000ab) MISMATCH\n"
            warnings += "  Communicator ranks have different AllReduce operation counts\n"
            warnings += f"  {ranks - 1} ranks have launched up to operation {count + 1}\n"
            warnings += f"  Rank {file.name} has launched up to operation {count} {where}"
    return text + warnings


for asked in itertools.count():
    with listener.accept()[0] as client, client.makefile() as commands:
        for command in commands:
            if command.lower().startswith("timeout "):
                client.sendall(b"OK\n")
            elif command.lower().strip() == "verbose status":
                client.sendall(status(asked).encode())
                break
            else:
                client.sendall(f"ERROR: Unknown command {command}".encode())
