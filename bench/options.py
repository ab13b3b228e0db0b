"""The command line of ./run bench."""

import argparse
from pathlib import Path

from .workloads import WORKLOADS


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def _fraction(text: str) -> float:
    try:
        if 0 < float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is not a number above 0 and at most 1")


def _output(text: str) -> Path:
    if Path(text).is_dir() or not Path(text).parent.is_dir():
        raise argparse.ArgumentTypeError(f"'{text}' is not a file in an existing folder")
    return Path(text)


def _menu() -> str:
    lines = ["what to measure (default: all but those marked +);",
             "those marked * also run with --filer"]
    for name, workload in WORKLOADS.items():
        marks = "*" * workload.portable + "+" * (not workload.by_default)
        lines.append(f"  {name + marks:12} {workload.summary}")
        lines += [f"    {f'{name}:{part}':16} {about}" for part, about in workload.parts.items()]
    return "\n".join(lines).replace("%", "%%")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./run bench", formatter_class=argparse.RawTextHelpFormatter, description=(
            "Measures sw-rdma-kd beside `weed mount`, and prints ratios against the project's "
            "targets."))
    parser.add_argument("names", nargs="*", metavar="NAME", help=_menu())
    parser.add_argument("--runs", type=_positive, default=3,
                        help="runs for each figure (default 3)")
    parser.add_argument("--scale", type=_fraction, default=1.0, metavar="FRACTION",
                        help="shrink every size and count, for a quick look")
    parser.add_argument("--mib", type=_positive, help="another size for the large files")
    parser.add_argument("--json", type=_output, metavar="FILE", help="keep the figures")
    parser.add_argument("--chart", type=_output, metavar="FILE", help="draw the ratios as an SVG")
    parser.add_argument("--merge", type=Path, nargs="+", metavar="FILE",
                        help="measure nothing, and report on these files from --json")
    parser.add_argument("--filer", metavar="HOST:PORT",
                        help="compare RDMA with HTTP on the cluster at this gRPC address")
    parser.add_argument("--daemon-flag", action="append", default=[], metavar="FLAG",
                        help="for both mounts of --filer: --daemon-flag=--rdma.devices=mlx5_0")
    parser.add_argument("--list-needs", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_intermixed_args()
    if arguments.merge and (arguments.names or arguments.filer):
        parser.error("--merge measures nothing, so it takes no workload and no --filer")
    if arguments.daemon_flag and not arguments.filer:
        parser.error("--daemon-flag needs --filer; beside weed mount, both keep their defaults")
    return arguments


def chosen_workloads(arguments: argparse.Namespace) -> dict[str, list[str]]:
    """Their names, each with the parts that were picked."""
    offered = [name for name, workload in WORKLOADS.items()
               if workload.portable or not arguments.filer]
    chosen = {}
    for word in arguments.names or [name for name in offered if WORKLOADS[name].by_default]:
        name, _, parts = word.partition(":")
        if name not in offered:
            problem = (f"'{name}' needs servers of its own, so not --filer" if name in WORKLOADS
                       else f"no workload '{name}'")
            raise RuntimeError(f"{problem}; choose from {', '.join(offered)}")
        chosen[name] = parts.split(",") if parts else []
        for part in chosen[name]:
            if part not in WORKLOADS[name].parts:
                raise RuntimeError(f"'{name}' has no part '{part}'; see ./run bench --help")
    return chosen
