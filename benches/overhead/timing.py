"""Runs commands in turn and keeps the median of what each cost."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Contender:
    name: str
    command: list[str]
    before: str = ""
    """A shell command that runs, untimed, before each round."""
    leaves: str = ""
    """A shell command that must succeed afterwards, to show that the work was done."""
    exit: int = 0


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float


def shell(command: str) -> None:
    subprocess.run(["bash", "-euo", "pipefail", "-c", command], check=True)


def cost_of(contender: Contender) -> Cost:
    """One run, with its output in the files `stdout` and `stderr`."""
    shell(f"rm -f stdout stderr; {contender.before or ':'}; sync")
    with open("stdout", "wb") as out, open("stderr", "wb") as err:
        files = [(os.POSIX_SPAWN_DUP2, out.fileno(), 1), (os.POSIX_SPAWN_DUP2, err.fileno(), 2)]
        command, environment = contender.command, dict(os.environ)
        start = time.perf_counter()
        _, status, usage = os.wait4(
            os.posix_spawnp(command[0], command, environment, file_actions=files), 0
        )
        seconds = time.perf_counter() - start
    if os.waitstatus_to_exitcode(status) != contender.exit:
        sys.exit(f"{contender.name} failed:\n{Path('stderr').read_text()[-2000:]}")
    shell(contender.leaves)
    return Cost(seconds, usage.ru_utime + usage.ru_stime)


def in_turn(rounds: int, *contenders: Contender) -> dict[str, Cost]:
    """The median costs over `rounds`, after one round that warms the caches."""
    costs = [[cost_of(each) for each in contenders] for _ in range(rounds + 1)][1:]
    return {
        contender.name: Cost(
            statistics.median(cost.seconds for cost in own),
            statistics.median(cost.cpu_seconds for cost in own),
        )
        for contender, own in zip(contenders, zip(*costs))
    }


def peak_mib(contender: Contender) -> float:
    """The peak resident memory of the largest process. A child of Python would report Python's."""
    Path("peak.c").write_text(
        """#include <stdio.h>
        #include <sys/resource.h>
        #include <sys/wait.h>
        #include <unistd.h>
        int main(int count, char **words) {
            struct rusage usage;
            int status;
            if (count > 1 && fork() == 0) execvp(words[1], words + 1), _exit(127);
            wait4(-1, &status, 0, &usage);
            fprintf(fopen("peak-kib", "w"), "%ld", usage.ru_maxrss);
            return WIFEXITED(status) ? WEXITSTATUS(status) : 128;
        }"""
    )
    shell("cc peak.c -o peak")
    cost_of(
        Contender(
            contender.name, ["./peak", *contender.command], contender.before, "", contender.exit
        )
    )
    return int(Path("peak-kib").read_text()) / 1024
