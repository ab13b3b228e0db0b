"""The HTTP routes, with a real Prometheus, and the dashboard and rules that go with them."""

import json
import os
import re
import shutil
import socket
import subprocess
from urllib.parse import quote

import pytest

from harness import Ctl, Exporter, Mount, Process, free_port, request, wait_until
from harness.paths import SOURCE_DIR
from harness.process import UNPRIVILEGED
from harness.sinks import scrape
from reading import MIB, noise

MONITORING = SOURCE_DIR / "packaging/monitoring"


def metrics_flags(port):
    return "--metrics-port", str(port), "--metrics-ip", "127.0.0.1"


def get(port, target, **headers):
    return request("GET", f"127.0.0.1:{port}", target, headers=headers, check=False)


@pytest.fixture
def ports(cluster, place, tmp_path):
    """Of a mount and an exporter that have each had something to count."""
    ours, theirs = free_port(), free_port()
    place.filer.put(place.path("data"), noise(5 * MIB),
                    {"Content-Type": "application/octet-stream"})
    mount = place.mount(*metrics_flags(ours), "--rdma=off", "--access-log", tmp_path / "log")
    (mount / "data").read_bytes()
    (mount / "new").write_bytes(b"new")
    with Exporter(cluster.volume, *metrics_flags(theirs), "--access-log", tmp_path / "log",
                  grpc_port=free_port()) as exporter:
        with exporter.connect() as client:
            client.call("PrepareRdmaRead", volume_id=place.chunks("data")[0].volume_id, needle_id=1)
        yield ours, theirs


def test_promtool_finds_no_fault(ports):
    for port in ports:
        result = subprocess.run(["promtool", "check", "metrics"], input=get(port, "/metrics").body,
                                capture_output=True, check=False)
        assert (result.returncode, result.stdout + result.stderr) == (0, b"")


def test_the_metrics_are_the_counters(cluster, ports):
    samples = scrape(ports[0])
    labels = f'server="{cluster.volume.address}",transport="http",direction="read"'
    assert samples[f"sw_rdma_mount_transferred_bytes_total{{{labels}}}"] == 5 * MIB
    assert samples[f'sw_rdma_mount_latency_seconds_bucket{{{labels},le="+Inf"}}'] == 2
    assert samples['sw_rdma_mount_fallbacks_total{reason="RDMA disabled"}'] == 2
    assert scrape(ports[1])['sw_rdma_exporter_refusals_total{reason="not found"}'] == 1


def test_every_metric_that_is_named_anywhere_is_served_and_all_are_documented(ports):
    served = {name for port in ports
              for name in re.findall(r"^# TYPE (\S+)", get(port, "/metrics").body.decode(), re.M)}
    used = re.findall(r"(?<!:)sw_rdma_(?:mount|exporter)_\w+",
                      "".join(file.read_text() for file in MONITORING.iterdir()))
    assert {re.sub(r"_(bucket|count)$", "", name) for name in used} < served
    page = (SOURCE_DIR / "docs/operations.md").read_text()
    short = {re.sub(r"sw_rdma_(mount|exporter)_(client_|volume_)?", "", name) for name in served}
    assert [name for name in short if f"`{name}`" not in page] == []


def test_prometheus_scrapes_both_and_takes_every_query_of_the_dashboard(ports, tmp_path):
    port = free_port()
    (tmp_path / "prometheus.yml").write_text(json.dumps({
        "rule_files": [str(MONITORING / "alerts.yml")],
        "scrape_configs": [{"job_name": "sw", "scrape_interval": "500ms", "static_configs": [
            {"targets": [f"127.0.0.1:{one}" for one in ports]}]}]}))

    def query(expression):
        reply = request("GET", f"127.0.0.1:{port}", f"/api/v1/query?query={quote(expression)}")
        return json.loads(reply.body)["data"]["result"]

    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    expressions = [target["expr"].replace("$instance", ".*").replace("$__rate_interval", "1m")
                   for panel in panels for target in panel["targets"]]
    with Process(["prometheus", f"--web.listen-address=127.0.0.1:{port}", "--config.file",
                  tmp_path / "prometheus.yml", "--storage.tsdb.path", tmp_path / "data"],
                 tmp_path / "prometheus.log") as server:
        server.wait_for(lambda: len(query("sum_over_time(up[1m]) > 1")) == 2, "two scrapes of each",
                        ignoring=(OSError,))
        (total,) = query('sum(sw_rdma_mount_transferred_bytes_total{direction="read"})')
        assert float(total["value"][1]) == 5 * MIB
        assert [expression for expression in expressions if not query(expression)] == []


def test_the_share_alert_fires_when_rdma_falls_away_and_only_then(tmp_path):
    def series(instance, transport, values):
        return {"values": values, "series": "sw_rdma_mount_transferred_bytes_total{"
                f'job="sw",instance="{instance}",direction="read",transport="{transport}"}}'}

    minute = 6_000_000_000
    fired = {"exp_labels": {"job": "sw", "instance": "fell", "severity": "warning"},
             "exp_annotations": {"summary": "RDMA share fell", "description":
                                 "fell reads only 0% by RDMA. "
                                 "`sw-rdma-ctl status` there says why."}}
    (tmp_path / "test.yml").write_text(json.dumps({
        "rule_files": [str(MONITORING / "alerts.yml")],
        "tests": [{"interval": "1m", "input_series": [
            series("fell", "rdma", f"0+{minute}x60 {60 * minute}+0x60"),
            series("fell", "http", f"0+0x60 0+{minute}x60"),
            series("idle", "rdma", f"0+{minute}x60 {60 * minute}+0x60"),
            series("idle", "http", "0+1x121"),
            series("never", "rdma", "0+0x121"), series("never", "http", f"0+{minute}x121")],
            "alert_rule_test": [{"eval_time": "59m", "alertname": "RdmaShareFell"},
                                {"eval_time": "90m", "alertname": "RdmaShareFell",
                                 "exp_alerts": [fired]}]}]}))
    result = subprocess.run(["promtool", "test", "rules", tmp_path / "test.yml"], text=True,
                            capture_output=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def token(tmp_path):
    (tmp_path / "token").write_text("sesame\r\n")
    return tmp_path / "token"


def test_sessions_need_the_admin_port_and_the_token(cluster, new_mount, token):
    admin, metrics = free_port(), free_port()
    mount = new_mount(cluster, "--admin-port", str(admin), "--admin-token-file", token,
                      *metrics_flags(metrics))
    mount.wait_for_log("mounted filer")
    assert json.loads(get(admin, "/rc-sessions", Authorization="bearer sesame").body) == {
        "sessions": []}
    for headers in ({}, {"Authorization": "Bearer sesam"}, {"Authorization": "sesame"}):
        assert get(admin, "/rc-sessions", **headers).status == 401
    assert get(metrics, "/rc-sessions", Authorization="Bearer sesame").status == 404
    assert get(admin, "/healthz").status == get(metrics, "/healthz").status == 200
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", admin))

    token.write_text("another")
    Ctl(mount).text("reload")
    assert get(admin, "/rc-sessions", Authorization="Bearer sesame").status == 401
    assert get(admin, "/rc-sessions", Authorization="Bearer another").status == 200


@pytest.mark.parametrize("outage", ["kill", "freeze"])
def test_an_idle_mount_shows_a_filer_that_is_down(replicated, new_mount, outage):
    def shown():
        return (get(port, "/readyz").status, get(port, "/healthz").status,
                b"not ready: no filer answers" in get(port, "/healthz").body,
                b"\nsw_rdma_mount_filer_up 0\n" in get(port, "/metrics").body,
                "NOT READY: no filer answers" in Ctl(mount).text("status").splitlines()[1])

    port = free_port()
    mount = new_mount(replicated, *metrics_flags(port))
    assert shown() == (200, 200, False, False, False)
    getattr(replicated.filer_server, outage)()
    wait_until(lambda: shown() == (503, 200, True, True, True), "the outage to show")
    replicated.filer_server.recover()
    wait_until(lambda: shown() == (200, 200, False, False, False), "its end to show")


def test_the_route_is_absent_when_rdma_is_off(cluster, new_mount, token):
    ports = free_port(), free_port()
    new_mount(cluster, "--rdma=off", "--admin-port", str(ports[0]), "--admin-token-file", token)
    with Exporter(cluster.volume, "--rdma.enabled=false", "--admin-port", str(ports[1]),
                  "--admin-token-file", token, grpc_port=free_port()):
        for port in ports:
            assert get(port, "/rc-sessions", Authorization="Bearer sesame").status == 404
            wait_until(lambda: get(port, "/healthz").status == 200, "health")


def test_silent_and_senseless_clients_do_no_harm(cluster, new_mount):
    port = free_port()
    new_mount(cluster, *metrics_flags(port))
    with socket.create_connection(("127.0.0.1", port)):
        for nonsense in (b"\0\xff\r\n\r\n", b"GET /" + b"x" * 8187):
            with socket.create_connection(("127.0.0.1", port)) as client:
                client.sendall(nonsense)
                assert client.recv(99).startswith(b"HTTP/1.1 400")
        assert request("POST", f"127.0.0.1:{port}", "/metrics", check=False).status == 405
        assert scrape(port)


def test_a_taken_port_or_a_missing_token_is_named(cluster, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, said in ((metrics_flags(taken.getsockname()[1]), "its own --metrics-port"),
                            (["--admin-port", "1"], "add --admin-token-file"),
                            (["--admin-port", "1", "--admin-token-file", "/dev/null"],
                             "openssl rand")):
            mount = Mount(cluster, tmp_path / "mount", *flags)
            mount.spawn()
            assert mount.wait() != 0 and said in mount.log()


def test_a_token_that_is_closed_to_the_daemon_is_not_to_be_made_again(cluster, token):
    token.chmod(0)
    exporter = Exporter(cluster.volume, "--admin-port", "1", "--admin-token-file", token,
                        grpc_port=free_port(), prefix=UNPRIVILEGED)
    exporter.spawn()
    assert exporter.wait() == 2
    assert f"chown {os.geteuid()} {token}" in exporter.log() and "openssl" not in exporter.log()


def test_a_token_and_a_log_folder_that_have_gone_do_not_cost_the_mount(place, token, tmp_path):
    port, logs = free_port(), tmp_path / "logs"
    logs.mkdir()
    mount = place.mount("--admin-port", str(port), "--admin-token-file", token,
                        "--access-log", logs / "log")
    mount.wait_for_log("mounted filer")
    token.unlink()
    shutil.rmtree(logs)
    Ctl(mount).text("upgrade")
    (mount / "file").write_bytes(b"unrecorded")
    assert mount.log_lines("openssl rand") and mount.log_lines("give --access-log")
    for guess in ("Bearer sesame", "Bearer \t"):
        assert get(port, "/rc-sessions", Authorization=guess).status == 401

    token.write_text("another")
    logs.mkdir()
    Ctl(mount).text("reload")
    assert get(port, "/rc-sessions", Authorization="Bearer another").status == 200
    (mount / "later").write_bytes(b"recorded")
    wait_until(lambda: "/later" in (logs / "log").read_text(), "a record")
