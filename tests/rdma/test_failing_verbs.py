"""Whichever call of the verbs fails, the bytes come by HTTP, the log says why, and RDMA returns."""

import errno
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from capabilities import Holder, grant, prepare, read
from harness import Ctl, program, wait_until
from harness.rpc import load_grpc
from traffic import KIB, MIB, Sample

RETRIES_EXCEEDED, GENERAL_ERROR = 12, 21  # of enum ibv_wc_status


@pytest.fixture
def fault_file(tmp_path):
    return tmp_path / "fault"


@pytest.fixture
def faulty(fault_file):
    """The prefix of a program whose verbs are to fail."""
    return ("env", f"LD_PRELOAD={program('tests/libfailing-verbs.so')}",
            f"SW_FAULT_FILE={fault_file}")


@pytest.fixture
def failing(fault_file):
    @contextmanager
    def during(fault, number=0):
        fault_file.write_text(f"{fault} {number}")
        yield
        fault_file.unlink()

    return during


@pytest.fixture
def sample(cluster, folder):
    return Sample(cluster, f"{folder}/file", 512 * KIB)


def read_until_logged(sample, mount, words, since=0, by=None):
    mount.wait_for(lambda: sample.read(mount) or (by or mount).log_lines(words, since), words)


@pytest.mark.parametrize("fault, number, words", [
    ("rdma_get_devices", errno.EACCES, "no RDMA device opens; check this user's access"),
    ("iwarp", 0, "is in iWARP mode"),
    ("ibv_query_device", errno.EIO, "does not answer: Input/output error"),
    ("ibv_reg_mr", errno.EOPNOTSUPP, "can't register .*: Operation not supported"),
    ("rdma_create_event_channel", errno.ENOENT, "load the rdma_ucm module"),
    ("rdma_set_option", errno.EINVAL, "can't apply --rdma.tos"),
    ("route", errno.EHOSTUNREACH, "no RDMA route: No route to host"),
    ("route", 0, "no RDMA route: RDMA_CM_EVENT_ROUTE_ERROR"),
    ("rdma_create_qp", errno.ENOMEM, "can't create a queue pair")])
def test_a_mount_that_cannot_connect(exporter, new_mount, faulty, failing, sample, fault, number,
                                     words):
    mount = new_mount("--rdma.tos", "32", prefix=faulty)
    try:
        with failing(fault, number):
            mount.start()
            read_until_logged(sample, mount, words)
            assert not mount.log_lines("rdma read OK")
        sample.wait_for_rdma(mount)
    finally:
        assert mount.stop() == 0


def test_reads_that_fail(exporter, new_mount, faulty, failing, sample):
    with new_mount(prefix=faulty) as mount:
        for fault, number, words in [("ibv_post_send", errno.ENOMEM, "can't post a READ"),
                                     ("completion", RETRIES_EXCEEDED, "transport retries exceeded"),
                                     ("completion", GENERAL_ERROR, "general error")]:
            sample.wait_for_rdma(mount)
            with failing(fault, number):
                read_until_logged(sample, mount, words, mount.log_mark())
        sample.wait_for_rdma(mount)
        with failing("ibv_dereg_mr", errno.EBUSY):
            assert mount.stop() == 0
        assert mount.log_lines("warning: can't deregister memory")


@pytest.mark.parametrize("fault, words", [("rdma_bind_addr", "can't bind .*check --rdma.ip"),
                                          ("rdma_listen", "can't listen on")])
def test_an_exporter_that_cannot_listen(start_exporter, faulty, failing, sample, fault, words):
    with failing(fault, errno.EACCES):
        exporter = start_exporter(prefix=faulty)
        exporter.wait_for_log(f"RDMA listener not bound: {words}")
    exporter.wait_for_rdma()
    with exporter.connect() as client:
        assert read(grant(client, sample.chunk)) == sample.data


def test_an_exporter_that_cannot_accept_or_register(start_exporter, new_mount, faulty, failing,
                                                    sample, cluster, folder):
    exporter = start_exporter(prefix=faulty)
    exporter.wait_for_rdma()
    with new_mount(via=exporter) as mount:
        with failing("ibv_modify_qp", errno.EINVAL):
            read_until_logged(sample, mount, "refused: ibv_modify_qp: Invalid argument")
        sample.wait_for_rdma(mount)
        other = Sample(cluster, f"{folder}/other", 512 * KIB)
        with failing("ibv_reg_mr", errno.ENOMEM):
            read_until_logged(other, mount, f"{other.chunk.file_id} failed .*busy")
        other.wait_for_rdma(mount)


def test_a_client_that_cannot_be_checked_makes_way(start_exporter, faulty, failing, sample):
    exporter = start_exporter("--connections-per-address", "1", prefix=faulty)
    exporter.wait_for_rdma()
    with exporter.connect() as client, Holder(key := grant(client, sample.chunk), "--hold"):
        with failing("ibv_post_send", errno.EINVAL):
            with pytest.raises(RuntimeError, match="--connections-per-address"):
                read(key)
            assert wait_until(lambda: read(key), "room", ignoring=(RuntimeError,)) == sample.data


def test_a_caller_that_has_gone_keeps_no_lease(start_exporter, faulty, failing, cluster, sample):
    exporter = start_exporter("--rdma.lease", "10m", prefix=faulty)
    exporter.wait_for_rdma()
    with failing("stuck"), ThreadPoolExecutor() as threads:
        with exporter.connect() as client:
            call = threads.submit(grant, client, sample.chunk)
            exporter.wait_for_log("stuck")
        assert isinstance(call.exception(), load_grpc().RpcError)
        wait_until(lambda: not subprocess.check_output(
            ["ss", "-Htn", f"sport = :{exporter.grpc_port}"]), "the exporter to hang up too")
    wait_until(lambda: any(one["bytes_transferred"] for one
                           in Ctl(exporter).json("status")["clients"].values()), "the grant")
    wait_until(lambda: not Ctl(exporter).json("sessions")["sessions"], "the lease to end")


def test_a_device_that_registers_little(start_exporter, faulty, failing, cluster, sample):
    with failing("max_mr_size", MIB):
        exporter = start_exporter(prefix=faulty)
        exporter.wait_for_rdma()
    with exporter.connect() as client:
        assert read(grant(client, sample.chunk)) == sample.data
        refusal = prepare(client, cluster.filer.upload(sample.data * 4))
        assert "larger than the device can register" in refusal.reason
