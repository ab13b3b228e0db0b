"""Runs the random workload of tests/sharing on real mounts."""

from collections.abc import Sequence
from pathlib import Path

from .filer import Filer
from .paths import program


def share_names_command(filer: Filer, directory: str, views: Sequence[Path], seed: int,
                        operations: int) -> list[str]:
    """`views` is the filer's empty `directory` as each mount shows it."""
    return [str(program("tests/share-names")), f"--filer={filer.grpc_address}",
            f"--directory={directory}", *(f"--view={view}" for view in views), f"--seed={seed}",
            f"--operations={operations}"]
