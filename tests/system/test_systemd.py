"""One machine's life under systemd: it gets the packages, reboots, mounts, and shuts down.

Booting is slow under emulation, so the tests share the machine. The last one ends it.
"""

import os
import re
import shlex
import shutil
from dataclasses import dataclass

import pytest

from harness.paths import SOURCE_DIR
from machine import EXPORTER, FILER, PATIENT_CONFIG, Machine, fuse_unit
from products import BUILD_DIR, CLIENT, VOLUME, build_deb, run

pytestmark = pytest.mark.time_limit(900)

CONFIG = "/etc/seaweedfs-vfs/config"
MODULE = os.environ.get("SWVFS_KMOD")
FSTAB = f"""\
{FILER} /mnt/boot seaweedvfs _netdev,nofail,x-systemd.mount-timeout=10min 0 0
none /mnt/auto seaweedvfs filer={FILER},_netdev,nofail,x-systemd.automount 0 0
"""
OUR_UNITS = "systemctl list-units --all --plain --no-legend 'seaweed-*' 'sw-rdma-*'"


def stand_in(root):
    """The vendor's package. Its paths are not known, so these are the worst: aliases of ours."""
    files = {"DEBIAN/conffiles": f"{CONFIG}\n", CONFIG[1:]: "FILER=localhost:18888\n",
             "usr/bin/sw-kd": "vendor", "sbin/mount.seaweedvfs": "vendor",
             "lib/systemd/system/seaweed-vfs.service": "# vendor",
             "lib/systemd/system/seaweed-vfs@.service": "# vendor"}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return build_deb(root, Package="seaweedfs-vfs", Version="0.1.4", Architecture="all",
                     Maintainer="A stand-in <nobody@example.invalid>", Description="A stand-in")


@dataclass
class Installation:
    """What the first boot showed."""

    states: list[str]
    config: str
    config_folder: list[str]
    altered_files: str
    units: str
    enabled: list[str]


@pytest.fixture(scope="module")
def hardware(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machine")
    with Machine(folder) as machine:
        yield machine
    (folder / "disk").unlink()


@pytest.fixture(scope="module")
def installation(hardware, packages, tmp_path_factory):
    vendor = hardware.give([stand_in(tmp_path_factory.mktemp("vendor"))])
    hardware.run(f"""
        # If the host's user is not root, these can't be opened. Indexing man pages takes minutes.
        rm -f /var/lib/dpkg/{{lock,lock-frontend,triggers/Lock}} /var/log/dpkg.log
        sed -i /man-db/d /var/lib/dpkg/triggers/File
        dpkg --install {vendor}
        printf {shlex.quote(PATIENT_CONFIG)} >{CONFIG}
        dpkg --install {hardware.give([packages.client, packages.volume, packages.ctl])}""")
    states = hardware.run(f"dpkg-query -Wf '${{db:Status-Status}} ' {CLIENT} {VOLUME}")
    hardware.run("dpkg --purge seaweedfs-vfs")
    seen = Installation(
        states=states.split(),
        config=hardware.run(f"cat {CONFIG}"),
        config_folder=hardware.run("ls /etc/seaweedfs-vfs").split(),
        altered_files=hardware.run(f"dpkg --verify {CLIENT} {VOLUME}; test -x /usr/bin/sw-kd"),
        units=hardware.run(OUR_UNITS),
        enabled=hardware.run("find /etc/systemd -name 'seaweed-*' -o -name 'sw-rdma-*'").split())

    hardware.install_surroundings()
    hardware.write("/etc/fstab", FSTAB)
    hardware.run(f"mkdir /mnt/{{boot,auto,hand,module}}; systemctl enable --no-reload {EXPORTER}")
    hardware.shut_down()
    return seen


@pytest.fixture(scope="module")
def before_the_filer(hardware, installation):
    """The second boot, while no filer answers: the state of some units."""
    hardware.start()
    hardware.until(f"[[ $(systemctl show -P StatusText {fuse_unit('boot')}) ]]")
    hardware.until("systemctl is-active --quiet multi-user.target")
    return {unit: hardware.show(unit) for unit in
            ("mnt-boot.mount", "test-network.service", fuse_unit("boot"), "remote-fs.target")}


@pytest.fixture(scope="module")
def machine(hardware, before_the_filer):
    hardware.start_cluster()
    hardware.until("systemctl is-active --quiet mnt-boot.mount")
    return hardware


def test_both_packages_install_over_the_vendors_and_keep_its_edited_config(installation):
    assert installation.states == ["installed", "installed"]
    assert installation.config == PATIENT_CONFIG.strip()
    assert installation.config_folder == ["config"]
    assert installation.altered_files.split() == ["??5??????", "c", CONFIG]


def test_installing_starts_and_enables_nothing(installation):
    assert installation.units == ""
    assert installation.enabled == []


def test_a_mount_waits_for_the_network_and_a_late_filer_without_holding_up_the_boot(
        before_the_filer):
    mount, daemon = before_the_filer["mnt-boot.mount"], before_the_filer[fuse_unit("boot")]
    network_up = int(before_the_filer["test-network.service"]["ActiveEnterTimestampMonotonic"])
    assert 0 < network_up < int(mount["InactiveExitTimestampMonotonic"])
    assert (mount["ActiveState"], daemon["ActiveState"]) == ("activating", "activating")
    assert FILER in daemon["StatusText"]
    assert before_the_filer["remote-fs.target"]["ActiveState"] == "active"


def test_the_checkout_is_out_of_reach(machine):
    assert machine.attempt(f"test -e {SOURCE_DIR}/run -o -e {BUILD_DIR}/sw-rdma-kd").returncode == 1


def test_the_mount_from_fstab_reads_by_rdma(machine):
    machine.assert_reads_by_rdma("/mnt/boot", fuse_unit("boot"))


def test_an_automount_mounts_on_first_use(machine):
    assert machine.show(fuse_unit("auto"))["ActiveState"] == "inactive"
    assert machine.run("echo shared >/mnt/boot/greeting; cat /mnt/auto/greeting") == "shared"
    assert machine.show(fuse_unit("auto"))["ActiveState"] == "active"


def test_an_automount_mounts_again_after_it_was_stopped(machine):
    machine.run("ls /mnt/auto; systemctl stop mnt-auto.mount")
    machine.until(f"! systemctl is-active --quiet {fuse_unit('auto')}")
    assert machine.run("echo again >/mnt/auto/again; cat /mnt/boot/again") == "again"


@pytest.mark.parametrize("unit, status", [(fuse_unit("boot"), FILER), (EXPORTER, "serving RDMA")])
def test_a_unit_reports_its_state_and_feeds_the_watchdog(machine, unit, status):
    state = machine.show(unit)
    assert status in state["StatusText"]
    assert (state["Type"], state["LimitMEMLOCK"], state["NRestarts"]) == ("notify", "infinity", "0")
    assert state["WatchdogUSec"] == "1min"
    # Starting sets this too, so look for a later one.
    machine.until(f"(($(systemctl show -P WatchdogTimestampMonotonic {unit}) > "
                  f"{int(state['ActiveEnterTimestampMonotonic']) + 1_000_000}))")


def test_the_exporter_is_unprivileged_and_cannot_write(machine):
    pid = machine.show(EXPORTER)["MainPID"]
    status = dict(re.findall(r"(\w+):\s+(\S+)", machine.run(f"cat /proc/{pid}/status")))
    assert status["Uid"] != "0"
    assert (int(status["CapBnd"], 16), status["Seccomp"]) == (0, "2")
    result = machine.attempt(f"nsenter --mount --target {pid} touch /.guest/tmp/volumes/new")
    assert "Read-only file system" in result.stdout


def test_the_units_answer_the_tool_and_the_bus(machine):
    report = machine.run("sw-rdma-ctl doctor")
    assert "mount /mnt/boot" in report and "exporter 192.0.2.1:8080" in report
    assert "came by RDMA, and match" in report
    for name in ("mount.mnt_boot", "exporter._192_0_2_1_8080"):
        call = (f"busctl call org.seaweedfs.rdma.{name} /org/seaweedfs/rdma/admin "
                "org.seaweedfs.rdma.admin reload")
        assert machine.run(call) == 'bs true "OK"'
        assert "Access denied" in machine.attempt(f"setpriv --reuid 65534 {call}").stdout


def test_a_mount_by_hand_has_a_unit_that_ends_with_it(machine):
    said = machine.run("mount -v -t seaweedvfs none /mnt/hand")
    assert fuse_unit("hand") in said
    pid = machine.show(fuse_unit("hand"))["MainPID"]
    machine.run("setpriv --reuid 65534 --regid 65534 --clear-groups ls /mnt/hand")
    machine.run("mount -o remount,ro /mnt/hand")
    assert "Read-only file system" in machine.attempt("touch /mnt/hand/new").stdout
    machine.run("umount /mnt/hand")
    machine.until(f"! test -e /proc/{pid}")
    assert machine.run(f"systemctl is-active {fuse_unit('hand')} || true") == "inactive"


def test_a_failed_mount_gives_the_reason_and_leaves_nothing(machine):
    result = machine.attempt("mount -t seaweedvfs -o mount-timeout=1s 192.0.2.1:1 /mnt/hand")
    assert result.returncode == 32
    assert "192.0.2.1:1" in result.stdout
    assert machine.attempt("findmnt /mnt/hand").returncode == 1
    assert machine.show(fuse_unit("hand"))["ActiveState"] == "inactive"
    assert "192.0.2.1:1" in machine.run(f"journalctl -o cat -p err -u {fuse_unit('hand')}")


def test_an_upgrade_keeps_the_config_and_restarts_nothing(machine, packages, tmp_path):
    newer = []
    for name, package in ((CLIENT, packages.client), (VOLUME, packages.volume)):
        run("dpkg-deb", "--raw-extract", package, tmp_path / name)
        newer.append(build_deb(tmp_path / name, Version="99"))
    daemons = f"systemctl show -p MainPID,InvocationID {fuse_unit('boot')} {EXPORTER}"
    before = machine.run(daemons)
    machine.run(f"dpkg --install {machine.give(newer)}")
    assert machine.run(f"dpkg-query -Wf '${{Version}} ' {CLIENT} {VOLUME}") == "99 99"
    assert machine.run(daemons) == before
    assert machine.run(f"cat {CONFIG}") == PATIENT_CONFIG.strip()
    machine.run("ls /mnt/boot")


@pytest.fixture
def holder(machine):
    """Checks that a process which has kept a file open on /mnt/boot can still use it."""
    machine.run("""
        rm -f /run/held /run/go /run/seen
        echo before >/mnt/boot/held
        systemd-run --quiet --collect bash -c '
            exec 3>>/mnt/boot/held 4</mnt/boot/held; touch /run/held
            until [ -e /run/go ]; do sleep 0.3; done
            { echo after >&3 && exec 3>&- && cat <&4; } >/run/seeing 2>&1; mv /run/see{ing,n}'""")
    machine.until("test -e /run/held")

    def check():
        machine.run("touch /run/go")
        machine.until("test -e /run/seen")
        assert machine.run("cat /run/seen").split() == ["before", "after"]

    return check


def takeovers(unit):
    return f"$(journalctl --sync; journalctl -o cat -p 6..6 -u {unit} | grep -c '^took over')"


def test_a_restart_keeps_the_mount_and_its_open_files(machine, holder):
    unit = fuse_unit("boot")
    before = machine.show(unit)["MainPID"]
    machine.run(f"systemctl restart {unit}")
    state = machine.show(unit)
    assert state["MainPID"] != before
    assert (state["Result"], state["NFileDescriptorStore"]) == ("success", "3")
    # This way the process stays the same.
    machine.run(f"kill -USR2 {state['MainPID']}")
    machine.until(f"(({takeovers(unit)} == 2))")
    assert machine.show(unit)["MainPID"] == state["MainPID"]
    holder()
    machine.assert_reads_by_rdma("/mnt/boot", unit)


def test_a_reload_or_restart_with_a_bad_config_keeps_the_mount(machine, holder):
    unit = fuse_unit("boot")
    machine.run(f"echo CHUNK_SIZE=many >>{CONFIG}; systemctl reload {unit}")
    try:
        machine.until(f"journalctl -o cat -p err -u {unit} | grep -q '^not reloaded.*CHUNK_SIZE'")
        machine.run(f"systemctl restart {unit}")
    finally:
        machine.write(CONFIG, PATIENT_CONFIG)
    assert "the earlier daemon goes on" in machine.run(f"journalctl -o cat -p err -u {unit}")
    holder()


def test_stopping_a_restarted_unit_unmounts(machine):
    unit = fuse_unit("hand")
    machine.run(f"""mount -t seaweedvfs none /mnt/hand; systemctl restart {unit}; ls /mnt/hand
                    systemctl stop {unit}""")
    assert machine.attempt("findmnt /mnt/hand").returncode == 1
    assert machine.show(unit)["NFileDescriptorStore"] == "0"


def until_rdma_is_in_use(machine):
    """A daemon that started before its exporter reads by HTTP until its next probe.

    It probes only while it has reads, so this gives it some.
    """
    invocation = machine.show(fuse_unit("boot"))["InvocationID"]
    machine.until(f"""date +%N >/mnt/auto/news; cat /mnt/boot/news
        journalctl -o cat _SYSTEMD_INVOCATION_ID={invocation} | grep -q '^RDMA to .* is in use'""")


def test_crashed_daemons_come_back(machine, holder):
    machine.run("ls /mnt/auto")
    units = [fuse_unit("boot"), fuse_unit("auto"), EXPORTER]
    machine.run(f"systemctl kill --signal KILL {' '.join(units)}")
    assert machine.run("echo back >/mnt/auto/back; cat /mnt/boot/back") == "back"
    holder()
    for unit in units:
        machine.until(f"(($(systemctl show -P NRestarts {unit}) == 1)) && "
                      f"systemctl is-active --quiet {unit}")
    machine.until_exporter_serves()
    until_rdma_is_in_use(machine)
    machine.assert_reads_by_rdma("/mnt/boot", fuse_unit("boot"))
    assert machine.run("grep -c ' /mnt/boot ' /proc/mounts") == "1"


def test_without_the_module_its_unit_says_so(machine):
    assert machine.attempt("systemctl start seaweed-vfs").returncode != 0
    said = machine.run("systemctl stop seaweed-vfs; journalctl -o cat -p err -u seaweed-vfs")
    assert "/dev/seaweedvfs" in said


@pytest.fixture(scope="module")
def module(machine):
    if not MODULE:
        pytest.skip("set SWVFS_KMOD to a seaweedvfs.ko that is built for the guest's Linux 6.12")
    machine.run(f"insmod {shlex.quote(shutil.copy(MODULE, machine.shared))}")


def test_a_module_that_is_merely_loaded_is_not_used(machine, module):
    machine.run("mount -t seaweedvfs none /mnt/hand")
    assert machine.run("findmnt -no FSTYPE /mnt/hand; umount /mnt/hand") == "fuse.seaweedvfs"


@pytest.mark.parametrize("unit, source, options", [
    ("seaweed-vfs.service", "none", "_netdev"),
    (f"seaweed-vfs@{FILER}.service", FILER, "_netdev,frontend=kmod")])
def test_the_modules_units(machine, module, unit, source, options):
    if source == "none":
        machine.run(f"systemctl start {unit}")
    machine.run(f"mount -t seaweedvfs -o {options} {source} /mnt/module")
    assert machine.run("findmnt -no FSTYPE /mnt/module") == "seaweedvfs"
    machine.assert_reads_by_rdma("/mnt/module", unit)
    # As the vendor's installer does after an upgrade.
    machine.run(f"systemctl restart {unit}")
    assert machine.run("echo alive >/mnt/module/alive; cat /mnt/boot/alive") == "alive"
    machine.run(f"umount /mnt/module; systemctl stop {unit}")


def test_a_shutdown_flushes_before_the_network_goes(machine):
    # One from fstab, and one that systemd takes for a local file system.
    names = ["boot", "hand"]
    machine.run("mount -t seaweedvfs -o frontend=fuse none /mnt/hand")
    if MODULE:
        names.append("module")
        machine.run(f"""test -e /dev/seaweedvfs || insmod {shlex.quote(MODULE)}
                        mount -t seaweedvfs -o frontend=kmod,_netdev none /mnt/module""")
    machine.write("/opt/test/written", " ".join(f"{name}.last" for name in names))
    machine.run(f"systemctl start {' '.join(f'test-writer@{name}' for name in names)}")
    assert len(machine.run("grep -ls sw-rdma-kd /proc/[0-9]*/comm || true").split()) >= len(names)
    machine.shut_down()

    state = machine.shared / "last-state"
    journal = (state / "journal").read_text(errors="replace")
    print(journal[-6000:])
    for name in names:
        assert (state / f"{name}.last").read_text() == "last words\n" * 1000
    assert (state / "daemons").read_text() == ""
    assert "ordering cycle" not in journal
