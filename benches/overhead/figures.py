"""Prints figures as the rows of a Markdown table."""

from timing import Cost


def row(work: str, figures: str, outcome: str) -> None:
    print(f"| {work} | {figures} | {outcome} |", flush=True)


def compare(work: str, costs: dict[str, Cost], peer: str) -> None:
    figures = ", ".join(f"{name} {cost.seconds * 1000:,.1f} ms" for name, cost in costs.items())
    ours, theirs = costs["pipe"], costs[peer]
    ratio, cpu = ours.seconds / theirs.seconds, ours.cpu_seconds / theirs.cpu_seconds
    row(work, figures, f"{ratio:.2f} × {peer} (CPU {cpu:.2f})")
