"""Prints figures as the rows of a Markdown table."""

from timing import Cost


def row(work: str, figures: str, outcome: str, target: str = "") -> None:
    print(f"| {work} | {figures} | {outcome} | {target} |", flush=True)


def compare(work: str, costs: dict[str, Cost], peer: str, most: float | None = None) -> None:
    figures = ", ".join(f"{name} {cost.seconds * 1000:,.1f} ms" for name, cost in costs.items())
    ours, theirs = costs["pipe"], costs[peer]
    ratio, cpu = ours.seconds / theirs.seconds, ours.cpu_seconds / theirs.cpu_seconds
    target = f"{most}: {verdict(ratio <= most)}" if most else ""
    row(work, figures, f"{ratio:.2f} × {peer} (CPU {cpu:.2f})", target)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"
