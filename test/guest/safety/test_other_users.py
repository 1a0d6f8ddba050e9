"""What another user can and cannot do to root's tracing."""
import json
import struct

import pytest

from support.device import ALICE, MALLORY, SHIPPED, oom_kill, shipped_with, victims
from support.handmade import Capture, PlainKernel
from support.peers import ftrace
from support.standing import cause


pytestmark = pytest.mark.kernel("forky")
UNTRUSTED_SERVICE = """mallory traceferry service --background
    until_true mallory traceferry status >/dev/null"""
OOM_TRIGGER = "crash: crash"


def kernel_producers(status):
    return [entry["uid"] for entry in status["producers"] if entry["data_sources"]]


def test_roots_producer_refuses_an_untrusted_service_and_finds_roots_own(device):
    device.run(
        f"""{UNTRUSTED_SERVICE}
        traceferry producer 2>/tmp/log & until_true grep -q . /tmp/log"""
    )
    assert f"mallory ({MALLORY})" in device.run("cat /tmp/log")
    assert json.loads(device.run("mallory traceferry status --json"))["producers"] == []

    device.run("traceferry service --background; until_true grep -q connected /tmp/log")
    assert kernel_producers(device.status()) == [0]


@pytest.mark.parametrize(
    "command",
    ["status", "record --system -t 1s -o /tmp/out", "snapshot s -o /tmp/out", "trigger t"],
)
@pytest.mark.parametrize("user", ["", "alice"])
def test_a_client_refuses_an_untrusted_service(device, command, user):
    output = device.run(
        f"{UNTRUSTED_SERVICE}; chmod 666 /tmp/perfetto-*; fails {user} traceferry {command}"
    )
    assert f"mallory ({MALLORY})" in output and output.endswith("status 1")


def test_a_run_folder_that_anyone_could_have_made_is_checked_too(device):
    output = device.run(
        f"""chmod 1777 /run; mallory mkdir /run/perfetto; {UNTRUSTED_SERVICE}
        fails traceferry status; chmod 755 /run"""
    )
    assert f"mallory ({MALLORY})" in output and output.endswith("status 1")


def test_a_service_is_trusted_if_it_is_named_or_the_sudo_users_or_in_a_folder_from_root(device):
    device.run(
        f"""pid=$({UNTRUSTED_SERVICE})
        PERFETTO_CONSUMER_SOCK_NAME=/tmp/perfetto-consumer traceferry status
        kill $pid; gone $pid
        pid=$(alice traceferry service --background); sudo traceferry status; kill $pid; gone $pid
        mkdir /run/perfetto; chown {MALLORY} /run/perfetto
        {UNTRUSTED_SERVICE}; traceferry status"""
    )


def test_roots_service_has_the_run_folder_while_it_runs(device):
    pid = device.run("umask 077; traceferry service --background 2>&-")
    assert device.access("/run/perfetto") == (0o755, 0, 0)
    assert device.run("ls /run/perfetto").split() == [
        "traced-consumer.sock",
        "traced-producer.sock",
    ]
    # A program on Perfetto's SDK that started before the service keeps trying this socket.
    device.run("PERFETTO_PRODUCER_SOCK_NAME=/tmp/perfetto-producer mallory traceferry trigger t")
    refusal = device.run("fails mallory traceferry service")
    assert "PERFETTO_CONSUMER_SOCK_NAME" in refusal and refusal.endswith("status 1")
    device.run(f"kill {pid}; gone {pid}; {UNTRUSTED_SERVICE}")


def test_a_users_flight_recorder_keeps_to_its_own_service_when_roots_appears(device):
    device.write(
        "/tmp/config",
        """directory: "/tmp/own" session { name: "crash" flight_recorder {}
        trace_config { data_sources { config { name: "linux.system_info" } } } }""",
    )
    device.run(
        """pid=$(alice traceferry service -c /tmp/config --background)
        traceferry service --background; kill -USR1 $pid; until_true grep -q saved /var/syslog"""
    )
    assert device.trace("/tmp/own/*.pftrace").all("cpu_info")


@pytest.fixture
def forged(device, tmp_path):
    """A folder in place of tracefs, whose pages have forged OOM kills of pid 4242.

    Returns the command with which an untrusted user runs a producer on it."""
    capture = Capture(tmp_path / "capture")
    victim = capture.event("oom/mark_victim", ("int pid", "i"))
    kernel = PlainKernel(capture, device.guest.share / "forged")
    kernel.write([victim(4242)] * 1000)
    assert struct.pack("<i", 4242) in (kernel.path / "per_cpu/cpu0/trace_pipe_raw").read_bytes()
    device.run(f"cp -r /share/forged /tmp; rm -r /share/forged; chown -R {MALLORY} /tmp/forged")
    return "mallory traceferry producer --tracefs /tmp/forged"


def start_producer(device, command):
    """Returns the pid of the untrusted user's producer, once it has connected."""
    return device.run(
        f"""{command} 2>/tmp/producer.log & logged 'connected to'; sleep 1
        for pid in $(pidof traceferry); do
            if grep -q '^Uid:.{MALLORY}' /proc/$pid/status; then echo $pid; fi
        done"""
    )


def test_a_users_producer_cannot_forge_kernel_events(device, daemon, forged):
    daemon.start(SHIPPED)
    start_producer(device, forged)
    real = oom_kill(device)
    daemon.wait_for_files(1)
    assert [victims(trace) for trace in daemon.all_traces()] == [[real]]
    assert kernel_producers(device.status()) == [0]
    assert f"--trust-user {MALLORY}" in device.run("cat /tmp/producer.log")


@pytest.mark.parametrize("user", ["mallory", MALLORY])
def test_a_user_that_the_service_is_told_to_trust_is_admitted(device, daemon, forged, user):
    daemon.start(SHIPPED, "--trust-user", "alice", "--trust-user", user)
    start_producer(device, forged)
    assert victims(device.trace(daemon.snapshot())) == [4242] * 1000


def test_a_users_producer_running_or_stopped_has_no_effect(device, daemon):
    daemon.start(shipped_with(session="trace_config { flush_timeout_ms: 3600000 }"))
    untrusted = start_producer(device, "mallory traceferry producer")
    device.run("traceferry record --system -t 200ms -o /tmp/out")
    assert device.trace("/tmp/out").named("sched_switch")
    # If the service waited for the stopped producer, the flush would take an hour.
    device.run(f"kill -STOP {untrusted}; timeout 50 traceferry snapshot")
    daemon.stop()


@pytest.mark.parametrize("user", ["mallory", ""])
def test_only_the_kernel_fires_a_kernel_event(device, daemon, user):
    daemon.start(SHIPPED)
    device.run(f"{user} traceferry trigger '{OOM_TRIGGER}'")
    real = oom_kill(device)
    daemon.wait_for_files(1)
    assert daemon.session()["skipped_triggers"] == 0
    daemon.stop()
    assert [(cause(trace), victims(trace)) for trace in daemon.all_traces()] == [
        (OOM_TRIGGER, [real])
    ]


def test_another_session_cannot_fire_it_either(device, daemon):
    daemon.start(SHIPPED)
    trigger = f"own_instance: true trigger {{ name: '{OOM_TRIGGER}' event: 'sched_process_exec' }}"
    device.write("/tmp/other", ftrace("sched_process_exec", options=trigger))
    device.run("traceferry record --system -c /tmp/other -o /tmp/out -- sh -c '/bin/true; sleep 1'")
    daemon.stop()
    assert daemon.folder_contents() == []


def test_a_users_trigger_does_not_use_up_the_rate_limit(device, daemon):
    daemon.start(shipped_with('trigger: "app" min_interval_seconds: 3600'))
    device.run("mallory traceferry trigger app")
    daemon.wait_for_files(1)
    device.run("sleep 2")
    real = oom_kill(device)
    daemon.wait_for_files(2)
    assert [(cause(trace), victims(trace)) for trace in daemon.all_traces()] == [
        ("app", []),
        (OOM_TRIGGER, [real]),
    ]


def test_a_users_triggers_push_no_crash_out_of_the_quota_also_after_a_restart(device, daemon):
    config = """session { name: "crash" event: "ftrace/print" quota_kb: 1024
        trace_config { buffers { size_kb: 200 } }
        flight_recorder { kernel_event: "oom/mark_victim" trigger: "app" min_interval_seconds: 0 }
    }"""
    quota, kills = 1024 << 10, []
    for _ in range(2):
        daemon.start(config)
        device.run(f"count 0 {'x' * 100} 2500")
        kills.append(oom_kill(device))
        daemon.wait_for("snapshots", 1)
        # How much of the ring is whole packets, and so a snapshot's size, varies.
        snapshots, written = 1, 0
        while written <= quota:
            device.run("mallory traceferry trigger app")
            snapshots += 1
            daemon.wait_for("snapshots", snapshots)
            written += device.trace(daemon.folder_contents()[-1]).size
        deleted = daemon.session()["deleted_files"]
        assert deleted == daemon.count_in_log("deleted") > 0
        daemon.stop()
    traces = daemon.all_traces()
    assert [victims(trace) for trace in traces if cause(trace) != "app"] == [[pid] for pid in kills]
    assert cause(traces[-1]) == "app" and sum(trace.size for trace in traces) <= quota


PROGRAMS = {
    "ours": ("traceferry service", "traceferry producer"),
    "upstream": ("traced", "traced_probes"),
}


@pytest.mark.parametrize("user", ["", f"confined uid {ALICE}"], ids=["root", "user"])
@pytest.mark.parametrize("producer", PROGRAMS)
@pytest.mark.parametrize("service", PROGRAMS)
def test_each_pairing_works_on_the_default_sockets(device, service, producer, user):
    device.write(
        "/tmp/config",
        """buffers { size_kb: 1024 } duration_ms: 500 data_sources { config {
        name: "linux.sys_stats" sys_stats_config { meminfo_period_ms: 100 } } }""",
    )
    device.run(
        f"""{user} {PROGRAMS[service][0]} 2>&- & echo $! >/tmp/service.pid
        until_true {user} perfetto --query >/dev/null 2>&1
        {user} {PROGRAMS[producer][1]} 2>&- & echo $! >/tmp/producer.pid
        registered() {{ {user} perfetto --query | grep -q linux.sys_stats; }}; until_true registered
        {user} perfetto --txt -c /tmp/config -o /tmp/upstreams
        {user} traceferry record --system -c /tmp/config -o /tmp/ours"""
    )
    for client in ("upstreams", "ours"):
        packets = [p for p in device.trace(f"/tmp/{client}").packets if "sys_stats" in p]
        assert {packet["trusted_uid"] for packet in packets} == {ALICE if user else 0}
