"""What makes a recording cheap when little happens must cost it no name and no burst."""
import pytest

from support.machine import Background
from support.marks import long, sanitized
from support.messages import NOTHING_LOST
from support.other_tracers import dump
from support.trace import Trace

CACHE = "/tmp/journals/kallsyms"
TIMERS = (
    "TRACEFERRY_JOURNAL_DIR=/tmp/journals traceferry record -o /tmp/out -e timer/timer_start --"
)
USE_EXT4 = "sh -c 'mount -t ext4 /dev/sda /mnt; touch /mnt/file; rm /mnt/file; umount /mnt'"


@pytest.mark.usual_kernel("forky")
def test_the_cache_of_symbols_serves_only_while_it_is_true(alone, tmp_path):
    def functions():
        (tmp_path / "out").write_bytes(alone.read("/tmp/out"))
        return {event["fields"].get("function_symbol") for event in dump(tmp_path / "out")}

    def cache_after(script):
        alone.run(script)
        return alone.run(f"stat -c '%i %a' {CACHE}")

    first = cache_after(f"rmmod ext4 jbd2; {TIMERS} true")
    assert first.endswith(" 600") and cache_after(f"{TIMERS} true") == first
    loading = "insmod /modules/jbd2.ko; insmod /modules/ext4.ko"
    second = cache_after(f"{loading}; {TIMERS} true")
    assert second != first and cache_after(f"{TIMERS} {USE_EXT4}") == second
    assert "commit_timeout" in functions()

    assert cache_after(f"truncate -s 100000 {CACHE}; {TIMERS} {USE_EXT4}") != second
    assert "commit_timeout" in functions()

    restrict = "/proc/sys/kernel/kptr_restrict"
    alone.run(
        f"""rm {CACHE}; level=$(cat {restrict}); echo 2 >{restrict}
        {TIMERS} {USE_EXT4}; echo $level >{restrict}; [ ! -e {CACHE} ]"""
    )
    assert "commit_timeout" in functions()


@long
@sanitized
@pytest.mark.kernel("forky")
def test_processes_and_bursts_after_a_quiet_time(alone):
    """Each process lives for less than the slow timer's period. The shell waits without a child."""
    recording = Background(alone, "out", "-b 1024 -e sched_switch -e ftrace/print")
    alone.run(
        """mkfifo /tmp/never; pause() { read -t 2 <>/tmp/never || true; }
        for i in 1 2 3 4 5 6 7 8; do pause; /bin/usleep 40000$i; done
        pause; i=0
        while [ $i -lt 60000 ]; do echo n$i; i=$((i + 1)); done >trace_marker"""
    )
    output = recording.stop()
    trace = Trace(alone.read("/tmp/out"))
    described = [p for tree in trace.all("process_tree") for p in tree.get("processes", [])]
    lines = [process.get("cmdline") for process in described]
    assert [i for i in range(1, 9) if ["/bin/usleep", f"40000{i}"] not in lines] == []
    assert trace.markers == [f"n{i}" for i in range(60000)] and NOTHING_LOST in output
