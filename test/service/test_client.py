"""The command lines of perfetto and trigger_perfetto. The tests run with upstream's program and
with ours, against both services. test_pairings.py has those that need kernel events."""

import os
import pathlib
import re
import signal
import subprocess

import pytest

from support import wire
from support.marks import upstream
from support.peers import wait_until
from support.product import SANITIZED
from support.scripted import Consumer, Producer, chunk, config, packet, texts
from support.trace import Trace

pytestmark = upstream
BUFFER = "buffers { size_kb: 64 } "
SOURCE = BUFFER + 'data_sources { config { name: "test" } } '


@pytest.fixture(params=["upstream-upstream", "upstream-ours", "ours-upstream", "ours-ours"])
def perfetto(request, peers, start_service, monkeypatch):
    client, service = request.param.split("-")
    if client == "ours":
        peers.use_as_client(SANITIZED)
    monkeypatch.chdir(peers.work)

    def run(*arguments, text=None, status=0, name="perfetto", **settings):
        options = ["--txt", "-c", "-"] if text else []
        result = subprocess.run(
            [peers.client(name), *options, *arguments],
            **{"input": (text or "").encode()} | settings,
            env=peers.env,
            capture_output=True,
            timeout=120,
        )
        assert result.returncode == status, (arguments, result.stderr)
        return result

    start_service(service)
    return run


def config_in(trace):
    (found,) = trace.all("trace_config")
    return wire.decode(found, "TraceConfig")


def has_ended(pid):
    try:
        return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_options_in_place_of_a_config(perfetto):
    result = perfetto(*"-t 20ms -b 1mb -a com.app sched/sched_switch gfx disk -o out".split())
    assert f"Wrote {os.path.getsize('out')} bytes into out".encode() in result.stderr
    assert os.stat("out").st_mode & 0o777 == 0o600
    sent = config_in(Trace.read(pathlib.Path("out")))
    assert (sent["duration_ms"], sent["flush_period_ms"]) == (20, 30000)
    assert sent["buffers"] == [{"size_kb": 1024}] and not sent.get("write_into_file")
    sources = [entry["config"] for entry in sent["data_sources"]]
    assert [source["name"] for source in sources] == [
        "android.surfaceflinger.frametimeline",
        "linux.sys_stats",
        "linux.ftrace",
        "linux.process_stats",
        "linux.system_info",
    ]
    assert sources[1]["sys_stats_config"] == {"diskstat_period_ms": 1000}
    assert sources[2]["ftrace_config"] == {
        "ftrace_events": ["sched/sched_switch"],
        "atrace_categories": ["gfx", "disk"],
        "atrace_apps": ["com.app"],
        "symbolize_ksyms": True,
    }
    perfetto(*"-t 20ms -s 2m -o out".split())
    sent = config_in(Trace.read(pathlib.Path("out")))
    assert sent["write_into_file"] and sent["max_file_size_bytes"] == 2 << 20
    assert sent["buffers"] == [{"size_kb": 32768}]


def test_a_binary_config_and_standard_output(perfetto):
    binary = wire.encode(config(duration_ms=10, unique_session_name="b"), "TraceConfig")
    trace = Trace(perfetto("-c", "-", "-o", "-", input=binary).stdout)
    assert config_in(trace)["unique_session_name"] == "b"
    assert b"--txt" in perfetto("-c", "-", "-o", "out", input=SOURCE.encode(), status=1).stderr


def test_wrong_usage_has_status_1(perfetto):
    pathlib.Path("empty").touch()
    for line in [
        "",
        "--help",
        "--no-such-option",
        "-t 1s",
        "-t 1 -o out",
        "-t 1.5s -o out",
        "-b 1tb -o out",
        "-o out",
        "-c missing -o out",
        "-c empty -o out",
        "-c :test -t 1s -o out",
        "-t 1s -o missing/out",
        "--query -d",
        "--long",
        "--query -o out",
        "--stop",
        "--attach a --detach b",
        "--attach a -t 1s",
        "--detach a -d -t 1s -o out",
        "--detach a -t 1s -o out",
        "--clone 1 --clone-by-name a -o out",
        "--clone 1",
        "--clone-for-bugreport -t 1s -o out",
    ]:
        assert perfetto(*line.split(), status=1).stderr
    perfetto("-o", "out", text="no_such_field: 1", status=1)
    perfetto(
        "-o", "out", text=BUFFER + 'incident_report_config { destination_package: "a" }', status=1
    )
    assert b"--upload" in perfetto("--upload", "-t", "1s", status=1).stderr
    assert b"--dropbox" in perfetto("--dropbox", "a", "-t", "1s", status=1).stderr
    assert not os.path.exists("out") and perfetto("--version").stdout


def test_no_clobber(perfetto):
    perfetto("--no-clobber", "-t", "10ms", "-o", "out")
    first = pathlib.Path("out").read_bytes()
    assert b"--no-clobber" in perfetto("--no-clobber", "-t", "10ms", "-o", "out", status=1).stderr
    assert Trace(first).all("trace_config") and pathlib.Path("out").read_bytes() == first


@pytest.mark.parametrize("more", ["", "write_into_file: true"])
def test_a_refused_session_leaves_no_file(perfetto, more):
    refused = f'buffers {{ size_kb: 64 }} trace_filter {{ bytecode: "x" }} {more}'
    assert b"Service error" in perfetto("--no-clobber", "-o", "out", text=refused).stderr
    assert b"Service error" in perfetto("--clone", "77", "-o", "out").stderr
    assert not list(pathlib.Path().glob("out*"))


@pytest.mark.parametrize("option", ["-d", "--background-wait"])
def test_background(perfetto, peers, option):
    producer = Producer(peers)
    pid = int(perfetto(option, "-o", "out", text=SOURCE).stdout)
    try:
        producer.await_start().commit(chunk(0, packet("kept")))
    finally:
        os.kill(pid, signal.SIGTERM)
    producer.answer_flush()
    wait_until("it has ended", lambda: has_ended(pid))
    assert texts(Trace.read(pathlib.Path("out")).packets) == ["kept"]


def test_notify_fd_waits_for_the_sources(perfetto, peers):
    producer = Producer(peers, flags={"will_notify_on_start": True, "no_flush": True})
    reading, writing = os.pipe()
    with open(reading, "rb", 0) as pipe:
        options = ["-d", "--notify-fd", str(writing), "-o", "out"]
        pid = int(perfetto(*options, text=SOURCE, pass_fds=[writing]).stdout)
        os.close(writing)
        try:
            producer.await_start()
            os.set_blocking(reading, False)
            assert pipe.read(1) is None
            producer.call("NotifyDataSourceStarted", data_source_id=producer.instance)
            os.set_blocking(reading, True)
            assert pipe.read() == b"\0"
        finally:
            os.kill(pid, signal.SIGTERM)
    wait_until("it has ended", lambda: has_ended(pid))


def test_attach_waits_for_the_end(perfetto):
    perfetto("--attach", "key", status=2)
    perfetto(
        "--detach", "key", "-o", "out", text=BUFFER + "write_into_file: true duration_ms: 3000"
    )
    perfetto("--attach", "key")
    events = Trace.read(pathlib.Path("out")).all("service_event")
    assert any(event.get("tracing_disabled") for event in events)
    assert not perfetto("--is_detached", "key", status=2).stderr


def test_query_and_clone_by_id(perfetto, peers):
    categories = {"atrace_categories": [{"name": f"category{n}"} for n in range(9)]}
    descriptor = wire.encode(categories, "FtraceDescriptor")
    producer = Producer(peers, flags={"ftrace_descriptor": descriptor, "no_flush": True})
    owner = Consumer(peers).enable(config(unique_session_name="mine", duration_ms=600000))
    producer.await_start().commit(chunk(0, packet("kept")))
    state = wire.decode(perfetto("--query-raw").stdout, "TracingServiceState")
    (session,) = state["tracing_sessions"]
    assert session["unique_session_name"] == "mine" and state["producers"][0]["name"] == "scripted"

    listing, names = perfetto("--query").stdout.decode(), ",".join(f"category{n}" for n in range(9))
    assert "Tracing sessions: 1 (started: 1)\n" in listing
    assert f"\n1      {os.getpid():<8} {os.getuid():<8}        scripted " in listing
    assert f"\n{'test':40} {'scripted (1)':28} {names[:40]}... (use --long to expand)\n" in listing
    row = rf"\n1       {os.getuid():<7} STARTED    \(1\) 256      600       1    [\d:]{{8}} mine\n"
    assert re.search(row, listing)
    assert f" {names}\n" in perfetto("--query", "--long").stdout.decode()

    perfetto("--clone", str(session["id"]), "-o", "out")
    assert texts(Trace.read(pathlib.Path("out")).packets) == texts(owner.finish()) == ["kept"]


# Debian does not package upstream's trigger_perfetto.
@pytest.mark.parametrize("perfetto", ["ours-upstream", "ours-ours"], indirect=True)
def test_trigger_perfetto(perfetto, peers):
    trigger = {"name": "go", "producer_name_regex": "perfetto_cmd_producer"}
    triggers = {"trigger_mode": 2, "trigger_timeout_ms": 600000, "triggers": [trigger]}
    owner = Consumer(peers).enable(config(trigger_config=triggers))
    perfetto(name="trigger_perfetto", status=1)
    perfetto("--unknown", "other", "go", name="trigger_perfetto")
    assert owner.end() == ""
    assert [p["trigger"]["trigger_name"] for p in owner.read() if "trigger" in p] == ["go"]


def test_without_a_service_the_status_is_1(perfetto, peers):
    peers.env["PERFETTO_CONSUMER_SOCK_NAME"] += "-missing"
    for line in ["--query", "-t 10ms -o out", "-D -t 10ms -o out", "--attach key"]:
        perfetto(*line.split(), status=1)
