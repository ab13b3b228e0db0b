"""One record for each transfer, an event for each commit, and sinks that can't hold a mount up."""

import errno
import os
import signal
import subprocess
from urllib.parse import unquote

import pytest

from harness import Ctl, Exporter, Mount, free_port, wait_until
from harness.proxy import Fault
from harness.rpc import load_grpc
from harness.sinks import Datagrams, Webhook, records_in
from reading import MIB, noise, opened, raises_errno
from users import as_user, needs_root

DATA = noise(9 * MIB)
BINARY = {"Content-Type": "application/octet-stream"}


@pytest.fixture
def log(tmp_path):
    return tmp_path / "access.log"


@pytest.fixture
def hook():
    """Name it before `new_mount`, so that it ends last."""
    with Webhook() as listening:
        yield listening


def gist(record, *more):
    return tuple(record[key] for key in ("action", "path", "bytes", "outcome", *more))


def objects(hook):
    return [(one["s3"]["bucket"]["name"], unquote(one["s3"]["object"]["key"]),
             one["s3"]["object"]["size"]) for event in hook.received for one in event["Records"]]


def test_a_file_is_one_transfer_however_many_calls_it_takes(hook, place, log):
    place.filer.put(place.path("data"), DATA, BINARY)
    mount = place.mount("--access-log", log, "--log-webhook-url", hook.url)
    assert (mount / "data").read_bytes() == DATA
    records_in(log, 1)
    with (mount / "new").open("wb", buffering=0) as file:
        for _ in range(3):
            file.write(DATA[:2 * MIB])
            os.fsync(file.fileno())
    records_in(log, 2)
    (mount / "data").open().close()
    os.listdir(mount.path)
    assert mount.stop() == 0

    read, written = records_in(log)
    assert gist(read, "http_bytes") == ("read", place.path("data"), len(DATA), "success", len(DATA))
    assert gist(written, "http_bytes") == ("write", place.path("new"), 6 * MIB, "success", 6 * MIB)
    for record in (read, written):
        assert (record["bucket"], record["user"]) == (place.collection, os.geteuid())
        assert (record["rdma_bytes"], record["daemon"]) == (0, str(mount.path))
        assert record["duration_ns"] > 0
    assert hook.received == [read, written]


@needs_root
def test_the_user_is_whoever_opened_the_file(place, log):
    place.filer.create(place.path("small"), [place.upload(b"small")])
    mount = place.mount("--access-log", log)
    with as_user(1234, mount.path), open("small", "rb") as file:
        assert file.read() == b"small"
    assert gist(records_in(log, 1)[0], "user") == ("read", place.path("small"), 5, "success", 1234)


def test_the_disk_cache_is_no_transport(place, log, tmp_path):
    place.filer.put(place.path("data"), DATA[:MIB], BINARY)
    for count in (1, 2):
        mount = place.mount("--access-log", log, "--cache-dir", tmp_path / "cache")
        (mount / "data").read_bytes()
        records_in(log, count)
        assert mount.stop() == 0
    assert [(one["http_bytes"], one["disk_cache_bytes"]) for one in records_in(log)] == [
        (MIB, 0), (0, MIB)]


@pytest.mark.parametrize("fault, times, ending", [
    (Fault.HANG_UP, 2, ("success", None)), (Fault.NOT_FOUND, None, ("failure", "failed")),
    (Fault.HANG_UP, None, ("failure", "expired"))])
def test_retries_are_no_transfers_and_the_last_word_counts(proxied, proxy, folder, new_mount, log,
                                                           fault, times, ending):
    proxied.filer.put(f"{folder}/data", DATA[:MIB], BINARY)
    proxy.inject(proxied.filer.chunks(f"{folder}/data")[0].file_id, fault, times)
    mount = new_mount(proxied, "--access-log", log, "--retry-time", "30s" if times else "200ms")
    if times:
        assert (mount / folder / "data").read_bytes() == DATA[:MIB]
    else:
        with raises_errno(errno.EIO):
            (mount / folder / "data").read_bytes()
    records_in(log, 1)
    assert mount.stop() == 0
    (record,) = records_in(log)
    assert (record["outcome"], record.get("reason")) == ending
    assert record["http_bytes"] == (MIB if times else 0)


def test_an_interrupted_read_and_one_that_is_open_at_the_end_are_cancelled(proxied, proxy, folder,
                                                                           new_mount, log):
    for name in ("stuck", "open"):
        proxied.filer.put(f"{folder}/{name}", DATA[:MIB], BINARY)
    needle = proxied.filer.chunks(f"{folder}/stuck")[0].file_id
    proxy.inject(needle, Fault.HANG_UP)
    mount = new_mount(proxied, "--access-log", log, "--root", folder)
    with subprocess.Popen(["dd", f"if={mount / 'stuck'}", "of=/dev/null", "iflag=direct"]) as dd:
        wait_until(lambda: proxy.gets(needle), "a try")
        dd.terminate()
    records_in(log, 1)
    descriptor = os.open(mount / "open", os.O_RDONLY)
    os.read(descriptor, 1)
    assert mount.stop() == 0
    os.closerange(descriptor, descriptor + 1)  # Unlike close, it does not mind the dead mount.
    assert [(one["path"], one["reason"]) for one in records_in(log)] == [
        (f"{folder}/stuck", "cancelled"), (f"{folder}/open", "cancelled")]


def test_a_lost_write_fails_and_the_commit_before_it_is_still_an_event(hook, place, log):
    mount = place.mount("--access-log", log, "--event-webhook-url", hook.url)
    with raises_errno(errno.ESTALE), (mount / "file").open("wb", buffering=0) as file:
        file.write(b"kept")
        os.fsync(file.fileno())
        file.write(b"lost")
        place.filer.delete(place.path("file"))
    (record,) = records_in(log, 1)
    assert mount.stop() == 0
    assert gist(record, "reason") == ("write", place.path("file"), 8, "failure", "failed")
    assert objects(hook) == [(place.collection, place.path("file")[1:], 4)]


def test_events_are_those_of_s3(hook, cluster, collection, new_mount):
    cluster.filer.mkdir(f"/buckets/{collection}")
    mount = new_mount(cluster, "--root", f"/buckets/{collection}", "--event-webhook-url", hook.url)
    (mount / "sub").mkdir()
    (mount / "sub/a b+c").write_bytes(b"12345")
    os.truncate(mount / "sub/a b+c", 2)
    (mount / "sub/a b+c").chmod(0o600)
    (mount / "empty").touch()
    wait_until(lambda: len(hook.received) == 3, "three events")
    assert mount.stop() == 0
    assert objects(hook) == [(collection, "sub/a b+c", 5), (collection, "sub/a b+c", 2),
                             (collection, "empty", 0)]
    assert {event["Records"][0]["eventName"] for event in hook.received} == {"ObjectCreated:Put"}


def test_a_transfer_outlasts_a_handover(place, log):
    mount = place.mount("--access-log", log)
    mount.wait_for_log("mounted filer")
    with (mount / "file").open("wb", buffering=0) as file:
        file.write(DATA[:MIB])
        Ctl(mount).text("upgrade")
        file.write(DATA[:MIB])
    records_in(log, 1)
    assert mount.stop() == 0
    (record,) = records_in(log)
    assert gist(record, "http_bytes", "user") == (
        "write", place.path("file"), 2 * MIB, "success", 2 * MIB, os.geteuid())


def test_under_the_module_a_read_ends_when_it_is_idle(new_module, folder, log):
    module = new_module("--access-log", str(log))
    module.put("/file", b"hello")
    assert module.get("/file") == module.get("/file") == b"hello"
    written, read = records_in(log, 2)
    assert gist(written, "user") == ("write", f"{folder}/file", 5, "success", None)
    assert gist(read) == ("read", f"{folder}/file", 10, "success")
    assert read["duration_ns"] < 9e9, "the idle time does not count"


def test_names_forge_no_record_and_no_tag(cluster, folder, new_mount, log):
    name = 'a"}\n{"action":"forged|c|#x:y,\\\u2028'
    with Datagrams() as plain, Datagrams() as tagged:
        mount = new_mount(cluster, "--root", folder, "--access-log", log,
                          "--collection", "x|c#,:=y", "--metrics-statsd-servers", plain.address,
                          "--metrics-dogstatsd-servers", tagged.address)
        cluster.filer.create(f"{folder}/{name}", [cluster.filer.upload(b"123")])
        assert (mount / name).read_bytes() == b"123"
        assert [one["path"] for one in records_in(log, 1)] == [f"{folder}/{name}"]
        assert mount.stop() == 0
        bucket = "x%7Cc%23%2C%3A%3Dy"
        assert plain.lines() == [f"sw_rdma.success_count,action=read,bucket={bucket}:1|c",
                                 f"sw_rdma.bytes_read,action=read,bucket={bucket}:3|c"]
        assert tagged.lines() == [f"sw_rdma.success_count:1|c|#action:read,bucket:{bucket}",
                                  f"sw_rdma.bytes_read:3|c|#action:read,bucket:{bucket}"]
    assert log.read_bytes().isascii()


def test_the_log_is_reopened_on_sighup(place, log):
    mount = place.mount("--access-log", log)
    (mount / "first").write_bytes(b"1")
    records_in(log, 1)
    rotated = log.rename(log.with_suffix(".1"))
    mount.send_signal(signal.SIGHUP)
    mount.wait_for_log("reloaded")
    (mount / "second").write_bytes(b"2")
    assert [one["path"] for one in records_in(rotated) + records_in(log, 1)] == [
        place.path("first"), place.path("second")]


def read_often(mount, name, count):
    for _ in range(count):
        with opened(mount / name, os.O_RDONLY | os.O_DIRECT) as descriptor:
            assert os.read(descriptor, 4096) == b"x"


def test_sinks_that_take_nothing_hold_no_read_up_and_their_drops_are_counted(hook, place, tmp_path):
    name = "/".join(["\x01" * 250] * 8)  # It makes each record 12 KiB.
    place.filer.create(place.path(name), [place.upload(b"x")])
    os.mkfifo(tmp_path / "pipe")
    hook.answering.clear()
    with opened(tmp_path / "pipe", os.O_RDWR):
        mount = place.mount("--access-log", tmp_path / "pipe", "--log-webhook-url", hook.url)
        read_often(mount, name, 500)
        sinks = Ctl(mount).json("status")["totals"]["sinks"]
        assert sinks["access log"]["dropped"] > 100 and sinks["log webhook"]["dropped"] > 100
        hook.answering.set()
    assert mount.stop() == 0
    assert 300 < len(hook.received) <= 500 - sinks["log webhook"]["dropped"]
    assert "secret" not in mount.log() and mount.log_lines("dropping records for the log webhook")


def test_a_webhook_that_fails_for_a_while_misses_nothing_even_at_shutdown(hook, place):
    place.put("file", b"x")
    mount = place.mount("--log-webhook-url", hook.url)
    hook.status = 503
    read_often(mount, "file", 20)
    wait_until(lambda: Ctl(mount).json("status")["totals"]["transfers"]["read"]["success"] == 20,
               "the last close")
    hook.answering.clear()
    hook.status = 200
    mount.send_signal(signal.SIGTERM)
    mount.wait_for_log("unmounted")
    assert mount.running and len(hook.received) < 20
    hook.answering.set()
    assert mount.wait() == 0 and len(hook.received) == 20


@pytest.mark.parametrize("flags, said", [
    (["--access-log", "/no/such/folder/log"], "a directory that this daemon may write"),
    (["--access-log", "MOUNT/log"], "inside the mount"),
    (["--log-webhook-url", "ftp://host/secret"], "is not http(s)"),
    (["--metrics-statsd-servers", "host"], "has no port")])
def test_a_bad_sink_is_refused_at_the_start(cluster, tmp_path, flags, said):
    mount = Mount(cluster, tmp_path / "mount",
                  *(flag.replace("MOUNT", str(tmp_path / "mount")) for flag in flags))
    mount.spawn()
    assert mount.wait() == 2 and said in mount.log() and "secret" not in mount.log()


def test_the_exporter_records_what_is_malformed_or_unauthorised(cluster, log):
    chunk = cluster.filer.upload(b"x" * 100)
    needle = {"volume_id": chunk.volume_id, "needle_id": chunk.needle_id, "cookie": chunk.cookie}

    def start(*flags, **options):
        return Exporter(cluster.volume, "--access-log", log, *flags, grpc_port=free_port(),
                        **options)

    with start() as exporter, exporter.connect() as client:
        client.call("PrepareRdmaRead", **needle)
        client.call("PrepareRdmaRead", **needle, offset=100)
        with pytest.raises(load_grpc().RpcError):
            client.call("PrepareRdmaReadBatch", reads=[needle] * 257)
    with start(env={"WEED_JWT_SIGNING_READ_KEY": "key"}) as exporter, exporter.connect() as client:
        client.call("PrepareRdmaRead", **needle)
    with start("--allow", "192.0.2.0/24") as exporter:
        exporter.wait_for_log("refused a control connection")
    target = f"{chunk.volume_id},{chunk.needle_id:x}"
    assert [(one["path"], one["client"], one["outcome"], one["reason"])
            for one in records_in(log)] == [
        (path, "127.0.0.1", "failure", reason) for path, reason in (
            (target, "malformed"), ("", "malformed"),
            (target, "unauthorised"), ("", "unauthorised"))]
