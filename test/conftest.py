import os
import pathlib
import shutil
import subprocess
import tempfile

import pytest

from support import ROOT, peers as peer_programs, replay
from support.handmade import Capture, PlainKernel
from support.product import SANITIZED, missing
from support.standing import Daemon

# No test may reach a service that this machine happens to run.
os.environ["PERFETTO_PRODUCER_SOCK_NAME"] = f"@traceferry-test-{os.getpid()}-producer"
os.environ["PERFETTO_CONSUMER_SOCK_NAME"] = f"@traceferry-test-{os.getpid()}-consumer"
# Nor may it undo what a killed traceferry of this machine's has left.
JOURNALS = tempfile.TemporaryDirectory()
os.environ["TRACEFERRY_JOURNAL_DIR"] = JOURNALS.name
os.environ.pop("NOTIFY_SOCKET", None)
# A sanitizer's finding must not pass for one of the program's own statuses.
os.environ["ASAN_OPTIONS"] = "exitcode=99"
os.environ["UBSAN_OPTIONS"] = "halt_on_error=1:print_stacktrace=1:exitcode=99"


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="only the tests that need no guest or download"
    )


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        mark = item.get_closest_marker("kernel")
        return not mark or item.callspec.params["booted"] == mark.args[0]

    items[:] = filter(is_wanted, items)
    if config.option.quick:
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    for item in items:
        if item.get_closest_marker("long"):
            item.add_marker(pytest.mark.timeout(3600))


def pytest_terminal_summary(terminalreporter):
    """tools/test adds the linters to these counts."""
    if path := os.environ.get("TRACEFERRY_TEST_COUNTS"):
        count = {key: len(reports) for key, reports in terminalreporter.stats.items()}
        pathlib.Path(path).write_text(
            f"{count.get('passed', 0)} "
            f"{count.get('failed', 0) + count.get('error', 0)} "
            f"{count.get('skipped', 0)}\n"
        )


@pytest.fixture(scope="session")
def fetch(pytestconfig):
    def fetched(*what):
        if pytestconfig.option.quick:
            pytest.skip("needs a download")
        try:
            return peer_programs.fetch(*what)
        except subprocess.CalledProcessError:
            missing(f"cannot fetch {' '.join(what)} from Debian")

    return fetched


@pytest.fixture(scope="session")
def perfetto(fetch):
    return fetch("perfetto")


@pytest.fixture(scope="session")
def captured(tmp_path_factory):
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
def peers(fetch, tmp_path_factory):
    work = tmp_path_factory.mktemp("peers")  # short, for the sockets' sake
    with peer_programs.peers(work, lambda: fetch("perfetto")) as running:
        yield running
    shutil.rmtree(work)


@pytest.fixture
def start_service(peers):
    """Starts "ours" or "upstream". Ours has to end well, or the sanitizers have found something."""
    ours = []

    def start(whose="ours", *options):
        if whose == "upstream":
            return peers.start_service(*options)
        ours.append(peers.start_service(*options, program=[SANITIZED, "service"]))
        return ours[-1]

    yield start
    for process in ours:
        if process.returncode is None:
            process.terminate()
            assert process.wait(60) == 0, peers.log("service")


@pytest.fixture
def kernel(peers, capture):
    return PlainKernel(capture, peers.work / "tracefs")


@pytest.fixture
def daemon(peers, kernel, start_service):
    return Daemon(peers, kernel, start_service)


@pytest.fixture
def capture(tmp_path):
    return Capture(tmp_path / "capture")


@pytest.fixture(params=["tuned", "portable"])
def each_encoder(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setenv("TRACEFERRY_PORTABLE", "1")
