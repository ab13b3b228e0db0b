"""Faults that a real volume server cannot produce on demand."""

import contextlib
import enum
import socket
import socketserver
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from typing import Self

from .cluster import Cluster
from .network import GRPC_OFFSET, host_port
from .web import request

# Any address of 127/8 is this machine's, so the proxy can have the same ports as its server.
PROXY_IP = "127.0.0.2"


class Fault(enum.Enum):
    CUT_BODY = "the connection closes half-way through the promised body"
    SHORT_BODY = "a well-formed reply holds half of the bytes"
    EMPTY_BODY = "a well-formed reply holds no bytes"
    FLIPPED_BYTE = "one byte changes on the way"
    NOT_FOUND = "status 404"
    SERVER_ERROR = "status 500"
    TOO_MANY_REQUESTS = "status 429"
    HANG_UP = "the connection closes with no reply"
    NOT_HTTP = "the reply is not HTTP"
    IGNORED_RANGE = "the whole needle comes back, with status 200"
    WRONG_RANGE = "as many bytes as were asked for come back, from the needle's start"
    CHUNKED = "the right bytes come back, in chunked transfer encoding"
    LONG_BODY = "a well-formed reply holds further bytes after the right ones"
    LONG_CHUNKED_BODY = "the same, in chunked transfer encoding"
    ENDLESS_BODY = "the right bytes come back, and then others for ever"


_STATUSES = {Fault.NOT_FOUND: 404, Fault.SERVER_ERROR: 500, Fault.TOO_MANY_REQUESTS: 429}


@dataclass(frozen=True)
class Get:
    """A GET that the proxy has received."""

    file_id: str
    range: str | None
    fault: Fault | None


def _needle_named(file_id: str) -> tuple[str, int, str]:
    """Volume, key and cookie. A place from a batch is written as the first one's id and `_N`."""
    volume, _, rest = file_id.partition(",")
    digits, _, delta = rest.partition("_")
    return volume, int(digits[:-8], 16) + int(delta or 0), digits[-8:]


class FaultyVolumeServer:
    """Adds to an IPv4 cluster a real volume server that everyone reaches through a proxy."""

    def __init__(self, cluster: Cluster, *flags: str) -> None:
        self.server = cluster.new_volume_server(*flags, advertised_ip=PROXY_IP)
        self._lock = threading.Lock()
        self._faults: dict[str, tuple[Fault, int | None]] = {}
        self._gets: list[Get] = []
        self._uploads: list[str] = []
        self._traffic: Counter[str] = Counter()
        self._listeners: list[_Listener] = []

    def __enter__(self) -> Self:
        ip, port = self.server.ip, self.server.port
        self._listeners = [
            _Listener(port, _http_proxy(host_port(ip, port), self._record, self._uploads.append,
                                        self._count)),
            _Listener(port + GRPC_OFFSET, _tcp_relay((ip, port + GRPC_OFFSET)))]
        self.server.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.server.kill()
        for listener in self._listeners:
            listener.shutdown()
            listener.server_close()

    def inject(self, file_id: str, fault: Fault, times: int | None = None) -> None:
        """Spoils the next `times` GETs of a needle, or all until `heal`."""
        with self._lock:
            self._faults[file_id] = (fault, times)

    def heal(self, file_id: str) -> None:
        with self._lock:
            del self._faults[file_id]

    def gets(self, file_id: str) -> list[Get]:
        with self._lock:
            return [get for get in self._gets if get.file_id == file_id]

    def uploads(self, file_id: str) -> list[str]:
        """The targets, with their queries, of the PUTs of a needle."""
        return [target for target in self._uploads
                if _needle_named(target[1:].partition("?")[0]) == _needle_named(file_id)]

    def traffic(self) -> Counter[str]:
        """The requests that reached the server, by method, and the "bytes" that GETs fetched."""
        with self._lock:
            return self._traffic.copy()

    def _count(self, method: str, fetched: int) -> None:
        with self._lock:
            self._traffic.update({method: 1, "bytes": fetched if method == "GET" else 0})

    def _record(self, file_id: str, byte_range: str | None) -> Fault | None:
        with self._lock:
            planned, times = self._faults.get(file_id, (None, None))
            fault = None if times == 0 else planned
            if fault is not None and times is not None:
                self._faults[file_id] = (fault, times - 1)
            self._gets.append(Get(file_id, byte_range, fault))
            return fault


class _Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port: int, handler: type[socketserver.BaseRequestHandler]) -> None:
        super().__init__((PROXY_IP, port), handler)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()


def _tcp_relay(upstream: tuple[str, int]) -> type[socketserver.BaseRequestHandler]:
    def pump(source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with contextlib.suppress(OSError), socket.create_connection(upstream) as server:
                threading.Thread(target=pump, args=(server, self.request), daemon=True).start()
                pump(self.request, server)

    return Relay


def _http_proxy(upstream: str, fault_for: Callable[[str, str | None], Fault | None],
                on_upload: Callable[[str], None],
                on_answer: Callable[[str, int], None]) -> type[socketserver.BaseRequestHandler]:
    class Proxy(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with contextlib.suppress(ConnectionError):
                super().handle()

        def log_message(self, format: str, *args: object) -> None:
            pass

        def do_GET(self) -> None:
            self.relay(fault_for(self.path[1:].partition("?")[0], self.headers["Range"]))

        def do_PUT(self) -> None:
            on_upload(self.path)
            self.relay()

        def relay(self, fault: Fault | None = None) -> None:
            if fault in (Fault.HANG_UP, Fault.NOT_HTTP):
                self.wfile.write(b"\x15\x03\x01 noise\r\n\r\n" if fault is Fault.NOT_HTTP else b"")
                self.close_connection = True
            elif fault in _STATUSES:
                self.reply(_STATUSES[fault], {}, b"an injected error\n" * 100)
            else:
                upload = self.read_body()
                self.spoil_range(fault)
                answer = request(self.command, upstream, self.path, upload or None,
                                 dict(self.headers), check=False)
                on_answer(self.command, len(answer.body))
                headers = {name.title(): value for name, value in answer.headers.items()}
                self.reply(answer.status, headers, answer.body, fault)

        do_HEAD = do_POST = do_DELETE = relay

        def read_body(self) -> bytes:
            if self.headers["Transfer-Encoding"] != "chunked":
                return self.rfile.read(int(self.headers["Content-Length"] or 0))
            del self.headers["Transfer-Encoding"]
            parts = []
            while size := int(self.rfile.readline(), 16):
                parts.append(self.rfile.read(size + 2)[:size])
            self.rfile.readline()
            return b"".join(parts)

        def spoil_range(self, fault: Fault | None) -> None:
            if fault is Fault.IGNORED_RANGE:
                del self.headers["Range"]
            elif fault is Fault.WRONG_RANGE and "Range" in self.headers:
                first, last = self.headers["Range"].removeprefix("bytes=").split("-")
                self.headers.replace_header("Range", f"bytes=0-{int(last) - int(first)}")

        def reply(self, status: int, headers: dict[str, str], body: bytes,
                  fault: Fault | None = None) -> None:
            half = len(body) // 2
            if fault is Fault.SHORT_BODY:
                body = body[:half]
            elif fault is Fault.EMPTY_BODY:
                body = b""
            elif fault is Fault.FLIPPED_BYTE:
                body = body[:half] + bytes([body[half] ^ 0xff]) + body[half + 1:]
            elif fault in (Fault.LONG_BODY, Fault.LONG_CHUNKED_BODY):
                body += b"more"

            headers.pop("Transfer-Encoding", None)
            if self.command != "HEAD":
                headers["Content-Length"] = str(len(body))
            if fault is Fault.CUT_BODY:
                body = body[:half]
                self.close_connection = True
            elif fault is Fault.ENDLESS_BODY:
                del headers["Content-Length"]
            elif fault in (Fault.CHUNKED, Fault.LONG_CHUNKED_BODY):
                del headers["Content-Length"]
                headers["Transfer-Encoding"] = "chunked"
                body = b"".join(b"%x\r\n%b\r\n" % (len(part), part)
                                for part in (body[:half], body[half:]) if part) + b"0\r\n\r\n"

            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
            while fault is Fault.ENDLESS_BODY:
                self.wfile.write(bytes(1 << 20))

    return Proxy
