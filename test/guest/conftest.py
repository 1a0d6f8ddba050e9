"""The fixtures that give a test a guest. support/guest_pool.py says what it may leave behind."""
import pytest

from support.guest_pool import KINDS, GuestPool
from support.loss import Files
from support.standing import Daemon

POOL = GuestPool()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    if (yield).get_result().failed:
        POOL.note_failure()


@pytest.fixture(scope="session")
def lend(fetch, tmp_path_factory):
    yield lambda kind, is_device: POOL.lend(kind, is_device, fetch, tmp_path_factory)
    POOL.discard()


@pytest.fixture(params=KINDS, ids=str)
def guest_kind(request):
    return request.param


@pytest.fixture
def alone(guest_kind, lend):
    """A support.machine.Machine in which nothing is running."""
    with lend(guest_kind, is_device=False) as machine:
        yield machine


@pytest.fixture
def machine(alone):
    """The same with our producer under upstream's service. Once the sessions have ended, the
    producer must have put tracefs back, without waiting for its own end."""
    before = alone.tracefs_state()
    alone.start_producer()
    yield alone
    assert alone.tracefs_state() == before


@pytest.fixture
def device(guest_kind, lend):
    """A guest that is set up as support/device.py says."""
    with lend(guest_kind, is_device=True) as system:
        yield system


@pytest.fixture
def daemon(alone):
    return Daemon(alone)


@pytest.fixture
def files(alone, tmp_path):
    """Takes paths in the guest, and returns a loss.Files."""
    return lambda *paths: Files(alone, paths, tmp_path)


@pytest.fixture
def disk(alone):
    """Mounts the guest's ext4 disk on /mnt, with nothing in it."""
    alone.run("mount -t ext4 /dev/sda /mnt; rm -rf /mnt/*")
    yield
    alone.run("fsfreeze --unfreeze /mnt 2>/dev/null || true; rm -rf /mnt/*; umount -l /mnt")
