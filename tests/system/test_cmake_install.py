"""What `cmake --install` puts where: units, config, man pages and completions."""

import os
import re
import subprocess

import pytest

from products import BUILD_DIR, options_of, run

PROGRAMS = ["sw-rdma-kd", "sw-rdma-volume"]
UNITS = ["seaweed-vfs.service", "seaweed-vfs@filer.service",
         "seaweed-vfs-fuse@mnt-weed.service", "sw-rdma-volume@main.service"]


def install(*flags, **env):
    run("cmake", "--install", BUILD_DIR, *flags, env=env)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An install that is not system-wide, so nothing of it may lie outside."""
    folder = tmp_path_factory.mktemp("install") / "my programs"
    staged = tmp_path_factory.mktemp("staged")
    install("--prefix", folder, DESTDIR=str(staged))
    inside = staged / folder.relative_to("/")
    assert [path for path in staged.rglob("*")
            if not path.is_relative_to(inside) and path not in inside.parents] == []
    install("--prefix", folder)
    return folder


def test_a_local_install_lands_where_mount_and_systemd_look(tmp_path):
    install("--prefix", "/usr/local", DESTDIR=str(tmp_path))
    assert os.readlink(tmp_path / "sbin/mount.seaweedvfs") == "/usr/local/sbin/mount.seaweedvfs"
    assert (tmp_path / "usr/local/sbin/mount.seaweedvfs").is_file()
    unit = (tmp_path / "usr/local/lib/systemd/system/seaweed-vfs.service").read_text()
    assert "\nExecStart=/usr/local/bin/sw-rdma-kd " in unit
    assert (tmp_path / "usr/local/bin/sw-kd").samefile(tmp_path / "usr/local/bin/sw-rdma-kd")


@pytest.mark.parametrize("place", ["/usr", "/usr/local"])
def test_the_config_is_installed_once_and_never_replaced(tmp_path, place):
    config = tmp_path / "etc/seaweedfs-vfs/config"
    install("--prefix", place, DESTDIR=str(tmp_path))
    assert "#FILER=" in config.read_text()
    config.write_text("FILER=mine:18888\n")
    install("--prefix", place, DESTDIR=str(tmp_path))
    assert config.read_text() == "FILER=mine:18888\n"


@pytest.mark.parametrize("unit", UNITS)
def test_systemd_finds_no_fault_in_a_unit(prefix, unit):
    result = subprocess.run(
        ["systemd-analyze", "verify", "--recursive-errors=no", unit],
        text=True, capture_output=True,
        env=os.environ | {"SYSTEMD_UNIT_PATH": f"{prefix}/lib/systemd/system:",
                          "MANPATH": f"{prefix}/share/man"})
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


@pytest.mark.parametrize("name", [*PROGRAMS, "sw-rdma-ctl", "sw-kd", "mount.seaweedvfs"])
def test_a_man_page_renders_without_warnings(prefix, name):
    result = subprocess.run(["man", "--warnings", "-M", prefix / "share/man", name], text=True,
                            capture_output=True, check=True)
    assert result.stderr == ""
    assert name in result.stdout and "@PROJECT" not in result.stdout


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_man_page_has_every_word_of_the_help(prefix, name):
    page = run("man", "-M", prefix / "share/man", name, env={"MANWIDTH": "1000", "LC_ALL": "C"})
    help_text = run(prefix / "bin" / name, "--help").partition("[OPTION...]")[2]
    expected = re.sub(r"-h, |\[=BOOL\(=true\)\]", "", help_text)
    assert len(options_of(name)) > 10
    assert " ".join(expected.split()) in " ".join(page.split())


def complete_in_bash(prefix, name, *words):
    script = """source "$1"; shift; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        compopt() { echo "$2"; }
        spec=($(complete -p "$1"))
        "${spec[-2]}" "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}" """
    return set(run("bash", "-c", script, "bash",
                   prefix / "share/bash-completion/completions" / name, name, *words).split())


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_shells_offer_every_option(prefix, name):
    assert complete_in_bash(prefix, name, "") == options_of(name)
    specs = run("zsh", "-fc", '_arguments() { print -rl -- "$@" }; source "$1"', "zsh",
                prefix / f"share/zsh/site-functions/_{name}")
    assert set(re.findall(r"^\*?(--[\w.-]+)=?\[", specs, re.M)) == options_of(name)


def test_bash_completes_a_value_by_its_kind(prefix):
    assert complete_in_bash(prefix, "sw-kd", "--read-on") == {"--read-only"}
    assert complete_in_bash(prefix, "sw-kd", "--read-only", "--file") == {"--filer", "--file-mode"}
    assert complete_in_bash(prefix, "sw-kd", "--filer", "") == set()
    assert complete_in_bash(prefix, "sw-kd", "--mount", "") == {"dirnames"}
    assert complete_in_bash(prefix, "sw-kd", "--config", "=", "/e") == {"default"}


def test_the_tool_offers_its_commands(prefix):
    assert complete_in_bash(prefix, "sw-rdma-ctl", "d") == {"doctor", "drain"}
    page = run("man", "-M", prefix / "share/man", "sw-rdma-ctl", env={"LC_ALL": "C"})
    assert "explain PATH..." in page and "--json" in page
