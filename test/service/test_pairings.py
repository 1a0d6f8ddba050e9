"""One set of scenarios for each pairing of service and producer under upstream's perfetto, and for
each service under ours."""
import subprocess

import pytest

from support import replay
from support.marks import threads, upstream
from support.peers import ftrace, wait_until, with_buffer
from support.product import SANITIZED, missing
from support.trace import Trace

pytestmark = [threads, upstream]
PRINT = ftrace("ftrace/print", config="drain_period_ms: 20")


class Pair:
    def __init__(self, peers, kernel, producer):
        self.peers, self.kernel, self.producer = peers, kernel, producer

    def mark(self, count, padding=0):
        texts = self.kernel.mark(count, padding)
        self.kernel.wait_until_read(self.producer.pid)
        return texts

    def perfetto(self, *arguments, config=None):
        options = ["--txt", "-c", "-"] if config else []
        result = subprocess.run(
            [self.peers.client("perfetto"), *options, *arguments],
            input=config,
            env=self.peers.env,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def trigger(self):
        self.perfetto(config='activate_triggers: "go"')


# Whose service, producer and client.
@pytest.fixture(
    params=[
        "upstream-upstream-upstream",
        "upstream-ours-upstream",
        "ours-upstream-upstream",
        "ours-ours-upstream",
        "upstream-ours-ours",
        "ours-ours-ours",
    ]
)
def pair(request, peers, start_service, kernel):
    service, producer, client = request.param.split("-")
    if client == "ours":
        peers.use_as_client(SANITIZED)
    wrapper = replay.in_place_of_tracefs(kernel.path)
    if subprocess.run([*wrapper, "true"]).returncode:
        missing("this user cannot make a mount namespace")
    start_service(service)
    program = [SANITIZED, "producer"] if producer == "ours" else [peers.bin / "traced_probes"]
    return Pair(peers, kernel, peers.start_producer(*wrapper, *program))


def triggers(mode, delay_ms):
    return f"""{PRINT} trigger_config {{ trigger_mode: {mode} trigger_timeout_ms: 100000
        triggers {{ name: "go" stop_delay_ms: {delay_ms} }} }}"""


def test_timed(pair, peers):
    session = peers.record(PRINT + "duration_ms: 1500")
    written = pair.kernel.mark(1000)
    trace = Trace.read(session.wait())
    assert trace.markers == written
    assert trace.all("trace_stats")[-1]["final_flush_outcome"] == 1


def test_interrupted(pair, peers):
    session = peers.record(PRINT)
    written = pair.kernel.mark(1000)
    assert Trace.read(session.stop()).markers == written


def test_a_long_trace_outgrows_its_buffer(pair, peers):
    session = peers.record(
        with_buffer(PRINT + "write_into_file: true file_write_period_ms: 100", 1024)
    )
    written = []
    for _ in range(6):
        written += pair.mark(1000, 300)
        wait_until(
            "the file grew", lambda: session.path.stat().st_size > (len(written) - 500) * 300
        )
    assert Trace.read(session.stop()).markers == written


def test_start_trigger(pair, peers):
    session = peers.record(triggers("START_TRACING", 2000), wait=False)
    wait_until("it waits", lambda: "CONFIGURED" in pair.perfetto("--query"))
    pair.trigger()
    written = pair.kernel.mark(100)
    trace = Trace.read(session.wait())
    assert trace.markers == written and trace.all("trigger")[0]["trigger_name"] == "go"


def test_stop_trigger(pair, peers):
    session = peers.record(triggers("STOP_TRACING", 100))
    written = pair.mark(100)
    pair.trigger()
    trace = Trace.read(session.wait())
    assert trace.markers == written and trace.all("trigger")[0]["stop_delay_ms"] == 100


def test_clone_trigger(pair, peers):
    session = peers.record(triggers("CLONE_SNAPSHOT", 0))
    written = []
    for number in range(2):
        written += pair.mark(100)
        pair.trigger()
        path = session.path.with_name(f"{session.path.name}.{number}")
        wait_until("it was saved", lambda: f"into {path}" in peers.log("consumer"))
        trace = Trace.read(path)
        assert trace.markers == written
        assert trace.all("clone_snapshot_trigger")[0]["trigger_name"] == "go"


def test_clone(pair, peers):
    session = peers.record(PRINT + 'unique_session_name: "ring"')
    before = pair.mark(100)
    pair.perfetto("--clone-by-name", "ring", "-o", peers.work / "clone")
    after = pair.kernel.mark(100)
    assert Trace.read(peers.work / "clone").markers == before
    assert Trace.read(session.stop()).markers == before + after


def test_detach_and_attach(pair, peers):
    path = peers.work / "detached"
    pair.perfetto("--detach=key", "-o", path, config=with_buffer(PRINT + "write_into_file: true"))
    pair.perfetto("--is_detached=key")
    written = pair.mark(100)
    pair.perfetto("--attach=key", "--stop")
    assert Trace.read(path).markers == written
    gone = subprocess.run(
        [peers.client("perfetto"), "--is_detached=key"], env=peers.env, capture_output=True
    )
    assert gone.returncode == 2


def test_query(pair, peers):
    peers.record(PRINT + 'unique_session_name: "seen"')
    listing = pair.perfetto("--query")
    assert all(
        word in listing for word in ("perfetto.traced_probes", "linux.ftrace", "STARTED", "seen")
    )


@pytest.mark.parametrize("into_file", ["true", "false"])
def test_compression(pair, peers, into_file):
    session = peers.record(
        PRINT + f"compression_type: COMPRESSION_TYPE_DEFLATE write_into_file: {into_file}"
    )
    written = pair.mark(5000, 200)
    trace = Trace.read(session.stop())
    assert trace.markers == written and trace.size < 5000 * 200 / 5
