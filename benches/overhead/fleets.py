"""What a run across many hosts costs."""

import json
import random
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median

from figures import compare, row
from timing import Contender, in_turn, peak_mib, shell

CLUSTER = Path(__file__).resolve().parents[2] / "tests/beds/cluster"
RUN = "bed/enter pipe run r.toml --ssh-config bed/ssh_config --out out --format csv --hosts"
SLEEPER = "[step.r]\nrun = 'sleep 2; echo v=1'\n[step.t]\nfrom = 'r'\nextract = 'v=(?<v>.)'\n"


@contextmanager
def cluster(nodes: int) -> Iterator[None]:
    command = [str(CLUSTER), "bed", "ssh", str(nodes)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as bed:
        if bed.stdout is None or bed.stdout.readline() != b"ready\n":
            sys.exit("the cluster did not start")
        yield


def ssh_hosts(rounds: int) -> None:
    Path("r.toml").write_text(SLEEPER)

    def on(name: str, hosts: int) -> Contender:
        leaves = f"test $(grep -c ',ok$' stdout) = {hosts}"
        return Contender(name, [*RUN.split(), f"node[1-{hosts}]"], "rm -rf out", leaves)

    with cluster(16):
        costs = in_turn(rounds, on("pipe", 16), on("one host", 1))
    compare("a 2 s step on 16 SSH hosts", costs, "one host")


def memory_of_tree_kib(pid: int) -> int:
    """Of a process and its descendants. A page that several share counts once."""
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:
        return 0
    own = sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return own + sum(memory_of_tree_kib(int(child)) for child in " ".join(lists).split())


def large_fleet(_rounds: int) -> None:
    """The first run also copies the program to every host. The last host is the jump host."""
    hosts = 128
    Path("r.toml").write_text(SLEEPER)
    with cluster(hosts + 1):
        jump = f"node{hosts + 1}"
        for way, config in [("directly", ""), ("behind one jump host", f"ProxyJump {jump}")]:
            with Path("bed/ssh_config").open("a") as file:
                file.write(f"Host * !{jump}\n{config}\n")
            shell("rm -rf out")
            start, peak_kib = time.perf_counter(), 0
            with Path("stdout").open("w") as out, Path("stderr").open("w") as err:
                run = subprocess.Popen([*RUN.split(), f"node[1-{hosts}]"], stdout=out, stderr=err)
            while run.poll() is None:
                peak_kib = max(peak_kib, memory_of_tree_kib(run.pid))
                time.sleep(0.5)
            seconds, mib = time.perf_counter() - start, peak_kib / 1024
            finished = Path("stdout").read_text().count(",ok\n")
            row(
                f"a 2 s step on {hosts} SSH hosts, {way}",
                f"pipe {seconds:.0f} s, {mib:.0f} MiB with its ssh processes",
                f"{finished} of {hosts} finished",
            )


SEARCH = """
[step.r]
nodes = "search"
mpi = false
run = 'sleep 2; [[ $HOSTNAME == node23 ]] && echo v=60 || echo v=100'
[step.t]
from = "r"
extract = 'v=(?<v>.+)'
metric.v.unit = "GB/s"
pool = "min"
[step.all]
nodes = "good"
mpi = false
run = "sleep 2"
"""


def search(rounds: int) -> None:
    """A round lasts from its own line to the next, and the last until `pipe` ends."""
    Path("r.toml").write_text(SEARCH)
    own_costs, totals = [], []
    with cluster(64):
        # The first run also copies the program to every host.
        for _ in range(rounds + 1):
            shell("rm -rf out")
            start, command = time.perf_counter(), [*RUN.split(), "node[1-64]"]
            with subprocess.Popen(
                command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
            ) as run:
                lines = (line for line in run.stderr or [] if re.match(rb"r: round|all: ", line))
                starts = [time.perf_counter() for _ in lines]
            totals.append(time.perf_counter() - start)
            own_costs.append([b - a - 2 for a, b in pairwise([*starts, start + totals[-1]])])
            shell('test "$(pipe show out --bad-hosts 2>/dev/null)" = node23')
    each = [f"{median(costs):.2f}" for costs in zip(*own_costs[1:], strict=True)]
    row(
        "a search of 64 SSH hosts, with rounds of 2 s",
        f"pipe's own {', '.join(each)} s in each round; {median(totals[1:]):.1f} s in all",
        "the slow host named, and no other",
    )


def simulate(hosts: int, slow: str) -> None:
    """Makes the record `fleet` from one real host's, with new figures that have 1% of noise."""
    Path("r.toml").write_text(
        "[step.r]\nrun = 'seq -f \"%g 100\" 31'\nrepeat = 5\n"
        "[step.t]\nfrom = 'r'\nextract = '(?<size>\\d+) (?<busbw>\\d+)'\nkeys = ['size']\n"
        "metric.busbw = { unit = 'GB/s', better = 'higher' }\n"
    )
    with cluster(1):
        shell(f"{RUN} node1 &>stderr")
    head = json.loads(Path("out/run.json").read_text())
    node = json.loads(Path("out/hosts/node1/run.json").read_text())
    head["hosts"] = [{**head["hosts"][0], "name": f"n{number}"} for number in range(hosts)]
    chance = random.Random(1)
    for name in (host["name"] for host in head["hosts"]):
        levels = [chance.gauss(100, 1) * (0.9 if name == slow else 1) for _ in range(31)]
        for execution in node["executions"]:
            for level, sample in zip(levels, execution["rows"]["t"], strict=True):
                sample["values"] = [round(level * chance.gauss(1, 0.01), 2)]
        Path("fleet/hosts", name).mkdir(parents=True)
        Path("fleet/hosts", name, "run.json").write_text(json.dumps(node))
    Path("fleet/run.json").write_text(json.dumps(head))


def many_hosts(rounds: int) -> None:
    slow = "n617"
    simulate(1000, slow)
    names_it_alone = f'test "$(pipe show fleet --bad-hosts)" = {slow}'
    leaves = f"{names_it_alone}; test $(wc -l < stdout) = 31001"
    pipe = Contender("pipe", ["pipe", "show", "fleet", "--format=csv"], "", leaves, exit=5)
    seconds, mib = in_turn(rounds, pipe)["pipe"].seconds, peak_mib(pipe)
    row(
        "1,000 hosts of 31 rows, merged and judged",
        f"pipe {seconds * 1000:,.0f} ms, {mib:.0f} MiB",
        "the slow host named, and no other",
    )
