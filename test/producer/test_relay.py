"""Several machines under upstream's service. Each is a network namespace with plain files as its
tracefs; none of them can reach anything but the service's namespace."""
import collections
import os
import socket
import subprocess

import pytest

from support import ROOT, replay, wire
from support.handmade import Capture, PlainKernel
from support.marks import both_services, upstream
from support.peers import ftrace, wait_until
from support.product import SANITIZED, missing, run
from support.trace import Trace
from support.trace_processor import Imported, argument, needs_trace_processor, notices_about

PORT = 20001
AS_ROOT = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]


def hold_namespace(peers, inside):
    """Returns the id of the process that holds a new one, and what goes before a command there."""
    unshare = ["unshare", "-n" if inside or os.geteuid() == 0 else "-rn"]
    if subprocess.run([*inside, *unshare, "true"]).returncode:
        missing("cannot make a network namespace")
    script = 'printf 1 >"/proc/self/fd/$READY"; exec sleep 600'
    pid = peers.start("holder", [*inside, *unshare, "sh", "-c", script], "READY").pid
    return pid, ["nsenter", f"--target={pid}", "--net", *AS_ROOT]


def ip(inside, *commands):
    path = {"PATH": os.environ["PATH"] + ":/sbin"}
    script = "\n".join(commands)
    subprocess.run([*inside, "ip", "-b", "-"], input=script, text=True, check=True, env=path)


class Board:
    def __init__(self, peers, at_service, number):
        self.at_service, self.name, net = at_service, f"board{number}", f"10.77.{number}"
        pid, inside = hold_namespace(peers, at_service)
        ip(
            at_service,
            f"link add {self.name} type veth peer name eth0 netns {pid}",
            f"address add {net}.1/24 dev {self.name}",
        )
        self.plug("up")
        ip(inside, f"address add {net}.2/24 dev eth0", "link set eth0 up")
        self.kernel = PlainKernel(Capture(peers.work / self.name), peers.work / f"fs{number}")
        options = ["--relay", f"{net}.1:{PORT}", "--machine-name", self.name]
        argv = [*inside, SANITIZED, "producer", "--tracefs", self.kernel.path, *options]
        self.process = peers.start(self.name, argv, "TRACED_PROBES_NOTIFY_FD")
        self.written = []

    def plug(self, state):
        ip(self.at_service, f"link set {self.name} {state}")

    def mark(self):
        self.written += self.kernel.mark(2000, padding=int(self.name[-1]))
        wait_until("every page was read", lambda: replay.has_read_everything(self.process.pid))


def by_machine(path):
    """Each other machine's packets, as a trace."""
    groups = {}
    for _, packet in wire.fields_of(path.read_bytes()):
        machine = dict(wire.fields_of(packet)).get(98)
        groups[machine] = groups.get(machine, b"") + b"\x0a" + wire.varint(len(packet)) + packet
    return [Trace(data) for machine, data in groups.items() if machine]


def record_boards(peers, count):
    """Returns the boards and the running session, once each board has written markers."""
    _, at_service = hold_namespace(peers, [])
    peers.env["PERFETTO_PRODUCER_SOCK_NAME"] = f"0.0.0.0:{PORT}"
    peers.start_service("--enable-relay-endpoint", program=[*at_service, peers.bin / "traced"])
    boards = [Board(peers, at_service, number) for number in range(count)]
    session = peers.record(
        "trace_all_machines: true flush_timeout_ms: 2000 data_source_stop_timeout_ms: 2000\n"
        + ftrace("ftrace/print")
    )
    for board in boards:
        board.mark()
    return boards, session


@needs_trace_processor
@upstream
def test_the_importer_keeps_each_machines_events_apart(peers):
    boards, session = record_boards(peers, 2)
    trace = Imported(session.stop())
    events = "FROM ftrace_event s JOIN cpu c ON s.ucpu = c.id ORDER BY ts"
    markers = collections.defaultdict(list)
    for machine, text in trace.rows(f"c.machine_id, {argument('buf')}", events):
        markers[machine].append(text.rstrip("\n"))
    assert sorted(markers.values()) == sorted(board.written for board in boards)
    assert trace.problems() == notices_about(trace.markers())


@upstream
def test_three_machines_of_which_one_is_cut_off_and_comes_back(peers):
    boards, session = record_boards(peers, 3)
    cut = boards[1]
    cut.plug("down")
    for board in boards[0], boards[2]:
        board.mark()
    wait_until("the cut was noticed", lambda: "lost the connection" in peers.log(cut.name))
    assert (cut.kernel.path / "tracing_on").read_text().strip() == "0"
    cut.kernel.capture.write("per_cpu/cpu0/trace_pipe_raw", b"")
    cut.written = []
    cut.plug("up")
    wait_until("it recorded again", lambda: "link to this machine broke" in peers.log(cut.name))
    for board in boards:
        board.mark()

    path = session.stop()
    traces = {trace.markers[0].count("."): trace for trace in by_machine(path)}
    assert [traces[number].markers for number in (0, 2)] == [boards[0].written, boards[2].written]
    assert traces[1].markers[-2000:] == cut.written and len(traces) == 3
    for number, trace in traces.items():
        problems = trace.stats(1).get("failed_ftrace_events", [])
        assert ["link to this machine broke" in text for text in problems] == [True] * (number == 1)
        (system,) = trace.all("system_info")
        assert system["utsname"]["release"] == os.uname().release
        assert system["machine_name"] == boards[number].name and trace.all("remote_clock_sync")
    for board in boards:
        board.process.terminate()
        assert board.process.wait(60) == 0, peers.log(board.name)


@both_services
def test_a_service_that_takes_no_machines_is_named(peers, start_service, kernel, whose):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = peers.env["PERFETTO_PRODUCER_SOCK_NAME"] = f"127.0.0.1:{probe.getsockname()[1]}"
    start_service(whose)
    peers.start(
        "producer", [SANITIZED, "producer", "--tracefs", kernel.path, "--relay", address], ""
    )
    wait_until("it said so", lambda: "will keep trying" in peers.log("producer"))
    assert "--enable-relay-endpoint" in peers.log("producer")


@pytest.mark.parametrize(
    "options, message",
    [
        (["--relay", "/a/path"], "HOST:PORT"),
        (["--relay", "127.0.0.1:99999"], "HOST:PORT"),
        (["--machine-name", "a"], "goes with --relay"),
        (["--relay", "127.0.0.1:1", "--machine-name", "host"], "the service's own"),
        (["--relay", "127.0.0.1:1", "--machine-name", "a" * 256], "255 bytes"),
    ],
)
def test_wrong_usage(options, message):
    result = run("producer", *options)
    assert result.returncode == 2 and message in result.stderr


@upstream
def test_upstreams_client_takes_the_sample_config(peers):
    peers.start_service()
    text = (ROOT / "packaging/configs/machines.cfg").read_text().replace("10000", "1")
    (config,) = Trace.read(peers.record(text, wait=False).wait()).all("trace_config")
    assert wire.decode(config, "TraceConfig")["trace_all_machines"]
