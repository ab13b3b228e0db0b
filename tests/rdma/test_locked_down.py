"""RDMA in a cluster with tokens, mutual TLS and HTTPS all on."""

import pytest

from capabilities import grant, prepare, read
from fabric import IN_GUEST
from harness import Exporter
from harness.locked import READ_KEY, LockedCluster, token
from harness.network import LOOPBACK
from traffic import MIB, noise, observe

DATA = noise(5 * MIB)


@pytest.fixture(scope="module")
def locked(fabric, tmp_path_factory):
    with LockedCluster(tmp_path_factory.mktemp("locked"),
                       ip=fabric.ip if IN_GUEST else LOOPBACK) as cluster:
        yield cluster


def test_only_a_token_opens_a_needle(locked, fabric, exporter_flags, new_mount):
    settings = ("--security", str(locked.security), "--rdma.trusted")
    with Exporter(locked.volume, *exporter_flags, *settings) as exporter:
        exporter.wait_for_rdma()
        with new_mount(*settings, filer=locked) as writer:
            (writer / "file").write_bytes(DATA)
        first, second = locked.chunks("/file")

        with locked.connect(exporter.grpc_address, "volume_server.proto") as client:
            assert read(grant(client, first, token=token(first.file_id))) == DATA[:first.size]
            for bearing in ("", token(first.file_id)):
                refused = prepare(client, second, token=bearing)
                assert not refused.ok and not refused.rkey and "token" in refused.reason

        with new_mount(*settings, "--rdma=require", filer=locked) as reader:
            with observe(reader, fabric, locked.volume.address) as traffic:
                assert (reader / "file").read_bytes() == DATA
            traffic.assert_rdma([first, second])

        with new_mount(*settings, filer=locked,
                       env={"WEED_JWT_SIGNING_READ_KEY": READ_KEY + "?"}) as stranger:
            with pytest.raises(OSError):
                (stranger / "file").read_bytes()
            assert stranger.log_lines("token refused") and not stranger.log_lines("rdma read OK")
