"""git, a compiler and Python, with all of their files on the mount."""

import os
import zipfile

import pytest

from harness.paths import SOURCE_DIR
from workplace import IN_GUEST

needs_history = pytest.mark.skipif(not (SOURCE_DIR / ".git").exists(), reason="not a git checkout")


def clone(place):
    place.run("git", "clone", "--quiet", SOURCE_DIR.as_uri(), place.here / "clone")
    return place.here / "clone"


def times(root):
    return {path: path.stat().st_mtime_ns for path in root.rglob("*")
            if path.suffix in (".o", ".a")}


@needs_history
def test_git(place):
    """git clone, checkout, status and gc"""
    with place.timed():
        tree = clone(place)
        first = place.run("git", "rev-list", "--max-parents=0", "HEAD", at=tree).split()[0]
        for commit in (first, "-"):
            place.run("git", "checkout", "--quiet", commit, at=tree)
            assert place.run("git", "status", "--porcelain", at=tree) == ""
        place.run("git", "gc", "--prune=now", at=tree)
        place.run("git", "fsck", "--full", "--strict", at=place.there / "clone")
        assert place.run("git", "status", "--porcelain", at=place.there / "clone") == ""
    assert (place.run("git", "rev-parse", "HEAD", at=place.there / "clone")
            == place.run("git", "rev-parse", "HEAD", at=SOURCE_DIR))


@needs_history
def test_build(place):
    """This project, built by make"""
    build = clone(place) / "build"
    # Emulation would take an hour over the whole.
    make = ("make", f"--jobs={os.cpu_count()}", "copy-counter" if IN_GUEST else "installable")
    with place.timed():
        place.run("cmake", "-S", build.parent, "-B", build, "-G", "Unix Makefiles",
                  "-DCMAKE_BUILD_TYPE=None")
        assert "Linking" in place.run(*make, at=build)
        built = times(build)
        again = place.run(*make, at=build)
    assert "Building" not in again and "Linking" not in again
    assert built and times(build) == built
    if not IN_GUEST:
        assert "--filer" in place.run(place.there / "clone/build/sw-rdma-kd", "--help")


def test_virtual_environment(place):
    """A Python virtual environment"""
    wheel = place.scratch / "probe-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("probe.py", "import pip._internal.cli.main as pip; print(pip.__file__)")
        archive.writestr("probe-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: probe\n"
                                                       "Version: 1\n")
        archive.writestr("probe-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("probe-1.dist-info/RECORD", "")
    with place.timed():
        place.run("/usr/bin/python3", "-m", "venv", "--copies", place.here / "venv")
        place.run(place.here / "venv/bin/pip", "install", "--no-index",
                  "--disable-pip-version-check", wheel)
        for side in (place.here, place.there) * 3:
            assert place.run(side / "venv/bin/python", "-m", "probe").startswith(f"{side}/venv/")
