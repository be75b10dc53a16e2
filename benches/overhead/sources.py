"""What it costs to find that a large source has not changed."""

import shutil
import time
from pathlib import Path

from figures import compare, row
from timing import Contender, in_turn, shell

FILES = 20_000


def make_source() -> None:
    for number in range(FILES):
        file = Path(f"src/part{number % 200}/f{number}.c")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"int f{number}(void);\n" * 50)
    # The times of a file that has just been written are not trusted.
    time.sleep(3)


def worktree(rounds: int) -> None:
    make_source()
    shell(
        "cd src; git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm first;"
        "echo >> part0/f0.c; sleep 3"
    )
    Path("r.toml").write_text(
        "step.src = { clone = 'src', checkout = 'WORKTREE' }\n"
        "step.r.run = 'test -e {{ step.src.dir }}/part0/f0.c'\n"
    )
    pipe = Contender("pipe", ["pipe", "run", "r.toml"], "rm -rf results")
    git = Contender("git status", ["git", "-C", "src", "status"], "", "grep -q f0.c stdout")
    compare(f"an unchanged WORKTREE of {FILES:,} files", in_turn(rounds, pipe, git), git.name)


def many_files(rounds: int) -> None:
    make_source()
    Path("r.toml").write_text(
        "step.src.files = 'src'\nstep.r.run = 'test -e {{ step.src.dir }}/part0/f0.c'\n"
    )

    def used_mib() -> float:
        """Unlike `du`, this counts a block once if several files share it."""
        shell("rm -rf copy; sync -f .")
        return shutil.disk_usage(".").used / 2**20

    shell("pipe run r.toml 2>/dev/null")
    before = used_mib()
    pipe = Contender("pipe", ["pipe", "run", "r.toml"])
    copy = Contender("cp -r", ["cp", "-r", "src", "copy"], "rm -rf copy")
    compare(f"a run with {FILES:,} unchanged `files`", in_turn(rounds, pipe, copy), copy.name)
    growth = (used_mib() - before) / (rounds + 1)
    row("the same, on the disk", f"pipe {growth:.1f} MiB more each time", "")
