"""LOCK, which the module sends when it is loaded with distributed_locks=1."""

import errno
import fcntl
import os

import pytest

from harness import wait_until
from harness.module import MODULE_TIMEOUT
from harness.module_protocol import END_OF_FILE, LockType

DISTRIBUTED = ("--distributed-locks", "--lock-lease", "5m")
SHARED, EXCLUSIVE, UNLOCK = LockType

# Owners are addresses in the kernel.
ALICE, BOB = -0x7777_0000_1000, -0x7777_0000_2000


@pytest.fixture
def here(new_module):
    module = new_module(*DISTRIBUTED)
    module.put("/f", b"old")
    return module


@pytest.fixture
def there(here, new_module):
    return new_module(*DISTRIBUTED)


def test_ranges_on_one_host(here):
    assert here.lock("/f", ALICE, EXCLUSIVE, 10, 19, pid=42)
    assert here.conflict("/f", BOB, SHARED) == (EXCLUSIVE, 10, 19, 42)
    assert here.conflict("/f", ALICE) is None
    assert not here.lock("/f", BOB, SHARED, 19, 19) and not here.lock("/f", BOB, SHARED, 0, 10)
    assert here.lock("/f", BOB, EXCLUSIVE, 0, 9) and here.lock("/f", BOB, SHARED, 20, pid=43)
    assert here.conflict("/f", ALICE, first=2**62) == (SHARED, 20, END_OF_FILE, 43)
    assert here.lock("/f", ALICE, UNLOCK, 10, 14)
    assert here.lock("/f", BOB, EXCLUSIVE, 10, 14) and not here.lock("/f", BOB, EXCLUSIVE, 10, 15)


def test_all_ones_also_means_the_end_of_the_file(here):
    assert here.lock("/f", ALICE, last=2**64 - 1)
    assert not here.lock("/f", BOB, first=END_OF_FILE)


def test_flock_and_fcntl_are_independent(here):
    assert here.lock("/f", ALICE, SHARED, flock=True) and here.lock("/f", BOB, SHARED, flock=True)
    assert here.lock("/f", BOB, EXCLUSIVE)
    assert not here.lock("/f", ALICE, EXCLUSIVE, flock=True)
    assert here.lock("/f", BOB, UNLOCK, flock=True) and here.lock("/f", ALICE, flock=True)
    assert not here.lock("/f", ALICE)


@pytest.mark.parametrize("flock", [False, True], ids=["fcntl", "flock"])
def test_the_same_address_on_another_host_is_another_owner(here, there, flock):
    assert here.lock("/f", ALICE, flock=flock) and not there.lock("/f", ALICE, flock=flock)
    assert there.lock("/f", ALICE, UNLOCK, flock=flock) and not there.lock("/f", ALICE, flock=flock)
    assert here.lock("/f", ALICE, UNLOCK, flock=flock) and there.lock("/f", ALICE, flock=flock)


def test_locks_hold_against_a_fuse_mount(cluster, here, new_mount, folder):
    here.setattr("/f", uid=os.getuid())
    with (new_mount(cluster, *DISTRIBUTED) / f"{folder}/f").open("r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX, 5, 10)
        assert here.conflict("/f", ALICE) == (EXCLUSIVE, 10, 14, 0)
        assert here.lock("/f", ALICE, flock=True)
        with pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)


def test_a_lock_outlasts_another_descriptors_close(here, there):
    assert here.lock("/f", ALICE, flock=True)
    here.write("/f", b"new")
    here.close("/f")
    assert not here.lock("/f", BOB, flock=True) and not there.lock("/f", BOB, flock=True)


def test_a_lock_follows_its_file(here, there):
    assert here.lock("/f", ALICE)
    here.rename("/f", "/g")
    here.link("/g", "/link")
    assert not there.lock("/g", BOB) and not there.lock("/link", BOB)
    here.unlink("/g")
    assert here.lock("/g", ALICE, UNLOCK) and there.lock("/link", BOB)


def test_the_lock_of_a_replaced_file_can_be_given_up(here, there):
    """The unlock arrives under a name that by then belongs to another file."""
    here.link("/f", "/link")
    assert here.lock("/f", ALICE, flock=True)
    here.put("/new")
    here.rename("/new", "/f")
    assert here.lock("/f", ALICE, UNLOCK, flock=True)
    assert there.lock("/link", BOB, flock=True)


def test_locks_order_data(cluster, filer_proxies, here, new_module):
    proxy = filer_proxies(cluster)
    proxy.withhold_events()
    deaf = new_module(*DISTRIBUTED, filer=proxy.address)
    number = deaf.lookup("/f").ino
    assert deaf.read("/f") == b"old"
    assert here.lock("/f", ALICE)
    here.write("/f", b"new")
    assert here.lock("/f", ALICE, UNLOCK)
    deaf.device.pushes.clear()
    assert deaf.lock("/f", BOB)
    assert number in deaf.device.pushes, "the old pages must go before the lock is granted"
    assert deaf.read("/f") == b"new"
    assert deaf.stop() == 0


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_locks_end_with_their_daemon(here, new_module, end):
    holder = new_module("--distributed-locks", "--lock-lease", "5m" if end == "stop" else "2s")
    assert holder.lock("/f", ALICE)
    getattr(holder, end)()
    wait_until(lambda: here.lock("/f", BOB), "the lock", MODULE_TIMEOUT)


def test_without_the_flag_a_lock_is_never_granted_twice(new_module):
    """The module's parameter is set, and the daemon's flag was turned off."""
    module = new_module("--distributed-locks=false")
    module.put("/f")
    try:
        assert [module.lock("/f", ALICE), module.lock("/f", BOB)] == [True, False]
    except OSError as error:
        assert error.errno == errno.ENOLCK and module.log_lines("--distributed-locks")
