"""A cluster with tokens, mutual TLS and HTTPS all on: the mount, and the exporter's verdicts."""

import errno
import random
import re
import shutil
import signal
import socket
import ssl
import subprocess
import time

import grpc
import pytest
from cryptography.x509.oid import ExtendedKeyUsageOID

from harness import (Cluster, Diagnosis, Exporter, Mount, Rpc, WeedMount, free_port, program,
                     wait_until)
from harness.cluster import spawned_together
from harness.locked import READ_KEY, WRITE_KEY, Authority, LockedCluster, token
from reading import MIB, check_file, noise, raises_errno

DATA = noise(5 * MIB)
ELIGIBLE = "DISABLED"  # With no device, this is the answer for a read that passes every check.
NO_DEVICE = ("--rdma.devices", "no-such-card")


@pytest.fixture(scope="module")
def clusters(tmp_path_factory):
    locked = LockedCluster(tmp_path_factory.mktemp("locked"))
    signed = Cluster(tmp_path_factory.mktemp("signed"))
    (signed.directory / "security.toml").write_text(f'[jwt.signing.read]\nkey = "{READ_KEY}"\n')
    with spawned_together(locked, signed):
        for cluster in (locked, signed):
            cluster.wait_ready()
        yield locked, signed


@pytest.fixture(scope="module")
def locked(clusters):
    return clusters[0]


@pytest.fixture(scope="module")
def signed(clusters):
    """Only its reads are signed."""
    return clusters[1]


@pytest.fixture(scope="module")
def chunk(locked, tmp_path_factory):
    """The first of /file, which holds DATA."""
    with Mount(locked, tmp_path_factory.mktemp("first") / "mount", "--security",
               str(locked.security)) as mount:
        (mount / "file").write_bytes(DATA)
    return locked.chunks("/file")[0]


@pytest.fixture
def own_settings(locked, tmp_path):
    """A security.toml whose certificates, client.* and server.* beside it, a test may change."""
    for name in ("client.crt", "client.key", "server.crt", "server.key"):
        shutil.copy(locked.directory / name, tmp_path)
    path = tmp_path / "security.toml"
    path.write_text(locked.settings(tmp_path / "client", tmp_path / "server"))
    return path


def test_two_clients_of_one_process_reach_clusters_with_different_keys(locked, chunk, tmp_path):
    other, data = Cluster(tmp_path / "other"), noise(MIB, "other")
    other.directory.mkdir(exist_ok=True)
    keys = other.directory / "security.toml"
    keys.write_text('[jwt.signing.read]\nkey = "another key"\n')

    def cat(second_keys):
        return subprocess.run(
            [program("tests/client-cat"), locked.filer.grpc_address, locked.security, "/file",
             other.filer.grpc_address, second_keys, "/file"], capture_output=True, timeout=120)

    with other:
        other.filer.put("/file", data)
        both = cat(keys)
        assert (both.returncode, both.stdout) == (0, DATA + data)
        counted = re.findall(rb"(\d+) bytes came by HTTP", both.stderr)
        assert list(map(int, counted)) == [len(DATA), len(data)]
        assert b"refuses ours" in cat("none").stderr


def exporter_of(cluster, security, *flags):
    return Exporter(cluster.volume, *NO_DEVICE, "--security", str(security), "--log-level", "trace",
                    "--rdma.trusted", *flags, grpc_port=free_port())


def read_of(chunk, bearing):
    return {"volume_id": chunk.volume_id, "needle_id": chunk.needle_id, "cookie": chunk.cookie,
            "token": bearing}


def name_of(reply):
    values = reply.DESCRIPTOR.fields_by_name["refusal"].enum_type.values_by_number
    return values[reply.refusal].name.removeprefix("RDMA_REFUSAL_")


def reload(process, outcome="info: reloaded"):
    mark = process.log_mark()
    process.send_signal(signal.SIGHUP)
    process.wait_for_log(outcome, mark)


def failed_start(process):
    process.spawn()
    assert process.wait() != 0
    return process.log()


def assert_keeps_secrets(process):
    shown = process.log() + " ".join(process.command)
    # Every token starts with {" in base64.
    secrets = (READ_KEY, WRITE_KEY, "eyJ", "PRIVATE KEY")
    assert [secret for secret in secrets if secret in shown] == []


def test_reads_and_writes(locked, chunk, new_mount, folder):
    flags = ("--security", str(locked.security), "--log-level", "trace")
    writer = new_mount(locked, *flags)
    (writer / folder).mkdir()
    files = {f"{folder}/{size}": noise(size) for size in (*range(1000, 1020), 9 * MIB)}
    for path, data in files.items():
        (writer / path).write_bytes(data)
    reader = new_mount(locked, *flags)
    for path, data in files.items():
        check_file(reader / path, data)
    assert reader.log_lines("using signed reads and mutual TLS for gRPC and HTTPS, from /")
    assert locked.status_of_read(chunk.file_id, "") == 401
    assert_keeps_secrets(writer)
    assert_keeps_secrets(reader)


def test_weed_mount_shares_the_files(locked, chunk, new_mount, tmp_path):
    peer = WeedMount(locked, tmp_path / "peer")
    shutil.copy(locked.security, tmp_path / "peer.cache")
    with peer:
        assert (peer / "file").read_bytes() == DATA
        (peer / "from-weed").write_bytes(DATA[::-1])
    check_file(new_mount(locked, "--security", str(locked.security)) / "from-weed", DATA[::-1])


@pytest.mark.parametrize("place", ["home", "working folder", "variable"])
def test_settings_are_found_where_weed_finds_them(signed, new_mount, tmp_path, folder, place):
    signed.filer.put(f"{folder}/file", DATA)
    home = tmp_path / "home"
    (home / ".seaweedfs").mkdir(parents=True)
    text = f"\ufeff# a comment\r\n\r\n[JWT.Signing.Read]\r\nKey = '{READ_KEY}'\r\n"
    (home / ".seaweedfs/security.toml").write_text(
        text if place == "home" else text.replace(READ_KEY, "outranked"))
    if place == "working folder":
        (home / "security.toml").write_text(text)
    variables = {"WEED_JWT_SIGNING_READ_KEY": READ_KEY} if place == "variable" else {}
    mount = new_mount(signed, prefix=("env", "-C", home), env={"HOME": str(home), **variables})
    check_file(mount / f"{folder}/file", DATA)


@pytest.mark.both_versions
def test_tokens_pass_through_the_filer(signed, new_mount, folder):
    flags = ("--security", str(signed.directory / "security.toml"), "--volume-access=filer-proxy")
    (new_mount(signed, *flags) / folder).write_bytes(DATA)
    check_file(new_mount(signed, *flags) / folder, DATA)


def test_without_the_read_key_calls_fail_at_once_and_name_the_cure(signed, new_mount, folder):
    signed.filer.put(f"{folder}/file", DATA)
    mount = new_mount(signed, "--security", "none", "--retry-time", "hard")
    with pytest.raises(OSError):
        (mount / f"{folder}/file").read_bytes()
    with raises_errno(errno.EACCES):
        (mount / f"{folder}/new").write_bytes(DATA)
    assert mount.log_lines("the cluster signs reads.*--security")
    mount.stop()


def test_without_tls_the_start_names_the_cure(locked, tmp_path):
    assert "--security" in failed_start(Mount(locked, tmp_path / "mount", "--security", "none"))


@pytest.mark.parametrize("fault", ["foreign client", "foreign server", "name not allowed"])
def test_grpc_needs_trust_both_ways(locked, own_settings, tmp_path, fault):
    foreign = Authority(tmp_path, "foreign")
    if fault == "foreign client":
        foreign.issue(tmp_path / "client", "client")
    elif fault == "name not allowed":
        locked.authority.issue(tmp_path / "client", "stranger")
    else:
        own_settings.write_text(
            own_settings.read_text().replace(str(locked.authority.path), str(foreign.path)))
    mount = Mount(locked, tmp_path / "mount", "--security", str(own_settings))
    assert "[grpc.client]" in failed_start(mount)


@pytest.mark.parametrize(("old", "new", "said"), [
    (f'"{READ_KEY}"', READ_KEY, "security.toml:4: this is not TOML"),
    ("client.key", "absent.key", "grpc.client.key: "),
    ("client.key", "server.key", "the key does not go with the certificate"),
    ("client.crt", "client.key", "holds no certificate"),
    ("[grpc]\nca", "[grpc]\nac", "needs a ca"),
    ("enabled = true", 'enabled = "perhaps"', "https.client.enabled: "),
])
def test_bad_settings_stop_a_start_and_do_not_disturb_a_mount(locked, chunk, new_mount, tmp_path,
                                                              own_settings, old, new, said):
    running = new_mount(locked, "--security", str(own_settings))
    own_settings.write_text(own_settings.read_text().replace(old, new))
    refused = Mount(locked, tmp_path / "refused", "--security", str(own_settings))
    assert said in failed_start(refused)
    reload(running, "not reloaded")
    assert said in running.log()
    check_file(running / "file", DATA)
    assert_keeps_secrets(running)
    assert_keeps_secrets(refused)


def test_https_checks_the_server_unless_told(locked, chunk, new_mount, own_settings, tmp_path):
    foreign = Authority(tmp_path, "foreign")
    section = "[https.client]\nenabled = true\n"
    doubting = own_settings.read_text().replace(
        f'{section}ca = "{locked.authority.path}"', f'{section}ca = "{foreign.path}"')
    own_settings.write_text(doubting)
    mount = new_mount(locked, "--security", str(own_settings), "--retry-time", "0")
    with raises_errno(errno.EIO):
        (mount / "file").read_bytes()
    assert mount.log_lines("certificate verify failed")
    own_settings.write_text(doubting.replace(section, section + "insecure_skip_verify = true\n"))
    reload(mount)
    assert wait_until((mount / "file").read_bytes, "the file", ignoring=(OSError,)) == DATA


def test_https_checks_the_name_of_the_server(locked, chunk, new_mount):
    def serve_as(host):
        locked.authority.issue(locked.directory / "server", "server", host=host)
        locked.volume.kill()
        locked.volume.start()

    serve_as("127.0.0.2")
    try:
        mount = new_mount(locked, "--security", str(locked.security), "--retry-time", "0")

        def refused():
            with raises_errno(errno.EIO):
                (mount / "file").read_bytes()
            return mount.log_lines("IP address mismatch")

        wait_until(refused, "the certificate to be refused")
    finally:
        serve_as(locked.ip)


def test_a_mount_takes_up_renewed_certificates(locked, chunk, new_mount, own_settings, tmp_path):
    mount = new_mount(locked, "--security", str(own_settings), "--retry-time", "0")

    def works():
        try:
            (mount / f"new-{random.getrandbits(64)}").write_bytes(b"stored")
        except OSError:
            return False
        return True

    # Connections that exist need no certificate, so the servers are restarted.
    locked.authority.issue(tmp_path / "client", "client", seconds=-60)
    reload(mount)
    time.sleep(2)  # gRPC takes them up within a second, and gives no sign of it.
    for server in (locked.volume, locked.filer_server):
        server.kill()
        server.start()
    other = new_mount(locked, "--security", str(locked.security))
    (other / "the-cluster-works").write_bytes(b"stored")
    assert not works()

    locked.authority.issue(tmp_path / "client", "client")
    reload(mount)
    wait_until(works, "a write with the renewed certificate")
    check_file(mount / "file", DATA)
    mount.stop()


@pytest.mark.both_versions
def test_calls_are_made_with_the_client_pair(locked, chunk, new_mount, own_settings, tmp_path):
    """Each of these certificates is good for only one end of a connection."""
    for stem, usage in (("server", ExtendedKeyUsageOID.SERVER_AUTH),
                        ("caller", ExtendedKeyUsageOID.CLIENT_AUTH)):
        locked.authority.issue(tmp_path / stem, "server", only_for=usage)
    pair = f'client_cert = "{tmp_path}/caller.crt"\nclient_key = "{tmp_path}/caller.key"\n'
    settings = own_settings.read_text().replace("[grpc.volume]\n", "[grpc.volume]\n" + pair)
    usual = f'[grpc.client]\ncert = "{tmp_path}/client.crt"\nkey = "{tmp_path}/client.key"\n'
    assert usual in settings
    own_settings.write_text(settings.replace(usual, usual.replace("/client.", "/server.") + pair))

    check_file(new_mount(locked, "--security", str(own_settings)) / "file", DATA)
    with exporter_of(locked, own_settings) as exporter, \
            locked.connect(exporter.grpc_address, "volume_server.proto") as client:
        read = read_of(chunk, token(chunk.file_id))
        wait_until(lambda: name_of(client.call("PrepareRdmaRead", **read)) == ELIGIBLE,
                   "the exporter to hear from its volume server", 30)


def test_a_reload_cannot_turn_tls_off(locked, chunk, new_mount, own_settings):
    mount = new_mount(locked, "--security", str(own_settings))
    own_settings.write_text("")
    reload(mount, "not reloaded.*restart")
    check_file(mount / "file", DATA)


def test_the_exporter_judges_tokens_as_the_volume_server_does(locked, chunk):
    now = int(time.time())
    other = locked.chunks("/file")[1].file_id
    good = token(chunk.file_id)
    tokens = {
        "good": good,
        "none": "",
        "for another needle": token(other),
        "for another cookie": token(f"{chunk.file_id[:-8]}{chunk.cookie ^ 1:08x}"),
        "by the write key": token(chunk.file_id, WRITE_KEY),
        "expired": token(chunk.file_id, exp=now - 5),
        "not yet valid": token(chunk.file_id, nbf=now + 3600),
        "with a word for a time": token(chunk.file_id, exp="never"),
        "unsigned": token(chunk.file_id, algorithm="none"),
        "cut short": good[:-4],
        "with other claims": ".".join([*good.split(".")[:2], token(other).split(".")[2]]),
        "good, after bad ones": good,
    }
    with exporter_of(locked, locked.security) as exporter, \
            locked.connect(exporter.grpc_address, "volume_server.proto") as client:
        reads = [read_of(chunk, bearing) for bearing in tokens.values()]
        wait_until(lambda: name_of(client.call("PrepareRdmaRead", **reads[0])) == ELIGIBLE,
                   "the volume to be registered")
        batch = client.call("PrepareRdmaReadBatch", reads=reads).reads
        for (case, bearing), read, batched in zip(tokens.items(), reads, batch, strict=True):
            status = locked.status_of_read(chunk.file_id, bearing)
            assert status == (200 if bearing == good else 401), case
            expected = ELIGIBLE if bearing == good else "UNAUTHORISED"
            assert name_of(client.call("PrepareRdmaRead", **read)) == expected, case
            assert name_of(batched) == expected, case
        assert_keeps_secrets(exporter)


@pytest.mark.parametrize("caller", ["plain", "no certificate", "foreign", "name not allowed"])
def test_the_control_plane_refuses_other_callers(locked, tmp_path, caller):
    issuer = Authority(tmp_path, "foreign") if caller == "foreign" else locked.authority
    issuer.issue(tmp_path / "caller", "client" if caller == "foreign" else "stranger")
    with exporter_of(locked, locked.security) as exporter:
        address, proto = exporter.grpc_address, "volume_server.proto"
        if caller == "plain":
            client = exporter.connect()
        elif caller == "no certificate":
            trusting = grpc.ssl_channel_credentials(locked.authority.path.read_bytes())
            client = Rpc(address, proto, trusting, "server")
        else:
            client = locked.connect(address, proto, tmp_path / "caller")
        with client, pytest.raises(grpc.RpcError):
            client.call("GetRdmaEndpoint")
        with locked.connect(address, proto) as allowed:
            assert allowed.call("GetRdmaEndpoint").reason


def test_an_exporter_sends_no_encrypted_traffic_in_the_clear(locked, chunk):
    with exporter_of(locked, locked.security, "--rdma.trusted=false") as exporter, \
            locked.connect(exporter.grpc_address, "volume_server.proto") as client:
        exporter.wait_for_log("warning: no read is eligible: .*--rdma.trusted")
        refused = client.call("PrepareRdmaRead", **read_of(chunk, token(chunk.file_id)))
        assert not refused.ok and "--rdma.trusted" in refused.reason
        assert "--rdma.trusted" in client.call("GetRdmaEndpoint").reason


def test_a_mount_asks_for_no_encrypted_traffic_in_the_clear(locked, new_mount, tmp_path):
    settings, complaint = ("--security", str(locked.security)), "RDMA is not encrypted"
    assert new_mount(locked, *settings).log_lines(f"RDMA is not in use: .*{complaint}")
    assert not new_mount(locked, *settings, "--rdma.trusted").log_lines(complaint)
    assert complaint in failed_start(Mount(locked, tmp_path / "m", *settings, "--rdma=require"))


def test_the_exporter_takes_up_renewed_certificates(locked, own_settings, tmp_path):
    context = ssl.create_default_context(cafile=locked.authority.path)
    context.load_cert_chain(locked.directory / "client.crt", locked.directory / "client.key")
    context.set_alpn_protocols(["h2"])
    with exporter_of(locked, own_settings) as exporter:
        def serves_the_file():
            with socket.create_connection((exporter.ip, exporter.grpc_port), 30) as plain, \
                    context.wrap_socket(plain, server_hostname="server") as connection:
                return connection.getpeercert(True) == ssl.PEM_cert_to_DER_cert(
                    (tmp_path / "server.crt").read_text())

        assert serves_the_file()
        locked.authority.issue(tmp_path / "server", "server")
        assert not serves_the_file()
        reload(exporter)
        wait_until(serves_the_file, "the renewed certificate")


def test_an_exporter_without_the_key_grants_nothing(signed, folder, tmp_path):
    signed.filer.put(f"{folder}/file", DATA)
    chunk = signed.filer.chunks(f"{folder}/file")[0]
    settings = tmp_path / "security.toml"
    settings.write_text("")
    with exporter_of(signed, settings) as exporter, exporter.connect() as client:
        def verdict():
            return name_of(client.call("PrepareRdmaRead", **read_of(chunk, token(chunk.file_id))))

        wait_until(lambda: verdict() == "VOLUME_NOT_REGISTERED", "a refusal", 20)
        exporter.wait_for_log("granting nothing: .*signs reads.*--security")
        shutil.copy(signed.directory / "security.toml", settings)
        reload(exporter)
        wait_until(lambda: verdict() == ELIGIBLE, "the token to count")


def test_volume_scope_is_refused_where_reads_are_signed(locked):
    exporter = exporter_of(locked, locked.security, "--rdma.scope=volume")
    assert "use --rdma.scope=needle" in failed_start(exporter)


def test_the_doctor_tries_the_read_token(signed):
    def examine(*options):
        return Diagnosis.unmounted("--filer", signed.filer.grpc_address, "--rdma=off", *options)

    assert "--security" in examine("--security", "none").the("failure", "token")
    found = examine("--security", signed.directory / "security.toml")
    assert not found.failures and "takes our token" in found.the("ok", "volume server")
