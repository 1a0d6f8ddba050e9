"""The data sources other than ftrace, compared with upstream's in the same guest."""
import re

import pytest

from support import wire
from support.marks import sanitized
from support.peers import ftrace, source
from support.trace import timeline

pytestmark = pytest.mark.usual_kernel("bookworm")
PERIODS = [
    "meminfo",
    "vmstat",
    "stat",
    "devfreq",
    "cpufreq",
    "buddyinfo",
    "diskstat",
    "psi",
    "thermal",
    "cpuidle",
    "gpufreq",
    "slab",
]
# QEMU has none of this hardware, so files stand in for it.
HARDWARE = """
mount -t tmpfs none /sys/class; mount -t tmpfs none /sys/devices/system/cpu/cpu0
mount -t tmpfs none /sys/devices/system/cpu/cpu1
mkdir -p /tmp/zone /tmp/bus /sys/class/thermal /sys/class/devfreq /sys/class/drm/card0/device
echo 41500 >/tmp/zone/temp; echo soc >/tmp/zone/type; echo 933000000 >/tmp/bus/cur_freq
ln -s /tmp/zone /sys/class/thermal/thermal_zone0; ln -s /tmp/bus /sys/class/devfreq/bus
printf '0: 300Mhz\\n1: 1200Mhz *\\n' >/sys/class/drm/card0/device/pp_dpm_sclk
for cpu in 0 1; do
    cd /sys/devices/system/cpu/cpu$cpu; mkdir -p cpufreq cpuidle/state0
    echo "900 30$cpu " >cpufreq/scaling_available_frequencies; echo 1024 >cpu_capacity
    echo "1100 " >cpufreq/scaling_boost_frequencies; echo 30$cpu >cpufreq/scaling_cur_freq
    echo WFI >cpuidle/state0/name; echo 12$cpu >cpuidle/state0/time
done
"""


@pytest.fixture
def hardware(machine):
    machine.run(HARDWARE)
    yield
    machine.run("umount /sys/class /sys/devices/system/cpu/cpu[01]")


@pytest.fixture
def sleeper(machine):
    """The pid of a process whose counters do not change."""
    pid = int(
        machine.run(
            "sleep 1000 5</init >/dev/null 2>&1 & echo -7 >/proc/$!/oom_score_adj; "
            "echo $!; sleep 0.3"
        )
    )
    yield pid
    machine.run(f"kill {pid}; gone {pid}")


def ours_and_theirs(machine, config, script="sleep 0.6"):
    ours = machine.record(config, script)
    machine.stop_producer()
    machine.start_producer("traced_probes")
    theirs = machine.record(config, script, ours=False)
    machine.stop_producer()
    # Upstream's producer leaves these two settings changed.
    machine.run("echo 1408 >buffer_size_kb; echo local >trace_clock")
    return ours, theirs


def shape(value):
    """Returns a message's structure, with 0 in place of each number that changes over time."""
    if isinstance(value, dict):
        return {
            key: item if key in ("key", "resource", "cpu_id") else shape(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return sorted(
            map(shape, value),
            key=lambda item: str(sorted(item.items())) if isinstance(item, dict) else "",
        )
    return value if isinstance(value, str) else 0


def entries(trace, packet, kind, key, wanted):
    return [
        entry
        for message in trace.all(packet)
        for entry in message.get(kind, [])
        if entry[key] == wanted
    ]


def test_sys_stats(machine, hardware):
    config = " ".join(f"{name}_period_ms: 200" for name in PERIODS)
    traces = ours_and_theirs(machine, source("linux.sys_stats", f"sys_stats_config {{ {config} }}"))
    ours, theirs = (trace.all("sys_stats")[0] for trace in traces)
    assert len(theirs) >= 17 and ours.keys() == theirs.keys()
    for field in ours.keys() - {"cpuidle_state"}:
        assert shape(ours[field]) == shape(theirs[field]), field
    for field in ("devfreq", "cpufreq_khz", "thermal_zone", "gpufreq_mhz", "disk_stat"):
        assert ours[field] == theirs[field]
    assert ours["cpuidle_state"] == sorted(theirs["cpuidle_state"], key=lambda cpu: cpu["cpu_id"])
    assert ours["meminfo"][0] == theirs["meminfo"][0]  # MemTotal
    # Upstream ran second, and these only rise.
    assert 0 < ours["num_forks"] < theirs["num_forks"] < ours["num_forks"] + 500
    assert 0 < theirs["cpu_stat"][0]["idle_ns"] - ours["cpu_stat"][0]["idle_ns"] < 120 * 10**9


def test_a_temperature_below_zero_has_a_counter_of_its_own(machine, hardware):
    machine.run("echo -12500 >/tmp/zone/temp")
    trace = machine.record(
        source("linux.sys_stats", "sys_stats_config { thermal_period_ms: 100 }"), "sleep 0.2"
    )
    assert set(timeline(trace)[1]["thermal_zone0 soc (C)"]) == {-12.5}
    assert [stats for stats in trace.all("sys_stats") if "thermal_zone" in stats] == []


@sanitized
def test_sys_stats_with_chosen_counters_and_unrelated_periods(machine):
    config = (
        "meminfo_period_ms: 70 meminfo_counters: MEMINFO_CACHED stat_period_ms: 300 "
        "stat_counters: STAT_FORK_COUNT vmstat_period_ms: 300 vmstat_counters: VMSTAT_PGFAULT"
    )
    samples = machine.record(
        source("linux.sys_stats", f"sys_stats_config {{ {config} }}"), "sleep 1"
    ).all("sys_stats")
    assert samples[0].keys() == {"meminfo", "vmstat", "num_forks", "collection_end_timestamp"}
    assert [entry["key"] for entry in samples[0]["meminfo"]] == [5] and len(
        samples[0]["vmstat"]
    ) == 1
    assert (
        2 <= sum("num_forks" in sample for sample in samples) < sum("meminfo" in s for s in samples)
    )


def test_system_info(machine, hardware):
    ours, theirs = ours_and_theirs(machine, source("linux.system_info"), "")
    (mine,), (reference,) = ours.all("cpu_info"), theirs.all("cpu_info")
    for cpu, other in zip(mine["cpus"], reference["cpus"], strict=True):
        assert cpu.pop("processor").startswith("QEMU") and other.pop("processor") == "unknown"
        assert cpu == other and len(cpu["frequencies"]) == 3


def test_interrupts_are_named_as_the_kernel_names_them(machine):
    # This client's text format lacks the field, so the config goes in binary.
    wanted = wire.encode(
        {"name": "linux.system_info", "system_info_config": {"irq_names": 1}}, "DataSourceConfig"
    )
    buffers, duration = b"\x0a\x03\x08\x80\x08", b"\x18\x64"
    sources = bytes([0x12, len(wanted) + 2, 0x0A, len(wanted)]) + wanted
    (machine.guest.share / "irq.bin").write_bytes(buffers + sources + duration)
    machine.run("perfetto -c /share/irq.bin -o /tmp/irq.pftrace")
    (info,) = machine.trace("/tmp/irq.pftrace").all("interrupt_info")
    listing = machine.run("cd /sys/kernel/irq; grep . */actions")
    assert {entry["irq_id"]: entry["name"].replace(" ", "") for entry in info["irq_mapping"]} == {
        int(irq): name.replace(" ", "") for irq, name in re.findall(r"(\d+)/actions:(.*)", listing)
    }


@pytest.mark.parametrize("config", ["", "record_thread_names: true record_process_age: true"])
def test_process_tree_at_the_start(machine, sleeper, config):
    traces = ours_and_theirs(
        machine,
        source(
            "linux.process_stats",
            f"process_stats_config {{ scan_all_processes_on_start: true {config} }}",
        ),
        "",
    )
    for pid in (1, 2, sleeper, machine.service.pid):
        ours, theirs = (entries(trace, "process_tree", "processes", "pid", pid) for trace in traces)
        assert ours and ours == theirs
        ours, theirs = (
            {
                entry["tid"]: entry
                for entry in entries(trace, "process_tree", "threads", "tgid", pid)
            }
            for trace in traces
        )
        # Upstream describes a main thread only from v58 on.
        assert ours == {pid: ours[pid]} | theirs and ("name" in ours[pid]) == bool(config)


def test_process_counters(machine, sleeper):
    config = (
        "proc_stats_poll_ms: 100 proc_stats_cache_ttl_ms: 60000 scan_smaps_rollup: true "
        "record_process_runtime: true resolve_process_fds: true"
    )
    traces = ours_and_theirs(
        machine, source("linux.process_stats", f"process_stats_config {{ {config} }}"), "sleep 1.5"
    )
    ours, theirs = (
        entries(trace, "process_stats", "processes", "pid", sleeper) for trace in traces
    )
    assert ours[0].keys() == theirs[0].keys() and ours[0]["oom_score_adj"] == -7
    assert {"fd": 5, "path": "/init"} in ours[0]["fds"]
    # The proportional set size changes with the other processes that share the pages.
    for key in ours[0]:
        assert "pss" in key or ours[0][key] == theirs[0][key], key
    assert not any("vm_rss_kb" in later for later in ours[1:])  # it has not changed
    assert entries(traces[0], "process_tree", "processes", "pid", sleeper)


def test_processes_are_looked_up_as_events_mention_them(machine):
    config = ftrace("sched_switch", "task_rename") + source("linux.process_stats")
    for trace in ours_and_theirs(machine, config, "sh -c 'sleep 0.5; exec sleep 0.71'"):
        lines = [
            process["cmdline"]
            for tree in trace.all("process_tree")
            for process in tree.get("processes", [])
        ]
        assert ["sleep", "0.71"] in lines and any(line[:2] == ["sh", "-c"] for line in lines)


def test_lookup_can_be_switched_off(machine):
    trace = machine.record(
        ftrace("sched_switch")
        + source("linux.process_stats", "process_stats_config { quirks: DISABLE_ON_DEMAND }"),
        "sleep 0.3",
    )
    assert trace.events and not trace.all("process_tree")


@sanitized
def test_descriptors_are_resolved_as_they_are_opened(machine):
    trace = machine.record(
        ftrace(config='syscall_events: "sys_dup2"')
        + source("linux.process_stats", "process_stats_config { resolve_process_fds: true }"),
        "exec 7</modules/order; sleep 0.7; true",
    )
    assert any(
        {"fd": 7, "path": "/modules/order"} in process["fds"]
        for stats in trace.all("process_stats")
        for process in stats["processes"]
    )


@pytest.fixture
def disk(machine):
    yield int(
        machine.run(
            "mount /dev/sda /mnt; mkdir -p /mnt/a/b; : >'/mnt/a/b/my file'; "
            "stat -c %i '/mnt/a/b/my file'"
        )
    )
    machine.run("umount /mnt")


def inode_config(config):
    return ftrace("ext4/ext4_da_write_begin") + source(
        "linux.inode_file_map", f"inode_file_config {{ {config} }}"
    )


@sanitized
def test_inode_file_map(machine, disk):
    ours, theirs = ours_and_theirs(
        machine,
        inode_config("scan_delay_ms: 100 scan_interval_ms: 100"),
        "echo x >'/mnt/a/b/my file'; sleep 1.5",
    )
    # Upstream knows an inode only by this type, which Linux 7 no longer uses here.
    if "ino_t ino" in machine.run("cat events/ext4/ext4_da_write_begin/format"):
        assert ours.all("inode_file_map") == theirs.all("inode_file_map")
    assert ours.all("inode_file_map")[0]["entries"] == [
        {"inode_number": disk, "paths": ["/mnt/a/b/my file"], "type": 1}
    ]


@pytest.mark.parametrize(
    "config, found",
    [
        ("", True),
        ("do_not_scan: true", False),
        ('scan_mount_points: "/other"', False),
        ('mount_point_mapping { mountpoint: "/mnt" scan_roots: "/mnt/a/b" }', True),
        ('mount_point_mapping { mountpoint: "/mnt" scan_roots: "/mnt/lost+found" }', False),
    ],
)
def test_a_short_trace_still_gets_its_paths_where_the_config_allows(machine, disk, config, found):
    trace = machine.record(inode_config(config), "echo x >'/mnt/a/b/my file'")
    assert trace.events and bool(trace.all("inode_file_map")) == found
