"""How the Python programs end on a signal."""

import pytest

PROGRAM = """
import signal
import threading
import time
from scripts.support.console import *
from scripts.support.console import _ending
from scripts.support.threads import *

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

def threaded():
    everyone = threading.Barrier(50, timeout=20)
    done = []

    def work(number):
        if number == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        while not _ending.status:
            time.sleep(0.01)
        everyone.wait()
        done.append(number)

    try:
        map_in_threads(work, range(100), everyone.parties)
    finally:
        print(sorted(done) == list(range(everyone.parties)))

run_main("program", %s)
"""


@pytest.mark.parametrize("main, stdout, stderr", [("spoiled", "", "program: cannot clean up\n"),
                                                  ("held", "False\nTrue\n", ""),
                                                  ("threaded", "True\n", "")])
def test_a_signal_decides_the_exit_status(user, main, stdout, stderr):
    run = user.run("scripts/python", "-c", PROGRAM % main)
    assert (run.returncode, run.stdout, run.stderr) == (130, stdout, stderr)
