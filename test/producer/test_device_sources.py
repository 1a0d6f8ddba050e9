"""Batteries, Android's log, packages and properties, from stand-in files and sockets. Upstream's
producer reads the same ones."""

import json
import struct
import subprocess
import time

import pytest

from support import standing
from support.marks import optimised, upstream
from support.peers import source, wait_until
from support.product import OPTIMISED, SANITIZED, run
from support.scripted_session import ScriptedSession
from support.stand_ins import Logd, Root, binary_entry, log_entry, text_entry
from support.trace import Trace
from support.trace_processor import Imported, needs_trace_processor


@pytest.fixture
def root(peers, start_service):
    start_service()
    return Root(peers.work, peers.work, SANITIZED.parent)


def start_producer(peers, root, whose, *options):
    if whose == "ours":
        return peers.start_producer(*root.wrap(SANITIZED, "producer", *options))
    root.shared.append(peers.bin.parent)
    return peers.start_producer(*root.wrap(peers.bin / "traced_probes"))


@pytest.fixture
def compare(peers, root):
    """Records each config with both producers, and returns what they agree on."""

    def compared(configs, summarise, meanwhile=lambda: None):
        results = {"upstream": [], "ours": []}
        for whose, found in results.items():
            producer = start_producer(peers, root, whose)
            for config in configs:
                session = ScriptedSession(peers, config)
                said = meanwhile()
                found.append((said, summarise(Trace.read(session.stop()))))
            producer.terminate()
            producer.wait()
        assert results["ours"] == results["upstream"]
        return [summary for _, summary in results["ours"]]

    return compared


def supply(name, **files):
    files = {"type": "Battery", "present": 1} | files
    return {f"sys/class/power_supply/{name}/{file}": f"{text}\n" for file, text in files.items()}


@upstream
@pytest.mark.parametrize("count", [1, 2])
def test_batteries(compare, root, count):
    root.write(supply("AC", type="Mains") | supply("gone", present=0, capacity=1))
    root.write(supply("BAT0", charge_now=3000000, capacity=77, current_now=-120000, energy_now="?"))
    if count == 2:
        root.write(supply("BAT1", current_now=5, current_avg=6, energy_now=7, voltage_now=8))
    (found,) = compare(
        [source("linux.sysfs_power")],
        lambda trace: {battery.get("name"): battery for battery in trace.all("battery")},
    )
    assert len(found) == count and found["BAT0" if count == 2 else None]["current_ua"] == -120000


PACKAGES = """com.a 10001 0 /data/user/0/com.a default:targetSdkVersion=34 3003 0 34 1 @system
com.b.debug 10002 1 /data/user/0/com.b platform none 1 9000000000 1 com.android.vending
com.old 10003 1 /data/data/com.old default none
com.shared 10003 0 /data/user/0/com.shared default none 0 -1
"""


def packages(trace):
    (listed,) = trace.all("packages_list")
    return sorted(listed.get("packages", []), key=lambda package: package["name"])


@upstream
@pytest.mark.parametrize("error", [None, "read_error", "parse_error"])
def test_packages(compare, peers, root, error):
    texts = {None: PACKAGES, "parse_error": "com.bad uid 0\n" + PACKAGES + "com.c 1 x"}
    text = texts.get(error)
    if text:
        root.write({"data/system/packages.list": text})
    chosen = r'package_name_filter: "com.a" package_name_regex_filter: "com\\.b\\..*"'
    bodies = ["", f"packages_list_config {{ {chosen} }}"]
    whole, part = compare([source("android.packages_list", body) for body in bodies], packages)
    assert (len(whole), len(part)) == ((4, 2) if text else (0, 0))

    # Upstream's two flags are uninitialised memory unless it sets them.
    start_producer(peers, root, "ours")
    trace = Trace.read(ScriptedSession(peers, source("android.packages_list")).stop())
    assert set(trace.all("packages_list")[0]) - {"packages"} == {error} - {None}


TAGS = """# a comment
42 answer (to life the universe etc|3)
2722 battery_level (level|1|6),(voltage|1|1),(temperature|1|1)
30001 mixed (Name|3),(Time|2|3),(Share|5)
7 bare
"""
INT, LONG, STRING, LIST, FLOAT = range(5)
ENTRIES = [
    text_entry("plain"),
    text_entry("two\nlines, ünïcode", "Other", 6, log_id=3),
    text_entry("quiet", priority=2),
    text_entry("an older header", size=24),
    text_entry("a later header", size=32),
    text_entry(""),
    text_entry("x" * 4000),
    text_entry("too high", priority=11),
    log_entry(b"\4Tag\0not ended"),
    log_entry(b"\4no end of the tag"),
    text_entry("cut short")[:-3],
    binary_entry(42, (STRING, struct.pack("=I", 3) + b"abc")),
    binary_entry(2722, (LIST, b"\3"), *((INT, struct.pack("=i", n)) for n in (50, -1, 3, 4))),
    binary_entry(
        30001,
        (LIST, b"\3"),
        (STRING, struct.pack("=I", 0)),
        (LONG, struct.pack("=q", -(2**40))),
        (FLOAT, struct.pack("=f", 0.5)),
    ),
    binary_entry(30001, (LIST, b"\2"), (INT, struct.pack("=i", 1)), (LIST, b"\0"), (9, b"")),
    binary_entry(7, (INT, struct.pack("=i", 1))),
    binary_entry(99),
]


def log_of(trace):
    packets = trace.all("android_log")
    stats = [packet["stats"] for packet in packets if "stats" in packet]
    return [event for packet in packets for event in packet.get("events", [])], stats[-1]


@upstream
def test_the_log(compare, root):
    root.write({"system/etc/event-log-tags": TAGS})
    logd = Logd(root)

    def serve():
        command = logd.accept()
        logd.send(*ENTRIES)
        return command

    bodies = [
        "",
        "min_prio: PRIO_INFO log_ids: LID_RADIO log_ids: LID_EVENTS",
        'filter_tags: "Other" filter_tags: "answer" preserve_log_buffer: true',
    ]
    configs = [source("android.log", f"android_log_config {{ {body} }}") for body in bodies]
    assert [len(events) for events, _ in compare(configs, log_of, serve)] == [12, 11, 2]


def test_dump_shows_the_log_on_the_boot_clock_and_a_lost_logd_is_told(peers, root):
    root.write({"system/etc/event-log-tags": TAGS})
    logd = Logd(root)
    start_producer(peers, root, "ours")
    session = ScriptedSession(peers, source("android.log"))
    logd.accept()
    before = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    now = time.time_ns()
    after = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    logd.send(text_entry("first\n\x1b[2J", time_ns=now))
    logd.reader.close()
    logd.accept()
    logd.send(text_entry("second", time_ns=now + 5000))
    path = session.stop()
    lines = run("dump", path).stdout
    assert "log: priority=info tag=Tag message=second" in lines and "\x1b" not in lines
    first, second = map(json.loads, run("dump", "--json", path).stdout.splitlines())
    assert before - 10**6 < first["time"] == second["time"] - 5000 < after + 10**6
    assert first["tid"] == 42
    assert "logd has closed the connection" in run("report", path).stdout


def test_a_logd_that_starts_late_leaves_a_gap_and_is_not_called_absent(peers, root):
    root.write({"system/bin/getprop": "#!/bin/sh\n"})
    start_producer(peers, root, "ours")
    body = "android_log_config { preserve_log_buffer: true }"
    session = ScriptedSession(peers, source("android.log", body))
    logd = Logd(root)
    command = logd.accept()
    logd.send(text_entry("kept", time_ns=time.time_ns()))
    path = session.stop()
    assert "message=kept" in run("dump", path).stdout
    loss = json.loads(run("report", "--json", path).stdout)["loss"]
    assert [outcome["result"] for outcome in loss["outcomes"]] == ["limited"]
    assert loss["verdict"] != "whole" and "tail=" not in command
    assert not Trace.read(path).all("checkpoint")[-1].get("outcome")


def test_properties(peers, root):
    script = '#!/bin/sh\ncase $1 in debug.tracing.a | secret) echo "of $1" ;; esac\n'
    root.write({"system/bin/getprop": script})
    start_producer(peers, root, "ours")
    names = " ".join(
        f'property_name: "{n}"' for n in ("debug.tracing.a", "debug.tracing.b", "secret")
    )
    body = f"android_system_property_config {{ poll_ms: 1 {names} }}"
    trace = Trace.read(
        ScriptedSession(peers, source("android.system_property", body) + "duration_ms: 1000").wait()
    )
    polls = trace.all("android_system_property")
    times = [p["timestamp"] for p in trace.packets if "android_system_property" in p]
    assert 2 <= len(polls) <= 3 + (times[-1] - times[0]) // 10**8
    assert all(
        p == {"values": [{"name": "debug.tracing.a", "value": "of debug.tracing.a"}]} for p in polls
    )
    assert "only debug.tracing.*" in peers.log("producer")


def test_what_a_device_lacks_is_told_and_costs_nothing_else(peers, root, kernel):
    lacking = {
        "linux.sysfs_power": "has no battery",
        "linux.systemd_journald": "no journal",
        "android.log": "cannot connect to /dev/socket/logdr",
        "android.packages_list": "cannot read /data/system/packages.list",
        "android.system_property": "this is not Android",
    }
    (peers.work / "config").write_text("".join(map(source, lacking)))
    root.shared.append(kernel.path.resolve())
    path = peers.work / "out"
    options = ["--tracefs", kernel.path, "-e", "ftrace/print", "-c", peers.work / "config"]
    recorder = peers.start("record", root.wrap(SANITIZED, "record", *options, "-o", path), "")
    wait_until("it records", lambda: "recording" in peers.log("record") or recorder.poll())
    written = kernel.mark(10)
    recorder.terminate()
    assert recorder.wait() == 0 and Trace.read(path).markers == written
    assert all(text in peers.log("record") for text in lacking.values())
    check = root.wrap(SANITIZED, "check", "--tracefs", kernel.path, "-c", peers.work / "config")
    told = subprocess.run(check, capture_output=True, text=True).stdout
    assert all(text in told for text in lacking.values())


@upstream
def test_each_source_goes_to_one_of_two_producers(peers, root):
    root.write({"data/system/packages.list": PACKAGES} | supply("BAT0", capacity=5))
    theirs = start_producer(peers, root, "upstream")
    ours = start_producer(peers, root, "ours", "--source", "linux.*")
    config = source("linux.sysfs_power") + source("android.packages_list")
    packets = Trace.read(ScriptedSession(peers, config).stop()).packets
    for name, producer in {"battery": ours, "packages_list": theirs}.items():
        assert {packet["trusted_pid"] for packet in packets if name in packet} == {producer.pid}


def test_a_producer_can_have_another_name(peers, root):
    start_producer(peers, root, "ours", "--name", "second", "--source", "android.packages_list")
    entry = (
        'data_sources {{ producer_name_filter: "{}" config {{ name: "android.packages_list" }} }}'
    )
    config = entry.format("second") + entry.format("perfetto.traced_probes")
    assert len(Trace.read(ScriptedSession(peers, config).stop()).all("packages_list")) == 1
    result = run("producer", "--source", "linux.nothing")
    assert result.returncode == 2 and "no data source" in result.stderr


SHIFTED_CLOCK = """
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t clock, struct timespec *time)
{
    int result = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME && access("/jumped", F_OK) == 0)
        time->tv_sec -= 3600;
    return result;
}
"""


@optimised
def test_a_wall_clock_that_jumps_moves_no_entry(peers, root):
    shim = peers.work / "clock.so"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", shim],
        input=SHIFTED_CLOCK,
        text=True,
        check=True,
    )
    logd = Logd(root)
    root.shared.append(OPTIMISED.parent)
    peers.start_producer(*root.wrap("env", f"LD_PRELOAD={shim}", OPTIMISED, "producer"))
    session = ScriptedSession(peers, source("android.log"))
    logd.accept()
    now = time.time_ns()
    root.write({"jumped": ""})
    logd.send(text_entry("before", time_ns=now), text_entry("after", time_ns=now - 3599 * 10**9))
    path = session.stop()
    before, after = map(json.loads, run("dump", "--json", path).stdout.splitlines())
    assert abs(after["time"] - before["time"] - 10**9) < 10**8
    assert "it has jumped" in run("report", path).stdout


def test_a_standing_session_has_the_log(peers, kernel):
    root = Root(peers.work, peers.work, SANITIZED.parent, kernel.path.resolve())
    logd = Logd(root)
    text = f'directory: "{peers.work}/traces" ' + standing.session(
        rest='event: "ftrace/print" logs: true'
    )
    (peers.work / "config").write_text(text)
    command = [SANITIZED, "service", "-c", peers.work / "config", "--tracefs", kernel.path]
    service = peers.start_service(program=root.wrap(*command))
    logd.accept()
    logd.send(text_entry("kept", time_ns=time.time_ns()))
    service.terminate()
    assert service.wait() == 0
    (path,) = (peers.work / "traces").glob("*.pftrace")
    assert "message=kept" in run("dump", path, "-e", "log").stdout
    assert json.loads(run("report", "--json", path).stdout)["loss"]["verdict"] == "whole"


@needs_trace_processor
def test_the_importer_takes_each_source_from_a_zstd_trace(peers, root):
    root.write({"data/system/packages.list": PACKAGES} | supply("BAT0", capacity=77))
    logd = Logd(root)
    start_producer(peers, root, "ours")
    sources = map(source, ["android.log", "android.packages_list", "linux.sysfs_power"])
    session = ScriptedSession(peers, "".join(sources) + "compression { zstd {} }")
    logd.accept()
    logd.send(text_entry("kept", time_ns=time.time_ns()))
    imported = Imported(session.stop())
    assert imported.rows("tag, msg", "FROM android_logs") == [("Tag", "kept")]
    assert len(imported.column("package_name", "FROM package_list")) == 4
    capacities = "FROM counter JOIN track ON track.id = track_id WHERE name = 'batt.capacity_pct'"
    assert set(imported.column("value", capacities)) == {77} and not imported.problems()
