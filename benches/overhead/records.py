"""What it costs to read a large JSON log, and many records."""

import json
import random
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

from figures import compare, row
from timing import Contender, in_turn, peak_mib, shell


def json_log(rounds: int) -> None:
    """One document of 60 MB on one line, with a small object for each row."""
    chance, size = random.Random(1), 0
    items: list[str] = []
    while size < 60_000_000:
        latency = {name: round(chance.uniform(1, 900), 3) for name in ("p50", "p90", "p99")}
        item = {"name": f"case/{len(items)}", "threads": 8, "iterations": chance.randrange(10**6)}
        figures = {"bw": chance.uniform(1, 500), "latency": latency, "time_unit": "us"}
        items.append(json.dumps(item | figures))
        size += len(items[-1]) + 1
    Path("log").write_text(f'{{"results": [{",".join(items)}]}}\n')
    Path("r.toml").write_text(
        "[step.r]\nrun = 'true'\n[step.t]\nfrom = 'r'\nextract.json = '/results'\n"
        "keys = ['name']\nmetric.bw = {}\nmetric.p99.value = 'latency.p99'\n"
    )
    lines = "test $(wc -l < stdout) = "
    command = ["pipe", "extract", "r.toml", "log", "--format=csv"]
    pipe = Contender("pipe", command, "", f"{lines}{len(items) + 1}")
    program = ".results[] | [.name, .bw, .latency.p99] | @csv"
    jq = Contender("jq", ["jq", "-r", program, "log"], "", f"{lines}{len(items)}")
    compare("60 MB JSON log", in_turn(rounds, pipe, jq), "jq")
    mib, peer_mib = peak_mib(pipe), peak_mib(jq)
    times = mib * 2**20 / size
    figures_text = f"pipe {mib:.0f} MiB, jq {peer_mib:.0f} MiB"
    row("the same, memory", figures_text, f"{times:.1f} × its size")


def history(rounds: int) -> None:
    """Copies of one real record, with 2% of noise between them and a step of 8% in one row."""
    Path("r.toml").write_text(
        "[step.r]\nrun = 'seq -f \"%g 100\" 31'\nrepeat = 5\n"
        "[step.t]\nfrom = 'r'\nextract = '(?<size>\\d+) (?<busbw>\\d+)'\nkeys = ['size']\n"
        "metric.busbw.unit = 'GB/s'\n"
    )
    shell("pipe run r.toml --out first &>stderr")
    run = json.loads(Path("first/run.json").read_text())
    chance = random.Random(1)
    for night in range(1000):
        levels = [chance.gauss(100, 2) for _ in range(31)]
        levels[7] *= 0.92 if night >= 600 else 1
        for execution in run["executions"]:
            for level, sample in zip(levels, execution["rows"]["t"], strict=True):
                sample["values"] = [round(level * chance.gauss(1, 0.005), 2)]
        run["started"] = (datetime(2023, 1, 1, tzinfo=UTC) + timedelta(days=night)).isoformat()
        Path(f"results/n{night}").mkdir(parents=True)
        Path(f"results/n{night}/run.json").write_text(json.dumps(run))
    shutil.rmtree("first")
    command = ["sh", "-c", "pipe history; test $? = 3"]
    leaves = "test \"$(grep -o '^Step at [^ ]*' stdout)\" = 'Step at n600'"
    seconds = in_turn(rounds, Contender("pipe", command, "", leaves))["pipe"].seconds
    row(
        "history of 1,000 records of 31 rows",
        f"pipe {seconds * 1000:,.0f} ms",
        "the step found, and no other",
    )


def reports(rounds: int) -> None:
    """Ten times the input should take ten times as long."""

    def seconds(records: list[str]) -> float:
        command = ["pipe", "report", *records, "-o", "page.html"]
        return in_turn(rounds, Contender("pipe", command, "", "test -s page.html"))["pipe"].seconds

    def of_tables(tables: int) -> float:
        steps = (f"step.t{n} = {{ from = 'r', extract = 'v=(?<v>.+)' }}\n" for n in range(tables))
        Path("r.toml").write_text("step.r.run = 'echo v=1'\n" + "".join(steps))
        shell(f"pipe run r.toml --out with{tables} &>stderr")
        return seconds([f"with{tables}"])

    def of_runs(runs: int) -> float:
        run = json.loads(Path("with1/run.json").read_text())
        for night in range(runs):
            run["started"] = (datetime(2015, 1, 1, tzinfo=UTC) + timedelta(days=night)).isoformat()
            Path(f"n{night}").mkdir(exist_ok=True)
            Path(f"n{night}/run.json").write_text(json.dumps(run))
        return seconds([f"n{night}" for night in range(runs)])

    of_tables(1)
    for what, time_of, few in [("tables", of_tables, 200), ("runs", of_runs, 300)]:
        short, long = time_of(few), time_of(10 * few)
        work = f"a report of {few} and {10 * few:,} {what}"
        row(work, f"pipe {short * 1000:,.0f} and {long * 1000:,.0f} ms", f"{long / short:.1f} ×")
