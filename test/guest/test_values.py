"""Who, when and what, judged by the running kernel."""
import re
import shutil
import struct

import pytest

from support.compiled import SOURCES, build
from support.machine import REUSES_A_PID
from support.marks import sanitized
from support.messages import says
from support.other_tracers import dump, report
from support.peers import ftrace
from support.standing import flight, session

pytestmark = pytest.mark.usual_kernel("forky")
S = 10**9
STACKS = "symbolize_ksyms: true tracefs_options { name: 'stacktrace' state: STATE_ENABLED }"
BUSY = "awk 'BEGIN { for (;;); }' >/dev/null 2>&1 & echo $!"


@pytest.fixture
def fetched(alone, tmp_path):
    """Copies a file of the guest, by default the latest recording, and returns its path."""

    def copy(path="/tmp/out"):
        local = tmp_path / str(path).replace("/", "_")
        local.write_bytes(alone.read(path))
        return local

    return copy


def names_in(events):
    return [(event["name"], event.get("comm")) for event in events]


@sanitized
def test_a_short_program_has_its_name_whatever_events_were_chosen(alone, fetched):
    alone.record_once("-e sched_switch -e signal_generate -- sh -c 'load call 300; true'")
    events = dump(fetched(), "-e", "sched_switch")
    loads = {e["fields"]["next_pid"] for e in events if e["fields"]["next_comm"] == "load"}
    last = [e for e in events if e["tid"] in loads][-1]
    assert (last["comm"], last["fields"]["prev_comm"]) == ("load", "load")

    trace = alone.record_once("-e ftrace/print -- sh -c 'load mark 1; echo mine >trace_marker'")
    assert names_in(dump(fetched())) == [("print", "load"), ("print", "sh")]
    assert trace.names == {"print"}


@pytest.mark.parametrize(
    "choice",
    ["", "--only-command", "-e 'task_rename if pid == 1' -e 'task_newtask if pid & 1'"],
    ids=["all", "command", "filtered"],
)
def test_a_pid_that_is_used_again_is_another_task(alone, fetched, choice):
    alone.record_once(f"{choice} -e ftrace/print -e sched_switch -- sh -c '{REUSES_A_PID}'")
    marks = dump(fetched(), "-e", "print")
    tid = marks[0]["tid"]
    assert [(e["tid"], e["comm"]) for e in marks] == [(tid, "load"), (tid, "sh")]
    rows = [row["name"] for row in report(fetched())["threads"] if row["tid"] == tid]
    assert sorted(rows) == ["load", "sh"]


def test_names_are_right_on_a_cpu_that_was_offline(alone, fetched):
    online = "/sys/devices/system/cpu/cpu1/online"
    script = f"echo 0 >{online}; echo 1 >{online}; sleep 0.5; taskset 2 load mark 1; :"
    alone.record_once(f"-e ftrace/print -- sh -c '{script}'")
    assert [(e["cpu"], e["comm"]) for e in dump(fetched())] == [(1, "load")]


def test_a_rename_that_was_missed_is_made_good(alone, fetched):
    alone.write(
        "/tmp/renames",
        """echo before >trace_marker; sleep 0.3; producer=$(pidof tf-producer); kill -STOP $producer
        for n in $(seq 4000); do echo -n name$n >/proc/self/comm; done
        kill -CONT $producer; sleep 0.5; echo after >trace_marker; sleep 0.5""",
    )
    alone.record_once("-e ftrace/print -- taskset 1 sh /tmp/renames")
    assert [e["comm"] for e in dump(fetched())] == ["sh", "name4000"]
    assert report(fetched())["loss"]["verdict"] == "whole"


def test_only_the_command_has_times(alone, fetched):
    spinners = [alone.run(BUSY) for _ in range(3)]
    try:
        alone.record_once("--only-command -- sh -c 'load call 3000; /bin/true; :'")
    finally:
        alone.run("".join(f"kill {pid}; gone {pid}\n" for pid in spinners))
    summary = report(fetched())
    assert {row["name"] for row in summary["threads"]} == {"sh", "load", "true"}
    assert {row["name"] for row in summary["wakeups"]["worst"]} <= {"sh", "load", "true"}
    assert summary["cpus"] == [] and "only some threads" in summary["left_out"][0]
    assert not says(alone.output, "--only-command hides")


def test_only_the_command_tells_what_it_hides(alone):
    alone.record_once(
        "--only-command -e 'block_rq_*' -e sys_enter -- dd if=/dev/sda of=/dev/null count=1"
    )
    assert "--only-command hides the events of block that" in alone.output


def test_a_module_that_loads_later_has_its_symbols(daemon, fetched):
    machine = daemon.system
    machine.run("rmmod ext4 jbd2")
    daemon.start(session(rest='event: "timer/timer_start"'))
    machine.run(
        """insmod /modules/jbd2.ko; insmod /modules/ext4.ko
        mount -t ext4 /dev/sda /mnt; touch /mnt/file; rm /mnt/file; umount /mnt"""
    )
    listed = machine.run("grep -i ' t commit_timeout' /proc/kallsyms")
    daemon.stop()
    (path,) = daemon.files()
    assert "[jbd2]" in listed
    assert "commit_timeout" in {e["fields"].get("function_symbol") for e in dump(fetched(path))}


@sanitized
def test_every_field_reaches_the_trace(alone, fetched):
    events = "-e kmem/kmalloc -e signal_deliver -e sys_enter_kill -e sys_enter_openat"
    script = "trap : USR1; kill -USR1 $$; kill -0 -4321 2>/dev/null; cat /proc/uptime"
    trace = alone.record_once(f"--only-command {events} -- sh -c '{script}'")
    got = {}
    for event in dump(fetched()):
        got.setdefault(event["name"], []).append(event["fields"])
    for name, fields in got.items():
        declared = alone.run(f"cat events/*/{name}/format").partition("print fmt")[0]
        names = set(re.findall(r"(\w+)(?:\[\w*\])?;\s*offset", declared))
        assert {n for n in names if not n.startswith("common_")} <= fields[0].keys()
    assert {event.encoding for event in trace.named("kmalloc")} == {"message"}
    assert all(
        re.fullmatch(r"[\w.]+\+0x\w+", fields["call_site_symbol"]) for fields in got["kmalloc"]
    )
    assert -1 in {fields["node"] for fields in got["kmalloc"]}
    assert got["signal_deliver"][0]["sa_handler"] > 1
    assert -4321 in {fields["pid"] for fields in got["sys_enter_kill"]}
    assert -100 in {fields["dfd"] for fields in got["sys_enter_openat"]}


def test_the_bare_producer_writes_them_too(machine):
    trace = machine.record(
        ftrace("sock/inet_sock_set_state"),
        "ip link set lo up; nc ::1 9 || true; ip link set lo down",
    )
    assert trace.named("inet_sock_set_state")[-1].values["daddr_v6"] == "{%s1}" % ("0," * 15)


def test_a_stack_has_symbols(alone, fetched):
    alone.write("/tmp/config", ftrace("sched/sched_process_exec", config=STACKS))
    alone.record_once("-c /tmp/config -- /bin/true")
    frames = dump(fetched(), "-e", "kernel_stack")[0]["fields"]["caller_symbol"]
    assert any(frame.startswith("bprm_execve+") for frame in frames)


def test_bpf_programs_that_load_later_have_their_symbols(alone, fetched):
    build(alone.guest.share / "bpf_print", sources=[SOURCES / "bpf_print.c"])
    alone.write("/tmp/config", ftrace("bpf_trace/bpf_trace_printk", config=STACKS))
    alone.run("cp /share/bpf_print /tmp")
    alone.record_once("-c /tmp/config -- sh -c '/tmp/bpf_print one; /tmp/bpf_print two'")
    alone.run("echo 0 >events/bpf_trace/enable")  # the kernel has enabled it at the top level
    stacks = [e["fields"]["caller_symbol"] for e in dump(fetched(), "-e", "kernel_stack")]
    names = [re.findall(r"bpf_prog_[0-9a-f]{16}_(\w+)\+", str(stack)) for stack in stacks]
    assert names == [["one"], ["two"]], stacks


def test_a_thread_has_the_uuid_that_perfettos_sdk_gives_it(alone):
    """By TrackRegistry::ComputeProcessUuid and ThreadTrack in Perfetto's src/tracing."""
    build(alone.guest.share / "app")
    alone.run("cp /share/app /tmp")
    script = "cat /proc/$$/stat >/tmp/stat; exec /tmp/app 1"
    alone.record_once(f"-x /tmp/app -p main -p main%return -- sh -c '{script}'")
    stat = alone.run("cat /tmp/stat").split()
    pid, uuid = int(stat[0]), 0xCBF29CE484222325
    for byte in struct.pack("<Qi", int(stat[21]), pid):
        uuid = (uuid ^ byte) * 0x100000001B3 % 2**64
    tracks = alone.trace("/tmp/out").all("track_descriptor")
    assert {t["uuid"] for t in tracks if t.get("thread", {}).get("tid") == pid} == {uuid ^ pid}


def test_a_slice_has_the_values_of_the_plain_event(alone, fetched):
    edges = "slice { begin: 'workqueue_execute_start' end: 'workqueue_execute_end' }"
    alone.write(
        "/tmp/config",
        ftrace("workqueue/workqueue_execute_start", config="symbolize_ksyms: true", options=edges),
    )
    alone.record_once("-c /tmp/config -- sh -c 'sync; sleep 1'")
    events = dump(fetched())

    def values(kind):
        return {(e["time"], *e["fields"].items()) for e in events if e["kind"] == kind}

    assert values("begin") and values("begin") == values("kernel")


@pytest.mark.parametrize("personality", ["", "linux32"])
def test_system_calls_have_the_names_of_their_programs(alone, fetched, tmp_path, personality):
    program = build(
        tmp_path / "calls32", "-m32", "-nostdlib", "-static", sources=[SOURCES / "calls32.S"]
    )
    shutil.copy(program, alone.guest.share)
    alone.run(
        f"""cp /share/calls32 /tmp; {personality} traceferry record -o /tmp/out --only-command \
            -e 'raw_syscalls/*' -- sh -c '/tmp/calls32; load call 100'"""
    )
    counts = {row["name"]: row["count"] for row in report(fetched())["slices"]}
    assert (counts["sys_getpgid"], counts["sys_clock_nanosleep"]) == (100, 1)
    assert (
        not {"sys_writev", "sys_semget"} & counts.keys()
        and {"sys_getpid", "sys_getppid"} <= counts.keys()
    )


def test_a_time_namespace_has_one_timeline(alone, fetched):
    shutil.copy(shutil.which("unshare"), alone.guest.share)
    before = float(alone.run("cut -d' ' -f1 /proc/uptime"))
    alone.run(
        "/share/unshare --time --boottime 1000 --monotonic 500 --fork "
        "traceferry record -o /tmp/out -t 200ms"
    )
    after = float(alone.run("cut -d' ' -f1 /proc/uptime"))
    trace = alone.trace("/tmp/out")
    times = [event.time for event in trace.events] + trace.all("timestamp")
    times += [
        c["timestamp"]
        for s in trace.all("clock_snapshot")
        for c in s["clocks"]
        if c["clock_id"] == 6
    ]
    assert before * S < min(times) and max(times) < (after + 0.01) * S


@pytest.mark.parametrize("clock", ["x86-tsc", "uptime", "tai"])
def test_a_preserved_buffer_on_any_clock_gives_real_time(alone, fetched, clock):
    alone.write("/tmp/config", ftrace("ftrace/print", config="preserve_ftrace_buffer: true"))
    uptimes = alone.run(
        f"""echo {clock} >trace_clock; now() {{ read up _ </proc/uptime; mark $up; }}
        now; sleep 2; now; traceferry record -c /tmp/config -t 10ms -o /tmp/out
        echo local >trace_clock"""
    )
    first, second = dump(fetched(), "-e", "print")
    want = [float(event["fields"]["buf"]) for event in (first, second)]
    assert (second["time"] - first["time"]) / S == pytest.approx(
        want[1] - want[0], abs=0.05
    ), uptimes
    assert second["time"] / S == pytest.approx(want[1], abs=0.1)


NOW = "now() { read up _ </proc/uptime; echo $up >trace_marker; }"
SUSPEND = """echo 0 >/sys/class/rtc/rtc0/wakealarm; echo +5 >/sys/class/rtc/rtc0/wakealarm
echo mem >/sys/power/state"""
# A resuming kernel takes out of the time asleep what the system's time was ahead of the RTC.
GET_AHEAD_OF_THE_RTC = """rtc() { read second </sys/class/rtc/rtc0/since_epoch; }
rtc; first=$second; while [ $second = $first ]; do rtc; done; date -s @$((second + 1))"""


def run_without_share(system, command):
    """The driver of the shared folder does not survive a suspend."""
    system.run(
        f"""options=$(awk '$2 == "/share" {{ print $4 }}' /proc/mounts); umount /share
        rmmod 9pnet_virtio
        {command} || status=$?
        insmod /modules/9pnet_virtio.ko; mount -t 9p -o $options share /share; exit $status"""
    )


def assert_marks_have_their_uptimes(path, count, margin=0.3):
    marks = dump(path, "-e", "print")
    assert len(marks) == count and [e["time"] / S for e in marks] == pytest.approx(
        [float(e["fields"]["buf"]) for e in marks], abs=margin
    )


@pytest.mark.parametrize("reader", ["record", "flight recorder"])
def test_few_events_keep_their_times_when_a_resume_sets_the_clock_back(daemon, fetched, reader):
    """The step is nearly a second, and the events all fit into one page."""
    system, events = daemon.system, ["power/suspend_resume", "ftrace/print"]
    script = f"{NOW}; {GET_AHEAD_OF_THE_RTC}; now; {SUSPEND}; now; sleep 1.5; now"
    system.write("/tmp/sleep", script)
    if reader == "record":
        options = " ".join(f"-e {event}" for event in events)
        run_without_share(
            system, f"traceferry record -o /tmp/out {options} -- taskset 1 sh /tmp/sleep"
        )
        assert_marks_have_their_uptimes(fetched(), 3)
        return
    rest = " ".join(f'event: "{event}"' for event in events)
    daemon.start(session(mode="flight_recorder { min_interval_seconds: 0 }", rest=rest))
    run_without_share(system, "taskset 1 sh /tmp/sleep")
    for count in 3, 4, 5:  # the third snapshot is of the first one's buffer again
        assert_marks_have_their_uptimes(fetched(daemon.snapshot()), count)
        system.run(f"taskset 1 sh -c '{NOW}; now'")
    daemon.stop()


@pytest.mark.parametrize("settings", ["", "use_monotonic_raw_clock: true"])
def test_a_suspend_takes_time_but_no_cpu(alone, fetched, settings):
    alone.write(
        "/tmp/config",
        ftrace("ftrace/print", "sched/sched_switch", "sched/sched_waking", config=settings),
    )
    alone.write("/tmp/sleep", f"{NOW}; now; {SUSPEND}; now")
    run_without_share(alone, "traceferry record -o /tmp/out -c /tmp/config -- sh /tmp/sleep")
    assert_marks_have_their_uptimes(fetched(), 2, margin=0.1)
    steps = [e["fields"]["action"] for e in dump(fetched(), "-e", "suspend_resume")]
    assert steps[-1] == "thaw_processes"  # the kernel's last step in a resume
    summary = report(fetched())
    awake = summary["duration"] - summary["suspended"]
    assert summary["suspended"] > 2 * S and summary["wakeups"]["max"] < awake
    assert all(cpu["known"] <= awake for cpu in summary["cpus"])


def test_overlapping_snapshots_give_each_event_once(daemon, fetched):
    daemon.start(flight("min_interval_seconds: 0", rest='event: "ftrace/print" event: "sched/*"'))
    paths = []
    for prefix in "ab":
        daemon.system.run(f"count 0 {prefix} 50")
        paths.append(fetched(daemon.snapshot()))
    daemon.stop()
    assert [e["fields"]["buf"] for e in dump(*paths, "-e", "print")] == [
        f"{p}{n}\n" for p in "ab" for n in range(50)
    ]
    assert report(*paths)["threads"] == report(paths[1])["threads"]
    assert report(*paths)["loss"]["verdict"] == "whole"
