"""Somebody's own cluster, on which RDMA is compared with HTTP. It is only ever a client there."""

import re
import secrets
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from http.client import HTTPException
from pathlib import Path

from harness import Cluster, Filer, HttpError, Mount, host_port, request
from harness.network import GRPC_OFFSET, is_listening
from scripts.support.console import step

from .rig import Shared
from .site import Client, Site

_PROBE_MIB = 8


def parse_filer(text: str) -> Filer:
    """As the daemon does: HOST:GRPC_PORT, or HOST:HTTP_PORT.GRPC_PORT."""
    match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]+)):(?:(\d+)\.)?(\d+)", text)
    if match:
        host, grpc_port = match[1] or match[2], int(match[4])
        http_port = int(match[3] or grpc_port - GRPC_OFFSET)
        if 0 < http_port < 65536 and 0 < grpc_port < 65536:
            filer = Filer(host, http_port)
            filer.grpc_address = host_port(host, grpc_port)
            return filer
    raise RuntimeError(f"'{text}' is not a filer's gRPC address; give HOST:18888, "
                       "or both ports as HOST:8888.18888")


class Existing(Shared):
    """All that it stores is in one new folder, which it removes on the way out."""

    def __init__(self, directory: Path, filer: Filer, flags: Sequence[str]) -> None:
        super().__init__(directory)
        self._filer = filer
        self._flags = flags
        self._root = f"/sw-rdma-bench-{secrets.token_hex(8)}"

    @cached_property
    def cluster(self) -> Cluster:
        raise RuntimeError("this workload needs servers of its own; run it without --filer")

    @cached_property
    def site(self) -> Site:
        site = Site(self._filer, self._client("RDMA", "--rdma=require"),
                    self._client("HTTP", "--rdma=off"), root=self._root)
        with step(f"Checking that reads go by RDMA, in the filer's new folder {self._root}"):
            self._check_filer()
            self.callback(self._remove_folder)
            self._check_rdma(site)
        return site

    def _client(self, name: str, *flags: str) -> Client:
        return Client(name, lambda path: Mount(self._filer.grpc_address, path, *self._flags,
                                               f"--root={self._root}", *flags))

    def _check_filer(self) -> None:
        try:
            if not is_listening(self._filer.host, self._filer.port):
                raise ConnectionError("no connection")
            status = request("GET", self._filer.address, self._root, check=False).status
            if status != 404:
                raise HttpError(f"GET {self._root}", status, b"")
        except (OSError, HTTPException) as error:
            raise RuntimeError(
                f"cannot use the filer's HTTP port {self._filer.address} ({error}); the benchmark "
                "stores its files there, without a token. Name another port as "
                "--filer HOST:HTTP_PORT.GRPC_PORT") from None

    def _check_rdma(self, site: Site) -> None:
        talkative = self._client("RDMA", "--rdma=require", "--log-level=debug")
        with ExitStack() as mounted:
            try:
                mount = mounted.enter_context(talkative.fresh(self._directory))
            except RuntimeError as error:
                last_words = str(error).strip().splitlines()[-1]
                raise RuntimeError("cannot mount with RDMA, so there is nothing to compare: "
                                   f"{last_words}") from None
            site.large_file(_PROBE_MIB).verify(mount)
            fallbacks = mount.log_lines("HTTP fallback")
            if fallbacks or not mount.log_lines("rdma read OK"):
                raise RuntimeError("RDMA connects, but reads do not use it, so there is nothing to "
                                   f"compare: {(fallbacks or ['none was logged'])[0]}")

    def _remove_folder(self) -> None:
        with step(f"Removing {self._root}"):
            try:
                self._filer.delete(self._root)
            except (OSError, HTTPException) as error:
                if not isinstance(error, HttpError) or error.status != 404:
                    raise RuntimeError(f"cannot remove the filer's folder {self._root} ({error}); "
                                       "please remove it yourself") from None
