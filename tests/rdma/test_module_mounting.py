"""mount -t seaweedvfs where the real module can be loaded, and systemd does not run."""

import errno
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import Cluster, Ctl, is_mounted, program, wait_until
from harness.descriptors import holders_of
from harness.module import ModuleDaemon
from kernel_module import DEVICE, MODULE_FILE, needs_module, run, unload
from traffic import MIB, ok_line, store

pytestmark = needs_module

HELPERS = ("mount.seaweedvfs", "mount.fuse.seaweedvfs", "umount.fuse.seaweedvfs")
MODULE, FUSE = "seaweedvfs", "fuse.seaweedvfs"
CONFIG = Path("/etc/seaweedfs-vfs/config")
LOCKS_PARAMETER = Path("/sys/module/seaweedvfs/parameters/distributed_locks")
NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")


@pytest.fixture(scope="module", autouse=True)
def installed():
    """In the guest, whose changes are thrown away."""
    links = [Path("/sbin", name) for name in HELPERS]
    for link in links:
        link.symlink_to(program(HELPERS[0]))
    rule = Path("/run/modprobe.d/seaweedvfs.conf")
    rule.parent.mkdir(exist_ok=True)
    rule.write_text(f'install seaweedvfs /sbin/insmod "{Path(MODULE_FILE).absolute()}" '
                    "$CMDLINE_OPTS\n")
    yield
    for path in (*links, rule):
        path.unlink()


def module_daemons():
    return holders_of(DEVICE)


def serving_daemons():
    """Without the supervisor, which keeps the device open for its child."""
    holders = module_daemons()
    return holders - {int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
                      for pid in holders}


class Mounted:
    def __init__(self, path, output):
        self.path, self.output = path, output

    @property
    def type(self):
        return run("findmnt", "--noheadings", "--output=FSTYPE", self.path).strip()

    @property
    def log(self):
        return Path(re.search(r"log: (/\S+)", self.output)[1]).read_text()


@pytest.fixture
def attach(cluster, exporter, tmp_path):
    """Runs mount(8), by default for the module. Each test begins with that not loaded."""
    paths = []

    def mount(*options, below="", filer=cluster.filer, frontend="kmod", source=None):
        paths.append(path := tmp_path / f"m{len(paths)}")
        path.mkdir()
        source = source or filer.grpc_address + (below and f":{below}")
        options += (f"frontend={frontend}",) if frontend else ()
        return Mounted(path, run("mount", "-v", "-t", "seaweedvfs", source, path,
                                 *(["-o", ",".join(options)] if options else [])))

    assert not DEVICE.exists()
    yield mount
    for path in filter(is_mounted, paths):
        run("umount", path)
    for pid in module_daemons():
        os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not module_daemons(), "the daemon that the helper started to end")
    unload()


@pytest.fixture(scope="module")
def other_filer(cluster, tmp_path_factory):
    """It keeps small files in its entries, and so needs no volume."""
    other = Cluster(tmp_path_factory.mktemp("other"), ip=cluster.ip, volume_servers=0,
                    inline_limit=1024)
    try:
        other.spawn()
        other.filer.put("/only-here", b"other")
        yield other.filer
    finally:
        other.stop()


@pytest.fixture
def configured(cluster, folder):
    """The config file names a folder that holds `f`."""
    cluster.filer.put(f"{folder}/f", b"data")
    CONFIG.parent.mkdir(exist_ok=True)
    CONFIG.write_text(f"FILER={cluster.filer.grpc_address}\nROOT={folder}\n")
    yield
    CONFIG.unlink()


@pytest.fixture
def own_daemon(cluster, attach, folder, tmp_path):
    """As the seaweed-vfs unit runs it, on a module that is loaded with no parameters."""
    run("modprobe", "seaweedvfs")
    with ModuleDaemon(cluster, tmp_path, "--state-dir=/run/seaweedfs-vfs", "--root",
                      folder) as daemon:
        yield daemon


def test_fuse_is_the_default_and_loads_no_module(attach):
    assert attach(frontend=None).type == FUSE and not DEVICE.exists()


def test_none_gets_fuse_where_the_module_is_merely_loaded(attach, configured):
    run("modprobe", "seaweedvfs")
    mount = attach(source="none", frontend=None)
    assert mount.type == FUSE and not module_daemons()
    assert (mount.path / "f").read_bytes() == b"data"


def test_none_gets_the_module_where_the_config_file_says_so(attach, configured):
    CONFIG.write_text(CONFIG.read_text() + "FRONTEND=kmod\n")
    mount = attach(source="none", frontend=None)
    assert mount.type == MODULE and (mount.path / "f").read_bytes() == b"data"


def test_none_gets_the_module_from_the_administrators_daemon(attach, configured, own_daemon):
    mount = attach(source="none", frontend=None)
    assert mount.type == MODULE and (mount.path / "f").read_bytes() == b"data"


def test_none_gets_the_module_on_a_host_without_fuse(attach, configured):
    hidden = Path("/dev/fuse").rename("/dev/fuse.hidden")
    try:
        mount = attach(source="none", frontend=None)
    finally:
        hidden.rename("/dev/fuse")
    assert mount.type == MODULE and (mount.path / "f").read_bytes() == b"data"


def test_only_a_mount_that_names_no_filer_follows_another_onto_the_module(attach):
    assert attach().type == MODULE
    assert attach(frontend=None).type == FUSE
    assert attach(source="none", frontend=None).type == MODULE


def test_the_module_is_loaded_and_reads_by_rdma(cluster, attach, folder):
    data, (chunk,) = store(cluster, f"{folder}/f", MIB)
    mount = attach("log-level=debug", "rdma.connect-timeout=60s", "rdma.read-timeout=60s")
    assert mount.type == MODULE and "frontend: kmod" in mount.output
    assert Path(f"{mount.path}{folder}/f").read_bytes() == data
    assert ok_line(chunk.file_id, MIB, cluster.volume.address) in mount.log


def test_fuse_can_be_forced(cluster, attach, folder):
    cluster.filer.put(f"{folder}/f", b"data")
    mount = attach(frontend="fuse", below=folder)
    assert mount.type == FUSE and not module_daemons()
    assert (mount.path / "f").read_bytes() == b"data"


def test_a_second_filer_gets_fuse(attach, other_filer):
    first, second = attach(), attach(filer=other_filer, frontend=None)
    assert (first.type, second.type) == (MODULE, FUSE)
    assert (second.path / "only-here").read_bytes() == b"other"
    assert not (first.path / "only-here").exists()
    with pytest.raises(AssertionError, match="frontend=kmod, but the module serves"):
        attach(filer=other_filer)


def test_another_filer_gets_the_module_once_it_is_free(attach, other_filer):
    run("umount", attach().path)
    mount = attach(filer=other_filer)
    assert mount.type == MODULE and (mount.path / "only-here").read_bytes() == b"other"


def test_a_second_mount_and_a_sub_folder_are_coherent(cluster, attach, folder):
    cluster.filer.put(f"{folder}/f", b"old")
    first, second, below = attach(), attach(), attach(below=folder)
    assert (first.type, second.type) == (MODULE, MODULE) and len(serving_daemons()) == 1
    views = [Path(f"{first.path}{folder}"), Path(f"{second.path}{folder}"), below.path]
    for number, writer in enumerate(views):
        content = b"x" * (number + 1)
        assert not any((view / str(number)).exists() for view in views)
        (writer / str(number)).touch()
        (writer / "f").write_bytes(content)
        for view in views:
            assert (view / str(number)).exists() and (view / "f").read_bytes() == content
    run("umount", first.path)
    assert (views[1] / "f").read_bytes() == (views[2] / "f").read_bytes() == b"xxx"


def test_a_sub_folder_and_then_the_whole_filer(cluster, attach, folder):
    cluster.filer.put(f"{folder}/f", b"data")
    below, whole = attach(below=folder), attach(frontend=None)
    assert below.type == MODULE and os.listdir(below.path) == ["f"]
    assert Path(f"{whole.path}{folder}/f").read_bytes() == b"data"


def test_a_read_only_mount_leaves_others_writable(cluster, attach, folder):
    cluster.filer.put(f"{folder}/f", b"old")
    reader, writer = attach("ro", "nosuid", below=folder), attach(below=folder)
    assert reader.type == MODULE and os.statvfs(reader.path).f_flag & os.ST_NOSUID
    (writer.path / "f").write_bytes(b"new")
    with pytest.raises(OSError) as failure:
        (reader.path / "f").write_bytes(b"refused")
    assert failure.value.errno == errno.EROFS
    assert (reader.path / "f").read_bytes() == b"new"
    run("mount", "-o", "remount,rw", reader.path)
    (reader.path / "g").write_bytes(b"allowed")
    assert cluster.filer.get(f"{folder}/g") == b"allowed"


def test_another_user_has_what_the_modes_allow(cluster, attach, folder):
    cluster.filer.put(f"{folder}/public", b"public", mode="644")
    cluster.filer.put(f"{folder}/private", b"private", mode="600")
    mount = attach(below=folder)
    assert mount.type == MODULE
    (mount.path / "shared").mkdir()
    (mount.path / "shared").chmod(0o1777)
    assert run(*NOBODY, "cp", "public", "shared/copy", cwd=mount.path) == ""
    assert (mount.path / "shared/copy").stat().st_uid == 65534
    refused = subprocess.run([*NOBODY, "cat", "private"], cwd=mount.path, capture_output=True,
                             text=True, check=False)
    assert "Permission denied" in refused.stderr


def test_the_root_has_its_folders_owner_and_mode(attach, folder):
    """The module starts every root as 0755 and root's."""
    first = attach(below=folder)
    os.chown(first.path, 65534, 65534)
    first.path.chmod(0o750)
    run("umount", first.path)
    again = attach(below=folder)
    status = again.path.stat()
    assert (again.type, status.st_uid, status.st_mode & 0o7777) == (MODULE, 65534, 0o750)
    run(*NOBODY, "touch", "mine", cwd=again.path)


@pytest.mark.parametrize("options, parameter", [
    ((), "Y"), (("distributed-locks",), "Y"), (("distributed-locks=false",), "N")])
def test_distributed_locks_reach_the_modules_parameter(attach, options, parameter):
    assert attach(*options).type == MODULE
    assert LOCKS_PARAMETER.read_text().strip() == parameter


def test_distributed_locks_get_fuse_where_the_module_would_keep_them_local(attach, folder,
                                                                           own_daemon):
    assert attach(below=folder, frontend=None).type == MODULE
    assert attach("distributed-locks", below=folder, frontend=None).type == FUSE
    assert own_daemon.log_lines("locks hold only on this host")
    assert "distributed_locks=1" in Ctl(own_daemon).doctor().the("warning", "locks")
