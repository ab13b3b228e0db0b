"""How the Python programs end on a signal."""

import pytest

PROGRAM = """
import signal
from scripts.support.console import *

def spoiled():
    try:
        signal.raise_signal(signal.SIGINT)
    finally:
        raise RuntimeError("cannot clean up")

def held():
    with signals_held() as signalled:
        print(signalled())
        signal.raise_signal(signal.SIGINT)
        print(signalled())
    print("went on")

run_main("program", %s)
"""


@pytest.mark.parametrize("main, stdout, stderr", [("spoiled", "", "program: cannot clean up\n"),
                                                  ("held", "False\nTrue\n", "")])
def test_a_signal_decides_the_exit_status(user, main, stdout, stderr):
    run = user.run("scripts/python", "-c", PROGRAM % main)
    assert (run.returncode, run.stdout, run.stderr) == (130, stdout, stderr)
