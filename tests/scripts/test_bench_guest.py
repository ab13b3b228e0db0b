"""The benchmark's measures over RDMA as instruments. Nothing here depends on speed."""

import os
import re
import subprocess
import sys

import pytest

from bench.guest import crowd
from bench.guest.accounts import PinnedPeak
from bench.guest.copy_counter import CopyCounter
from bench.guest.testbed import StoredFile
from scripts.support.console import MIB
from scripts.support.transfers import Transfers


@pytest.mark.skipif(not os.environ.get("SW_LONG_TESTS"),
                    reason="it needs both processors for minutes; set SW_LONG_TESTS=1")
@pytest.mark.time_limit(900)
def test_every_measure_gives_its_rows(user):
    result = user.run("run", "bench", "rdma", "--runs", "1", "--mib", "16")
    assert result.returncode == 0
    lines = [[cell.strip() for cell in line.split("|")[1:-1]]
             for line in result.stdout.splitlines() if line.startswith("|")]
    rows = {work: figures for work, *figures in lines[2:]}
    assert len(rows) == 21
    assert all(re.match(r"\d", figures[0]) for figures in rows.values())
    assert rows["Its bytes by RDMA"][0] == "100 %"
    assert rows["Control calls, random reads in leased needles"][0] == "0 calls"
    assert rows["The stream's stale keys"][0] == "0 keys"
    for counted in ("Copies of a byte in the daemon", "Copies of a byte in the exporter",
                    "Peak pinned memory in the stream", "Peak pinned memory for the eight"):
        assert "yes" in rows[counted]
    user.assert_nothing_left()


@pytest.mark.parametrize("statement, expected", [
    ("pass", (0, 0)),
    ("bytes(data)", (1, 0)),
    ("view = memoryview(data); view[1:] = view[:-1]", (1, 0)),
    ("os.read(zeros, len(data))", (0, 1)),
    ("os.pread(zeros, len(data), 0)", (0, 1)),
    ("os.preadv(zeros, [data], 0)", (0, 1)),
])
def test_the_copy_counter_counts_each_kind_of_copy(tmp_path, statement, expected):
    size = 64 * MIB
    counter = CopyCounter(tmp_path / "counts")
    script = f"import os; data = bytearray({size}); zeros = os.open('/dev/zero', 0); {statement}"
    subprocess.run([sys.executable, "-S", "-c", script], env=os.environ | counter.env, check=True)
    assert [count / size for count in counter.take()] == pytest.approx(expected, abs=0.05)
    assert counter.take() == (0, 0)


def test_a_race_reads_each_file_once_and_notices_a_wrong_byte(tmp_path):
    files = [StoredFile(f"/{number}", os.urandom(100), []) for number in range(50)]
    for file in files:
        (tmp_path / file.path[1:]).write_bytes(file.data)
    first, second = crowd.race([tmp_path, tmp_path], files)
    assert sorted(file.path for file in first + second) == sorted(file.path for file in files)
    (tmp_path / "7").write_bytes(bytes(100))
    with pytest.raises(RuntimeError, match="/7 reads differently"):
        crowd.race([tmp_path, tmp_path], files)


def test_one_starved_mount_in_one_run_misses_the_targets():
    fair, starved = crowd.Run(100, 100, 30, 31, 20), crowd.Run(80, 10, 4, 31, 26)
    assert [row.target.is_met(row) for row in crowd.rows([fair] * 3, 256)] == [True] * 4
    assert [row.target.is_met(row) for row in crowd.rows([fair, fair, starved], 256)] == [False] * 4


def test_a_process_that_pins_nothing_is_not_taken_for_one_within_its_budget():
    with pytest.raises(RuntimeError, match="did not show pinned memory"), PinnedPeak(os.getpid()):
        pass


def test_releases_count_as_control_calls_and_access_errors_as_stale_keys():
    transfers = Transfers("rdma prepare: 1 needles via 127.0.0.1:8080\n"
                          "rdma release: 12 leases via 127.0.0.1:8080\n"
                          "rdma read 4,01ce92fed8 failed (remote access error); HTTP fallback\n"
                          "rdma read 4,02ce92fed8 failed (busy); HTTP fallback\n")
    assert (transfers.control_calls, transfers.stale_keys) == (2, 1)
