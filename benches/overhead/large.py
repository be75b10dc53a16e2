"""What records of 100,000 rows, and of a thousand hosts with their GPUs, cost to read."""

import json
import random
from pathlib import Path
from typing import Any

from figures import row
from timing import Contender, in_turn, peak_mib, shell

ROWS = 100_000
STAND_INS = Path(__file__).resolve().parents[2] / "tests/cli/suite/stand-ins"


def many_rows(rounds: int) -> None:
    """Two runs of three executions with 2% of noise."""
    # Each execution has the next seed, since a few comparisons in a thousand fail by chance.
    seed = "$(echo >> {{ recipe.dir }}/seeds; wc -l < {{ recipe.dir }}/seeds)"
    program = f"BEGIN {{ srand(seed); for (k = 0; k < {ROWS}; k++) print k, 96.5 + 7 * rand() }}"
    command = f"awk -v seed={seed} '{program}'"
    Path("r.toml").write_text(
        f"[step.r]\nrun = {json.dumps(command)}\nrepeat = 3\n"
        "[step.t]\nfrom = 'r'\nextract = '(?<k>\\d+) (?<v>\\S+)'\nkeys = ['k']\nmetric.v.unit = 'GB/s'\n"
    )
    shell("for run in old new; do pipe run r.toml --out $run --format csv >/dev/null 2>&1; done")
    for arguments, marker in [
        ("compare old new", " 3, 3 "),
        ("compare old new --format json", '"verdict"'),
        ("show new --format json", '"status"'),
    ]:
        leaves = f"test $(grep -c '{marker}' stdout) = {ROWS}"
        pipe = Contender("pipe", ["pipe", *arguments.split()], "", leaves)
        seconds = in_turn(min(rounds, 3), pipe)["pipe"].seconds
        row(f"100,000 rows: {arguments}", f"pipe {seconds:.2f} s, {peak_mib(pipe):.0f} MiB", "")


def scale_figures(node: dict[str, Any], chance: random.Random, slow_gpu: int | None) -> None:
    """Gives each row of a host's record new figures with 1% of noise."""
    for execution in node["executions"]:
        level = 0.5 if execution["variables"]["device"] == slow_gpu else 1
        for rows in execution["rows"].values():
            for sample in rows:
                sample["values"] = [round(100 * level * chance.gauss(1, 0.01), 2)]


def many_gpus(rounds: int) -> None:
    """1,000 copies of the record of a simulated node of 8 GPUs, with its health readings."""
    tables = "".join(
        f"[step.{name}]\nfrom = 'r'\nextract = '(?<size>\\d+) (?<rate>\\d+)'\nkeys = ['size']\n"
        "metric.rate.unit = 'GB/s'\npeers = { over = 'device', within = '10%' }\n"
        for name in ("memory", "gemm", "copy")
    )
    step = "[step.r]\nrun = 'sleep 1.5; seq -f \"%g 100\" 4'\nper_gpu = 'together'\nrepeat = 3\n"
    Path("r.toml").write_text(step + tables)
    Path("stand-ins").symlink_to(STAND_INS)
    shell(
        "export SANDBOX=$PWD PIPE_SYSFS=$PWD/sys PIPE_KMSG=$PWD/kmsg STAND_IN_COUNT=8 "
        "STAND_IN_NAME='NVIDIA H100' STAND_IN_CAPABILITY=9.0 STAND_IN_MIB=81559 PATH=$PWD/bin:$PATH; "
        "bash stand-ins/machine/node.sh 8 8; pipe run r.toml --out node &>stderr"
    )
    node = json.loads(Path("node/run.json").read_text())
    names = [f"n{number}" for number in range(1000)]
    chance = random.Random(1)
    for name in names:
        scale_figures(node, chance, 5 if name == "n617" else None)
        node["facts"]["host.name"] = name
        Path("fleet/hosts", name).mkdir(parents=True)
        Path("fleet/hosts", name, "run.json").write_text(json.dumps(node))
    head = {key: node[key] for key in ("format", "pipe", "name", "started", "ended", "exit")}
    head["recipes"] = [{"name": "r", "copy": "r.toml"}]
    head["hosts"] = [{"name": name, "exit": 0} for name in names]
    Path("fleet/run.json").write_text(json.dumps(head))

    leaves = "test $(grep -o '<i class=\"bad\" title' page.html | wc -l) = 1"
    pipe = Contender("pipe", ["pipe", "report", "fleet", "--out", "page.html"], "", leaves)
    seconds, mib = in_turn(rounds, pipe)["pipe"].seconds, peak_mib(pipe)
    page_mb = Path("page.html").stat().st_size / 1e6
    row(
        "1,000 hosts of 8 GPUs with health, judged and reported",
        f"pipe {seconds:.1f} s, {mib:.0f} MiB, a page of {page_mb:.1f} MB",
        "the slow GPU is red, and no other",
    )
