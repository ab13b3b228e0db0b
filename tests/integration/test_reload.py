"""SIGHUP rereads the config file and reopens the log, and leaves the mount alone."""

import signal

import pytest

from harness import Ctl


@pytest.fixture
def config(tmp_path):
    (tmp_path / "config").write_text("LOG_LEVEL=info\n")
    return tmp_path / "config"


@pytest.fixture
def daemon(cluster, folder, new_mount, config):
    cluster.filer.put(f"{folder}/file", b"hello" * 1000)
    mount = new_mount(cluster, "--root", folder, "--config", config)
    mount.wait_for_log("mounted filer")
    return mount


def test_the_log_level_changes_and_the_rest_waits_for_a_restart(daemon, config):
    config.write_text("LOG_LEVEL=debug\nUMASK=077\n")
    daemon.send_signal(signal.SIGHUP)
    daemon.wait_for_log("info: reloaded")
    assert (daemon / "file").read_bytes() == b"hello" * 1000
    daemon.wait_for_log("debug: ")
    [warning] = daemon.log_lines("warning: ")
    assert "umask has changed, which takes a restart" in warning


def test_the_command_names_what_it_could_not_apply(daemon, config):
    assert Ctl(daemon).text("reload").endswith(": reloaded\n")
    config.write_text("LOG_LEVEL=debug\nUMASK=077\nTTL=1h\n")
    assert Ctl(daemon).text("reload").endswith("except for what takes a restart: ttl, umask\n")


def test_a_bad_config_is_refused_whole(daemon, config):
    config.write_text("LOG_LEVEL=debug\nCHUNK_SIZE=many\n")
    daemon.send_signal(signal.SIGHUP)
    daemon.wait_for_log("error: not reloaded.*config:2: CHUNK_SIZE")
    assert (daemon / "file").read_bytes() == b"hello" * 1000
    assert not daemon.log_lines("debug: ")


def test_a_rotated_log_is_made_anew(daemon):
    rotated = daemon.log_path.rename(daemon.log_path.with_suffix(".1"))
    daemon.send_signal(signal.SIGHUP)
    daemon.wait_for(daemon.log_path.exists, "a new log")
    daemon.wait_for_log("info: reloaded")
    assert "reloaded" not in rotated.read_text()
