"""The other ends of a daemon's records and metrics."""

import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

from .network import LOOPBACK, host_port
from .waiting import wait_until
from .web import request


class Webhook:
    """Keeps what is POSTed. While `answering` is clear, requests are left waiting."""

    def __init__(self) -> None:
        self.received: list[Any] = []
        self.status = 200
        self.answering = threading.Event()
        self.answering.set()
        hook = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["Content-Length"]))
                hook.answering.wait()
                status = hook.status
                if status == 200:
                    hook.received.append(json.loads(body))
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, format: str, *args: object) -> None:
                pass

        self._server = ThreadingHTTPServer((LOOPBACK, 0), Handler)
        self.url = f"http://{host_port(LOOPBACK, self._server.server_port)}/hook?token=secret"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()


class Datagrams:
    """A UDP listener."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind((LOOPBACK, 0))
        self._socket.setblocking(False)
        self._lines: list[str] = []
        self.address = host_port(*self._socket.getsockname())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def lines(self) -> list[str]:
        """All so far."""
        try:
            while True:
                self._lines += self._socket.recv(65536).decode().splitlines()
        except BlockingIOError:
            return self._lines


def records_in(log: Path, at_least: int = 0) -> list[Any]:
    """The lines of an access log, once it has that many."""
    wait_until(lambda: log.read_bytes().count(b"\n") >= at_least, f"{at_least} lines in {log}")
    return [json.loads(line) for line in log.read_bytes().split(b"\n")[:-1]]


def scrape(port: int) -> dict[str, float]:
    """Each sample of /metrics, by its name and labels as they are written."""
    text = request("GET", host_port(LOOPBACK, port), "/metrics").body.decode()
    return {name: float(value) for name, value in re.findall(r"^([^#].*) (\S+)$", text, re.M)}
