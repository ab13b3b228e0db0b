"""A cluster with everything in security.toml turned on, and the certificates for it."""

import base64
import datetime
import hmac
import http.client
import ipaddress
import json
import ssl
import time
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from .cluster import Cluster
from .filer import Chunk
from .network import LOOPBACK
from .rpc import Rpc, load_grpc

WRITE_KEY = "write-key-that-no-log-may-show"
READ_KEY = "read-key-that-no-log-may-show"

# Parts of a security.toml, with which the volume servers and the filer want a token for everything.
VOLUME_KEYS = f'[jwt.signing]\nkey = "{WRITE_KEY}"\n[jwt.signing.read]\nkey = "{READ_KEY}"\n'
FILER_KEYS = '[jwt.filer_signing]\nkey = "to write"\n[jwt.filer_signing.read]\nkey = "to read"\n'


def token(file_id: str, key: str = READ_KEY, algorithm: str = "HS256", **claims: object) -> str:
    """A JWT as SeaweedFS makes them, which lasts a minute unless `claims` say otherwise."""
    def encode(data: bytes) -> str:
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    parts = ({"alg": algorithm, "typ": "JWT"},
             {"fid": file_id, "exp": int(time.time()) + 60, **claims})
    signed = ".".join(encode(json.dumps(part).encode()) for part in parts)
    signature = b"" if algorithm == "none" else hmac.digest(key.encode(), signed.encode(), "sha256")
    return f"{signed}.{encode(signature)}"


class Authority:
    """A certificate authority, whose own certificate is at `path`."""

    def __init__(self, folder: Path, name: str = "ca") -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / f"{name}.crt"
        self._name = name
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.path.write_bytes(
            self._sign(name, self._key, [x509.BasicConstraints(True, None)], 86400))

    def issue(self, stem: Path, name: str, *, host: str = LOOPBACK, seconds: int = 86400,
              only_for: x509.ObjectIdentifier | None = None) -> None:
        """Writes STEM.crt and STEM.key, for the common name `name` and the address `host`."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(host)),
                                             x509.DNSName(name)])
        usage = [x509.ExtendedKeyUsage([only_for])] if only_for else []
        stem.with_suffix(".crt").write_bytes(self._sign(name, key, [names, *usage], seconds))
        stem.with_suffix(".key").write_bytes(key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption()))

    def _sign(self, name: str, key: ec.EllipticCurvePrivateKey,
              extensions: list[x509.ExtensionType], seconds: int) -> bytes:
        def named(text: str) -> x509.Name:
            return x509.Name([x509.NameAttribute(x509.oid.NameOID.COMMON_NAME, text)])

        now = datetime.datetime.now(datetime.timezone.utc)
        builder = x509.CertificateBuilder()
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        return (builder.subject_name(named(name)).issuer_name(named(self._name))
                .public_key(key.public_key()).serial_number(x509.random_serial_number())
                .not_valid_before(now - datetime.timedelta(days=1))
                .not_valid_after(now + datetime.timedelta(seconds=seconds))
                .sign(self._key, hashes.SHA256())
                .public_bytes(serialization.Encoding.PEM))


class LockedCluster(Cluster):
    """Reads and writes are signed, gRPC is under mutual TLS, and volume servers speak only HTTPS.

    Servers admit the common names "server" and "client". `filer.rpc` and `shell` do not work.
    """

    def __init__(self, directory: Path, *, ip: str = LOOPBACK) -> None:
        super().__init__(directory, ip=ip)
        self.authority = Authority(self.directory)
        for name in ("server", "client"):
            self.authority.issue(self.directory / name, name, host=ip)
        self.security = self.directory / "security.toml"
        self.security.write_text(self.settings(self.directory / "client"))

    def settings(self, client: Path, server: Path | None = None) -> str:
        """A security.toml that has these stems of certificates."""
        def pair(stem: Path) -> str:
            return f'cert = "{stem}.crt"\nkey = "{stem}.key"\n'

        served = pair(server or self.directory / "server")
        ca = f'ca = "{self.authority.path}"\n'
        return "".join([
            VOLUME_KEYS,
            f"[grpc]\n{ca}[grpc.client]\n{pair(client)}",
            *(f'[grpc.{role}]\n{served}allowed_commonNames = "server,client"\n'
              for role in ("master", "volume", "filer")),
            f"[https.client]\nenabled = true\n{ca}{pair(client)}[https.volume]\n{ca}{served}"])

    def connect(self, address: str, proto: str, stem: Path | None = None) -> Rpc:
        """A gRPC client with the certificate at `stem`, or else the cluster's own."""
        stem = stem or self.directory / "client"
        return Rpc(address, proto, load_grpc().ssl_channel_credentials(
            self.authority.path.read_bytes(), stem.with_suffix(".key").read_bytes(),
            stem.with_suffix(".crt").read_bytes()), "server")

    def chunks(self, path: str) -> list[Chunk]:
        folder, _, name = path.rpartition("/")
        with self.connect(self.filer.grpc_address, "filer.proto") as filer:
            entry = filer.call("LookupDirectoryEntry", directory=folder or "/", name=name).entry
        return [Chunk(chunk.file_id, chunk.offset, chunk.size, chunk.modified_ts_ns)
                for chunk in entry.chunks]

    def status_of_read(self, file_id: str, bearing: str) -> int:
        """What the volume server makes of a token."""
        context = ssl.create_default_context(cafile=self.authority.path)
        context.load_cert_chain(self.directory / "client.crt", self.directory / "client.key")
        connection = http.client.HTTPSConnection(self.volume.address, context=context, timeout=60)
        try:
            connection.request("HEAD", f"/{file_id}",
                               headers={"Authorization": f"Bearer {bearing}"})
            return connection.getresponse().status
        finally:
            connection.close()
