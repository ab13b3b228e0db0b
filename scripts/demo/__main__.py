"""The demo, on the machine that runs it. ./run demo decides whether that is a guest."""

import argparse
import tempfile
from pathlib import Path

from scripts.support.console import run_main

from . import keep
from .tour import tour


def main() -> None:
    parser = argparse.ArgumentParser(prog="demo", description=__doc__)
    parser.add_argument("--rdma-ip", help="the RDMA device's address; without it, reads use HTTP")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--keep", type=Path, metavar="DIR", help="go on running, in DIR")
    mode.add_argument("--stop", type=Path, metavar="DIR", help="end what --keep left in DIR")
    arguments = parser.parse_args()

    if arguments.stop:
        keep.stop(arguments.stop)
    elif arguments.keep:
        keep.start(arguments.keep, arguments.rdma_ip)
    else:
        with tempfile.TemporaryDirectory(prefix="sw-rdma-demo.") as directory:
            with tour(Path(directory), arguments.rdma_ip):
                pass
        print("\nEverything is stopped and deleted. `./run demo --keep` leaves a mount to try.")


run_main("demo", main)
