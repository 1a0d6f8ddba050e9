"""The producer under upstream's service, with plain files in place of tracefs."""
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import time

import pytest

from support import replay
from support.handmade import SWITCH
from support.marks import upstream
from support.messages import complaints
from support.peers import ftrace, source, wait_until
from support.product import SANITIZED, check_importable, run
from support.trace import Trace

pytestmark = upstream
PRINT = "ftrace/print"


class Bench:
    """A service, our producer, and a stand-in for the kernel."""

    def __init__(self, peers, capture):
        self.peers, self.capture, self.time = peers, capture, 1000
        self.idle = capture.event("power/cpu_idle", ("u32 state", "I"), ("u32 cpu_id", "I"))
        self.rare = capture.event("g/rare", ("void * object", "Q"), ("u8 list[2]", "2B"))
        capture.write("per_cpu/cpu0/stats", "entries: 0\nnow ts: 77.000123\ndropped events: 0\n")
        self.tracefs = capture.folder = replay.stage(capture.folder, peers.work / "tracefs")

    def start(self, *service_options):
        self.service = self.peers.start_service(*service_options)
        self.producer = self.peers.start_producer(SANITIZED, "producer", "--tracefs", self.tracefs)
        return self

    def write(self, *records, cpu=0):
        self.capture.add(*records, cpu=cpu, time=self.time)
        self.time += len(records)

    def wait_until_read(self):
        wait_until("every page was read", lambda: replay.has_read_everything(self.producer.pid))

    def record(self, config, *records):
        session = self.peers.record(config)
        if records:
            self.write(*records)
        return Trace.read(session.stop())

    def read(self, path):
        return (self.tracefs / path).read_text().strip()

    def files(self):
        return {
            path: path.read_text().strip()
            for path in self.tracefs.rglob("*")
            if path.is_file() and path.name not in ("trace_pipe_raw", "trace_clock")
        }

    @property
    def log(self):
        return self.peers.log("producer")


@pytest.fixture
def bench(peers, capture):
    ready = Bench(peers, capture)
    yield ready
    if hasattr(ready, "producer"):
        ready.producer.terminate()
        assert ready.producer.wait(60) == 0, ready.log  # else the sanitizers found something


def test_it_registers_upstreams_name_and_data_sources(bench, peers):
    bench.start()
    state = subprocess.check_output([peers.bin / "perfetto", "--query"], env=peers.env, text=True)
    assert "perfetto.traced_probes" in state
    assert set(re.findall(r"linux\.\w+", state)) == {
        "linux.ftrace",
        "linux.frozen_ftrace",
        "linux.perf",
        "linux.process_stats",
        "linux.sys_stats",
        "linux.sysfs_power",
        "linux.system_info",
        "linux.systemd_journald",
        "linux.inode_file_map",
    }


def test_a_flush_reads_a_backlog_of_part_filled_pages(bench):
    texts = [f"{i}".ljust(3000 if i % 2 else 1200, ".") for i in range(700)]
    trace = bench.start().record(
        ftrace(PRINT, config="drain_period_ms: 60000"), *map(bench.capture.mark, texts)
    )
    assert trace.markers == texts
    check_importable(trace)
    assert trace.all("first_packet_on_sequence") == [1]


@pytest.mark.parametrize(
    "sizes", ["shm_size_kb: 4 page_size_kb: 4", "shm_size_kb: 64 page_size_kb: 8"]
)
def test_packets_may_be_larger_than_the_shared_memory(bench, sizes):
    config = (
        f'producers {{ producer_name: "perfetto.traced_probes" {sizes} }}'
        + ftrace(PRINT)
        + source("linux.system_info")
        + source("linux.sys_stats", "sys_stats_config { stat_period_ms: 10 }")
    )
    trace = bench.start().record(config, *map(bench.capture.mark, range(20000)))
    assert trace.markers == list(map(str, range(20000)))
    assert trace.all("cpu_info") and trace.all("sys_stats")


@pytest.mark.parametrize("policy", ["", "buffer_exhausted_policy: BUFFER_EXHAUSTED_DROP"])
def test_with_the_service_stuck_every_event_arrives_or_is_counted_lost(bench, peers, policy):
    bench.start()
    session = peers.record(
        source("linux.ftrace", f'{policy} ftrace_config {{ ftrace_events: "{PRINT}" }}')
    )
    bench.service.send_signal(signal.SIGSTOP)
    bench.write(*(bench.capture.mark(f"{i:0500}") for i in range(8000)))
    bench.wait_until_read()  # so the wait is bounded
    time.sleep(0.3)
    bench.service.send_signal(signal.SIGCONT)
    time.sleep(0.5)
    bench.write(bench.capture.mark(8000))
    trace = Trace.read(session.stop())

    numbers = list(map(int, trace.markers))
    lost = 8001 - len(numbers)
    assert lost > 0 and numbers == [*range(8000 - lost), 8000]
    assert 500 * len(numbers) > 0.8 * (2 << 20), "not all the shared memory was used first"
    assert sum(bundle.get("lost_event_count", 0) for bundle in trace.bundles) == lost
    assert trace.stats(2)["cpu_stats"][0]["dropped_events"] == lost
    marked = [
        packet for packet in trace.packets if packet.get("ftrace_events", {}).get("lost_events")
    ]
    assert marked[0]["previous_packet_dropped"]
    assert f"lost {lost:,} events in shared memory" in bench.log
    assert ("freed no shared memory for 2000 ms" in bench.log) == (not policy)
    check_importable(trace)


def test_a_short_stall_loses_nothing(bench, peers):
    session = bench.start().peers.record(ftrace(PRINT))
    bench.service.send_signal(signal.SIGSTOP)
    bench.write(*(bench.capture.mark(f"{i:0500}") for i in range(8000)))
    time.sleep(0.5)
    bench.service.send_signal(signal.SIGCONT)
    assert len(Trace.read(session.stop()).markers) == 8000


def test_each_session_tracks_its_own_completeness(bench, peers):
    bench.start()
    busy, quiet = peers.record(ftrace(PRINT)), peers.record(ftrace("g/rare"))
    for _ in range(3):
        bench.write(bench.rare(0, 0, 0), *map(bench.capture.mark, range(50)))
        bench.write(bench.rare(0, 0, 0), cpu=1)
        bench.wait_until_read()
    for session, names in ((busy, {"print"}), (quiet, {"rare"})):
        trace = Trace.read(session.stop())
        assert trace.names == names
        check_importable(trace)


def test_a_wrapped_ring_says_from_when_it_is_complete(bench):
    trace = bench.start().record(
        "buffers { size_kb: 512 fill_policy: RING_BUFFER }" + ftrace("g/rare"),
        *[bench.rare(0, 1, 2)] * 60000,
    )
    assert 0 < len(trace.events) < 60000
    assert trace.bundles[0]["previous_bundle_end_timestamp"] == trace.events[0].time - 1
    assert trace.stats(1)


def test_pointers_are_hashed_unless_they_are_asked_for(bench):
    records = [
        bench.rare(address, 0, 0) for address in (0xFFFF888000001000, 0xFFFF888000002000) * 2
    ]
    hashed = [
        event.fields["object"] for event in bench.start().record(ftrace("g/rare"), *records).events
    ]
    assert hashed[0] != hashed[1] and hashed[:2] == hashed[2:] and max(hashed) < 2**32
    kept = bench.record(ftrace("g/rare", options="keep_pointers: true"))
    assert kept.events[0].fields["object"] == 0xFFFF888000001000


def test_a_known_event_can_be_asked_for_self_described(bench):
    trace = bench.start().record(
        ftrace(PRINT, options="self_describe: ['print', 'nope']"), bench.capture.mark("x")
    )
    assert [(e.encoding, e.fields) for e in trace.events] == [("dense", {"ip": 0, "buf": "x\n"})]
    assert trace.stats(1)["unknown_ftrace_events"] == ["self_describe nope"]


@pytest.mark.parametrize(
    "config, options, reason",
    [
        ("", "self_describ: 'x'", 'legacy_config:1:1: Options has no field "self_describ"'),
        ("", "version: 2", "of version 2"),
        pytest.param("", "self_describe: 'print' " * 257, "more than 256", id="many patterns"),
        ('instance_name: "absent"', "", "No such file"),
        ('instance_name: "../events"', "", "cannot be the name of an instance"),
        ('instance_name: "x" atrace_apps: "app"', "", "excludes instance_name"),
        (
            'tracefs_options { name: "../tracing_on" state: STATE_ENABLED }',
            "",
            "cannot be the name",
        ),
        ('tracefs_options { name: "absent" state: STATE_ENABLED }', "", "options/absent"),
        ('tracing_cpumask: "1\\n2"', "", "hex digits"),
        ("tids_to_trace: 1", "", "set_event_pid"),
    ],
)
def test_a_refused_session_says_why_in_its_trace_and_changes_nothing(
    bench, config, options, reason
):
    (bench.tracefs / "set_event_pid").unlink()
    before = bench.files()
    trace = bench.start().record(
        ftrace(PRINT, config=config, options=options), bench.capture.mark("x")
    )
    assert not trace.events and reason in trace.stats(1)["failed_ftrace_events"][0]
    assert reason in bench.log
    assert bench.files() == before
    assert bench.record(ftrace(PRINT)).markers == ["x"]  # without the optional file, too


def test_unknown_and_hostile_names_are_reported_and_the_rest_is_recorded(bench, peers):
    (peers.work / "outside").mkdir()
    (peers.work / "outside/format").write_text(bench.read("events/g/rare/format"))
    (peers.work / "outside/enable").write_text("untouched")
    names = [
        "power/cpu_idel",
        "nope",
        "nope/*",
        "../../outside",
        "g/../../../outside",
        "../*",
        "g/rare !power:cpu_idle",
        "g/rare\\ng/x",
        "/",
        "",
        "g/" + "x" * 5000,
    ]
    session = bench.start().peers.record(ftrace(*names, "cpu_idle"))
    assert (peers.work / "outside/enable").read_text() == "untouched"
    assert (bench.read("set_event"), bench.read("events/g/rare/enable")) == ("", "0")
    bench.write(bench.idle(1, 0))
    trace = Trace.read(session.stop())
    assert trace.names == {"cpu_idle"}
    reported = [name.replace("\\n", "\n")[:300] for name in names]
    assert trace.stats(1)["unknown_ftrace_events"] == reported
    assert "power/cpu_idel (this kernel has none" in bench.log


@pytest.mark.parametrize(
    "pattern", ["power/cpu_idle", "power:cpu_idle", "cpu_idle", "power/*", "p*/cpu_*"]
)
def test_spellings_of_an_event(bench, pattern):
    assert bench.start().record(ftrace(pattern), bench.idle(1, 0), bench.rare(0, 0, 0)).names == {
        "cpu_idle"
    }


def test_a_malformed_config_costs_only_its_own_session(bench, peers):
    running = bench.start().peers.record(ftrace(PRINT))
    config = b"\x0a\x0clinux.ftrace" + b"\xa2\x06\x02\x08\x01"  # an event that is a number
    sources = bytes([0x12, len(config) + 2, 0x0A, len(config)]) + config
    subprocess.run(
        [peers.bin / "perfetto", "-c", "-", "-o", peers.work / "malformed.pftrace"],
        input=b"\x0a\x03\x08\x80\x08" + sources + b"\x18\x64",
        env=peers.env,
        check=True,
    )
    bench.write(bench.capture.mark("x"))
    assert Trace.read(running.stop()).markers == ["x"]
    assert "its config is malformed" in bench.log


@pytest.mark.parametrize("patterns, over", [(1000, False), (1002, True)])
def test_the_limit_on_what_patterns_match(bench, patterns, over):
    for i in range(100):
        bench.capture.event(f"many/e{i}")
        bench.capture.write(f"events/many/e{i}/enable", "0")
    session = bench.start().peers.record(ftrace(*["many/*"] * patterns))
    assert bench.read("events/many/e99/enable") == "1"
    failures = Trace.read(session.stop()).stats(1).get("failed_ftrace_events", [])
    assert ["more than 100000 events" in failure for failure in failures] == [True] * over


def test_formats_are_read_anew_for_each_session(bench):
    assert not bench.start().record(ftrace("g/late")).events
    late = bench.capture.event("g/late", ("int n", "i"), id=60000)
    bench.capture.write("events/g/late/enable", "0")
    assert [event.fields for event in bench.record(ftrace("g/late"), late(7)).events] == [{"n": 7}]


def test_failures_that_are_named_markers_are_reported_beside_markers(bench):
    config = ftrace(PRINT, "markers", options="markers: '/no/such/program'")
    stats = bench.start().record(config).stats(1)
    assert stats.get("unknown_ftrace_events") == ["markers"]
    assert any("/no/such/program" in failure for failure in stats["failed_ftrace_events"])


@pytest.mark.parametrize(
    "events, triggers",
    [
        ([], ["cpu_idle", "cpu_idle if state == 1"]),
        ([], ["cpu_idle if state == 1", "cpu_idle"]),
        (["cpu_idle if state == 1"], ["cpu_idle"]),
    ],
)
def test_every_event_that_fires_a_trigger_is_recorded(bench, events, triggers):
    options = " ".join(f"trigger {{ name: 't' event: '{event}' }}" for event in triggers)
    session = bench.start().peers.record(ftrace(*events, options=options))
    assert bench.read("events/power/cpu_idle/enable") == "1"
    assert bench.read("events/power/cpu_idle/filter") == "none"
    session.stop()


def test_the_function_graph_runs_beside_a_session_that_waits_for_its_start(bench, peers):
    waits = 'trigger_mode: START_TRACING trigger_timeout_ms: 600000 triggers { name: "t" }'
    bench.start().peers.record(ftrace("cpu_idle") + f"trigger_config {{ {waits} }}", wait=False)
    wait_until("it was set up", lambda: bench.read("events/power/cpu_idle/enable") == "1")
    session = peers.record(ftrace(config="enable_function_graph: true"))
    assert bench.read("current_tracer") == "function_graph"
    session.stop()


def test_set_event_stands_in_for_an_unwritable_switch(bench):
    (bench.tracefs / "events/power/cpu_idle/enable").unlink()
    assert bench.start().record(ftrace("power/cpu_idle"), bench.idle(1, 0)).names == {"cpu_idle"}
    assert bench.read("set_event").split() == ["power:cpu_idle", "!power:cpu_idle"]


def test_a_cpu_without_a_buffer_is_tolerated_and_read_once_it_has_one(bench):
    (bench.tracefs / "per_cpu/cpu700").mkdir()
    session = bench.start().peers.record(ftrace(PRINT))
    bench.write(bench.capture.mark("late"), cpu=700)
    assert [event.cpu for event in Trace.read(session.stop()).events] == [700]
    assert complaints(bench.log) == []


def test_a_lasting_read_error_is_reported_once(bench):
    (bench.tracefs / "per_cpu/cpu700/trace_pipe_raw").mkdir(parents=True)
    session = bench.start().peers.record(ftrace(PRINT, config="drain_period_ms: 5"))
    time.sleep(0.2)
    assert [
        (b["cpu"], b["error"][0]["status"])
        for b in Trace.read(session.stop()).bundles
        if "error" in b
    ] == [(700, 2)]


def test_without_a_boot_clock_the_stats_time_places_the_events(bench):
    (bench.tracefs / "trace_clock").write_text("[local] global counter\n")
    before = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    session = bench.start().peers.record(ftrace(PRINT))
    assert bench.read("trace_clock") == "global"
    bench.write(bench.capture.mark("x"))
    (bundle,) = Trace.read(session.stop()).bundles
    assert (bundle["ftrace_clock"], bundle["ftrace_timestamp"]) == (2, 77_000_123_000)
    assert before < bundle["boot_timestamp"] < time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    assert bench.read("trace_clock") == "local"


def test_a_buffer_from_an_earlier_boot_is_only_read(bench):
    bench.capture.write("last_boot_info", "ffffffff81000000\t[kernel]\n")
    bench.write(bench.idle(1, 0))
    before = bench.files()
    session = bench.start().peers.record(ftrace("cpu_idle", config="preserve_ftrace_buffer: true"))
    assert bench.files() == before
    assert Trace.read(session.stop()).names == {"cpu_idle"}


def test_a_persistent_buffer_of_linux_6_12_records(bench):
    """Until 6.15, its last_boot_info does not say which boot has written the buffer."""
    bench.capture.write("last_boot_info", "text delta:\t0\ndata delta:\t0\n")
    config = ftrace("cpu_idle", config="preserve_ftrace_buffer: true")
    session = bench.start().peers.record(config)
    assert bench.read("events/power/cpu_idle/enable") == bench.read("tracing_on") == "1"
    session.stop()


@pytest.mark.parametrize("debug", ["true", "false"])
def test_debug_ftrace_abi_copies_a_bad_page(bench, debug):
    page = bench.capture.page(struct.pack("<II", 28, 1), 5)
    bench.capture.add_raw(page)
    trace = bench.start().record(ftrace(PRINT, config=f"debug_ftrace_abi: {debug}"))
    assert trace.bundles[0].get("broken_abi_trace_page") == (page if debug == "true" else None)
    check_importable(trace)


def test_an_unusual_switch_format_is_reported(bench):
    bench.capture.event("sched/sched_switch", *SWITCH[:4])
    bench.capture.write("events/sched/sched_switch/enable", "0")
    (failure,) = bench.start().record(ftrace("sched_switch")).stats(1)["failed_ftrace_events"]
    assert failure.startswith("perfetto/compact_sched")


def test_clearing_incremental_state_describes_processes_again(bench, peers):
    session = bench.start().peers.record(
        "incremental_state_config { clear_period_ms: 100 }"
        + ftrace(PRINT)
        + source("linux.process_stats")
    )
    for _ in range(3):
        bench.write(bench.capture.marker(0, b"", tail=b"x\0", pid=os.getpid()))
        bench.wait_until_read()
        time.sleep(0.3)
    trace = Trace.read(session.stop())
    assert [tree["processes"][0]["pid"] for tree in trace.all("process_tree")] == [os.getpid()] * 3
    assert len(trace.all("incremental_state_cleared")) >= 2


def test_sigterm_passes_on_the_rest_and_restores_tracefs(bench):
    before = bench.files()
    session = bench.start().peers.record(ftrace("cpu_idle", config="drain_period_ms: 60000"))
    assert bench.files() != before
    bench.write(bench.idle(1, 0))
    bench.producer.terminate()
    assert bench.producer.wait(60) == 0
    assert bench.files() == before
    assert Trace.read(session.stop()).names == {"cpu_idle"}


def test_it_waits_for_a_service_that_starts_late(bench, peers):
    bench.producer = peers.start(
        "producer", [SANITIZED, "producer", "--tracefs", bench.tracefs], ""
    )
    wait_until("it tried", lambda: "will keep trying" in bench.log)
    time.sleep(0.8)
    peers.start_service()
    wait_until("it connected", lambda: "connected to" in bench.log)
    assert bench.log.count("will keep trying") == 1
    assert bench.record(ftrace(PRINT), bench.capture.mark("x")).markers == ["x"]


@pytest.mark.parametrize("kind", ["abstract", "tcp"])
def test_other_kinds_of_socket(bench, peers, kind):
    """Over TCP there is no shared memory, and commits carry the chunks."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    peers.env["PERFETTO_PRODUCER_SOCK_NAME"] = (
        f"127.0.0.1:{port}" if kind == "tcp" else f"@traceferry-test-{os.getpid()}"
    )
    texts = [f"{i:0500}" for i in range(6000)]
    assert bench.start().record(ftrace(PRINT), *map(bench.capture.mark, texts)).markers == texts


def test_background_prints_the_pid_and_lets_go_of_its_output(bench, peers):
    peers.start_service()
    pid = int(run("producer", "--background", "--tracefs", bench.tracefs, env=peers.env).stdout)
    try:
        wait_until(
            "it registered",
            lambda: b"linux.ftrace"
            in subprocess.check_output([peers.bin / "perfetto", "--query"], env=peers.env),
        )
        assert os.getsid(pid) == pid
    finally:
        os.kill(pid, signal.SIGTERM)


def test_an_observer_that_is_listed_first_describes_the_tasks_of_the_last_events(bench):
    config = source("linux.process_stats") + ftrace(PRINT, options="in_kernel: true")
    trace = bench.start().record(config, bench.capture.marker(0, b"", tail=b"x\0", pid=os.getpid()))
    assert trace.markers == ["x"]
    assert [tree["processes"][0]["pid"] for tree in trace.all("process_tree")] == [os.getpid()]


def test_a_persistent_instance_takes_copies_of_markers_for_any_of_its_sessions(bench, peers):
    option = "options/copy_trace_marker"
    bench.capture.write(option, "0")
    shutil.copytree(bench.tracefs, peers.work / "boot", symlinks=True)
    (bench.tracefs / "instances").mkdir(exist_ok=True)
    (peers.work / "boot").rename(bench.tracefs / "instances/boot")
    bench.capture.write("instances/boot/last_boot_info", "# Current\n")
    bench.capture.write(option, "1")
    bench.start()

    def record(event):
        return peers.record(ftrace(event, config='instance_name: "boot"'))

    for _ in range(2):
        session = record(PRINT)
        assert bench.read(f"instances/boot/{option}") == "1"
        session.stop()
        assert bench.read(f"instances/boot/{option}") == "0"
    sessions = [record("cpu_idle"), record(PRINT)]
    assert bench.read(f"instances/boot/{option}") == "1"
    for session in reversed(sessions):
        session.stop()
    assert bench.read(f"instances/boot/{option}") == "0"
