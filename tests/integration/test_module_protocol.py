"""Starting on the module's device, requests in parallel, and requests that make no sense."""

import errno
import random
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import program
from harness.module import MODULE_TIMEOUT
from harness.module_protocol import Op, Request
from place import patched
from reading import KIB, assert_same, raises_errno
from writing import stored_names


def run_daemon(cluster, tmp_path, *flags):
    return subprocess.run([program("sw-rdma-kd"), "--filer", cluster.filer.grpc_address,
                           "--state-dir", tmp_path / "state", *flags],
                          capture_output=True, text=True, timeout=60, check=False)


def test_without_the_module_the_error_names_both_cures(cluster, tmp_path):
    if Path("/dev/seaweedvfs").exists():
        pytest.skip("this machine has the module loaded")
    result = run_daemon(cluster, tmp_path)
    assert result.returncode == 1
    assert all(word in result.stderr for word in ("/dev/seaweedvfs", "modprobe", "--mount"))


def test_a_descriptor_that_is_not_open(cluster, tmp_path):
    result = run_daemon(cluster, tmp_path, "--device-fd", "200")
    assert result.returncode in (1, 2) and "200" in result.stderr


def test_io_uring_is_accepted_with_one_log_line(new_module):
    module = new_module("--io-uring")
    module.put("/f", b"data")
    assert module.get("/f") == b"data"
    [line] = module.log_lines("io.uring")
    assert "plain" in line


def test_ordinary_work_logs_no_complaint(module):
    module.put("/f", b"data")
    module.rename("/f", "/g")
    module.unlink("/g")
    with raises_errno(errno.ENOENT):
        module.lookup("/g")
    assert module.stop() == 0
    assert module.log_lines("warning|error|io.uring") == []


def test_the_daemon_ends_when_its_device_does(cluster, module, folder):
    module.create("/f")
    module.write("/f", b"unflushed")
    module.device.close()
    assert module.wait(MODULE_TIMEOUT) in (0, 1)
    assert cluster.filer.get(f"{folder}/f") == b"unflushed"


@pytest.mark.parametrize("op", [0, 23, 2**32 - 1])
def test_an_unknown_operation(module, op):
    with raises_errno(errno.ENOSYS):
        module.call(op, "/", "more", data=b"and more")
    assert module.names("/") == []


def with_lengths(*lengths):
    return lambda message: patched(message, 44, struct.pack("=III", *lengths))


@pytest.mark.parametrize("damage", [
    lambda message: message[:-1], lambda message: message + b"x", with_lengths(2**32 - 1, 3, 4),
    with_lengths(2, 0, 2**31),
], ids=["short", "long", "lengths that wrap", "huge data"])
def test_wrong_lengths_are_refused_and_logged(module, damage):
    module.put("/f", b"good")
    mark = module.log_mark()
    with pytest.raises(OSError):
        module.device.submit(Request(Op.WRITE, b"/f", data=b"evil"), damage).result(MODULE_TIMEOUT)
    module.wait_for_log("warning|error", mark, MODULE_TIMEOUT)
    assert module.get("/f") == b"good"


def test_less_than_a_header_is_logged(module):
    module.device.submit(Request(Op.LOOKUP, b"/f"), lambda message: message[:5])
    module.wait_for_log("warning|error", timeout=MODULE_TIMEOUT)
    assert module.names("/") == []


def test_padding_that_a_newer_module_uses_is_logged(module):
    module.submit(Op.STATFS, "/", padding=b"\1").exception(MODULE_TIMEOUT)
    module.wait_for_log("warning|error", timeout=MODULE_TIMEOUT)


def test_odd_paths_are_refused(cluster, new_module, folder):
    module = new_module("--root", f"{folder}/root")
    for path in ("", "relative", "/", "/..", "/../escaped", "/.", "/a\0b", "/" + "n" * 256):
        error = module.submit(Op.MKDIR, path, mode=0o40755).exception(MODULE_TIMEOUT)
        assert isinstance(error, OSError), path
    assert stored_names(cluster, folder) == ["root"]
    assert stored_names(cluster, f"{folder}/root") == []


def test_requests_for_the_wrong_type_of_file(module):
    """The module's idea of a name can be out of date."""
    module.put("/file", b"data")
    module.mkdir("/folder")
    module.put("/folder/inside")
    for call in (lambda: module.read("/folder"), lambda: module.write("/folder", b"x"),
                 lambda: module.unlink("/folder"), lambda: module.setattr("/folder", size=0),
                 lambda: module.link("/folder", "/link"), lambda: module.rename("/file", "/folder"),
                 lambda: module.rename("/folder", "/file"), lambda: module.rmdir("/file"),
                 lambda: module.readdir("/file"), lambda: module.readlink("/file"),
                 lambda: module.create("/file/below"), lambda: module.rmdir("/"),
                 lambda: module.rename("/folder", "/folder/below")):
        with pytest.raises(OSError):
            call()
    assert module.names("/") == ["file", "folder"] and module.names("/folder") == ["inside"]
    assert module.get("/file") == b"data"


def test_every_request_with_extreme_fields_gets_a_valid_answer(new_module):
    module = new_module("--distributed-locks")
    rng = random.Random(1)
    paths = ["/", "/a", "/b", "/a/a", "/a/b"]
    for _ in range(600):
        fields = {name: rng.choice([0, 0, 1, 2, 3, 4096, 2**31, 2**32 - 1]) for name in
                  ("valid", "mode", "uid", "gid", "mtime_nsec", "atime_nsec")}
        fields |= {name: rng.choice([0, 0, 1, 4096, 2**63 - 1, 2**64 - 1])
                   for name in ("offset", "size")}
        fields |= {name: rng.choice([0, -1, -2**63, 2**63 - 1])
                   for name in ("mtime_sec", "atime_sec")}
        answer = module.submit(rng.choice(list(Op)), rng.choice(paths),
                               rng.choice([*paths, "", "user.a"]), data=rng.choice([b"", b"data"]),
                               **fields)
        assert isinstance(answer.exception(MODULE_TIMEOUT), OSError | None)
    assert module.statfs().namelen == 255


def test_a_slow_request_holds_up_no_other(cluster, filer_proxies, new_module, folder):
    proxy = filer_proxies(cluster)
    module = new_module(filer=proxy.address)
    module.put("/other", b"data")
    arrived, release = threading.Event(), threading.Event()
    proxy.before("LookupDirectoryEntry", lambda: (arrived.set(), release.wait(60)), "slow")
    slow = module.submit(Op.LOOKUP, "/slow")
    assert arrived.wait(MODULE_TIMEOUT)
    module.put("/new", module.get("/other"))
    assert not slow.done()
    release.set()
    assert isinstance(slow.exception(MODULE_TIMEOUT), FileNotFoundError)


def test_more_requests_at_once_than_the_daemon_has_threads(module):
    module.put("/f", b"data")
    answers = [module.submit(Op.READ, "/f", size=4 * KIB) for _ in range(1000)]
    assert {answer.result(MODULE_TIMEOUT).payload for answer in answers} == {b"data"}


def test_writes_to_one_file_take_effect_in_the_order_of_their_tags(cluster, module, folder):
    """Two are in flight together when the first one's caller has timed out or been killed."""
    cluster.filer.put(f"{folder}/f", b"old")
    writes = [module.submit(Op.WRITE, "/f", offset=offset, data=data) for offset in range(200)
              for data in (b"\xff" * 8 * KIB, bytes([offset]))]
    for write in writes:
        write.result(MODULE_TIMEOUT)
    assert_same(module.read("/f", 0, 200), bytes(range(200)))


def test_many_programs_at_once(cluster, module, folder):
    folder_lock = threading.Lock()  # The kernel's, which keeps a listing apart from a rename.

    def work(seed):
        rng = random.Random(seed)
        path, expected = f"/{seed}-0", b""
        module.create(path)
        for step in range(1, 40):
            offset, data = rng.randrange(64 * KIB), rng.randbytes(rng.randint(1, 16 * KIB))
            module.write(path, data, offset)
            expected = patched(expected, offset, data)
            match rng.randrange(8):
                case 0:
                    module.close(path)
                case 1:
                    with folder_lock:
                        module.rename(path, path := f"/{seed}-{step}")
                case 2:
                    expected = expected[:offset]
                    module.setattr(path, size=offset)
                case 3:
                    with folder_lock:
                        module.names("/")
            assert_same(module.get(path), expected, path)
        module.close(path)
        assert_same(cluster.filer.get(folder + path), expected, path)

    with ThreadPoolExecutor(8) as programs:
        list(programs.map(work, range(8)))
