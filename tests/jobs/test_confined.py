"""Mounts that an ordinary user makes, and that a container sees."""

import shutil

import pytest

from harness import is_mounted, program, weed
from harness.mount import FuseProcess
from users import needs_root
from workplace import AS_NOBODY, MODULE, WEED, contents, make_tree, scaled


@needs_root
def test_unprivileged_user(place):
    """A mount made by an ordinary user"""
    if place.client == MODULE:
        pytest.skip("only root can mount the module")
    home, source, filer = place.scratch / "home", place.scratch / "source", place.cluster.filer
    make_tree(source, scaled(300))
    (home / "mount").mkdir(parents=True)
    place.run("chown", "-R", "nobody:nogroup", home)
    # The original may lie in a folder that is closed to others.
    client = shutil.copy(weed() if place.client == WEED else program("sw-rdma-kd"), home)
    flags = (["mount", f"-filer={filer.address}", f"-filer.path={place.folder}",
              f"-dir={home}/mount", f"-cacheDir={home}", f"-localSocket={home}/socket",
              "-allowOthers=false"] if place.client == WEED else
             ["--filer", filer.grpc_address, "--root", place.folder, "--mount", home / "mount"])
    with place.timed():
        mount = place.running.enter_context(FuseProcess(
            [client, *flags], home / "mount", prefix=AS_NOBODY, env={"HOME": str(home)}))
        place.run(*AS_NOBODY, "cp", "-r", source, mount / "copy")
        place.run(*AS_NOBODY, "diff", "-r", source, mount / "copy")
    with pytest.raises(PermissionError):
        (mount / "copy").stat()
    place.run(*AS_NOBODY, "fusermount3", "-u", mount.path)
    assert mount.wait() == 0 and not is_mounted(mount.path)
    assert contents(place.there / "copy") == contents(source)
    assert (place.there / "copy/large").owner() == "nobody"


def test_container(place):
    """A container with bind mounts"""
    make_tree(place.there / "input", scaled(300))
    (place.here / "output").mkdir()
    (place.here / "private").touch()
    with place.timed():
        output = place.run(
            "bwrap", "--unshare-all", "--die-with-parent", "--ro-bind", "/usr", "/usr",
            *(word for name in ("bin", "lib", "lib64") for word in ("--symlink", f"usr/{name}",
                                                                    f"/{name}")),
            "--ro-bind", place.here / "input", "/data/in", "--bind", place.here / "output",
            "/data/out", "sh", "-c", "cp -r /data/in /data/out/copy; ls /data/in/..; "
                                     "touch /data/in/new || true")
    assert output.splitlines() == ["in", "out",
                                   "touch: cannot touch '/data/in/new': Read-only file system"]
    assert contents(place.there / "output/copy") == contents(place.there / "input")
