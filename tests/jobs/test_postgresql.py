"""A database that crashes on one mount, and recovers on the other."""

import contextlib
import os
import re
import signal
from pathlib import Path

import pytest

from harness import Process, wait_until
from workplace import AS_NOBODY, scaled

PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
UNPRIVILEGED = AS_NOBODY if os.geteuid() == 0 else ()


class Postgres(Process):
    """Listens only on a socket in the folder `sockets`."""

    def __init__(self, data, sockets):
        super().__init__([*UNPRIVILEGED, PROGRAMS / "postgres", "-D", data, "-k", sockets, "-h", "",
                          "-c", "shared_buffers=16MB"], sockets / "postgres.log", cwd=sockets)

    def wait_ready(self):
        self.wait_for_log("ready to accept connections", timeout=900)

    def crash(self):
        """Kills all of its processes, before any can tidy up."""
        self.freeze()
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()
        for child in children:
            os.kill(int(child), signal.SIGKILL)

        def ended(child):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                return Path(f"/proc/{child}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
            return True

        wait_until(lambda: all(map(ended, children)), "its processes to end")
        self.kill()


@pytest.mark.skipif(PROGRAMS is None, reason="PostgreSQL is not in /usr/lib/postgresql")
def test_postgresql(place):
    """PostgreSQL under pgbench, killed and recovered"""
    sockets = place.scratch / "sockets"
    sockets.mkdir()
    sockets.chmod(0o777)

    def client(name, *arguments):
        return (PROGRAMS / name, "-h", sockets, "-U", "postgres", *arguments, "postgres")

    def value(query):
        return int(place.run(*client("psql", "-Atc", query)))

    with place.timed():
        place.run(*UNPRIVILEGED, PROGRAMS / "initdb", "--data-checksums", "-U", "postgres",
                  place.here / "data")
        first = place.running.enter_context(Postgres(place.here / "data", sockets))
        place.run(*client("pgbench", "--initialize", f"--scale={scaled(5)}"))
        place.run(*client("pgbench", "--client=4", f"--transactions={scaled(500)}"))
    bench = place.start(*client("pgbench", "--client=4", "--time=1800", "--no-vacuum"))
    before = 4 * scaled(500)
    wait_until(lambda: value("select count(*) from pgbench_history") > before + scaled(500),
               "pgbench to be under way")
    first.crash()
    acknowledged = int(re.search(r"actually processed: (\d+)", bench.communicate()[0])[1])

    with place.timed():
        second = place.running.enter_context(Postgres(place.there / "data", sockets))
        assert place.run(*client("pg_amcheck", "--install-missing", "--heapallindexed",
                                 "--parent-check")) == ""
    assert second.log_lines("automatic recovery in progress")
    assert acknowledged > 0
    assert 0 <= value("select count(*) from pgbench_history") - before - acknowledged <= 4
    assert len({value(f"select sum({column}) from pgbench_{table}") for column, table in (
        ("abalance", "accounts"), ("tbalance", "tellers"), ("bbalance", "branches"),
        ("delta", "history"))}) == 1
