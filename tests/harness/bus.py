"""A system bus of one's own, with the policies of the packages."""

import json
import subprocess
import uuid
from pathlib import Path
from typing import Any

from .paths import SOURCE_DIR
from .process import Arguments, Process
from .waiting import PATIENCE

# The default policy is that of a system bus.
_CONFIG = """<busconfig>
  <type>system</type>
  <listen>{address}</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow user="*"/>
    <deny own="*"/>
    <deny send_type="method_call"/>
    <allow send_requested_reply="true" send_type="method_return"/>
    <allow send_requested_reply="true" send_type="error"/>
    <allow receive_sender="*"/>
    <allow send_destination="org.freedesktop.DBus"/>
  </policy>
  <includedir>{policies}</includedir>
</busconfig>
"""


class Bus(Process):
    """A daemon joins it if `environment` is in its own."""

    def __init__(self, folder: Path) -> None:
        self._address = f"unix:abstract=seaweedfs-vfs-rdma-bus-{uuid.uuid4().hex}"
        self.environment = {"DBUS_SYSTEM_BUS_ADDRESS": self._address}
        config = folder / "bus.conf"
        config.write_text(_CONFIG.format(address=self._address,
                                         policies=SOURCE_DIR / "packaging/dbus"))
        super().__init__(["dbus-daemon", f"--config-file={config}", "--nofork", "--nosyslog",
                          "--print-address"], folder / "bus.log")

    def wait_ready(self) -> None:
        self.wait_for_log("guid=")

    def busctl(self, *words: object, prefix: Arguments = ()) -> subprocess.CompletedProcess[str]:
        return subprocess.run([*prefix, "busctl", f"--address={self._address}", *map(str, words)],
                              capture_output=True, text=True, timeout=PATIENCE, check=False)

    @staticmethod
    def name_of(daemon: Process) -> str:
        return daemon.wait_for_log(r"on D-Bus as (\S+)")[1]

    def call(self, daemon: Process, target: str, *arguments: object) -> Any:
        """`target` is like "admin.reload". Returns the reply's values."""
        place, method = target.split(".")
        result = self.busctl("--json=short", "call", self.name_of(daemon),
                             f"/org/seaweedfs/rdma/{place}", f"org.seaweedfs.rdma.{place}", method,
                             *arguments)
        if result.returncode != 0:
            raise RuntimeError(result.stderr)
        return json.loads(result.stdout)["data"]
