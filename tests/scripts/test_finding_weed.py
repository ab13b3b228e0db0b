"""Where ./run gets weed from. A local server stands in for the release page."""

import functools
import hashlib
import http.server
import platform
import subprocess
import tarfile
import threading
from pathlib import Path

import pytest

ASSET = f"linux_{'arm64' if platform.machine() == 'aarch64' else 'amd64'}.tar.gz"


@pytest.fixture
def release(newcomer):
    """The archive that the server offers, with its checksum beside it."""
    archive = newcomer.home / "releases/4.18" / ASSET
    archive.parent.mkdir(parents=True)
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(newcomer.give_program("released", "echo released"), "weed")
    Path(f"{archive}.md5").write_text(hashlib.md5(archive.read_bytes()).hexdigest() + "\n")

    handler = functools.partial(http.server.SimpleHTTPRequestHandler,
                                directory=archive.parent.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        newcomer.env["SW_WEED_RELEASES"] = f"http://127.0.0.1:{server.server_port}"
        yield archive
        server.shutdown()


def output_of_weed(user, **options):
    result = user.run("run", "setup", **options)
    assert result.returncode == 0
    return subprocess.check_output([result.stdout.strip()], text=True).strip()


def test_the_variable_wins_over_the_path_and_may_be_relative(newcomer):
    newcomer.give_program("weed", "echo on the path")
    newcomer.give_program("other", "echo named")
    assert output_of_weed(newcomer) == "on the path"
    newcomer.env["WEED"] = "bin/other"
    assert output_of_weed(newcomer, cwd=newcomer.home) == "named"


def test_a_wrong_variable_is_not_passed_over(newcomer):
    newcomer.give_program("weed", "true")
    newcomer.env["WEED"] = "/no/such/weed"
    result = newcomer.run("run", "setup")
    assert result.returncode == 1
    assert "WEED is '/no/such/weed', which is not a program" in result.stderr


@pytest.mark.parametrize("client", ["micromamba", "mamba", "conda"])
def test_conda_comes_before_the_release_page(newcomer, release, client):
    newcomer.give_program("packaged", "echo packaged")
    newcomer.give_program(client, 'echo "$@" >~/asked; install -D ~/bin/packaged "$4/bin/weed"')
    assert output_of_weed(newcomer) == "packaged"
    assert (newcomer.home / "asked").read_text().endswith(
        "--override-channels --channel conda-forge seaweedfs=4.18\n")


def test_the_release_page_serves_when_conda_fails(newcomer, release):
    newcomer.give_program("conda", "exit 1")
    assert output_of_weed(newcomer) == "released"


def test_a_release_is_downloaded_once(newcomer, release):
    assert output_of_weed(newcomer) == "released"
    release.unlink()
    assert output_of_weed(newcomer) == "released"
    newcomer.assert_nothing_left()


@pytest.mark.parametrize("damage, complaint", [
    (lambda archive: archive.write_bytes(archive.read_bytes() + b"\0"), "published checksum"),
    (lambda archive: Path(f"{archive}.md5").write_text("0" * 32), "published checksum"),
    (lambda archive: Path(f"{archive}.md5").write_text(""), "published checksum"),
    (lambda archive: Path(f"{archive}.md5").unlink(), "cannot download"),
    (lambda archive: archive.unlink(), "cannot download"),
], ids=["changed archive", "wrong checksum", "empty checksum", "no checksum", "no archive"])
def test_an_unverified_release_is_never_installed(newcomer, release, damage, complaint):
    damage(release)
    result = newcomer.run("run", "setup")
    assert result.returncode == 1
    assert complaint in result.stderr.splitlines()[-1]
    assert list(newcomer.home.glob(".cache/**/weed*")) == []
    newcomer.assert_nothing_left()
