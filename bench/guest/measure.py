"""What a measure is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from ..report import Row
from .testbed import Testbed

R = TypeVar("R")


@dataclass(frozen=True)
class Measure(Generic[R]):
    """`run` is called in the guest; `rows` on the host, with the runs' results and --mib.

    A count that timing can't change needs no `repeats`.
    """

    summary: str
    run: Callable[[Testbed], R]
    rows: Callable[[Sequence[R], int], list[Row]]
    repeats: bool = True
