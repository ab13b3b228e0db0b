"""The benchmark as an instrument. Nothing here depends on how fast anything is."""

import json
import time
from xml.etree import ElementTree

import pytest

from bench import results
from bench.content import noise
from bench.load import Job, timed_reads
from bench.report import Figure, Row, at_most_times, times, under
from bench.results import Result
from bench.rig import Rig
from bench.sample_file import SampleFile
from bench.site import take_turns
from bench.workloads import WORKLOADS
from bench.workloads.delay import Relay
from harness import Chunk, Cluster, program, request, wait_until
from harness.proxy import PROXY_IP
from scripts.support.transfers import Transfers

MIB = 1 << 20
TINY = ("--runs", "1", "--scale", "0.01")
DAMAGE = {"short": lambda data: data[:-1], "long": lambda data: data + b"x",
          "one bit": lambda data: data[:-1] + bytes([data[-1] ^ 1]),
          "swapped pages": lambda data: data[4096:8192] + data[:4096] + data[8192:]}


def table_of(output):
    return [[cell.strip() for cell in line.split("|")[1:-1]]
            for line in output.splitlines() if line.startswith("|")][2:]


def words_in(chart):
    return [text.text for text in ElementTree.parse(chart).iterfind(".//{*}text")]


@pytest.mark.time_limit(900)
def test_every_workload_on_the_host_gets_its_figures(user, tmp_path):
    names = [name for name in WORKLOADS if not name.startswith(("rdma", "exporter"))]
    run = user.run("run", "bench", *names, *TINY, "--json", "all.json", "--chart", "all.svg",
                   cwd=tmp_path)
    assert run.returncode == 0
    user.assert_nothing_left()

    rows = json.loads((tmp_path / "all.json").read_text())["rows"]
    assert {row["workload"] for row in rows} == set(names)
    assert [row["work"] for row in rows] == [cells[0] for cells in table_of(run.stdout)]
    assert all(row["ratio"] > 0 for row in rows if row["ours"]["unit"].endswith("/s")
               and "theirs" in row)
    assert {row["work"] for row in rows if "theirs" in row} <= set(words_in(tmp_path / "all.svg"))
    # Proxies that were passed by would meet every target.
    counts = {row["work"]: row["ours"]["value"] for row in rows if row["workload"] == "trips"}
    for work in ("Fetches for a cold small file", "Filer calls for a cold small file",
                 "Uploads for a file made by cp -a", "Bytes fetched in random reads"):
        assert counts[work] >= 1

    merged = user.run("run", "bench", "--merge", tmp_path / "all.json")
    assert table_of(merged.stdout) == table_of(run.stdout)


@pytest.mark.parametrize("method, damage", [
    *(("files", damage) for damage in DAMAGE),
    *((method, damage) for method in ("read", "random", "map") for damage in ("short", "one bit")),
    ("skim", "short"), ("skim", "swapped pages")])
def test_wrong_bytes_get_no_figure(tmp_path, method, damage):
    data, path = noise().read(77, 2 * MIB + 100), tmp_path / "file"
    place, jobs = tmp_path if method == "files" else path, [Job("file", 0, len(data), 77)] * 3
    path.write_bytes(data)
    assert timed_reads(method, 2, place, jobs) > 0
    path.write_bytes(DAMAGE[damage](data))
    with pytest.raises(RuntimeError, match="reads differently"):
        timed_reads(method, 2, place, jobs)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_wrong_sample_file_gets_no_figure(tmp_path, damage):
    sample, path = SampleFile(2), tmp_path / "file"
    path.write_bytes(sample.data)
    assert sample.read_rate(path) > 0
    path.write_bytes(DAMAGE[damage](sample.data))
    with pytest.raises(RuntimeError, match="reads differently"):
        sample.read_rate(path)


def test_the_first_run_is_not_counted_and_sides_take_turns_at_going_first():
    turns = iter(range(100))
    sides = [(name, lambda: next(turns)) for name in ("ours", "theirs")]
    assert take_turns(3, sides) == [[1, 4, 5], [2, 3, 6]]


def test_partial_runs_merge_into_one_table_and_chart(user, tmp_path):
    def result(workload, conditions, work, ours, target):
        return Result(workload, conditions, Row(work, Figure(ours, "s"), Figure([2], "s"), target))

    results.save([result("tar", "small", "a <b> & c", [1, 5, 3], at_most_times(1)),
                  result("read", "small", "read", [1], times(2))], tmp_path / "1.json")
    results.save([result("read", "large", "read", [8], times(2))], tmp_path / "2.json")
    run = user.run("run", "bench", "--merge", "1.json", "2.json", "--chart", "chart.svg",
                   cwd=tmp_path)
    assert "read: large\ntar: small\n" in run.stdout
    assert table_of(run.stdout) == [
        ["read", "8 s", "weed mount 2 s", "4.00", "ratio at least 2", "yes"],
        ["a <b> & c", "3 s (1-5)", "weed mount 2 s", "1.50", "ratio at most 1", "NO"]]
    assert {"read", "4.00", "≥ 2", "a <b> & c", "≤ 1"} <= set(words_in(tmp_path / "chart.svg"))


@pytest.mark.parametrize("words, complaint", [
    (["--scale", "2"], "at most 1"),
    (["--json", "missing/out.json"], "in an existing folder"),
    (["read:cold"], "has no part 'cold'"),
    (["--filer", "127.0.0.1"], "give HOST:18888"),
    (["--filer", "127.0.0.1:8888"], "give HOST:18888"),
    (["--daemon-flag=--xattrs=false"], "needs --filer"),
    (["--merge", "empty.json"], "not a file that --json wrote"),
    (["--merge", "newer.json"], "has format 2"),
])
def test_bad_input_is_refused_with_its_cure(user, tmp_path, words, complaint):
    (tmp_path / "empty.json").touch()
    (tmp_path / "newer.json").write_text('{"format": 2}')
    run = user.run("run", "bench", *words, cwd=tmp_path)
    assert run.returncode != 0
    assert complaint in run.stderr
    assert "Traceback" not in run.stderr


@pytest.fixture(scope="module")
def existing(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("existing")) as cluster:
        cluster.filer.put("/precious", b"kept")
        yield cluster


def folders_of_the_benchmark(cluster):
    listing = request("GET", cluster.filer.address, "/", headers={"Accept": "application/json"})
    return [entry["FullPath"] for entry in json.loads(listing.body)["Entries"]
            if "bench" in entry["FullPath"]]


def assert_as_found(cluster, user):
    assert folders_of_the_benchmark(cluster) == []
    assert cluster.filer.get("/precious") == b"kept"
    user.assert_nothing_left()


def pretend_rdma(user, log_line):
    """Gives the user a daemon that reads over HTTP whatever it is told, as the host has no NIC."""
    build = user.home / "build"
    build.mkdir()
    (build / "sw-bench-load").symlink_to(program("sw-bench-load"))
    (build / "sw-rdma-kd").write_text(
        f'#!/bin/bash\necho "{log_line}"\n'
        f'exec {program("sw-rdma-kd")} "${{@/*=require/--rdma=off}}" 2>/dev/null\n')
    (build / "sw-rdma-kd").chmod(0o755)
    user.env["SW_BUILD_DIR"] = str(build)


def test_the_relay_adds_its_delay_to_every_round_trip(existing, tmp_path):
    with Relay(Rig(tmp_path, 1, 1), 100_000, [existing.filer.port]):
        began = time.monotonic()
        assert request("GET", f"{PROXY_IP}:{existing.filer.port}", "/precious").body == b"kept"
        assert time.monotonic() - began >= 0.2  # The handshake, and the request.


def test_an_existing_cluster_without_rdma_is_refused(existing, user):
    run = user.run("run", "bench", "--filer", existing.filer.grpc_address, *TINY)
    assert run.returncode == 1
    assert "bench: cannot mount with RDMA" in run.stderr
    assert "--rdma=require, but" in run.stderr
    assert_as_found(existing, user)


def test_workloads_that_administer_never_run_on_an_existing_cluster(existing, user):
    run = user.run("run", "bench", "write", "--filer", existing.filer.grpc_address)
    assert "'write' needs servers of its own" in run.stderr


def test_reads_that_fall_back_are_not_passed_off_as_rdma(existing, user):
    pretend_rdma(user, "rdma read 4,01ce92fed8 failed (encrypted); HTTP fallback")
    run = user.run("scripts/python", "-m", "bench", "--filer", existing.filer.grpc_address, *TINY)
    assert run.returncode == 1
    assert "reads do not use it" in run.stderr and "(encrypted)" in run.stderr
    assert_as_found(existing, user)


def test_an_existing_cluster_is_left_as_it_was_found(existing, user):
    pretend_rdma(user, "rdma read OK")
    run = user.run("scripts/python", "-m", "bench", "--filer", existing.filer.grpc_address, *TINY)
    assert run.returncode == 0
    assert {cells[2].split()[0] for cells in table_of(run.stdout)} == {"HTTP", "cat"}
    assert_as_found(existing, user)


def test_ctrl_c_leaves_an_existing_cluster_as_it_was_found(existing, user):
    pretend_rdma(user, "rdma read OK")
    run = user.start("scripts/python", "-m", "bench", "loader", "--filer",
                     existing.filer.grpc_address)
    [folder] = wait_until(lambda: folders_of_the_benchmark(existing), "the benchmark's folder")
    [chunk] = wait_until(
        lambda: existing.filer.chunks(f"{folder}/small-20000-100/folder-000/file-00009.bin"),
        "the first files", ignoring=(OSError,))
    assert user.press_ctrl_c(run) == 130
    assert_as_found(existing, user)
    wait_until(lambda: request("GET", existing.volume.address, f"/{chunk.file_id}",
                               check=False).status == 404, "its needles to go")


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
