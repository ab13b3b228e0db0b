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

from harness.paths import SOURCE_DIR

ASSET = f"linux_{'arm64' if platform.machine() == 'aarch64' else 'amd64'}.tar.gz"
CURRENT = "4.53"
# It writes a program to the file after -o, and notes where it was run.
GO = 'pwd >>~/built; while [ "$1" != -o ]; do shift; done; install ~/bin/built "$2"'


@pytest.fixture
def release(newcomer):
    """The archive that the server offers, with its checksum beside it."""
    archive = newcomer.home / "releases" / CURRENT / ASSET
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
    newcomer.give_program("weed", f"echo on the path {CURRENT} linux")
    newcomer.give_program("other", "echo named")
    assert output_of_weed(newcomer) == f"on the path {CURRENT} linux"
    newcomer.env["WEED"] = "bin/other"
    assert output_of_weed(newcomer, cwd=newcomer.home) == "named"


def test_a_wrong_variable_is_not_passed_over(newcomer):
    newcomer.give_program("weed", "true")
    newcomer.env["WEED"] = "/no/such/weed"
    result = newcomer.run("run", "setup")
    assert result.returncode == 1
    assert "WEED is '/no/such/weed', which is not a program" in result.stderr


def test_another_version_on_the_path_is_passed_over(newcomer, release):
    newcomer.give_program("weed", "echo version 30GB 4.18 linux")
    assert output_of_weed(newcomer) == "released"
    newcomer.env["SW_WEED_VERSION"] = "4.18"
    assert output_of_weed(newcomer) == "version 30GB 4.18 linux"


def test_only_the_two_tested_versions_can_be_chosen(newcomer):
    newcomer.env["SW_WEED_VERSION"] = "4.30"
    result = newcomer.run("run", "setup")
    assert result.returncode == 1 and f"choose {CURRENT} or 4.18" in result.stderr


@pytest.mark.parametrize("client", ["micromamba", "mamba", "conda"])
def test_without_a_release_the_oldest_comes_from_conda(newcomer, client):
    newcomer.env["SW_WEED_VERSION"] = "4.18"
    newcomer.give_program("packaged", "echo packaged")
    newcomer.give_program(client, 'echo "$@" >~/asked; install -D ~/bin/packaged "$4/bin/weed"')
    assert output_of_weed(newcomer) == "packaged"
    assert (newcomer.home / "asked").read_text().endswith(
        "--override-channels --channel conda-forge seaweedfs=4.18\n")


def test_without_a_release_the_current_one_is_built_once(newcomer):
    newcomer.give_program("built", "echo built")
    newcomer.give_program("go", GO)
    assert [output_of_weed(newcomer) for _ in range(2)] == ["built", "built"]
    assert (newcomer.home / "built").read_text() == f"{SOURCE_DIR}/scripts/weed\n"


def test_the_release_comes_before_a_build(newcomer, release):
    newcomer.give_program("go", "exit 1")
    assert output_of_weed(newcomer) == "released"


def test_with_neither_it_names_what_is_needed(newcomer):
    result = newcomer.run("run", "setup")
    assert result.returncode == 1
    assert "nor get it with Go 1." in result.stderr.splitlines()[-1]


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
