"""What it costs to watch a build, and to check one that has read many files."""

import json
import os
import statistics
import time
from pathlib import Path

from figures import compare, row
from timing import Contender, in_turn, shell


def small_files(rounds: int) -> None:
    count, jobs = 40, len(os.sched_getaffinity(0))
    Path("src").mkdir()
    for number in range(count):
        Path(f"src/f{number}.cc").write_text(
            "#include <string>\n#include <vector>\n"
            f"int f{number}(std::vector<std::string> all) {{ return all.size() + {number}; }}\n"
        )
    Path("src/Makefile").write_text("all: $(patsubst %.cc,%.o,$(wildcard *.cc))\n")
    Path("r.toml").write_text("step.src.files = 'src'\nstep.b = { from = 'src', make = [] }\n")
    made = f"test $(find {{}} -name '*.o' | wc -l) = {count}"
    pipe = ["pipe", "run", "r.toml", f"-j{jobs}"]
    make = ["make", "-C", "copy", f"-j{jobs}"]
    costs = in_turn(
        rounds,
        Contender("pipe", pipe, "rm -rf results store/*/trees/*", made.format("store")),
        Contender("make", make, "rm -rf copy; cp -r src copy", made.format("copy")),
    )
    compare(f"{count} small C++ files, -j{jobs}", costs, "make")


def suite(rounds: int) -> None:
    """Each recipe compiles one file, which can use only one CPU."""
    names = [f"r{number}" for number in range(4)]
    for name in names:
        Path(f"{name}.toml").write_text(
            f"[step.b]\nwrite.'{name}.cc' = '#include <regex>'\nbuild = 'c++ -c {name}.cc'\n"
            "[step.r]\nfrom = 'b'\nrun = 'true'\n"
        )
    Path("s.toml").write_text("".join(f"use.{name}.recipe = '{name}.toml'\n" for name in names))
    clean = "rm -rf results store/*/trees/*"
    made = f"test $(find store -name 'r*.o' | wc -l) = {len(names)}"
    each = ["sh", "-ec", "; ".join(f"pipe run {name}.toml" for name in names)]
    costs = in_turn(
        rounds,
        Contender("pipe", ["pipe", "run", "s.toml"], clean, made),
        Contender("one by one", each, clean, made),
    )
    compare(f"a suite of {len(names)} recipes with a build each", costs, "one by one")


def many_inputs(rounds: int) -> None:
    count = 5000
    for number in range(count):
        header = Path(f"sdk/part{number % 50}/h{number}.h")
        header.parent.mkdir(parents=True, exist_ok=True)
        header.write_text(f"int f{number}(void);\n" * 100)
    Path("r.toml").write_text("step.b.build = 'cat {{ recipe.dir }}/sdk/*/*.h > out'\n")
    # The times of a file that has just been written are not trusted.
    time.sleep(3)
    shell("pipe run r.toml 2>/dev/null")
    pipe = Contender("pipe", ["pipe", "run", "r.toml"], "", "grep -q 'b: cached' stderr")
    for work in ["as they were", "each touched"]:
        seconds = in_turn(rounds * 5, pipe)["pipe"].seconds
        row(f"a cached build of {count:,} files, {work}", f"pipe {seconds * 1000:.1f} ms", "")
        shell("touch sdk/*/*.h; sleep 3")


def looking(rounds: int) -> None:
    """Only a point's first execution is looked at, so the second is the measure."""
    Path("r.toml").write_text(
        "[step.r]\nsweep.n = { start = 1, end = 100 }\nrepeat = 3\nrun = 'sha256sum ../../../data'\n"
    )
    shell("head -c 10M /dev/zero > data")
    seconds: dict[int, list[float]] = {1: [], 2: [], 3: []}
    for _ in range(rounds):
        shell("rm -rf out; pipe run r.toml --out out --no-telemetry 2>/dev/null")
        for execution in json.loads(Path("out/run.json").read_text())["executions"]:
            seconds[execution["execution"]].append(execution["seconds"])
    first, second, third = (statistics.median(each) * 1000 for each in seconds.values())
    figures = f"{first:.2f} ms, then {second:.2f} and {third:.2f} ms"
    row("an execution whose processes are looked at", figures, f"{first / second:.3f} × the next")
