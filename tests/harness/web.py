"""Plain HTTP requests, which ignore the environment's proxy settings."""

import http.client
from collections.abc import Mapping
from dataclasses import dataclass

from .waiting import PATIENCE


class HttpError(OSError):
    def __init__(self, what: str, status: int, body: bytes) -> None:
        super().__init__(f"{what}: HTTP {status}: {body[:300]!r}")
        self.status = status


@dataclass(frozen=True)
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes


def request(method: str, address: str, target: str, body: bytes | None = None,
            headers: Mapping[str, str] | None = None, *, check: bool = True) -> Response:
    """Sends one request to HOST:PORT. With `check`, a status of 300 or more is an HttpError."""
    connection = http.client.HTTPConnection(address, timeout=PATIENCE)
    try:
        connection.request(method, target, body, dict(headers or {}))
        reply = connection.getresponse()
        response = Response(reply.status, reply.headers, reply.read())
    finally:
        connection.close()
    if check and response.status >= 300:
        raise HttpError(f"{method} {address}{target}", response.status, response.body)
    return response
