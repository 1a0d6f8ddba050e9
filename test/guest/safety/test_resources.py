"""Memory limits of cgroups and counts of CPUs, judged by the kernel."""
import re

import pytest

from support import ROOT
from support.compiled import SOURCES, build
from support.device import oom_kill, shipped_with, victims
from support.messages import NOTHING_LOST
from support.standing import DEFAULT_FOLDER

pytestmark = pytest.mark.usual_kernel("forky")
MIB = 1 << 20
GROUP = "/sys/fs/cgroup/limited"
# `inside` runs a command in a cgroup whose parent has the limit.
INSIDE = f"""
inside() {{ sh -c 'echo $$ >{GROUP}/inner/cgroup.procs; exec "$@"' - "$@"; }}
"""
# Loads from outside the cgroup: 45 MB of markers, or processes and context switches.
PROCESSES = """
long=$(head -c 4000 /dev/zero | tr '\\0' x)
for i in $(seq 100); do sh -c 'sleep 3; true' $long & done
dd if=/dev/zero bs=1 count=300000 2>/dev/null | dd of=/dev/null bs=1 2>/dev/null; wait
"""
MARKERS = f"count 0 {'x' * 900} 25000 & count 1 {'y' * 900} 25000; wait $!"
bookworm = pytest.mark.kernel("bookworm")


@pytest.fixture
def limited(device):
    """The device, with a cgroup of 24 MiB in which nothing may be killed."""
    device.run(
        f"""mkdir -p {GROUP}/inner; echo 24M >{GROUP}/memory.max
        mkdir -p {DEFAULT_FOLDER}; mount -t ext4 /dev/sda {DEFAULT_FOLDER}
        find {DEFAULT_FOLDER}/ -mindepth 1 -maxdepth 1 -exec rm -r {{}} +"""
    )
    yield device
    events = device.run(
        f"""for pid in $(cat {GROUP}/inner/cgroup.procs); do kill $pid || true; gone $pid; done
        cat {GROUP}/memory.events; until_true rmdir {GROUP}/inner; rmdir {GROUP}"""
    )
    assert re.search(r"^oom_kill (\d+)", events, re.M)[1] == "0"


@pytest.fixture(scope="module")
def facts_program(tmp_path_factory):
    """It is linked with musl, unlike traceferry in these tests."""
    modules = "alloc buffer failure file program string_list system text log".split()
    return build(
        tmp_path_factory.mktemp("musl") / "system_facts",
        *("-static", "-D_GNU_SOURCE", f"-I{ROOT}/src", "-idirafter", "/usr/include"),
        *("-ffunction-sections", "-Wl,--gc-sections"),
        sources=[SOURCES / "system_facts.c", *(ROOT / f"src/base/{name}.c" for name in modules)],
        compiler="musl-gcc",
    )


@pytest.fixture
def facts(device, facts_program):
    """Runs a script that ends with a command's prefix, and returns what the program prints."""
    (device.guest.share / "facts").write_bytes(facts_program.read_bytes())
    device.run("cp /share/facts /tmp; chmod +x /tmp/facts")
    return lambda script: list(map(int, device.run(f"{INSIDE}{script} /tmp/facts").split()))


@pytest.mark.parametrize("events", ["", 'event: "ftrace/print"'], ids=["as shipped", "markers"])
def test_the_shipped_config_survives_in_a_small_cgroup(limited, events):
    """The second kill's snapshot is held back by the rate limit while the buffers turn over."""
    limited.write("/tmp/service.cfg", shipped_with("min_interval_seconds: 3600", events))
    load = MARKERS if events else PROCESSES
    limited.run(f"{INSIDE} inside traceferry service -c /tmp/service.cfg --background >/tmp/a.pid")
    limited.run(load)
    kills = [oom_kill(limited), int(limited.run("sleep 2; oom"))]
    limited.run(load)
    limited.run("pid=$(tail -n 1 /tmp/a.pid); kill $pid; gone $pid")
    traces = [limited.trace(path) for path in limited.list(DEFAULT_FOLDER)]
    assert [victims(trace)[-1] for trace in traces] == kills


def record_during(limited, load):
    """Returns what `record` says, and its trace."""
    output = limited.run(
        f"""{INSIDE}
        inside traceferry record -o {DEFAULT_FOLDER}/out -e ftrace/print -e sched_switch -- \\
            sh -c 'echo $PPID >/tmp/recorder; mkfifo /tmp/done; cat /tmp/done' &
        recorder=$!; until_true [ -e /tmp/done ]
        {load}; : >/tmp/done; wait $recorder"""
    )
    return output, limited.trace(f"{DEFAULT_FOLDER}/out")


def test_record_survives_in_a_small_cgroup_while_it_cannot_write(limited):
    signal = "kill -%s $(cat /tmp/recorder)"
    _, trace = record_during(limited, f"{signal % 'STOP'}; {MARKERS}; mark last; {signal % 'CONT'}")
    assert trace.markers[-1] == "last"


def test_record_in_a_small_cgroup_keeps_a_burst(limited):
    output, trace = record_during(limited, f"sleep 2; {MARKERS.replace('25000', '1700')}")
    assert NOTHING_LOST in output and len(trace.markers) == 2 * 1700


@bookworm
def test_buffers_that_the_cgroup_cannot_hold_are_refused(limited):
    limited.write("/tmp/big.cfg", shipped_with(session="buffer_kb: 32768"))
    output = limited.run(f"{INSIDE} fails inside traceferry check -c /tmp/big.cfg")
    assert f"the limit is {24 * 1024 // 2};" in output and output.endswith("status 2")


def test_the_kernels_ring_buffers_are_charged_to_no_cgroup(limited):
    used = limited.run(
        f"""{INSIDE}
        mkdir instances/big; inside sh -c 'echo 32768 >instances/big/buffer_size_kb'
        cat {GROUP}/memory.current; rmdir instances/big"""
    )
    assert int(used) < MIB


@bookworm
def test_the_memory_is_the_lowest_limit_of_the_cgroup_and_its_ancestors(limited, facts):
    total_kb = int(limited.run("awk '/MemTotal/ { print $2 }' /proc/meminfo"))
    assert facts("")[0] == total_kb * 1024
    assert facts("inside")[0] == 24 * MIB
    limited.run(f"echo +memory >{GROUP}/cgroup.subtree_control")
    assert facts(f"echo 30M >{GROUP}/inner/memory.max; inside")[0] == 24 * MIB
    assert facts(f"echo 20M >{GROUP}/inner/memory.high; inside")[0] == 20 * MIB
    # A container may see only its own part of the hierarchy, and anywhere.
    view = f'mount --bind {GROUP} "/tmp/a b"; umount /sys/fs/cgroup; exec "$0"'
    assert facts(f"mkdir '/tmp/a b'; inside unshare -m sh -ec '{view}'")[0] == 20 * MIB


@bookworm
def test_the_limits_of_cgroups_of_version_1(alone, facts_program):
    """The mount stays, so that the next test gets a guest whose controllers are free."""
    (alone.guest.share / "facts").write_bytes(facts_program.read_bytes())
    output = alone.run(
        """cp /share/facts /tmp; chmod +x /tmp/facts
        mkdir /cgroup; mount -t cgroup -o cpu,memory none /cgroup; mkdir -p /cgroup/outer/inner
        echo 24M >/cgroup/outer/memory.limit_in_bytes
        sh -c 'echo $$ >/cgroup/outer/inner/cgroup.procs; exec /tmp/facts'"""
    )
    assert int(output.split()[0]) == 24 * MIB


@bookworm
def test_a_pinned_process_counts_every_cpu_on_musl(facts):
    """The guest has two CPUs, and room for a third."""
    assert facts("taskset 1")[1:] == [3, 2, 1]
    assert facts("taskset 1 unshare -m sh -ec 'mount -t tmpfs none /sys; exec $0'")[1:] == [2, 2, 1]
