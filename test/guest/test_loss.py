"""The account of loss on real kernels and disks. The judge is what `load` has made."""
import shutil
import subprocess

import pytest

from support.loss import gap_causes, loss_of, lost_events
from support.machine import Background
from support.marks import sanitized
from support.messages import NOTHING_LOST
from support.peers import ftrace, source, wait_until
from support.standing import POLICIES, Daemon, HostDaemon, flight, session
from support.trace import Trace

CALLS = "-e sys_enter_getpgid"
CALL_EVENT = 'event: "syscalls/sys_enter_getpgid"'
pytestmark = pytest.mark.usual_kernel("bookworm")
forky = pytest.mark.kernel("forky")


@pytest.mark.parametrize(
    "options", ["", "-z -e ftrace/print", "--only-command", "--libraries", "-p 'vfs_read%return'"]
)
def test_an_undisturbed_recording_is_whole(alone, files, options):
    alone.record_once(f"{options} -- sh -c 'load mark 300; cat /proc/version'")
    assert NOTHING_LOST in alone.output and files("/tmp/out").verdict == "whole"


def test_so_it_is_under_upstreams_service(machine, files):
    machine.record_once(f"--system {CALLS} -e ftrace/print -- sh -c 'load mark 300; load call 700'")
    assert NOTHING_LOST in machine.output
    files("/tmp/out").check_balance(1000)

    config = ftrace("sched_switch", "ftrace/print") + source("linux.process_stats")
    by_upstreams_client = machine.start(config)
    machine.run("load mark 300")
    by_upstreams_client.stop()
    assert files(by_upstreams_client.path).verdict == "whole"


@sanitized
@pytest.mark.parametrize("policy", POLICIES)
def test_undisturbed_standing_sessions_are_whole(alone, files, policy):
    daemon = Daemon(alone, policy=policy)
    rotating = session("all", "continuous { file_kb: 64 flush_period_ms: 200 }", CALL_EVENT)
    daemon.start(rotating + flight(rest=""))
    alone.run("load call 15000")
    assert {entry["loss"]["verdict"] for entry in daemon.sessions().values()} == {"whole"}
    alone.run("traceferry snapshot -o /tmp/copy")
    assert files(daemon.snapshot()).verdict == files("/tmp/copy").verdict == "whole"
    daemon.stop()
    found = files(*daemon.files("all"))
    found.check_balance(15000)
    verdicts = [loss_of(path)["verdict"] for path in found.paths]
    assert len(verdicts) > 3 and set(verdicts) == {"whole"}


@pytest.mark.parametrize("who", ["tf-producer", "tf-service", "traceferry"])
def test_a_stopped_process_costs_an_exact_number_of_events(alone, files, who):
    alone.write("/tmp/config", "buffers { size_kb: 256 } write_into_file: true")
    recorder = Background(alone, "out", f"-c /tmp/config {CALLS} -b 64")
    pid = f"$(grep -lx {who} /proc/[0-9]*/comm | cut -d/ -f3)"
    alone.run(f"kill -STOP {pid}; load call 150000 500; kill -CONT {pid}")
    log, found = recorder.stop(), files(recorder.path)
    found.check_balance(150000)
    assert found.events < 150000 and f"lost {150000 - found.events:,} events" in log


def test_rotated_files_add_up_under_overload(alone, daemon, files):
    mode = "continuous { file_kb: 64 flush_period_ms: 200 }"
    daemon.start(session(mode=mode, rest=CALL_EVENT + " kernel_buffer_kb: 16"))
    alone.run("for i in 1 2 3 4 5 6 7 8; do load call 20000 0; usleep 200000; done")
    in_status = daemon.session()["loss"]["events"]
    daemon.stop()
    found = files(*daemon.files())
    found.check_balance(160000)
    each = [loss_of(path)["events"] for path in found.paths]
    assert 0 < sum(each) == in_status == found.loss["events"]


def test_the_next_file_tells_what_a_full_disk_has_cost(alone, files):
    alone.run("mount -t tmpfs -o size=4m tmpfs /mnt")
    daemon = Daemon(alone, "/mnt/traces").start(session(rest=CALL_EVENT))
    alone.run("load call 2000; sleep 1; cat /dev/zero >/mnt/other || true; load call 5000")
    daemon.wait_for_log("No space left")
    alone.run("rm /mnt/other")
    daemon.wait_for_log("traces again")
    alone.run("load call 3000")
    daemon.stop()
    found = files(*daemon.files())
    alone.run("umount /mnt")
    found.check_balance(10000)
    assert set(lost_events(found.loss)) == {"disk"} and found.events >= 5000


@forky
def test_a_power_cut_takes_no_more_than_the_stated_time(alone, disk, host, kernel, tmp_path):
    """The disk's image, copied while the guest runs, is what a power cut would leave."""
    mode = "continuous { flush_period_ms: 500 sync_period_ms: 1000 }"
    daemon = Daemon(alone, "/mnt/traces").start(session(mode=mode))
    alone.run("load mark 2000; sleep 3.5")
    shutil.copy(alone.guest.share.parent / "disk", tmp_path / "disk")
    daemon.stop()

    subprocess.run(["/sbin/e2fsck", "-fy", tmp_path / "disk"], capture_output=True)
    host.run(f"/sbin/debugfs -R 'rdump traces .' {tmp_path / 'disk'}")
    after_boot = HostDaemon(host, kernel).start(session())
    wait_until("the file was repaired", after_boot.files)
    (repaired,) = after_boot.files()
    assert len(Trace.read(repaired).markers) == 2000
    assert gap_causes(loss_of(repaired)) == {"cut"}


def test_an_overflow_of_the_perf_ring_has_its_own_cause(alone, files):
    recorder = Background(alone, "out", f"--libraries {CALLS} -b 16384")
    producer = "$(grep -lx tf-producer /proc/[0-9]*/comm | cut -d/ -f3)"
    alone.run(
        f"kill -STOP {producer}; load map 20000 0; kill -CONT {producer}; sleep 1; load map 1"
    )
    log, found = recorder.stop(), files(recorder.path)
    assert set(found.loss["causes"]) == {"perf_ring"} and "perf ring" in log
