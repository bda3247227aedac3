"""Prints results as Markdown."""

import statistics
from collections.abc import Mapping


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def header(*titles: str) -> None:
    print()
    row(*titles)
    print("|---" * len(titles) + "|")


def ms(seconds: float | None) -> str:
    """None stands for a contender that was stopped."""
    if seconds is None:
        return "time limit"
    return f"{seconds * 1e3:.3g}" if seconds < 0.9 else f"{seconds * 1e3:,.0f}"


def ratio(ours: float, *peers: float | None) -> float:
    """To the fastest peer. Above 1, nbnn is faster."""
    return min(filter(None, peers)) / ours


def compared(label: str, ours: float, *peers: float | None) -> float:
    """Prints a row of times that ends with their ratio, and gives that."""
    row(label, *map(ms, (ours, *peers)), f"{ratio(ours, *peers):.2f}")
    return ratio(ours, *peers)


def summary(ratios: Mapping[str, float]) -> None:
    worst = min(ratios, key=ratios.get)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios.values()):.2f}, worst {ratios[worst]:.2f} ({worst}).")
