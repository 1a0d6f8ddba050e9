"""`explain` on programs with a planted cause, and `watch`."""
import json
import re

import pytest

from support import ROOT
from support.compiled import build, install
from support.manual import block
from support.marks import sanitized
from support.standing import Daemon, session
from support.messages import errors

pytestmark = pytest.mark.usual_kernel("forky")
MS = 10**6
EVENTS = " ".join(re.findall(r"-e '?[^ \n]+", block("docs/explain.md", "irq_vectors")))
# The cgroup lets the disk read a megabyte in a second.
SLOW_DISK = """dd if=/dev/urandom of=/mnt/data bs=1M count=1 conv=fsync 2>/dev/null
echo 3 >/proc/sys/vm/drop_caches
mkdir -p /tmp/cgroups; mount -t cgroup2 none /tmp/cgroups; cd /tmp/cgroups
echo +io >cgroup.subtree_control; mkdir slow; echo "8:0 rbps=1000000" >slow/io.max"""
END_SLOW_DISK = "rmdir /tmp/cgroups/slow; umount /tmp/cgroups"


@pytest.fixture(scope="module")
def late(tmp_path_factory):
    path = tmp_path_factory.mktemp("late") / "late"
    build(path, "-O1", "-pthread", "-static", sources=[ROOT / "test/programs/late.c"])
    return path


@pytest.fixture
def hunt(alone, late):
    """Records the program, and returns its own worst lateness and the explanation."""
    install(alone, late)

    def run(fault, options=EVENTS, before=""):
        lateness = alone.run(
            f"taskset 1 traceferry record -b 16384 {options} -o /tmp/late.pftrace -- "
            f"sh -c '{before} exec /tmp/late {fault}' 2>/tmp/log"
        )
        command = "traceferry explain /tmp/late.pftrace --thread control"
        print(alone.run(command))
        return int(lateness), json.loads(alone.run(f"{command} --json"))

    return run


def main_path(found):
    """The longest part, its longest part, and so on."""
    path = []
    while "parts" in found:
        assert sum(part["time"] for part in found["parts"]) == found.get(
            "time", found.get("duration")
        )
        found = found["parts"][0]
        path.append((found["kind"], found.get("thread", {}).get("name", found.get("name"))))
    return path


def about(lateness):
    return pytest.approx(lateness, rel=0.3)


@sanitized
def test_a_priority_inversion_with_the_default_events(hunt):
    lateness, found = hunt("inversion", options="")
    assert (found["cause"], found["culprit"]["name"]) == ("priority_inversion", "medium")
    assert main_path(found) == [
        ("waiting_for_thread", "low"),
        ("waiting_for_cpu", None),
        ("other_thread", "medium"),
    ]
    assert found["duration"] == about(lateness)
    assert re.search(
        r"control-\d+ \(real-time 80.*low-\d+ \(real-time 10.*medium-\d+ \(real-time 50",
        found["verdict"],
    )


def test_a_busy_thread_of_higher_priority(hunt):
    lateness, found = hunt("hog")
    assert (found["cause"], found["culprit"]["name"]) == ("higher_priority", "hog")
    assert found["duration"] == about(lateness)


def test_long_interrupts(hunt):
    lateness, found = hunt("interrupts")
    assert (found["cause"], found["culprit"]) == ("interrupts", None)
    assert main_path(found)[0] == ("late_timer", None)
    assert found["duration"] == about(lateness)


def test_a_chain_of_three_processes(hunt):
    lateness, found = hunt("chain")
    assert main_path(found) == [
        ("waiting_for_thread", "relay"),
        ("waiting_for_thread", "worker"),
        ("running", None),
    ]
    assert found["culprit"]["name"] == "worker" and found["duration"] == about(lateness)


def test_page_faults(hunt):
    lateness, found = hunt("faults")
    assert (found["cause"], found["culprit"]) == ("page_faults", None)
    (count,) = (detail["count"] for detail in found["details"] if detail["kind"] == "page_faults")
    assert (
        count == pytest.approx((96 << 20) // 4096, rel=0.5) and found["duration"] <= lateness * 1.1
    )


@pytest.mark.parametrize("fault, cause", [("disk", "io"), ("file-faults", "page_faults")])
def test_a_slow_disk(alone, disk, hunt, fault, cause):
    alone.run(SLOW_DISK)
    try:
        lateness, found = hunt(fault, before="echo $$ >/tmp/cgroups/slow/cgroup.procs;")
    finally:
        alone.run(END_SLOW_DISK)
    assert found["cause"] == cause and main_path(found) == [("waiting_for_io", "8:0")]
    assert found["duration"] == about(lateness)
    inode = alone.run("stat -c %i /mnt/data")
    assert (", in read" if fault == "disk" else f"inode {inode} on 8:0") in found["verdict"]


def test_a_healthy_run_blames_nobody(hunt):
    lateness, found = hunt("nothing")
    # The host can hold an emulated CPU up anywhere, but never by more than the program has noticed.
    assert found["duration"] <= lateness + MS
    assert (
        found["cause"] in ("none", "late_timer", "idle_cpu", "interrupts") and not found["culprit"]
    )


def test_a_snapshot_explains_its_trigger(alone, late):
    install(alone, late)
    daemon = Daemon(alone)
    daemon.start(
        session(mode='flight_recorder { slow_wakeup { thread: "control" ms: 400 } }', rest="")
    )
    alone.run("/tmp/late hog")
    daemon.wait_for_files(1)
    daemon.stop()
    (path,) = daemon.files()
    found = json.loads(alone.run(f"traceferry explain --json {path}"))
    assert (found["chosen_by"], found["thread"]["name"]) == ("trigger", "control")
    assert found["culprit"]["name"] == "hog" and found["duration"] >= 400 * MS
    assert "prev_state=S" in alone.run(f"traceferry dump {path} --tid control")


@sanitized
def test_watch_prints_events_and_probes_while_it_runs(alone):
    lines = alone.run(
        """traceferry watch -e signal_generate -e sched_process_exec -p ksys_sync \\
            >/tmp/out 2>/tmp/log &
        until_true grep -q recording /tmp/log
        sh -c 'trap : USR1; kill -USR1 $$'; /bin/sync
        until_true grep -q ksys_sync /tmp/out
        cat /tmp/out; kill -INT $!; wait $!; cat /tmp/log"""
    ).splitlines()
    times = [float(found[1]) for line in lines if (found := re.search(r" (\d+\.\d{9}): ", line))]
    assert times == sorted(times) and len(times) > 3
    assert any("sig=10(SIGUSR1)" in line for line in lines)
    assert re.search(r"showed \d+ events; nothing was lost", lines[-1])


def test_a_slow_terminal_costs_counted_events(alone):
    alone.run(
        """burst='for i in $(seq 5000); do echo n$i; done >trace_marker'
        traceferry watch --json -b 8192 -e ftrace/print -- sh -c "$burst" 2>/tmp/log |
        (read -r first; sleep 4; echo "$first"; cat) >/tmp/out"""
    )
    events = [json.loads(line) for line in alone.run("cat /tmp/out").splitlines()]
    lost = sum(event["count"] for event in events if event["kind"] == "loss")
    assert lost and lost + sum(event["kind"] == "kernel" for event in events) == 5000
    assert f"left out {lost:,} because the output was too slow" in alone.run("cat /tmp/log")


def test_watch_ends_quietly_when_its_reader_does(alone):
    output = alone.run(
        "(traceferry watch; echo status $? >&2) 2>/tmp/log | head -n 1; cat /tmp/log"
    )
    assert output.endswith("status 0") and not errors(output)
