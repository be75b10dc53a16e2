"""Prints pipe's own cost beside that of its peers, as the rows of a Markdown table."""

import argparse
import os
import pty
import random
import statistics
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from builds import looking, many_inputs, small_files, suite
from figures import compare, row
from fleets import large_fleet, many_hosts, search, ssh_hosts
from large import many_gpus, many_rows
from records import history, json_log, reports
from sources import many_files, worktree
from timing import Contender, in_turn, peak_mib, shell


def recipe(name: str, count: int) -> None:
    steps = (f'[step.s{n}]\nbuild = "touch out{n}"\noutputs = ["out{n}"]\n' for n in range(count))
    Path(name).write_text("".join(steps))


def builders(count: int, is_cold: bool) -> list[Contender]:
    """pipe, ninja and make, each with `count` steps that touch one file."""
    numbers = range(count)
    recipe("r.toml", count)
    edges = "".join(f"build n/out{n}: touch\n" for n in numbers)
    Path("build.ninja").write_text(f"rule touch\n  command = touch $out\n{edges}")
    goals = " ".join(f"m/out{n}" for n in numbers)
    Path("Makefile").write_text(f"all: {goals}\nm/%:\n\ttouch $@\n")

    def builder(name: str, command: str, folder: str) -> Contender:
        clean = f"rm -rf {folder} .ninja_log; mkdir {folder}" if is_cold else f"mkdir -p {folder}"
        leaves = f"test $(find {folder} -name 'out*' | wc -l) = {count}"
        return Contender(name, command.split(), f"rm -rf results; {clean}", leaves)

    return [
        builder("pipe", "pipe run r.toml -j2", "store"),
        builder("ninja", "ninja -j2", "n"),
        builder("make", "make -r -j2", "m"),
    ]


def cold(rounds: int) -> None:
    compare("1,000 builds, cold", in_turn(rounds, *builders(1000, True)), "ninja")


def cached(rounds: int) -> None:
    contenders = builders(1000, False)
    compare("1,000 builds, cached", in_turn(rounds, *contenders), "ninja")
    Path("r.toml").write_text(
        "[step.s]\nsweep.n = { start = 0, end = 999 }\n"
        'build = "touch out{{ n }}"\noutputs = ["out{{ n }}"]\n'
    )
    shell("rm -rf store")
    compare("1,000 builds, cached, as one sweep", in_turn(rounds, *contenders), "ninja")


def one_step(rounds: int) -> None:
    pipe, *peers = builders(1, True)
    compare("one build, new store", in_turn(rounds * 10, pipe, *peers), "ninja")
    # A store that has been used knows the hashes of the programs that builds run.
    used = Contender("pipe", pipe.command, "rm -rf results store/*/trees/*", pipe.leaves)
    compare("one build", in_turn(rounds * 10, used, *peers), "ninja")
    Path("r.toml").write_text('[step.s]\nrun = "touch out"\n')
    run = Contender("pipe", pipe.command, "rm -rf results", "test -e results/*/work/*/out")
    compare("one measurement", in_turn(rounds * 10, run, *peers), "ninja")


def executions(rounds: int) -> None:
    Path("r.toml").write_text(
        "step.r = { run = ['true'], repeat = 1000 }\n"
        "step.t = { from = 'r', extract.usage = true }\n"
    )
    command = ["pipe", "run", "r.toml", "--format=csv"]
    pipe = Contender("pipe", command, "rm -rf results", "grep -q ,1000,ok stdout")
    command = ["hyperfine", "-N", "-r1000", "true"]
    peer = Contender("hyperfine", command, "", "grep -q '1000 runs' stdout")
    compare("1,000 executions of `true`", in_turn(rounds, pipe, peer), "hyperfine")


def runners(rounds: int) -> None:
    count = 50
    Path("Snakefile").write_text(
        f'rule all:\n  input: expand("s/out{{n}}", n=range({count}))\n'
        'rule touch:\n  output: "s/out{n}"\n  shell: "touch {output}"\n'
    )
    Path("check.py").write_text(
        "import reframe\n@reframe.simple_test\nclass Touch(reframe.RunOnlyRegressionTest):\n"
        f"  n = parameter(range({count}))\n  valid_systems = valid_prog_environs = ['*']\n"
        "  executable = 'touch out'\n"
        "  @sanity_function\n  def made(self): return reframe.utility.sanity.path_exists('out')\n"
    )
    made = f"test $(find {{}} -name 'out*' -type f | wc -l) = {count}"
    reframe = "reframe -c check.py -r --prefix rf --keep-stage-files --report-file rf/report.json"
    others = [
        Contender("Snakemake", ["snakemake", "-c2"], "rm -rf s .snakemake", made.format("s")),
        Contender("ReFrame", reframe.split(), "rm -rf rf", made.format("rf")),
    ]
    costs = in_turn(min(rounds, 3), *builders(count, True)[:2], *others)
    compare(f"{count} builds, cold", costs, "ninja")


def extraction(work: str, rounds: int, one_in: int, middle: str = r"\s+\S+\s+\S+\s+") -> None:
    """A log of 100 MB in which every `one_in`th line is a row like those of nccl-tests."""
    chance, rows = random.Random(1), 0
    with open("log", "w") as log:
        while log.tell() < 100_000_000:
            rows += 1
            time_us, algbw, busbw = (chance.uniform(1, 500) for _ in range(3))
            log.write(
                f"{rows * 8:12} {rows * 2:13}  float  sum {time_us:9.2f} {algbw:7.2f} {busbw:7.2f}  0\n"
            )
            log.writelines(
                f"NCCL INFO Channel {chance.randrange(32):02}/0 : 3[3] -> 4[4] via P2P/CUMEM/read\n"
                for _ in range(one_in - 1)
            )
    pattern = rf"^\s*(?<size>\d+)\s+\d+\s+float\s+sum{middle}(?<busbw>\S+) +0$"
    Path("r.toml").write_text(
        f"[step.r]\nrun = 'true'\n[step.t]\nfrom = 'r'\nextract = '{pattern}'\nkeys = ['size']\n"
    )
    program = '/^ *[0-9]+ +[0-9]+ +float +sum +[^ ]+ +[^ ]+ +[^ ]+/ { print $1 "," $7 }'
    ripgrep = [
        "rg",
        "--no-unicode",
        "-o",
        pattern.replace("(?<", "(?P<"),
        "-r",
        "$size,$busbw",
        "log",
    ]
    lines = "test $(wc -l < stdout) = "
    costs = in_turn(
        rounds,
        Contender(
            "pipe",
            ["pipe", "extract", "r.toml", "log", "--samples", "--format=csv"],
            "",
            f"{lines}{rows + 1}",
        ),
        Contender("mawk", ["mawk", program, "log"], "", f"{lines}{rows}"),
        Contender("ripgrep", ripgrep, "", f"{lines}{rows}"),
    )
    compare(work, costs, "mawk")


def few_rows(rounds: int) -> None:
    extraction("100 MB log, 1% rows", rounds, 100)
    extraction("the same, by a pattern with `.*`", rounds, 100, ".* ")


def all_rows(rounds: int) -> None:
    extraction("100 MB log, all rows", rounds, 1)


def flood(rounds: int) -> None:
    command = "yes 'a line that a talkative benchmark prints' | head -c 800M || true; head -c 224M /dev/zero"
    Path("r.toml").write_text(f'[step.r]\nrun = "{command}"\n')
    whole = f"test $(stat -c %s {{}}) = {1 << 30}"
    pipe = Contender(
        "pipe", ["pipe", "run", "r.toml"], "rm -rf results", whole.format("results/*/logs/*.stdout")
    )
    shell_alone = Contender(
        "redirect", ["bash", "-c", command], "rm -rf results", whole.format("stdout")
    )
    compare("a step that prints 1 GiB", in_turn(rounds, pipe, shell_alone), "redirect")
    mib = peak_mib(pipe)
    row("the same, memory", f"pipe {mib:.0f} MiB", "")


def idle(rounds: int) -> None:
    """In a terminal, so that progress is drawn. The figure takes in pipe's start and `sleep`."""
    Path("r.toml").write_text('[step.r]\nrun = "sleep 10"\n')
    screen, terminal = pty.openpty()
    threading.Thread(
        target=lambda: [*iter(lambda: os.read(screen, 4096), b"")], daemon=True
    ).start()

    def cpu_seconds() -> float:
        environment = {**os.environ, "TERM": "xterm"}
        command = ["pipe", "run", "r.toml"]
        child = subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment)
        _, status, usage = os.wait4(child.pid, 0)
        if status != 0:
            sys.exit("pipe failed")
        return usage.ru_utime + usage.ru_stime

    cpu = statistics.median([cpu_seconds() for _ in range(rounds + 1)][1:])
    share = cpu / 10
    row(
        "a measurement that sleeps 10 s",
        f"pipe {cpu * 1000:.1f} ms of CPU",
        f"{share:.2%} of a core",
    )


def main() -> None:
    steps = (cold, cached, one_step, small_files, suite, many_inputs, looking, executions)
    alone = (*steps, few_rows, all_rows, json_log, history, reports, flood, idle, runners)
    large = (ssh_hosts, large_fleet, search, many_hosts, many_gpus, many_rows)
    cases = {case.__name__: case for case in (*alone, worktree, many_files, *large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pipe", type=Path, help="the program to measure")
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(cases)}; all by default")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.cases) - set(cases):
        parser.error(f"there is no case {unknown.pop()}")
    os.environ["PATH"] = f"{arguments.pipe.resolve().parent}:{os.environ['PATH']}"
    print("| work | medians | result |\n|---|---|---|")
    for name in arguments.cases or cases:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            os.environ.update(PIPE_CACHE=f"{folder}/store", PIPE_LOCK=f"{folder}/lock")
            cases[name](arguments.rounds)


main()
