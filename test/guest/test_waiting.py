"""One slow thing holds up nothing else."""
import pytest

from support import guest as qemu
from support.guest_system import GuestSystem
from support.compiled import SOURCES, build
from support.machine import Background
from support.marks import sanitized, threads
from support.messages import NOTHING_LOST
from support.peers import ftrace, wait_until, with_buffer
from support.product import OPTIMISED
from support.standing import Daemon, flight, session

pytestmark = pytest.mark.usual_kernel("bookworm")
CALL_EVENT = 'event: "syscalls/sys_enter_getpgid"'
# Its buffer holds a third of a second of the load below, so any pause in reading is a loss.
SENSITIVE = session(rest=CALL_EVENT + " kernel_buffer_kb: 128")
STEADY_LOAD = "(while [ ! -e /tmp/enough ]; do load call 1000 10000; echo; done >/tmp/turns) &"
END_LOAD = "touch /tmp/enough; wait; wc -l </tmp/turns"
bookworm, forky = pytest.mark.kernel("bookworm"), pytest.mark.kernel("forky")


@sanitized
@threads
def test_a_frozen_disk_holds_up_neither_a_trigger_nor_status(alone, disk, files):
    ring = 'session { name: "ring" event: "ftrace/print" buffer_kb: 256 flight_recorder { %s } }'
    daemon = Daemon(alone, "/mnt/traces").start(session("all") + ring % 'trigger: "now"')
    alone.run("fsfreeze --freeze /mnt; load mark 3000; mark moment; traceferry trigger now")
    alone.run("traceferry snapshot ring -o /dev/null")  # which is cloned after the trigger's
    alone.run(f"count 0 {'x' * 200} 4000")  # three times what the ring holds
    wait_until(
        "status told of the disk",
        lambda: "has not answered" in (daemon.sessions()["all"]["error"] or ""),
    )
    assert daemon.sessions()["ring"]["snapshots"] == 0
    alone.run("fsfreeze --unfreeze /mnt")
    daemon.wait_for_files(1, "ring")
    daemon.stop()
    assert "moment" in daemon.markers("ring")
    files(*daemon.files("all")).check_balance(7001)


def test_a_frozen_output_of_the_service_holds_up_no_other_session(alone, disk, daemon, files):
    daemon.start(SENSITIVE)
    into_file = "write_into_file: true file_write_period_ms: 100"
    alone.write("/tmp/config", with_buffer(ftrace("sched_switch"), 8192) + into_file)
    turns = alone.run(
        f"""client=$(perfetto --txt -c /tmp/config -o /mnt/out --background-wait 2>/dev/null)
        fsfreeze --freeze /mnt; {STEADY_LOAD}
        sleep 2; timeout 20 traceferry status >/dev/null; fsfreeze --unfreeze /mnt
        kill $client; gone $client; {END_LOAD}"""
    )
    daemon.stop()
    assert files("/mnt/out").verdict == "whole"
    assert files(*daemon.files()).events == 1000 * int(turns)


def test_placing_many_probes_costs_another_session_nothing(alone, daemon, files):
    daemon.start(SENSITIVE, "--allow-probes")
    turns = alone.run(
        f"""{STEADY_LOAD}
        traceferry record --system -p 'vfs_get*' -p 'vfs_l*' -t 100ms -o /tmp/out 2>/tmp/log
        {END_LOAD}"""
    )
    daemon.stop()
    found = files(*daemon.files())
    assert (found.events, found.verdict) == (1000 * int(turns), "whole")


@bookworm
def test_a_slow_atrace_costs_another_session_nothing(alone, daemon, files):
    alone.run("mkdir -p /system/bin")
    alone.write("/system/bin/atrace", '#!/bin/sh\n[ "$1" = --list_categories ] || sleep 3\n')
    alone.write("/tmp/config", ftrace(config='atrace_categories: "gfx"'))
    alone.run("chmod +x /system/bin/atrace")
    daemon.start(SENSITIVE)
    turns = alone.run(
        f"""{STEADY_LOAD}
        traceferry record --system -c /tmp/config -o /tmp/out -- load mark 1 2>/tmp/log
        {END_LOAD}"""
    )
    daemon.stop()
    alone.run("rm -r /system")
    found = files(*daemon.files())
    assert (found.events, found.verdict) == (1000 * int(turns), "whole")


@bookworm
def test_the_probes_of_earlier_configs_do_not_pile_up(alone, daemon):
    def config(number):
        probe = ftrace(options=f"probe {{ definition: 'vfs_read value{number}=$arg1' }}")
        return session("other", rest=CALL_EVENT) + flight(rest=f"trace_config {{ {probe} }}")

    daemon.start(config(0), "--allow-probes")
    for number in range(1, 4):
        daemon.reload(config(number))
    (left,) = alone.run("cat kprobe_events").splitlines()
    assert "value3" in left


def test_a_cpu_that_was_never_online_leaves_the_others_their_watermark(fetch, tmp_path):
    """Without the watermark, the buffer is read only every 100 ms, and overflows."""
    qemu.add_program(tmp_path / "root", OPTIMISED)
    qemu.add_program(tmp_path / "root", build(tmp_path / "load", sources=[SOURCES / "load.c"]))
    config = "drain_period_ms: 60000 drain_buffer_percent: 25 buffer_size_kb: 96"
    with qemu.boot(fetch("kernel", "bookworm"), tmp_path, arguments=["maxcpus=1"]) as guest:
        system = GuestSystem(guest)
        system.write("/tmp/config", ftrace("sys_enter_getpgid", config=config))
        recorder = Background(system, "out", "-c /tmp/config")
        system.run("load call 100000 500")
        log = recorder.stop()
    assert "100,000 kernel events" in log and NOTHING_LOST in log
