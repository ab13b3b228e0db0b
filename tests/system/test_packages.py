"""The package files themselves. test_systemd.py installs them."""

import os
import re

import pytest

from harness.paths import SOURCE_DIR
from products import CLIENT, CTL, VOLUME, compiles_everything, run, version


def field(package, name):
    return {re.sub(r" \(.*", "", item) for item in
            run("dpkg-deb", "--field", package, name).strip().split(", ")}


def files_of(package):
    listing = run("dpkg-deb", "--contents", package)
    return set(re.findall(r"^[^d]\S+ .*? \.(/\S+)", listing, re.M))


def test_the_names(packages):
    architecture = run("dpkg", "--print-architecture").strip()
    assert packages.client.name == f"{CLIENT}_{version()}_{architecture}.deb"
    assert packages.volume.name == f"{VOLUME}_{version()}_{architecture}.deb"
    assert packages.source_rpm.name == f"{CLIENT}-{version()}-1.src.rpm"


def test_the_relations(packages):
    for package in (packages.client, packages.volume):
        assert field(package, "Depends") > {"rdma-core", "ibverbs-providers", "libibverbs1"}
        assert field(package, "Recommends") == {CTL}
    assert not [name for name in field(packages.ctl, "Depends") if re.search("grpc|verbs", name)]
    for relation in ("Conflicts", "Replaces", "Provides"):
        assert field(packages.client, relation) == {"seaweedfs-vfs"}


def test_the_contents(packages):
    client, volume = files_of(packages.client), files_of(packages.volume)
    assert client > {
        "/etc/seaweedfs-vfs/config", "/usr/bin/sw-rdma-kd", "/usr/bin/sw-kd",
        "/usr/sbin/mount.seaweedvfs", "/usr/lib/systemd/system/seaweed-vfs.service",
        "/usr/lib/systemd/system/seaweed-vfs@.service", "/usr/share/man/man8/sw-rdma-kd.8.gz",
        "/usr/share/man/man8/mount.seaweedvfs.8.gz", "/usr/share/bash-completion/completions/sw-kd",
        "/usr/share/zsh/vendor-completions/_sw-rdma-kd"}
    assert volume > {"/usr/bin/sw-rdma-volume", "/usr/share/man/man8/sw-rdma-volume.8.gz",
                     "/usr/lib/systemd/system/sw-rdma-volume@.service"}
    assert "/usr/share/dbus-1/system.d/org.seaweedfs.rdma.mount.conf" in client
    assert "/usr/share/dbus-1/system.d/org.seaweedfs.rdma.exporter.conf" in volume
    assert files_of(packages.ctl) > {"/usr/bin/sw-rdma-ctl", f"/usr/share/{CTL}/dashboard.json",
                                     f"/usr/share/{CTL}/alerts.yml"}
    assert not client & volume


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run dpkg")
def test_removing_them_works_and_leaves_no_file(packages):
    # Whatever dpkg changes goes into memory, and it finds no systemd to talk to.
    script = f"""
        mount -t tmpfs none /run
        for folder in /etc /usr /var; do
          mkdir -p /run/changes$folder /run/work$folder
          mount -t overlay none $folder \\
            -o lowerdir=$folder,upperdir=/run/changes$folder,workdir=/run/work$folder
        done
        dpkg --no-triggers --install "$@" >&2
        test -x /usr/bin/sw-rdma-volume
        dpkg --no-triggers --purge {CLIENT} {VOLUME} {CTL} >&2
        find /run/changes ! -type d ! -type c -path '*seaweed*' -printf 'left: %p\\n'"""
    assert "left: " not in run("unshare", "--mount", "sh", "-ec", script, "sh", packages.client,
                               packages.volume, packages.ctl)


def test_lintian_finds_no_error(packages):
    run("lintian", "--allow-root", "--fail-on", "error", packages.client, packages.volume,
        packages.ctl)


def test_the_source_rpm_unpacks_to_every_source_and_no_object(packages, tmp_path):
    run("rpm", "--install", "--define", f"_topdir {tmp_path}", "--dbpath", tmp_path / "db",
        packages.source_rpm)
    (spec,) = tmp_path.glob("SPECS/*.spec")
    run("rpmbuild", "-bp", "--nodeps", "--define", f"_topdir {tmp_path}", spec)
    (tree,) = (folder.parent for folder in tmp_path.glob("BUILD/**/packaging"))
    compiled = [path
                for folder in ("client", "common", "ctl", "daemon", "exporter", "mount-helper")
                for path in (SOURCE_DIR / folder).rglob("*.cc")]
    assert compiled
    assert [path for path in compiled if not (tree / path.relative_to(SOURCE_DIR)).exists()] == []
    assert list(tree.rglob("*.o")) == []


def test_the_checkouts_spec_names_its_build_dependencies():
    spec = SOURCE_DIR / f"packaging/{CLIENT}.spec"
    assert "pkgconfig(librdmacm)" in run("rpmspec", "--query", "--buildrequires", spec).split()


@compiles_everything
@pytest.mark.time_limit(3000)
def test_rpmbuild_makes_the_rpms(packages, tmp_path):
    # Debian's rpm knows of no installed package, hence --nodeps. The rest is for ccache.
    run("rpmbuild", "--rebuild", "--nodeps", "--define", f"_topdir {tmp_path}",
        "--define", f"cmake_flags {os.environ.get('SW_CMAKE_FLAGS') or '%{nil}'}",
        packages.source_rpm, env={"CXXFLAGS": " "})
    (client,) = tmp_path.glob(f"RPMS/*/{CLIENT}-{version()}-1.*.rpm")
    (volume,) = tmp_path.glob(f"RPMS/*/{VOLUME}-{version()}-1.*.rpm")

    def query(package, what):
        return set(run("rpm", "--query", "--package", what, package).splitlines())

    assert query(client, "--configfiles") == {"/etc/seaweedfs-vfs/config"}
    assert query(client, "--list") > {"/usr/bin/sw-kd", "/usr/sbin/mount.seaweedvfs"}
    assert "/usr/bin/sw-rdma-volume" in query(volume, "--list") - query(client, "--list")
    assert "rdma-core" in query(client, "--requires")
    assert any(name.startswith("libibverbs.so") for name in query(client, "--requires"))
    for relation in ("--conflicts", "--obsoletes", "--provides"):
        assert "seaweedfs-vfs" in query(client, relation)
