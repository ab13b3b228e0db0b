"""Addresses and free ports."""

import errno
import random
import socket

LOOPBACK = "127.0.0.1"
GRPC_OFFSET = 10000
EXPORTER_OFFSET = 20000

# With either offset added these stay apart, and below the kernel's ephemeral ports (32768 up).
_PORTS = range(2000, 12000)

# A port is free between being chosen and being bound, and while its server restarts. An abstract
# socket named after it keeps other harness processes away for as long as this one lives.
_claims: list[socket.socket] = []


def host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def address_family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def free_port(host: str = LOOPBACK) -> int:
    """A port that is free on `host`, as are its gRPC and exporter ports. Never repeats."""
    chooser = random.SystemRandom()
    for _ in range(1000):
        port = chooser.choice(_PORTS)
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0seaweedfs-vfs-rdma-port-{port}")
            for offset in (0, GRPC_OFFSET, EXPORTER_OFFSET):
                with socket.socket(address_family(host)) as trial:
                    trial.bind((host, port + offset))
        except OSError as error:
            claim.close()
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            _claims.append(claim)
            return port
    raise RuntimeError(f"found no free port on {host}")


def is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=5).close()
    except OSError:
        return False
    return True


def has_ipv6() -> bool:
    try:
        with socket.socket(socket.AF_INET6) as trial:
            trial.bind(("::1", 0))
    except OSError:
        return False
    return True
