"""The benchmark as an instrument. Nothing here depends on how fast anything is."""

import re

import pytest

from bench.report import Figure, Row, times, under
from bench.sample_file import SampleFile
from harness import Chunk
from scripts.support.transfers import Transfers


@pytest.mark.time_limit(900)
def test_every_row_gets_a_figure(user):
    result = user.run("run", "bench", "--runs", "1", "--mib", "16")
    assert result.returncode == 0
    rows = [[cell.strip() for cell in line.split("|")[1:-1]]
            for line in result.stdout.splitlines() if line.startswith("|")]
    (cold, again, memory, load, write, write_memory, create, *growth, writers, writers_memory,
     guest, share, calls) = rows[2:]
    for row, rival in ((cold, "weed mount"), (again, "weed mount"), (memory, "weed mount"),
                       (load, "weed mount"), (write, "weed mount"), (write_memory, "weed mount"),
                       (guest, "ib_read_bw")):
        assert re.fullmatch(rf"\d+ MiB(/s)?,{rival} \d+ MiB(/s)?,\d+\.\d\d", ",".join(row[1:4]))
    assert re.fullmatch(r"\d+ files/s,weed mount \d+ files/s,\d+\.\d\d", ",".join(create[1:4]))
    for row, unit in zip(growth, ["s", "KiB"] * 2, strict=True):
        assert re.fullmatch(rf"[\d.]+ {unit},a quarter: [\d.]+ {unit},[\d.]+", ",".join(row[1:4]))
    assert re.fullmatch(r"\d+ MiB/s,\d+ MiB", f"{writers[1]},{writers_memory[1]}")
    assert share[1] == "100 %"
    assert re.fullmatch(r"[1-9]\d* per GiB", calls[1])
    user.assert_nothing_left()


@pytest.mark.parametrize("damage", [
    lambda data: data[:-1], lambda data: data + b"x",
    lambda data: data[:-1] + bytes([data[-1] ^ 1]),
], ids=["short", "long", "one bit"])
@pytest.mark.parametrize("rate", [SampleFile.read_rate, SampleFile.stream_rate])
def test_wrong_bytes_get_no_figure(tmp_path, damage, rate):
    sample, path = SampleFile(2), tmp_path / "file"
    path.write_bytes(sample.data)
    assert rate(sample, path) > 0
    path.write_bytes(damage(sample.data))
    with pytest.raises(RuntimeError, match="reads differently"):
        rate(sample, path)


def test_speeds_are_judged_by_the_median_and_limits_by_the_worst():
    ours, theirs = Figure([900, 100, 300], "MiB/s"), Figure([200, 200, 200], "MiB/s")
    assert Row("read", ours, theirs, times(1.5)).cells() == [
        "read", "300 MiB/s (100-900)", "weed mount 200 MiB/s", "1.50", "ratio at least 1.5", "yes"]
    assert Row("read", ours, theirs, times(1.6)).cells()[-1] == "NO"
    assert Row("memory", Figure([10, 10, 200], "MiB", max), target=under(200)).cells()[-1] == "NO"


def test_a_chunk_read_twice_does_not_hide_one_that_fell_back():
    transfers = Transfers("12:00 debug rdma prepare: 2 needles via 127.0.0.1:8080\n"
                          "12:00 debug rdma read OK: 4,01ce92fed8 (100 B) via 127.0.0.1:8080\n"
                          "12:00 debug rdma read OK: 4,01ce92fed8 (100 B) via 127.0.0.1:8080\n"
                          "12:00 debug rdma read 4,02ce92fed8 failed (busy); HTTP fallback\n")
    chunks = [Chunk("4,01ce92fed8", 0, 100, 0), Chunk("4,02ce92fed8", 100, 100, 0)]
    assert transfers.bytes_by_rdma(chunks) == 100
    assert transfers.control_calls == 1
    assert transfers.fallbacks == ["rdma read 4,02ce92fed8 failed (busy); HTTP fallback"]
