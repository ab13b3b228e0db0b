"""What operators and the master do to volumes. Each returns once the master knows the outcome."""

import random
from collections.abc import Callable

from .redundant import RedundantCluster
from .waiting import wait_until

Meanwhile = Callable[[], object]


class Maintenance:
    """Acts on one volume of a healthy cluster, and leaves it plain and writable again.

    `meanwhile` is called while the volume is in its unusual state.
    """

    KINDS = ("vacuum", "move", "erasure_code", "unmount", "mark_read_only")

    def __init__(self, cluster: RedundantCluster, volume_id: int, meanwhile: Meanwhile,
                 chooser: random.Random) -> None:
        self._cluster = cluster
        self._id = volume_id
        self._meanwhile = meanwhile
        record = cluster.volumes()[volume_id]
        self._collection = record["Collection"]
        addresses = [server.address for server in cluster.volume_servers]
        holders = [one for one in addresses if one in record["Servers"]]
        self._others = [one for one in addresses if one not in holders]
        self._holder = chooser.choice(holders)

    def vacuum(self) -> None:
        self._shell("volume.vacuum -garbageThreshold=0.0000001")
        self._meanwhile()

    def move(self) -> None:
        self._shell(f"volume.move -source {self._holder} -target {self._others[0]}")
        self._await(lambda holders: self._others[0] in holders and self._holder not in holders)
        self._meanwhile()

    def erasure_code(self) -> None:
        encode = f"ec.encode -collection={self._collection} -force -shardReplicaPlacement=000"
        try:
            self._shell(encode)
        except RuntimeError as refusal:
            # An upload that is cut off as the volume turns read-only can be left on one copy. It
            # was never acknowledged, so either copy will do.
            if "live NeedleId set does not match" not in str(refusal):
                raise
            self._shell(f"volume.delete -node {self._holder}")
            self._await(lambda holders: self._holder not in holders)
            self._shell(encode)
        self._await(lambda holders: not holders)
        self._meanwhile()
        self._shell(f"ec.decode -collection={self._collection}")
        self._await(bool)

        def replicated() -> bool:  # Decoding leaves one copy.
            self._cluster.shell("volume.fix.replication -apply")
            return len(self._holders()) == 2

        wait_until(replicated, f"a second copy of volume {self._id}", ignoring=(RuntimeError,))

    def unmount(self) -> None:
        self._shell(f"volume.unmount -node {self._holder}")
        self._await(lambda holders: self._holder not in holders)
        self._meanwhile()
        self._shell(f"volume.mount -node {self._holder}")
        self._await(lambda holders: self._holder in holders)

    def mark_read_only(self) -> None:
        self._shell(f"volume.mark -node {self._holder} -readonly")
        self._meanwhile()
        self._shell(f"volume.mark -node {self._holder} -writable")

    def _shell(self, command: str) -> None:
        self._cluster.shell(f"{command} -volumeId={self._id}")

    def _holders(self) -> set[str]:
        return set(self._cluster.volumes().get(self._id, {}).get("Servers", ()))

    def _await(self, condition: Callable[[set[str]], bool]) -> None:
        wait_until(lambda: condition(self._holders()), f"the master to hear of volume {self._id}")
