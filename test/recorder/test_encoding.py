"""trace_filter and zstd in the files that `record`, standing sessions and `snapshot` write."""

import json

import pytest

from support import wire
from support.filters import KEEP, Redact, as_text
from support.peers import wait_until
from support.product import run
from support.recorder import PRINT
from support.standing import PRINT as EVENT, flight, session
from support.trace import ZSTD_COMPRESSED, Trace, packets_of

# Of ftrace_events, only the CPU, the time and the text of ftrace/print.
MARKERS = {1: {1: KEEP, 2: {1: KEEP, 3: {2: Redact()}}}}
FILTER = as_text(
    MARKERS,
    "string_filter_chain { rules { policy: SFP_MATCH_REDACT_GROUPS "
    'regex_pattern: "(.)[\\\\s\\\\S]*" } }',
)
ZSTD = "compression { zstd {} }"


def check_filtered(data, written):
    packets = [packet for packet in packets_of(data) if packet]
    assert {number for packet in packets for number, _ in wire.fields_of(packet)} == {1}
    assert all(set(bundle) <= {"cpu", "event"} for bundle in Trace(data).bundles)
    assert Trace(data).markers == ["P" + text[1:] for text in written]


def has_zstd(path):
    packets = wire.fields_of(path.read_bytes())
    return any(ZSTD_COMPRESSED in dict(wire.fields_of(packet)) for _, packet in packets)


@pytest.mark.parametrize("more", ["", ZSTD])
def test_record_filters_its_own_packets_and_keeps_its_account(recorder, kernel, more):
    recorder.start(*PRINT, *recorder.config(FILTER + more))
    written = kernel.mark(500)
    recorder.catch_up().stop()
    check_filtered(recorder.path.read_bytes(), written)
    assert "nothing was lost" in recorder.log
    report = json.loads(run("report", "--json", recorder.path).stdout)
    assert report["loss"]["verdict"] == "unverified"


def test_a_filtered_file_that_is_full_counts_what_it_lacks(recorder, kernel):
    recorder.start(*PRINT, "--json", *recorder.config(FILTER + "max_file_size_bytes: 200000"))
    written = kernel.mark(5000, 100)
    assert recorder.process.wait(60) == 0
    kept = len(Trace.read(recorder.path).markers)
    check_filtered(recorder.path.read_bytes(), written[:kept])
    assert 0 < kept < 5000 and f"recorded {kept:,} kernel events" in recorder.log


def test_an_invalid_filter_is_refused_before_anything_is_recorded(recorder):
    result = recorder.run("-t", "1s", *recorder.config('trace_filter { bytecode: "ab" }'))
    assert result.returncode == 2 and "trace_filter: the bytecode is invalid" in result.stderr
    assert not recorder.path.exists()


def test_rotated_files_are_filtered(daemon, host):
    daemon.start(session(rest=f"{EVENT} trace_config {{ {FILTER} }}"))
    written = daemon.mark(100)
    assert daemon.command("rotate", "s").returncode == 0
    written += daemon.mark(100)
    daemon.stop()
    assert len(daemon.files()) == 2
    check_filtered(b"".join(map(host.read, daemon.files())), written)


def test_snapshots_are_filtered(daemon, host):
    daemon.start(flight('trigger: "go"', rest=f"{EVENT} trace_config {{ {FILTER} {ZSTD} }}"))
    written = daemon.mark(100)
    daemon.trigger("go")
    wait_until("it was saved", daemon.files)
    assert daemon.command("snapshot", "-o", host.work / "copy").returncode == 0
    for path in (*daemon.files(), host.work / "copy"):
        check_filtered(host.read(path), written)


@pytest.mark.parametrize("how", ["--compress=zstd", "zstd {}", "zstd { level: 99 } deflate {}"])
def test_every_command_reads_zstd(recorder, kernel, how, tmp_path):
    options = [how] if how.startswith("-") else recorder.config(f"compression {{ {how} }}")
    recorder.start(*PRINT, *options)
    written = kernel.mark(3000, 200)
    trace = recorder.stop()
    assert trace.markers == written and trace.size < 3000 * 200 / 10 and has_zstd(recorder.path)
    assert run("dump", recorder.path).stdout.count("print") == 3000
    assert json.loads(run("report", "--json", recorder.path).stdout)["events"] == 3000
    assert run("convert", recorder.path, "-o", tmp_path / "plain.pftrace").returncode == 0
    assert Trace.read(tmp_path / "plain.pftrace").markers == written


def test_a_standing_session_writes_zstd(daemon, host):
    daemon.start(session(rest=f"{EVENT} trace_config {{ {ZSTD} }}"))
    written = daemon.mark(1000, 200)
    daemon.stop()
    (path,) = daemon.files()
    assert daemon.markers() == written and has_zstd(host.work / path)
