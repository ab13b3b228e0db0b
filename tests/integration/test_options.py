"""The options that users of `weed mount` rely on, each observed in the cluster."""

import contextlib
import errno
import os
import socket
import socketserver
import stat
import threading

import pytest

from harness import free_port, request, wait_until
from reading import KIB, MIB, assert_same, noise, raises_errno
from users import as_user, needs_root
from writing import stored_names

DATA = noise(MIB)


class CountingRelay(socketserver.ThreadingTCPServer):
    """Passes connections on to `upstream`, a local port, and counts the bytes of each direction."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        self.port, self.upstream = free_port(), None
        self.sent, self.received = [], []
        super().__init__(("127.0.0.1", self.port), None)

    def finish_request(self, request, _):
        def pump(source, sink, sizes):
            with contextlib.suppress(OSError):
                while data := source.recv(MIB):
                    sizes.append(len(data))
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

        with socket.create_connection(("127.0.0.1", self.upstream)) as server:
            threading.Thread(target=pump, args=(request, server, self.sent), daemon=True).start()
            pump(server, request, self.received)


@pytest.fixture
def relay():
    with CountingRelay() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def start(cluster, new_mount, folder):
    """Mounts `folder`."""
    return lambda *flags, on=cluster: new_mount(on, "--root", folder, *flags)


@contextlib.contextmanager
def server_in(cluster, data_center, *flags):
    server = cluster.new_volume_server(f"-dataCenter={data_center}", *flags)
    try:
        server.start()
        yield server
    finally:
        server.kill()
        wait_until(lambda: server.address not in cluster.registered_servers(), "the server to go")


def add_volume(cluster, data_center):
    """The filer turns to other data centres while the one asked for has no volume."""
    request("GET", cluster.master.address, f"/vol/grow?count=1&dataCenter={data_center}")


def write_and_locate(cluster, mount, folder, name="file"):
    """Returns the volume to which a new file goes."""
    (mount / name).write_bytes(DATA)
    assert_same(cluster.filer.get(f"{folder}/{name}"), DATA)
    [volume] = {chunk.volume_id for chunk in cluster.filer.chunks(f"{folder}/{name}")}
    return volume


def round_trip(mount):
    (mount / "file").write_bytes(DATA)
    assert mount.stop() == 0
    mount.start()
    assert_same((mount / "file").read_bytes(), DATA)


@pytest.mark.parametrize("spelling", ["{}/a b", "{}/a b/", "{}//a b"])
def test_a_sub_folder_as_root(cluster, new_mount, folder, spelling):
    cluster.filer.put(f"{folder}/a b/inside", b"inside")
    cluster.filer.put(f"{folder}/outside", b"outside")
    mount = new_mount(cluster, "--root", spelling.format(folder))
    (mount / "inside").rename(mount / "moved")
    assert os.listdir(mount.path) == ["moved"]
    assert cluster.filer.get(f"{folder}/a b/moved") == b"inside"


def test_a_missing_root_is_made(cluster, new_mount, folder):
    mount = new_mount(cluster, "--root", f"{folder}/not/yet")
    mount.path.chmod(0o750)
    assert cluster.filer.lookup(f"{folder}/not/yet").attributes.file_mode & 0o777 == 0o750


def test_collection(cluster, start, folder, collection):
    volume = write_and_locate(cluster, start("--collection", collection), folder)
    assert cluster.volume.dat_path(volume).name == f"{collection}_{volume}.dat"


@pytest.mark.parametrize("replication, copies", [("000", 1), ("001", 2)])
def test_replication(spread, start, folder, replication, copies):
    volume = write_and_locate(spread, start("--replication", replication, on=spread), folder)
    assert [DATA in server.dat_path(volume).read_bytes()
            for server in spread.holders(volume)] == [True] * copies


def test_ttl(cluster, start, folder):
    mount = start("--ttl", "3h")
    volume = write_and_locate(cluster, mount, folder)
    (mount / "folder").mkdir()
    assert cluster.filer.lookup(f"{folder}/file").attributes.ttl_sec == 3 * 3600
    assert cluster.filer.lookup(f"{folder}/folder").attributes.ttl_sec == 0
    with cluster.volume.dat_path(volume).open("rb") as dat:
        count, unit = dat.read(4)[2:]
    assert count * {1: 60, 2: 3600}[unit] == 3 * 3600


def test_a_file_goes_when_its_ttl_ends(cluster, start, folder):
    mount = start("--ttl", "2s")
    cluster.filer.put(f"{folder}/lasting", b"lasting")
    (mount / "brief").touch()
    wait_until(lambda: os.listdir(mount.path) == ["lasting"], "the file to expire")


def test_disk_type(spread, start, folder):
    with server_in(spread, "flash", "-disk=ssd") as fast:
        volume = write_and_locate(spread, start("--disk-type", "ssd", on=spread), folder)
        assert spread.holders(volume) == [fast]


def test_data_center(spread, start, folder):
    with server_in(spread, "far") as far:
        add_volume(spread, "far")
        add_volume(spread, "DefaultDataCenter")
        mount = start("--data-center", "far", on=spread)
        for index in range(10):
            assert spread.holders(write_and_locate(spread, mount, folder, str(index))) == [far]


@pytest.mark.parametrize("flags, size", [
    ([], 4 * MIB), (["--chunk-size", "256KiB"], 256 * KIB), (["--chunk-size", "8M"], 8 * MIB)])
def test_chunk_size(cluster, start, folder, flags, size):
    data = noise(3 * size + 1)
    (start(*flags) / "file").write_bytes(data)
    assert max(chunk.size for chunk in cluster.filer.chunks(f"{folder}/file")) == size
    assert_same(cluster.filer.get(f"{folder}/file"), data)


@needs_root
def test_uid_and_gid_maps(cluster, start, folder):
    def owners(name):
        shown, stored = (mount / name).stat(), cluster.filer.lookup(f"{folder}/{name}").attributes
        return (shown.st_uid, shown.st_gid), (stored.uid, stored.gid)

    mount = start("--map-uid", "0:5000,10:5010", "--map-gid", "0:6000", "--map-gid", "20:6020")
    cluster.filer.create(f"{folder}/theirs", attributes={"uid": 5010, "gid": 6020})
    assert owners("theirs") == ((10, 20), (5010, 6020))
    (mount / "ours").write_bytes(b"data")
    assert owners("ours") == ((0, 0), (5000, 6000))
    os.chown(mount / "ours", 10, 77)
    assert owners("ours") == ((10, 77), (5010, 77))


def test_umask(cluster, start, folder):
    def stored(name):
        return cluster.filer.lookup(f"{folder}/{name}").attributes.file_mode & 0o777

    mount = start("--umask", "027")
    own = os.umask(0o100)
    try:
        os.mknod(mount / "file", stat.S_IFREG | 0o777)
        os.mkdir(mount / "folder", 0o777)
    finally:
        os.umask(own)
    assert (stored("file"), stored("folder")) == (0o650, 0o650)
    (mount / "file").chmod(0o666)
    assert stored("file") == 0o666


@needs_root
@pytest.mark.parametrize("flags, allowed", [
    ([], True), (["--allow-other"], True), (["--allow-other=false"], False)])
def test_allow_other(start, flags, allowed):
    mount = start(*flags)
    mount.path.chmod(0o755)
    with as_user(1001, mount.path):
        with contextlib.nullcontext() if allowed else raises_errno(errno.EACCES):
            assert os.listdir() == []


def test_xattrs_off(cluster, start, folder):
    cluster.filer.create(f"{folder}/file", extended={"xattr-user.k": b"v"})
    file = start("--xattrs=false") / "file"
    for call, *arguments in [(os.getxattr,), (os.removexattr,), (os.setxattr, b"new")]:
        with raises_errno(errno.EOPNOTSUPP):
            call(file, "user.k", *arguments)
    with raises_errno(errno.EOPNOTSUPP):
        os.listxattr(file)
    file.write_bytes(b"new")
    assert cluster.filer.lookup(f"{folder}/file").extended["xattr-user.k"] == b"v"


def test_quota(cluster, start, folder, collection):
    def refusal():
        try:
            with (mount / "small").open("ab") as file:
                file.write(b"x")
        except OSError as error:
            return error.errno
        return None

    mount = start("--collection", collection, "--quota", "2MiB")
    space = os.statvfs(mount.path)
    assert space.f_blocks * space.f_frsize == 2 * MIB
    assert refusal() is None
    cluster.filer.put(f"{folder}/large", noise(3 * MIB), collection=collection)
    assert wait_until(refusal, "the quota to take effect") == errno.EDQUOT
    assert_same((mount / "large").read_bytes(), noise(3 * MIB))
    (mount / "large").unlink()
    assert stored_names(cluster, folder) == ["small"]
    wait_until(lambda: refusal() is None, "room to be free again")


def test_volume_access_by_direct_address_and_public_url(spread, start, relay):
    with server_in(spread, "public", f"-publicUrl=127.0.0.1:{relay.port}") as server:
        add_volume(spread, "public")
        relay.upstream = server.port
        round_trip(start("--data-center=public", "--volume-access=direct", on=spread))
        assert relay.sent == []
        round_trip(start("--data-center=public", "--volume-access=public-url", on=spread))
        assert min(sum(relay.sent), sum(relay.received)) >= len(DATA)


@pytest.mark.parametrize("spelling", ["filer-proxy", "filerProxy"])
def test_volume_access_through_the_filer(cluster, start, folder, relay, spelling):
    relay.upstream = cluster.filer.port
    address = f"127.0.0.1:{relay.port}.{cluster.filer.grpc_address.split(':')[1]}"
    round_trip(start("--volume-access", spelling, on=address))
    assert min(sum(relay.sent), sum(relay.received)) >= len(DATA)
    assert_same(cluster.filer.get(f"{folder}/file"), DATA)
