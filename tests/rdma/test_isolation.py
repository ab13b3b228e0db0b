"""With reads in flight to two exporters, trouble with one leaves the other alone."""

from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from capabilities import Holder, grant, read
from fabric import IN_GUEST, Cable, resources, unplugged
from harness import Exporter, Rpc, free_port, request, wait_until
from traffic import KIB, MIB, Sample, meanwhile

pytestmark = pytest.mark.skipif(not IN_GUEST, reason="changes the network, so only in the guest")

ADMIN = Path(__file__).resolve().with_name("volume_admin.proto")

# No other region has this size.
BYSTANDER_SIZE = 700 * KIB + 1


class Bystander:
    """A second volume server with an exporter, and a file there."""

    def __init__(self, running, cluster, exporter_flags):
        # Its one slot goes to this file's volume, so the master puts nothing else there.
        self.server = cluster.new_volume_server("-max=1")
        running.callback(self.server.kill)
        self.server.start()
        self.exporter = running.enter_context(Exporter(self.server, *exporter_flags))
        grow = f"/vol/grow?collection=bystander&count=1&dataNode={self.server.address}"
        wait_until(lambda: request("GET", cluster.master.address, grow, check=False).status == 200,
                   "a volume on the second server")
        self.file = Sample(cluster, "/bystander", BYSTANDER_SIZE, collection="bystander")
        assert cluster.holders(self.file.chunk.volume_id) == [self.server]
        self.exporter.wait_for_rdma()

    def state(self, mount):
        """Both ends of its connection, its needle's region, and the daemon's registrations."""
        def owned_by(process, kind):
            threads = {int(task.name) for task in Path(f"/proc/{process.pid}/task").iterdir()}
            return [one for one in resources(kind) if one.get("pid") in threads]

        (target,) = owned_by(self.exporter, "qp")
        (initiator,) = (pair for pair in owned_by(mount, "qp") if pair["ifname"] == target["ifname"]
                        and pair["lqpn"] == target["rqpn"])
        (region,) = (one for one in resources("mr") if one["mrlen"] == BYSTANDER_SIZE)
        pools = [one for one in resources("mr") if one["mrlen"] > 32 * MIB]
        assert target["state"] == initiator["state"] == "RTS" and pools
        # The rest of a region's record names the thread that made it, which may have ended.
        return (target["lqpn"], initiator["lqpn"],
                [(one["mrn"], one["rkey"]) for one in (region, *pools)])


@pytest.fixture(scope="module")
def bystander(cluster, exporter_flags):
    with ExitStack() as running:
        started = Bystander(running, cluster, exporter_flags)
        yield started
    wait_until(lambda: started.server.address not in cluster.registered_servers(),
               "the master to notice")


@pytest.fixture
def cable():
    with Cable() as made:
        yield made


@pytest.fixture
def victim(cluster, bystander, folder, collection):
    """A file on the first volume server, in a volume of its own."""
    return Sample(cluster, f"{folder}/victim", 900 * KIB, collection=collection)


@pytest.fixture
def incident(new_mount, bystander, victim):
    """Reads from both servers through the block, and until RDMA is back. Gives the mount."""
    @contextmanager
    def watch(exporter, *flags, warnings=1):
        exporter.wait_for_rdma()
        with new_mount("--rdma.queue-pairs", "1", "--rdma.read-timeout", "5s",
                       "--rdma.connect-timeout", "5s", *flags, via=exporter) as mount:
            for file in (victim, bystander.file):
                file.wait_for_rdma(mount)
            before, mark = bystander.state(mount), mount.log_mark()
            with meanwhile(*(lambda file=file: file.read(mount)
                             for file in (victim, victim, victim, bystander.file))):
                victim.wait_for_rdma(mount)
                yield mount
                victim.wait_for_rdma(mount)
            assert bystander.state(mount) == before
            assert mount.log_lines(f"rdma read OK: {bystander.file.chunk.file_id}", mark)
            assert not bystander.file.fallbacks(mount, mark)
            assert not mount.log_lines(f"RDMA to {bystander.server.address}", mark)
            assert len(mount.log_lines(" (warning|error): ")) == warnings
            assert mount.stop() == 0

    return watch


def wait_for_http(mount, victim):
    """Until the daemon has said that RDMA is out, and a later read has done without."""
    mount.wait_for_log(r"warning: RDMA to \S+ is not in use")
    mark = mount.log_mark()
    mount.wait_for(lambda: victim.fallbacks(mount, mark), "a read by HTTP")


class TestOnOneDevice:
    def test_a_stale_key(self, cluster, start_exporter, incident, victim):
        exporter = start_exporter()
        with (incident(exporter, "--rdma.verbose") as mount,
              Rpc(cluster.volume.grpc_address, ADMIN) as admin):
            def revoke():
                mark = exporter.log_mark()
                admin.stream("VacuumVolumeCompact", volume_id=victim.chunk.volume_id)
                admin.call("VacuumVolumeCommit", volume_id=victim.chunk.volume_id)
                exporter.wait_for_log("its keys revoked", mark)
                # Until the volume is open again, another vacuum would have no key to revoke.
                exporter.wait_for_log(r"volume \d+ registered", mark)
                victim.wait_for_rdma(mount)
                return mount.log_lines(r"warning: .* not in use \(remote access error\)")

            # The mount may have handed its key back just before, and then meets no stale one.
            wait_until(revoke, "a READ with a stale key")
            assert mount.log_lines(r"info: RDMA device .* failed: remote access error")

    def test_a_killed_exporter(self, start_exporter, incident, victim):
        exporter = start_exporter()
        with incident(exporter) as mount:
            exporter.kill()
            wait_for_http(mount, victim)
            mount.wait_for_log(r"not in use \(no exporter\)")
            exporter.start()

    def test_a_frozen_exporter(self, cluster, start_exporter, incident, victim, folder):
        exporter = start_exporter()
        unseen = Sample(cluster, f"{folder}/unseen", 256 * KIB)
        with incident(exporter) as mount:
            exporter.freeze()
            unseen.read(mount)  # READs need only the device, so it takes a control call to tell.
            wait_for_http(mount, victim)
            exporter.thaw()
        assert len(exporter.log_lines(r"RDMA connection from \S+ \(")) == 1

    def test_a_refusal_leaves_the_connection_up(self, cluster, start_exporter, incident, victim,
                                                folder):
        exporter = start_exporter("--rdma.pin-budget", "1MiB")
        large = Sample(cluster, f"{folder}/large", 2 * MIB)
        with incident(exporter, warnings=0) as mount:
            mark = mount.log_mark()
            assert (mount / large.path).read_bytes() == large.data
        assert large.fallbacks(mount, mark) == ["too large"]
        assert not victim.fallbacks(mount, mark)
        assert len(exporter.log_lines(r"RDMA connection from \S+ \(")) == 1


class TestOverACable:
    @pytest.mark.parametrize("fault", [Cable.dropping, Cable.down])
    def test_a_broken_link(self, cable, start_exporter, incident, victim, fault):
        with incident(start_exporter("--rdma.ip", cable.FAR)) as mount, fault(cable):
            assert mount.log_lines(rf"connected to {cable.FAR}:\d+ \(rxe-near")
            wait_for_http(mount, victim)

    def test_clients_that_vanish_lose_their_connections(self, cluster, cable, start_exporter):
        exporter = start_exporter("--rdma.ip", cable.FAR, "--connections-per-address", "3")
        exporter.wait_for_rdma()
        with exporter.connect() as client, ExitStack() as running:
            key = grant(client, cluster.filer.upload(b"data"))
            alive, *doomed = (running.enter_context(Holder(key, mode))
                              for mode in ("--repeat", "--hold", "--hold"))
            with pytest.raises(RuntimeError, match=f"refused: {cable.NEAR} has 3 connections"):
                read(key)
            with cable.dropping():
                for holder in doomed:
                    holder.kill()
            with pytest.raises(RuntimeError, match="--connections-per-address"):
                read(key)

            assert wait_until(lambda: read(key), "room", ignoring=(RuntimeError,)) == b"data"
            assert alive.running
            assert exporter.log_lines("warning: refused an RDMA connection")

    def test_the_allow_list_holds_for_rdma_too(self, cluster, fabric, cable, start_exporter,
                                               new_mount, victim):
        exporter = start_exporter("--rdma.ip", f"{cable.FAR},{fabric.ip}", "--allow", cluster.ip)
        exporter.wait_for_rdma()
        with exporter.connect() as client:
            assert read(grant(client, victim.chunk, rdma_ip=fabric.ip)) == victim.data
            with pytest.raises(RuntimeError, match=f"{cable.NEAR} is not in .* --allow"):
                read(grant(client, victim.chunk, rdma_ip=cable.FAR))

        with new_mount(via=start_exporter("--allow", cable.NEAR)) as mount:
            victim.read(mount)
            assert mount.log_lines("not in use .* its log says why it refuses this machine")


def test_the_only_device_is_removed_and_added_again(cluster, fabric, exporter, mount, folder,
                                                    start_exporter, new_mount):
    """Under a busy mount and an idle one; and a third, with its exporter, starts without it."""
    file = Sample(cluster, f"{folder}/f", 900 * KIB)
    with ExitStack() as running:
        idle = running.enter_context(new_mount())
        for one in (idle, mount):
            file.wait_for_rdma(one)
        mark = mount.log_mark()
        with meanwhile(lambda: file.read(mount)):
            with unplugged(fabric):
                late_exporter = start_exporter("--rdma.port", str(free_port()))
                late = running.enter_context(new_mount(via=late_exporter))
                file.read(late)
                assert file.fallbacks(late, 0) == ["no RDMA device"]
                late_exporter.wait_for_log("not bound: no RDMA device")
                assert file.fallbacks(mount, mark)
            for one in (mount, idle, late):
                file.wait_for_rdma(one)
        assert len(mount.log_lines(" (warning|error): ", mark)) == 1
        assert [idle.stop(), late.stop()] == [0, 0]
