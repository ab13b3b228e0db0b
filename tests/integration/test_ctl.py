"""sw-rdma-ctl on real daemons. What needs RDMA is in tests/rdma."""

import json
import os
import pty
import re
import shlex
import shutil
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import Ctl, Exporter, Process, free_port, program, run_ctl, wait_until
from harness.descriptors import open_files
from reading import MIB, noise, opened
from users import needs_root

DATA = noise(9 * MIB)
BINARY = {"Content-Type": "application/octet-stream"}


@pytest.fixture
def daemon(cluster, folder, new_mount):
    cluster.filer.put(f"{folder}/data", DATA, BINARY)
    mount = new_mount(cluster, "--root", folder, "--rdma=off")
    mount.wait_for_log("mounted filer")
    return mount


@pytest.fixture
def ctl(daemon):
    return Ctl(daemon)


@pytest.fixture
def exporter(cluster):
    with Exporter(cluster.volume, "--rdma.devices", "no-such-card", grpc_port=free_port()) as one:
        one.wait_for_log("RDMA listener not bound")
        yield one


def test_status_says_why_a_server_is_read_by_http(cluster, daemon, ctl):
    assert "Reads will go by HTTP: RDMA disabled by --rdma=off" in ctl.text("status")
    assert (daemon / "data").read_bytes() == DATA
    (daemon / "new").write_bytes(DATA[:MIB])

    status = ctl.json("status")
    assert (status["kind"], status["name"]) == ("mount", str(daemon.path))
    assert status["pid"] == daemon.pid
    assert status["paths"] == {
        cluster.volume.address: {"rdma": False, "why": "RDMA disabled by --rdma=off"}}
    for counters in (status["totals"], status["last_minute"]):
        server = counters["servers"][cluster.volume.address]
        read, written = server["http"]["read"], server["http"]["write"]
        assert read["bytes_requested"] == read["bytes_transferred"] == len(DATA)
        assert (read["operations"], read["errors"], sum(read["latency_histogram"])) == (3, 0, 3)
        assert read["latency_ns"] > 0 and read["last_activity_ns"] > status["start_time_ns"]
        assert (written["bytes_transferred"], server["rdma"]["read"]["operations"]) == (MIB, 0)
        assert written["queue_wait_ns"] > 0
        assert counters["fallbacks"] == {"RDMA disabled": {"reads": 3, "bytes": len(DATA)}}
        waited = {cause for cause, wait in counters["waits"].items() if wait["time_ns"]}
        assert waited == {"filer", "http"}
        assert counters["caches"]["memory"]["hits"] > 0

    shown = ctl.text("status")
    assert re.search(rf"{cluster.volume.address} +HTTP +9 MiB +0% +RDMA disabled by", shown)
    assert re.search(r"fallbacks: RDMA disabled +3 \(9 MiB\) +3 \(9 MiB\)", shown)
    assert re.search(r"Buffers:.* read 0 B of 96 MiB.* pinned 0 B", shown)


def test_status_names_the_oldest_pending_request(cluster, folder, filer_proxies, new_mount):
    proxy = filer_proxies(cluster)
    mount = new_mount(proxy.address, "--root", folder)
    ctl = Ctl(mount)
    assert not (mount / "first").exists()
    seen = []
    proxy.before("LookupDirectoryEntry", name="awaited\x1b[2J",
                 action=lambda: seen.extend((ctl.json("status")["pending"], ctl.text("status"))))
    assert not (mount / "awaited\x1b[2J").exists()
    pending, shown = seen
    assert (pending[0]["op"], pending[0]["target"]) == ("lookup", f"{folder}/awaited\x1b[2J")
    assert f"lookup  {folder}/awaited\\x1b[2J" in shown and "\x1b" not in shown
    wait_until(lambda: not ctl.json("status")["pending"], "its answer")


def test_an_exporter_shows_refusals_and_says_what_it_counts(cluster, exporter):
    chunk = cluster.filer.upload(b"x" * 100)
    with exporter.connect() as client:
        for cookie in (chunk.cookie, chunk.cookie ^ 1, chunk.cookie ^ 2):
            client.call("PrepareRdmaRead", volume_id=chunk.volume_id, needle_id=chunk.needle_id,
                        cookie=cookie, length=10)
        client.call("PrepareRdmaRead", volume_id=4_000_000, needle_id=1)
    status = Ctl(exporter).json("status")
    assert status["totals"]["refusals"] == {
        "disabled": 1, "not found": 2, "volume not registered": 1}
    assert list(status["volumes"]) == [str(chunk.volume_id)]
    client = status["clients"]["127.0.0.1"]
    assert (client["operations"], client["errors"], client["bytes_requested"]) == (4, 4, 30)
    shown = Ctl(exporter).text("status")
    assert "Clients read by HTTP" in shown and "only what it has granted" in shown
    assert re.search(r"refused: not found +2 +2", shown)


def test_a_daemon_is_chosen_by_name_and_a_change_needs_a_choice(cluster, daemon, exporter):
    for name in (daemon.path, f"{daemon.path}/"):
        (found,) = json.loads(run_ctl("status", "--json", "--daemon", name).stdout)["daemons"]
        assert found["pid"] == daemon.pid
    unchosen = run_ctl("resume")
    assert unchosen.returncode == 2
    assert f"mount {daemon.path} (pid {daemon.pid})" in unchosen.stderr
    assert "--daemon NAME, or give --all" in unchosen.stderr
    missing = run_ctl("status", "--daemon", "/no/such/mount")
    assert missing.returncode == 1 and str(daemon.path) in missing.stderr


@pytest.mark.parametrize("words, said", [
    (["stats"], "no command 'stats'"), (["status", "extra"], "write it as"),
    (["explain"], "PATH..."), (["grace", "soon"], "'soon'"),
    (["top", "--intervall=1"], "--interval"), (["log-level", "loud"], "use trace, debug"),
    (["log-level", "disk", "info"], "not a component")])
def test_bad_input_is_named(words, said):
    result = run_ctl("--daemon", "/no/such/mount", *words)
    assert result.returncode == 2 and said in result.stderr and not result.stdout


@needs_root
def test_another_user_is_refused(daemon):
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    with tempfile.TemporaryDirectory() as open_to_all:
        os.chmod(open_to_all, 0o755)
        copy = shutil.copy(program("sw-rdma-ctl"), open_to_all)
        result = subprocess.run([*nobody, copy, "status", "--daemon", str(daemon.pid)], text=True,
                                capture_output=True, check=False)
    assert result.returncode == 1 and "use sudo" in result.stderr

    # The daemon does not rely on the tool for that.
    inodes = {name[8:-1] for name in open_files(daemon.pid)}
    (name,) = {row[7][1:] for row in map(str.split, Path("/proc/net/unix").read_text().splitlines())
               if row[6] in inodes and row[-1].startswith("@sw-rdma-ctl/")}
    script = (f"import socket; s = socket.socket(socket.AF_UNIX); s.connect('\\0{name}'); "
              "print(s.recv(999).decode())")
    answer = subprocess.check_output([*nobody, "/usr/bin/python3", "-c", script], cwd="/")
    assert json.loads(answer)["denied"]


@contextmanager
def posing(answer, **options):
    """A process with a daemon's socket, which has one answer to everything."""
    script = """if True:
        import os, socket, sys
        server = socket.socket(socket.AF_UNIX)
        server.bind(f"\\0sw-rdma-ctl/1/{os.getpid()}")
        server.listen()
        print(flush=True)
        while True:
            with server.accept()[0] as client:
                if client.recv(999):
                    client.sendall(sys.argv[1].encode())"""
    lines = "".join(json.dumps(message) + "\n" for message in answer)
    with subprocess.Popen(["/usr/bin/python3", "-c", script, lines], cwd="/",
                          stdout=subprocess.PIPE, **options) as poser:
        try:
            poser.stdout.readline()
            yield poser
        finally:
            poser.kill()


POSED_STATUS = {"result": {"kind": "mount", "name": "/mnt/posing"}}


@needs_root
def test_a_socket_of_another_user_is_shown_as_theirs():
    with posing([POSED_STATUS], user=65534) as poser:
        assert "user 65534's mount /mnt/posing" in Ctl(poser).text("status")


def test_an_answer_of_the_wrong_shape_is_an_error():
    with posing([{"progress": {"events": [5]}}, POSED_STATUS]) as poser:
        result = Ctl(poser).attempt("--json", "trace")
    assert result.returncode == 1 and "cannot make sense of an answer" in result.stderr


def test_explain_lists_chunks_and_totals_a_tree(cluster, folder, daemon, ctl):
    zipped = cluster.filer.upload(b"text " * 1000, compress=True)
    cluster.filer.create(f"{folder}/sub/zipped", [zipped])
    report = ctl.json("explain", daemon / "data")
    assert [(one["file_id"], one["offset"], one["size"]) for one in report["chunks"]] == sorted(
        ((one.file_id, one.offset, one.size) for one in cluster.filer.chunks(f"{folder}/data")),
        key=lambda one: one[1])
    assert {(*one["servers"], one["eligible"], one["reason"]) for one in report["chunks"]} == {
        (cluster.volume.address, False, "RDMA disabled")}

    tree = ctl.json("explain", "-r", daemon.path)
    assert (tree["files"], tree["chunk_count"], tree["eligible_bytes"]) == (2, 4, 0)
    assert tree["ineligible_bytes"] == {"RDMA disabled": len(DATA), "gzip": 5000}
    assert "HTTP: gzip" in ctl.text("explain", daemon / "sub/zipped")

    for path, said in ((daemon.path, "add -r"), ("/proc", "not on a SeaweedFS mount"),
                       (daemon / "missing", "No such file")):
        result = ctl.attempt("explain", path)
        assert result.returncode == 1 and said in result.stderr


def test_explain_follows_a_bind_mount(cluster, folder, daemon, ctl, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can make a bind mount")
    cluster.filer.put(f"{folder}/sub/file", b"x")
    (tmp_path / "bound").mkdir()
    subprocess.run(["mount", "--bind", daemon / "sub", tmp_path / "bound"], check=True)
    try:
        assert ctl.json("explain", tmp_path / "bound/file")["path"] == f"{folder}/sub/file"
    finally:
        subprocess.run(["umount", tmp_path / "bound"], check=True)


def test_warm_fills_the_disk_cache_and_shows_a_bar(cluster, folder, new_mount, tmp_path):
    names = [f"{folder}/tree/{n % 2}/{n}" for n in range(6)]
    for name in names:
        cluster.filer.put(name, DATA[:MIB], BINARY)
    first = new_mount(cluster, "--cache-dir", tmp_path / "cache")
    screen, terminal = pty.openpty()
    result = subprocess.run([program("sw-rdma-ctl"), "warm", "--json", first / folder,
                             first / f"{folder}/missing"], stdout=subprocess.PIPE, stderr=terminal)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as shown:
        said = shown.read(65536).decode()
    report = json.loads(result.stdout)
    assert (result.returncode, report["files"], report["failures"]) == (1, 6, 1)
    assert report["bytes"] == 6 * MIB
    assert re.search(r"\[[# ]{30}\] +\d+%", said) and "missing: No such file" in said
    assert first.stop() == 0

    second = new_mount(cluster, "--cache-dir", tmp_path / "cache")
    assert all((second / name).read_bytes() == DATA[:MIB] for name in names)
    totals = Ctl(second).json("status")["totals"]
    assert (totals["read"]["operations"], totals["caches"]["disk"]["hit_bytes"]) == (0, 6 * MIB)


def test_warm_stores_what_only_the_page_cache_has(cluster, folder, new_mount, tmp_path):
    mount = new_mount(cluster, "--root", folder, "--cache-dir", tmp_path / "cache",
                      "--cache-size=16M", "--chunk-size=1M")
    ctl, name = Ctl(mount), os.fsdecode(b"caf\xe9")
    (mount / name).write_bytes(DATA[:3 * MIB])
    assert ctl.json("explain", mount / name)["cached_bytes"] == 0
    assert "The disk cache holds 3 MiB of that" in ctl.text("warm", mount / name)
    assert ctl.json("explain", mount / name)["cached_bytes"] == 3 * MIB
    assert re.search(r"Disk cache: 3(\.\d+)? MiB of 16 MiB", ctl.text("status"))

    (mount / "large").write_bytes(bytes(20 * MIB))
    assert "23 MiB do not fit a disk cache of 16 MiB" in ctl.attempt("warm", mount.path).stderr


def test_trace_streams_operations_until_the_daemon_ends(cluster, folder, daemon, ctl, tmp_path):
    with Process(ctl.command("trace", "--json"), tmp_path / "trace.log") as trace:
        trace.wait_for_log("tracing")
        assert (daemon / "data").read_bytes() == DATA
        with pytest.raises(OSError):
            os.setxattr(daemon / "data", "user.a", b"", os.XATTR_REPLACE)
        trace.wait_for_log('"op":"xattr"')
        assert daemon.stop() == 0
        trace.wait()
    events = [json.loads(line) for line in trace.log_lines("^{")]
    seen = {(one["op"], one["target"]) for one in events}
    assert seen > {(op, f"{folder}/data") for op in ("lookup", "open", "read", "xattr")}
    fetches = [one for one in events if one["op"] == "http read"]
    assert sum(one["bytes"] for one in fetches) == len(DATA)
    assert {one["peer"] for one in fetches} == {cluster.volume.address}
    assert any(one["error"] for one in events if one["op"] == "xattr")


def test_log_levels_change_by_component(daemon, ctl):
    places = iter(range(MIB // 2, len(DATA), 4 * MIB))  # A chunk stays in memory once it is read.

    def read():
        mark = daemon.log_mark()
        with opened(daemon / "data", os.O_RDONLY | os.O_DIRECT) as descriptor:
            os.pread(descriptor, 4096, next(places))
        return daemon.log_lines("HTTP fallback", mark)

    ctl.text("log-level", "VFS", "debug")
    assert not read()
    levels = ctl.json("log-level", "transport", "debug")["levels"]
    assert (levels["transport"], levels["vfs"], levels["filer"]) == ("debug", "debug", "info")
    assert ctl.json("log-level", "VFS")["levels"] == {"vfs": "debug"}
    assert read()
    ctl.text("log-level", "warning")
    assert not read() and set(ctl.json("log-level")["levels"].values()) == {"warning"}


@pytest.fixture
def config(tmp_path):
    (tmp_path / "config").touch()
    return tmp_path / "config"


def test_reload_reports_a_bad_config(cluster, new_mount, config):
    with Exporter(cluster.volume, "--config", config, grpc_port=free_port()) as exporter:
        mount = new_mount(cluster, "--config", config)
        mount.wait_for_log("mounted filer")
        for ctl in (Ctl(exporter), Ctl(mount)):
            config.write_text("LOG_LEVEL=debug\n")
            assert "reloaded" in ctl.text("reload")
            config.write_text("LOG_LEVEL=error\nRDMA_TOS=many\n")
            result = ctl.attempt("reload")
            assert result.returncode == 1 and "config:2: RDMA_TOS" in result.stderr
            assert set(ctl.json("log-level")["levels"].values()) == {"debug"}


def test_upgrade_returns_with_the_outcome(cluster, folder, new_mount, config, exporter):
    mount = new_mount(cluster, "--root", folder, "--config", config)
    mount.wait_for_log("mounted filer")
    ctl = Ctl(mount)
    with (mount / "file").open("wb", buffering=0) as file:
        assert "handed over" in ctl.text("upgrade")
        file.write(b"later")
    for line, said in (("READ_ONLY=yes", "can't change read-only"),
                       ("CACHE_DIR=/dev/null/cache", "the earlier one goes on")):
        config.write_text(line)
        result = ctl.attempt("upgrade")
        assert result.returncode == 1 and said in result.stderr
    assert (mount / "file").read_bytes() == b"later"
    assert "drain an exporter" in Ctl(exporter).attempt("upgrade").stderr


def test_grace_and_drain_hold_until_they_end(exporter):
    ctl = Ctl(exporter)
    assert "drained" in ctl.text("drain")
    assert "until `sw-rdma-ctl resume`" in ctl.text("status")
    with exporter.connect() as client:
        assert "grace period" in client.call("GetRdmaEndpoint").reason
        ctl.text("resume")
        assert "grace period" not in client.call("GetRdmaEndpoint").reason
    assert len(exporter.log_lines("grace ended")) == 1
    ctl.text("grace", "1h")
    assert 3500e9 < ctl.json("status")["grace"]["left_ns"] <= 3600e9
    ctl.text("grace", "1")
    wait_until(lambda: not ctl.json("status")["grace"]["holds"], "its end")


@contextmanager
def reading_on(path):
    stop = threading.Event()

    def read():
        with opened(path, os.O_RDONLY | os.O_DIRECT) as descriptor:
            while not stop.wait(0.01):
                os.pread(descriptor, 65536, MIB)

    with ThreadPoolExecutor() as threads:
        reading = threads.submit(read)
        try:
            yield
        finally:
            stop.set()
            reading.result()


def test_top_as_json_has_rates_and_the_busiest(cluster, folder, daemon, ctl):
    with reading_on(daemon / "data"):
        rates = wait_until(lambda: (one := ctl.json("top", "--count=1", "--interval=300ms"))
                           ["files"] and one["servers"] and one, "a busy moment")
    by_name = {row["name"]: row for row in rates["transports"]}
    assert by_name["RDMA read"]["bytes_per_second"] == 0 < by_name["HTTP read"]["bytes_per_second"]
    assert 0 < by_name["HTTP read"]["p50_ns"] <= by_name["HTTP read"]["p99_ns"]
    assert [row["name"] for row in rates["servers"]] == [cluster.volume.address]
    assert [row["name"] for row in rates["files"]] == [f"{folder}/data"]
    assert "read" in [row["name"] for row in rates["operations"]]


def test_top_in_a_terminal(cluster, folder, daemon, ctl, tmp_path):
    with tempfile.TemporaryDirectory() as short:
        def tmux(*words):
            return subprocess.check_output(
                ["tmux", "-S", f"{short}/socket", "-f", "/dev/null", *words],
                text=True, env=os.environ | {"LANG": "C.UTF-8"})

        def shows(pattern):
            return wait_until(lambda: re.search(pattern, tmux("capture-pane", "-p")), pattern)

        top = shlex.join(ctl.command("top", "--interval", "200ms"))
        tmux("new-session", "-d", "-x", "100", "-y", "30",
             f"echo before; {top}; echo status $?; stty -a | grep -o ' .\\?echo '; exec sleep 300")
        try:
            with reading_on(daemon / "data"):
                shows(rf"(?s)HTTP read +[\d.]+ [KMG]iB.*{cluster.volume.address}"
                      rf".*iB +{folder}/data")
            assert "before" not in tmux("capture-pane", "-p")
            tmux("resize-window", "-x", "30", "-y", "4")
            shows(r"\Asw-rdma-ctl top.*\n\nmount .*\n +TRANSPORT")
            tmux("resize-window", "-x", "100", "-y", "30")
            tmux("send-keys", "q")
            shows(r"before\nstatus 0\n.*[^-]echo")
        finally:
            tmux("kill-server")
