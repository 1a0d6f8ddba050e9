"""Recording with few capabilities, as an ordinary user, in a pid namespace, and over vsock."""
import pytest

from support.messages import NOTHING_LOST
from support.peers import ftrace, source

pytestmark = pytest.mark.usual_kernel("forky")
CHOWN, DAC_OVERRIDE, DAC_READ_SEARCH, IPC_LOCK, SYS_PTRACE, SYS_NICE = 0, 1, 2, 14, 19, 23
SYS_RESOURCE, SYSLOG, PERFMON, CHECKPOINT_RESTORE = 24, 34, 38, 40
NAMES = source("linux.process_stats", "process_stats_config { scan_all_processes_on_start: true }")


def capabilities(machine, pid):
    (mask,) = set(machine.run(f"grep -E 'Cap(Prm|Eff|Bnd)' /proc/{pid}/status").split()[1::2])
    return {number for number in range(64) if int(mask, 16) >> number & 1}


def test_each_process_keeps_only_the_capabilities_that_it_needs(alone):
    sysctl = "/proc/sys/kernel/perf_event_paranoid"
    old = alone.run(f"cat {sysctl}; echo 2 >{sysctl}")
    pid = alone.run(
        """echo 'directory: "/tmp/caps" session { name: "s" flight_recorder {} }' >/tmp/caps.cfg
        PERFETTO_PRODUCER_SOCK_NAME=@p PERFETTO_CONSUMER_SOCK_NAME=@c \\
            traceferry service -c /tmp/caps.cfg --background 2>/tmp/log"""
    )
    try:
        kept = [capabilities(alone, who) for who in (pid, "$(pidof tf-service)")]
        assert kept == [{DAC_OVERRIDE, CHOWN, SYS_NICE}, {DAC_OVERRIDE}]
        assert capabilities(alone, "$(pidof tf-producer)") == {
            DAC_READ_SEARCH,
            IPC_LOCK,
            SYS_PTRACE,
            SYSLOG,
            PERFMON,
            CHECKPOINT_RESTORE,
            *([SYS_RESOURCE] if alone.run("uname -r").startswith("6.1.") else []),
        }
    finally:
        alone.run(f"kill {pid}; gone {pid}; echo {old} >{sysctl}")


def test_an_ordinary_user_with_access_to_tracefs(alone):
    """The recorded command lists the user's folder of journals. A journal there shows that tracefs
    could be put back after kill -9; `record` would not print its helper's warning about that."""
    list_journals = "/bin/ls /tmp/traceferry-1000"
    record = "confined uid 1000 traceferry record -o /tmp/users -e sched_process_exec"
    record += f" -- {list_journals} >/tmp/journals"
    assert "run as root" in alone.run(f"{record} || true")
    alone.run("mount -o remount,gid=1000,mode=750 .; chmod g+w tracing_on trace buffer_* ")
    files = "trace_clock events/sched/sched_process_exec/enable per_cpu/cpu[01]/trace"
    try:
        output = alone.run(f"chmod g+w {files}; {record}")
    finally:
        alone.run(f"chmod g-w tracing_on trace buffer_* {files}; mount -o remount,gid=0,mode=700 .")
    trace = alone.trace("/tmp/users")
    assert [event.fields["filename"] for event in trace.events] == ["/bin/ls"]
    assert NOTHING_LOST in output and trace.all("process_tree")
    assert alone.run("cat /tmp/journals").endswith(".journal") and alone.run(list_journals) == ""


def test_in_a_pid_namespace_host_pids_get_no_local_names(alone):
    inside = "unshare -pf --mount-proc traceferry"
    output = alone.run(f"{inside} record -o /tmp/out -- sleep 0.1")
    trace = alone.trace("/tmp/out")
    assert "inside a pid namespace" in output and not trace.all("process_tree")
    assert "sleep" in {event.fields["next_comm"] for event in trace.named("sched_switch")}
    assert "pid namespace" in alone.run(f"{inside} check")
    refusal = alone.run(f"{inside} record --only-command -o /tmp/out -- true || echo $?")
    assert "cannot work inside a pid namespace" in refusal and refusal.endswith("1")

    # Without kernel events there is nothing to confuse them with.
    (alone.guest.share / "names.cfg").write_text(NAMES)
    alone.run(f"{inside} record -c /share/names.cfg -o /tmp/out -- true")
    assert alone.trace("/tmp/out").all("process_tree")


def test_relaying_over_vsock(alone):
    config = "buffers { size_kb: 1024 } trace_all_machines: true " + ftrace("ftrace/print")
    (alone.guest.share / "vsock.cfg").write_text(config)
    alone.run(
        """export PERFETTO_PRODUCER_SOCK_NAME=vsock://-1:20001 PERFETTO_CONSUMER_SOCK_NAME=@vsock
        traced --enable-relay-endpoint & service=$!
        : >/tmp/producer.log
        traceferry producer --relay vsock://1:20001 2>/tmp/producer.log & producer=$!
        logged 'connected to'
        consumer=$(perfetto --txt -c /share/vsock.cfg -o /tmp/out --background-wait)
        mark x
        for pid in $consumer $producer $service; do kill $pid; gone $pid; done"""
    )
    trace = alone.trace("/tmp/out")
    assert trace.markers == ["x"]
    assert all(packet.get("machine_id") for packet in trace.packets if "ftrace_events" in packet)
