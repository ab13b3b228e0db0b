"""./run's arguments, and what it installs. Stand-ins take the place of apt and CMake."""

import re

import pytest

from harness import wait_until
from harness.paths import SOURCE_DIR


@pytest.mark.parametrize("arguments, complaint", [
    (["dmeo"], "unknown command 'dmeo'"),
    (["demo", "--kep"], "not '--kep'"),
    (["test", "untit"], "no suite 'untit'"),
    (["test", "-k", "x"], "name a suite before '-k'"),
    (["jobs", "--module"], "needs SWVFS_KMOD"),
    (["coverage", "sytem"], "no suite 'sytem'"),
    (["fuzz", "nedle"], "no parser 'nedle'"),
    (["fuzz", "--seconds", "1h"], "takes a whole number"),
    (["lint", "tdiy"], "no check 'tdiy'"),
    (["bench", "raed"], "no workload 'raed'"),
    (["build", "all"], "no arguments"),
    (["package", "rpm"], "only --out DIR"),
    (["package", "--out", "/dev/null/folder"], "cannot write"),
])
def test_a_mistake_gets_one_line(user, arguments, complaint):
    result = user.run("run", *arguments)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert complaint in line


@pytest.mark.parametrize("command", [
    "demo", "test", "jobs", "soak", "fuzz", "coverage", "bench", "lint", "build", "package",
    "setup"])
def test_every_command_is_explained_from_any_folder(user, command):
    assert f"\n  {command} " in user.run("run", "--help", cwd="/").stdout
    assert f"./run {command}" in user.run("run", command, "--help", cwd="/").stdout


def give_debian(user, *, lacking=(), uid=0):
    listed = re.findall(r"[a-z][a-z0-9+.-]+", (SOURCE_DIR / "scripts/lib/packages.sh").read_text())
    (user.home / "status").write_text("".join(
        f"{'config-files' if name in lacking else 'installed'} {name}\n" for name in listed))
    (user.home / "calls").touch()
    user.env["SW_BUILD_DIR"] = str(user.home / "build")
    user.give_program("dpkg-query", "cat ~/status")
    user.give_program("apt-get", 'echo "apt-get $*" >>~/calls; echo apt speaks >&2')
    user.give_program("id", f"echo {uid}")
    user.give_program("cmake", "true")
    user.give_program("nproc", "echo 1")


def calls(user):
    return (user.home / "calls").read_text().splitlines()


def give_sudo(user):
    user.give_program("sudo", 'echo sudo >>~/calls; exec "$@"')


def test_nothing_missing_needs_neither_apt_nor_sudo(newcomer):
    # The command has no use for the first, and has another choice for the second.
    give_debian(newcomer, lacking=["qemu-system-x86", "pkgconf"], uid=1000)
    give_sudo(newcomer)
    assert newcomer.run("run", "build").returncode == 0
    assert calls(newcomer) == []


@pytest.mark.parametrize("uid", [0, 1000])
def test_only_what_is_missing_is_announced_and_then_installed(newcomer, uid):
    give_debian(newcomer, lacking=["libisal-dev", "g++", "shellcheck"], uid=uid)
    give_sudo(newcomer)
    result = newcomer.run("run", "build")
    assert result.returncode == 0
    assert re.match(r"==> Installing .*: g\+\+ libisal-dev\napt speaks", result.stderr)
    assert re.search(r" install( --\S+)* g\+\+ libisal-dev$", calls(newcomer)[-1])
    assert ("sudo" in calls(newcomer)) == (uid != 0)


def test_without_sudo_it_says_what_root_must_do(newcomer):
    give_debian(newcomer, lacking=["cmake"], uid=1000)
    result = newcomer.run("run", "build")
    assert result.returncode == 1
    assert result.stderr.endswith("as root, run: apt-get install cmake\n")
    assert calls(newcomer) == []


def test_a_failed_step_shows_its_output(newcomer):
    give_debian(newcomer)
    newcomer.give_program("cmake", "echo no compiler; exit 1")
    result = newcomer.run("run", "build")
    assert result.returncode == 1
    assert "no compiler" in result.stderr


def test_ctrl_c_ends_a_step_and_its_children(newcomer):
    give_debian(newcomer)
    newcomer.give_program("cmake", "sleep 600 & sleep 601")
    process = newcomer.start("run", "build")
    wait_until(lambda: "sleep 601 " in newcomer.processes().values(), "the step")
    assert newcomer.press_ctrl_c(process) == 130
    newcomer.assert_nothing_left()


def test_no_package_that_the_tests_install_brings_a_server_as_a_service(newcomer):
    give_debian(newcomer)
    (newcomer.home / "status").write_text("")
    newcomer.give_program("weed", "true")
    newcomer.env["WEED"] = "weed"
    assert newcomer.run("run", "setup").returncode == 0
    installed = set(calls(newcomer)[-1].split())
    assert "redis-tools" in installed and not installed & {"redis-server", "prometheus"}
