"""A persistent instance across a panic. Each test boots a guest of its own, more than once."""
import contextlib
import json
import re

import pytest

from support import guest as qemu
from support.compiled import SOURCES, build
from support.guest_pool import SET_UP
from support.machine import Machine
from support.marks import long
from support.product import OPTIMISED, check_importable
from support.standing import Daemon
from support.trace_processor import PROGRAM, Imported, notices_about
from support.triggers import causes

# What `traceferry check` recommends for two CPUs.
ARGUMENTS = "reserve_mem=8M:0x2000000:trace trace_instance=boot^traceoff@trace"
CONFIG = """session { name: "s" instance: "boot" flight_recorder {}
    event: "ftrace/print" event: "sched/sched_switch" event: "timer/hrtimer_start" }"""
FROZEN = """buffers { size_kb: 16384 } data_sources { config {
    name: "linux.frozen_ftrace" frozen_ftrace_config { instance_name: "boot" } } }"""

UPTIME = "cut -d' ' -f1 /proc/uptime"
IDENTIFY = """cat /proc/sys/kernel/random/boot_id; grep -w -m1 _text /proc/kallsyms
    dmesg | grep -o 'mapped boot instance.*'"""


@pytest.fixture
def boot(fetch, tmp_path):
    def start(*arguments):
        root = tmp_path / "root"
        qemu.add_program(root, OPTIMISED)
        qemu.add_program(root, build(tmp_path / "load", sources=[SOURCES / "load.c"]))
        booting = qemu.boot(fetch("kernel", "forky"), tmp_path, "max", arguments, reboots=True)
        return prepared(Machine(stack.enter_context(booting)))

    with contextlib.ExitStack() as stack:
        yield start


def prepared(machine):
    machine.run(f"{SET_UP} mount -t ext4 /dev/sda /mnt")
    return machine


def start_service(machine, config=CONFIG):
    return Daemon(machine, "/mnt/traces").start(config)


def panic(machine, marker_file="trace_marker"):
    """Under load, and right after a marker."""
    machine.guest.reset_by(
        f"""(while :; do load call 1000 10; done) & sleep 1
        echo last words >{marker_file}; echo c >/proc/sysrq-trigger"""
    )
    return prepared(machine)


@pytest.mark.parametrize("placement", ["", pytest.param("nokaslr", marks=long)])
def test_the_trace_of_a_panic_is_saved_at_the_next_start(boot, tmp_path, placement):
    machine = boot(ARGUMENTS, placement)
    assert 'instance: "boot"' in machine.run("traceferry check")
    assert start_service(machine).session()["in_kernel"]
    # KASLR can put the kernel where the reserved memory was, and the kernel then moves that.
    for _ in range(6):
        old_id, old_text, old_memory = machine.run(IDENTIFY).splitlines()
        machine.run("taskset 1 load mark 3000")
        daemon = start_service(panic(machine))
        _, text, memory = machine.run(IDENTIFY).splitlines()
        if memory == old_memory:
            break
        assert "have not survived" in daemon.log
    print(machine.run("dmesg | grep 'Ring buffer'"))
    assert text == old_text or not placement

    (path,) = daemon.files()
    trace = machine.trace(path)
    check_importable(trace)
    assert trace.markers == [f"m {number}" for number in range(3000)] + ["last words"]
    assert [cause["kind"] for cause in causes(trace)] == ["reset"]
    timers = {e.symbols.get(e.fields["function"]) for e in trace.named("hrtimer_start")}
    assert "hrtimer_wakeup" in timers and None not in timers
    assert json.loads(daemon.command("info", "--json", path).stdout)["boot_id"] == old_id
    assert daemon.session()["snapshots"] == 1
    if PROGRAM:
        (tmp_path / "trace").write_bytes(machine.read(path))
        imported = Imported(tmp_path / "trace")
        assert imported.markers() == trace.markers
        assert imported.problems() == notices_about(trace.markers)

    before, after = map(float, machine.run(f"{UPTIME}; mark anew; {UPTIME}").split())
    (event,) = machine.trace(daemon.snapshot()).named("print")
    assert before - 0.02 < event.time / 1e9 < after + 0.02
    daemon.stop()
    assert not re.search("boot|unread", machine.run("ls -A /mnt/traces"))


@long
def test_a_second_panic_before_the_trace_is_written_loses_nothing(boot):
    machine = boot(ARGUMENTS, "nokaslr")
    start_service(machine)
    machine.run("load mark 3000")
    panic(machine).run("cat /dev/zero >/mnt/filler 2>/dev/null || true")
    daemon = start_service(machine)
    assert daemon.session()["state"] == "failed" and not daemon.files()
    assert machine.run("grep -c 'last words' instances/boot/trace || true") == "0"
    panic(machine).run("rm /mnt/filler")
    (trace,) = start_service(machine).traces()
    assert trace.markers == [f"m {number}" for number in range(3000)] + ["last words"]


@long
def test_an_orderly_reboot_leaves_no_trace_and_a_wrapped_ring_has_its_end(boot):
    machine = boot(ARGUMENTS.replace("8M", "1M"), "nokaslr")
    daemon = start_service(machine)
    machine.run("load mark 100")
    daemon.stop()
    machine.guest.reset_by("umount /mnt; reboot -f")
    daemon = start_service(prepared(machine))
    assert daemon.folder_contents() == [] and "unread" not in machine.run("ls -A /mnt/traces")

    machine.run("count 0 m 30000")
    machine.guest.reset_by("echo c >/proc/sysrq-trigger")
    (trace,) = start_service(prepared(machine)).traces()
    kept = [int(text[1:]) for text in trace.markers]
    assert 1000 < len(kept) < 30000 and kept == list(range(kept[0], 30000))


@long
def test_frozen_ftrace_reads_what_another_program_has_left(boot):
    machine = boot(ARGUMENTS, "nokaslr")
    machine.write("/tmp/config", FROZEN)
    refused = machine.execute("traceferry", "record", "-t1", "-c/tmp/config", "-o/tmp/out")
    assert refused.returncode == 1 and "no events of an earlier boot" in refused.stderr
    machine.run("cd instances/boot; echo 1 >events/sched/enable; echo 1 >tracing_on")
    panic(machine, "instances/boot/trace_marker").write("/tmp/config", FROZEN)
    text = machine.run("cat instances/boot/trace")
    trace = machine.record_once("-t 100ms -c /tmp/config")
    assert trace.markers == ["last words"]
    assert len(trace.named("sched_switch")) == text.count(" sched_switch: ") > 10


@long
def test_check_names_the_arguments_for_the_kernel(boot):
    assert ARGUMENTS in boot().run("traceferry check")


@long
def test_a_snapshot_after_a_suspend_has_no_event_with_a_wrong_time(boot):
    machine = boot(ARGUMENTS)
    daemon = start_service(machine)
    # The driver of the shared folder does not survive a suspend.
    machine.run(
        """options=$(awk '$2 == "/share" { print $4 }' /proc/mounts); umount /share
        rmmod 9pnet_virtio
        mark before; echo +5 >/sys/class/rtc/rtc0/wakealarm; echo mem >/sys/power/state
        insmod /modules/9pnet_virtio.ko; mount -t 9p -o $options share /share"""
    )
    before, after = map(float, machine.run(f"{UPTIME}; mark after; {UPTIME}").split())
    trace = machine.trace(daemon.snapshot())
    *earlier, last = trace.named("print")
    assert before - 0.02 < last.time / 1e9 < after + 0.02
    assert all(event.time / 1e9 < before - 1.5 for event in earlier)
