"""The two things that systemd gives a service: a socket for notifications, and the journal."""

import os
import socket
import uuid
from typing import Self

from .waiting import PATIENCE

# A prefix for a command: it makes whatever stderr is count as the journal.
AS_JOURNAL = ("sh", "-c", 'JOURNAL_STREAM=$(stat -L -c %d:%i /proc/$$/fd/2) exec "$@"', "sh")


class NotifySocket:
    """Receives what a program sends with sd_notify, if it is started with `env`."""

    def __init__(self) -> None:
        name = f"sw-notify-{uuid.uuid4().hex}"
        self.env = {"NOTIFY_SOCKET": f"@{name}"}
        self.stored: dict[str, int] = {}  # the descriptor store, as of the last `receive`
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(f"\0{name}")
        self._socket.settimeout(PATIENCE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()
        for descriptor in self.stored.values():
            os.close(descriptor)

    def receive(self) -> dict[str, str]:
        """The variables of the next message that is not for the descriptor store."""
        while True:
            message, descriptors, *_ = socket.recv_fds(self._socket, 65536, 1)
            variables = dict(line.split("=", 1) for line in message.decode().split("\n"))
            if "FDSTORE" in variables:
                [self.stored[variables["FDNAME"]]] = descriptors
            elif "FDSTOREREMOVE" in variables:
                os.close(self.stored.pop(variables["FDNAME"]))
            else:
                return variables
