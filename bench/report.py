"""Figures, targets, and the table that shows them."""

import math
import os
import platform
import re
import statistics
import subprocess
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import weed
from scripts.support.console import table


@dataclass(frozen=True)
class Figure:
    """One quantity over all runs. A speed is their median; a limit is judged by the worst."""

    samples: Sequence[float]
    unit: str
    summarise: Callable[[Sequence[float]], float] = statistics.median
    decimals: int = 0

    @property
    def value(self) -> float:
        return self.summarise(self.samples)

    def __str__(self) -> str:
        low, high = (f"{bound(self.samples):.{self.decimals}f}" for bound in (min, max))
        value = f"{self.value:.{self.decimals}f} {self.unit}"
        return value + ("" if low == high else f" ({low}-{high})")


@dataclass(frozen=True)
class Target:
    """If it bounds the ratio, the chart marks `ratio`, which is a ceiling or else a floor."""

    text: str
    is_met: Callable[["Row"], bool]
    ratio: float | None = None
    is_ceiling: bool = False


def times(factor: float) -> Target:
    return Target(f"ratio at least {factor:g}", lambda row: row.ratio >= factor, factor)


def at_most_times(factor: float) -> Target:
    return Target(f"ratio at most {factor:g}", lambda row: row.ratio <= factor, factor, True)


def above_times(factor: float) -> Target:
    return Target(f"ratio above {factor:.2f}", lambda row: row.ratio > factor, factor)


def under(limit: float) -> Target:
    return Target(f"under {limit:g}", lambda row: row.ours.value < limit)


def at_most(limit: float) -> Target:
    return Target(f"at most {limit:g}", lambda row: row.ours.value <= limit)


def exactly(value: float) -> Target:
    return Target(f"{value:g}", lambda row: row.ours.value == value)


@dataclass(frozen=True)
class Row:
    work: str
    ours: Figure
    theirs: Figure | None = None
    target: Target | None = None
    rival: str = "weed mount"

    @property
    def ratio(self) -> float:
        assert self.theirs is not None
        return self.ours.value / self.theirs.value if self.theirs.value else math.inf

    @property
    def lower_is_better(self) -> bool:
        if self.target and self.target.ratio:
            return self.target.is_ceiling
        return not self.ours.unit.endswith("/s")

    def cells(self) -> list[str]:
        beside = [f"{self.rival} {self.theirs}", f"{self.ratio:.2f}"] if self.theirs else ["", ""]
        verdict = ["", ""]
        if self.target:
            verdict = [self.target.text, "yes" if self.target.is_met(self) else "NO"]
        return [self.work, str(self.ours), *beside, *verdict]


def versus(work: str, ours: Sequence[float], theirs: Sequence[float], unit: str,
           target: Target | None = None, rival: str = "weed mount") -> Row:
    """A row of two speeds."""
    return Row(work, Figure(ours, unit), Figure(theirs, unit), target, rival)


def render(rows: Iterable[Row]) -> str:
    return table([["Work", "sw-rdma-kd", "Beside", "Ratio", "Target", "Met"],
                  *(row.cells() for row in rows)])


def own_servers() -> str:
    banner = subprocess.run([weed(), "version"], capture_output=True, text=True, check=False).stdout
    version = re.search(r"\d+\.\d+", banner)
    return f"SeaweedFS {version[0] if version else 'unknown'}"


def machine() -> str:
    """What a reader needs to know to compare figures."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
            f"Linux {platform.release()}")
