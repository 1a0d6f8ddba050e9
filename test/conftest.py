"""The options, the choice of tests, and the fixtures of the host. guest/conftest.py has those of
the guests."""
import os
import pathlib
import shutil
import subprocess
import tempfile

import pytest

from support import ROOT, encoders, peers as peer_programs, product, replay, sanitizers
from support import selection, versions
from support.handmade import Capture, PlainKernel
from support.recorder import Recorder
from support.standing import HostDaemon
from support.system import SERVICE_READY, Host

# No test may reach a service that this machine happens to run.
os.environ["PERFETTO_PRODUCER_SOCK_NAME"] = f"@traceferry-test-{os.getpid()}-producer"
os.environ["PERFETTO_CONSUMER_SOCK_NAME"] = f"@traceferry-test-{os.getpid()}-consumer"
# Nor may it undo what a killed traceferry of this machine's has left.
JOURNALS = tempfile.TemporaryDirectory()
os.environ["TRACEFERRY_JOURNAL_DIR"] = JOURNALS.name
os.environ.pop("NOTIFY_SOCKET", None)
os.environ.pop("TRACEFERRY_PORTABLE", None)
os.environ.update(sanitizers.environment())


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help="only the tests that need no guest, download or optimised build, and are not slow",
    )
    parser.addoption(
        "--update-versions",
        action="store_true",
        help="if every test passes, record the versions of the peers and kernels that were used",
    )
    parser.addoption("--versions-file", type=pathlib.Path, default=versions.FILE, help="their file")


def pytest_configure(config):
    config.pluginmanager.register(versions.Reporter(config))
    if config.option.quick:
        # build/ may be stale, so a test that lacks its mark must fail rather than use it.
        product.OPTIMISED = ROOT / "build/this-test-needs-the-mark-optimised/traceferry"


@pytest.hookimpl(tryfirst=True)  # xdist reads the groups in this hook too
def pytest_collection_modifyitems(config, items):
    chosen = selection.arrange(items)
    if config.option.quick:
        chosen = list(filter(selection.is_quick, chosen))
    config.hook.pytest_deselected(items=list(set(items) - set(chosen)))
    items[:] = chosen


def pytest_terminal_summary(terminalreporter):
    """tools/test adds the linters to these counts."""
    if path := os.environ.get("TRACEFERRY_TEST_COUNTS"):
        count = {key: len(reports) for key, reports in terminalreporter.stats.items()}
        pathlib.Path(path).write_text(
            f"{count.get('passed', 0)} "
            f"{count.get('failed', 0) + count.get('error', 0)} "
            f"{count.get('skipped', 0)}\n"
        )


def fetched(config, *what):
    if config.option.quick:
        pytest.fail("this test needs a download, so it needs the mark `upstream`")
    try:
        return peer_programs.fetch(*what)
    except subprocess.CalledProcessError:
        product.missing(f"cannot fetch {' '.join(what)} from Debian")


def fetched_perfetto(config):
    folder = fetched(config, "perfetto")
    versions.note_perfetto(folder)
    return folder


@pytest.fixture(scope="session")
def fetch(pytestconfig):
    """Runs tools/fetch, and returns the folder. A test that asks for this fixture is not quick."""
    return lambda *what: fetched(pytestconfig, *what)


@pytest.fixture(scope="session")
def captured(tmp_path_factory):
    """Unpacks one of test/captures, and returns its folder."""
    folder = tmp_path_factory.mktemp("captures")
    yield lambda name: replay.unpack(name, folder)
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """Holds the traces of test/traces."""
    folder = tmp_path_factory.mktemp("traces")
    for archive in ROOT.glob("test/traces/*.tar.xz"):
        shutil.unpack_archive(archive, folder)
    return folder


@pytest.fixture
def host(pytestconfig, tmp_path_factory):
    """This machine as a system.System. A sanitizer's finding in any process fails the test."""
    work = tmp_path_factory.mktemp("peers")  # short, for the sockets' sake
    with peer_programs.peers(work, lambda: fetched_perfetto(pytestconfig)) as running:
        system = Host(running)
        yield system
        system.finish()
    shutil.rmtree(work)


@pytest.fixture
def peers(host):
    return host.peers


@pytest.fixture
def start_service(host):
    """Starts "ours" or "upstream". Ours must later exit with status 0, or the test fails."""

    def start(whose="ours", *options):
        if whose == "upstream":
            return host.peers.start_service(*options)
        return host.spawn("service", "traceferry", "service", *options, ready=SERVICE_READY)

    return start


@pytest.fixture
def kernel(peers, capture):
    return PlainKernel(capture, peers.work / "tracefs")


@pytest.fixture
def recorder(peers, kernel):
    return Recorder(peers, kernel)


@pytest.fixture
def daemon(host, kernel):
    return HostDaemon(host, kernel)


@pytest.fixture
def capture(tmp_path):
    return Capture(tmp_path / "capture")


@pytest.fixture(params=["tuned", "portable"])
def each_encoder(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setenv("TRACEFERRY_PORTABLE", "1")
    else:
        encoders.skip_unless_there_are_two()
