"""The effect of each field of FtraceConfig. debug_ftrace_abi needs a broken page, which no kernel
gives on request, so it is in test_producer.py."""
import re

import pytest

from support.marks import sanitized
from support.peers import ftrace

pytestmark = pytest.mark.usual_kernel("bookworm")
PRINT = "ftrace/print"
EXEC = "sched/sched_process_exec"
TOUCH_MEMORY = "dd if=/dev/zero of=/dev/null bs=8M count=1 2>/dev/null"
READ, CHDIR = 0, 80  # system calls on x86-64


def failures(trace):
    return trace.stat(1, "failed_ftrace_events") or []


@sanitized
def test_ftrace_events(machine):
    trace = machine.record(
        ftrace(EXEC, "task/*", "signal_generate", "sched/nope"), "cat set_event; /bin/true"
    )
    assert {
        "sched:sched_process_exec",
        "task:task_rename",
        "task:task_newtask",
        "signal:signal_generate",
    } <= set(machine.output.split())
    assert "/bin/true" in [event.fields["filename"] for event in trace.named("sched_process_exec")]
    assert trace.stats(1)["unknown_ftrace_events"] == ["sched/nope"]


def test_atrace_categories(machine):
    trace = machine.record(
        ftrace(
            config='atrace_categories: "sched" atrace_categories: "irq" atrace_categories: "am"'
        ),
        "mark x; cat set_event",
    )
    assert {
        "sched:sched_switch",
        "task:task_rename",
        "irq:softirq_entry",
        "cgroup:cgroup_mkdir",
    } <= set(machine.output.split())
    assert trace.markers == ["x"]
    assert not failures(trace) and trace.stat(1, "unknown_ftrace_events") is None


@pytest.mark.parametrize(
    "config",
    [
        'atrace_apps: "com.example:service"',
        'atrace_categories: "sched" atrace_userspace_only: true',
    ],
)
def test_atrace_apps_and_atrace_userspace_only(machine, config):
    trace = machine.record(ftrace(config=config), "mark x; cat set_event")
    assert (trace.markers, machine.output) == (["x"], "")


def test_fields_that_have_no_effect_here_are_accepted(machine):
    config = (
        'atrace_categories: "idle" atrace_categories_prefer_sdk: "idle" '
        "initialize_ksyms_synchronously_for_testing: true"
    )
    trace = machine.record(ftrace(config=config), "cat set_event")
    assert (machine.output, failures(trace)) == ("power:cpu_idle", [])
    assert trace.stat(1, "kernel_symbols_parsed") is None


@pytest.mark.parametrize(
    "config, size_kb",
    [
        ("", 2048),
        ("buffer_size_kb: 515", 512),
        ("buffer_size_kb: 1", 4),
        ("buffer_size_kb: 512 buffer_size_lower_bound: true", 2048),
        ("buffer_size_kb: 4096 buffer_size_lower_bound: true", 4096),
    ],
)
def test_buffer_size_kb_and_buffer_size_lower_bound(machine, config, size_kb):
    trace = machine.record(ftrace(PRINT, config=config), "cat buffer_size_kb")
    assert size_kb <= int(machine.output) < size_kb + 8  # the kernel rounds up
    assert trace.stats(2)["cached_cpu_buffer_size_pages"] == size_kb // 4
    assert trace.stats(2)["cpu_buffer_size_pages"] == int(machine.output) // 4


def test_a_buffer_larger_than_memory_is_reduced(machine):
    trace = machine.record(ftrace(PRINT, config="buffer_size_kb: 4000000000"), "mark x")
    assert trace.markers == ["x"] and "half of the memory" in failures(trace)[0]


def test_drain_period_ms_is_the_smallest_that_is_set(machine):
    unread = "count 0 n 10; sleep 1.5; grep entries per_cpu/cpu0/stats"
    slow = machine.start(ftrace(PRINT, config="drain_period_ms: 60000"))
    # The timer fires at multiples of the period, so it can fall within one try, but not two.
    assert max(int(machine.run(unread).removeprefix("entries: ")) for _ in range(2)) > 0
    machine.record(ftrace(PRINT, config="drain_period_ms: 20"), unread)
    assert machine.output == "entries: 0"
    slow.stop()


def test_drain_buffer_percent_reads_before_the_timer(machine):
    config = "buffer_size_kb: 256 drain_period_ms: 60000 drain_buffer_percent: 20"
    trace = machine.record(
        ftrace(PRINT, config=config),
        "cat buffer_percent; for i in 1 2 3 4 5 6; do count 0 n 3000; sleep 0.3; done",
    )
    assert machine.output == "20" and len(trace.markers) == 18000


def test_a_watermark_that_wakes_for_every_event_does_not_make_us_spin(machine):
    sample = (
        f"cut -d' ' -f1 /proc/uptime; "
        f"awk '/^voluntary/ {{ print $2 }}' /proc/{machine.producer.pid}/status"
    )
    machine.record(
        ftrace(PRINT, config="drain_period_ms: 60000 drain_buffer_percent: 50"),
        f"echo 0 >buffer_percent; {sample}; "
        f"for i in $(seq 300); do mark $i; usleep 1000; done; {sample}",
    )
    start, wakeups_before, end, wakeups_after = map(float, machine.output.split())
    assert wakeups_after - wakeups_before <= 3 * (10 * (end - start) + 2)  # a few for each tick


@pytest.mark.parametrize(
    "config, encoding",
    [
        ("", "compact"),
        ("compact_sched { }", "compact"),
        ("compact_sched { enabled: false }", "message"),
    ],
)
def test_compact_sched(machine, config, encoding):
    trace = machine.record(ftrace("sched_switch", "sched_waking", config=config), "sleep 0.1")
    for name in ("sched_switch", "sched_waking"):
        found = {event.encoding for event in trace.named(name)}
        assert found == {encoding, "message"}  # a bundle begins in full


@pytest.mark.parametrize("symbolize, restriction", [("true", 0), ("true", 2), ("false", 0)])
def test_symbolize_ksyms(alone, symbolize, restriction):
    sysctl = "/proc/sys/kernel/kptr_restrict"
    old = alone.run(f"cat {sysctl}; echo {restriction} >{sysctl}")
    alone.start_producer()
    trace = alone.record(
        ftrace("timer/hrtimer_expire_entry", config=f"symbolize_ksyms: {symbolize}"),
        f"sleep 0.1; cat {sysctl}; echo {old} >{sysctl}",
    )
    alone.stop_producer()
    names = {event.symbols.get(event.fields["function"]) for event in trace.events}
    assert "hrtimer_wakeup" in names if symbolize == "true" else names == {None}
    assert alone.output == str(restriction)


@pytest.mark.parametrize("policy", ["KSYMS_RETAIN", "KSYMS_CLEANUP_ON_STOP"])
def test_ksyms_mem_policy(machine, policy):
    config = ftrace(PRINT, config=f"symbolize_ksyms: true ksyms_mem_policy: {policy}")
    first = machine.record(config, "insmod /modules/dummy.ko").stats(1)["kernel_symbols_parsed"]
    second = machine.record(config, "rmmod dummy").stats(1)["kernel_symbols_parsed"]
    assert second == first if policy == "KSYMS_RETAIN" else second > first


@sanitized
def test_throttle_rss_stat(machine):
    plain = machine.record(ftrace("kmem/rss_stat"), TOUCH_MEMORY)
    throttled = machine.record(
        ftrace("kmem/rss_stat", config="throttle_rss_stat: true"), TOUCH_MEMORY
    )
    assert (plain.names, throttled.names) == ({"rss_stat"}, {"rss_stat_throttled"})
    assert len(throttled.events) < len(plain.events)
    assert max(event.fields["size"] for event in throttled.events) >= 7 << 20


def test_a_throttling_trigger_that_is_there_already_is_used_and_kept(machine):
    event = "rss_stat_throttled unsigned int mm_id; unsigned int curr; int member; long size"
    trigger = (
        "hist:keys=mm_id,member:b=size/0x100000:onchange($b)"
        ".rss_stat_throttled(mm_id,curr,member,size)"
    )
    machine.run(
        f"echo '{event}' >>synthetic_events; echo '{trigger}' >>events/kmem/rss_stat/trigger"
    )
    before = machine.tracefs_state()
    trace = machine.record(
        ftrace(config='atrace_categories: "memory"'),
        f"{TOUCH_MEMORY}; grep -c hist events/kmem/rss_stat/trigger",
    )
    assert (machine.output, trace.names) == ("1", {"rss_stat_throttled"})
    assert machine.tracefs_state() == before
    machine.run(
        f"echo '!{trigger}' >>events/kmem/rss_stat/trigger; echo '!{event}' >>synthetic_events"
    )


def test_disable_generic_events(machine):
    trace = machine.record(
        ftrace(EXEC, "syscalls/sys_enter_read", config="disable_generic_events: true"),
        "cat set_event",
    )
    assert (machine.output, failures(trace)) == (
        "sched:sched_process_exec",
        ["syscalls/sys_enter_read"],
    )


@pytest.mark.parametrize(
    "config, encoding", [("", "dense"), ("denser_generic_event_encoding: false", "generic")]
)
def test_denser_generic_event_encoding(machine, config, encoding):
    trace = machine.record(ftrace("syscalls/sys_enter_umask", config=config), "umask 0147")
    assert (encoding, 0o147) in [(event.encoding, event.fields["mask"]) for event in trace.events]


@sanitized
def test_syscall_events_are_joined_in_the_kernel_and_apart_in_the_traces(machine):
    show = "cat events/raw_syscalls/sys_enter/filter; cd /"
    reads = machine.start(ftrace(config='syscall_events: "sys_read" syscall_events: "sys_nope"'))
    chdirs = machine.record(ftrace(config='syscall_events: "sys_chdir"'), show)
    assert set(machine.output.split("||")) == {f"id=={READ}", f"id=={CHDIR}"}
    everything = machine.record(ftrace("raw_syscalls/sys_enter"), show)
    assert (machine.output, machine.run(show)) == ("none", f"id=={READ}")
    reads = reads.stop()
    assert {event.fields["id"] for event in reads.events} == {READ}
    assert {event.fields["id"] for event in chdirs.events} == {CHDIR}
    assert chdirs.names == {"sys_enter", "sys_exit"}
    assert len({event.fields["id"] for event in everything.events}) > 5
    assert reads.stats(1)["unknown_ftrace_events"] == ["syscall sys_nope"]


def graph(machine, config):
    trace = machine.record(
        ftrace(config=f"enable_function_graph: true symbolize_ksyms: true {config}"),
        "cat /proc/version",
    )
    return trace, {
        (event.symbols[event.fields["func"]], event.fields["depth"])
        for event in trace.named("funcgraph_entry")
    }


@sanitized
def test_enable_function_graph_with_function_filters(machine):
    trace, calls = graph(
        machine,
        'function_filters: "version_proc_*" function_filters: "schedule:traceoff" '
        'function_filters: "nope"',
    )
    assert calls == {("version_proc_show", 0)}
    assert len(trace.named("funcgraph_exit")) == len(trace.named("funcgraph_entry"))
    assert [re.search('"(.*)"', text)[1] for text in failures(trace)] == [
        "schedule:traceoff",
        "nope",
    ]


def test_function_graph_roots_and_function_graph_max_depth(machine):
    roots = (
        'function_filters: "version_proc_show" function_filters: "seq_printf" '
        'function_filters: "seq_read_iter" function_graph_roots: "version_proc_show"'
    )
    assert graph(machine, roots)[1] == {("version_proc_show", 0), ("seq_printf", 1)}
    assert graph(machine, f"{roots} function_graph_max_depth: 1")[1] == {("version_proc_show", 0)}


def test_function_graph_is_refused_rather_than_trace_everything_or_wipe_a_buffer(machine):
    trace, calls = graph(machine, 'function_filters: "nope"')
    assert not calls and "none of the function_filters" in failures(trace)[-1]
    running = machine.start(ftrace(PRINT, config="drain_period_ms: 60000"))
    machine.run("mark kept")
    trace, calls = graph(machine, 'function_filters: "version_proc_show"')
    assert not calls and "while another session records" in failures(trace)[0]
    assert running.stop().markers == ["kept"]


@sanitized
def test_print_filter(machine):
    rules = (
        'print_filter { rules { prefix: "noisy but wanted" allow: true } '
        'rules { prefix: "noisy" allow: false } '
        'rules { atrace_msg { type: "C" prefix: "mem" } allow: false } }'
    )
    texts = ["noisy but wanted", "noisy", "C|12|memory|3", "C|12|cpu|3", "B|12|memory", "C|x|mem"]
    unfiltered = machine.start(ftrace(PRINT))
    trace = machine.record(
        ftrace(PRINT, config=rules), "".join(f"mark '{text}'\n" for text in texts)
    )
    assert trace.markers == [texts[0], *texts[3:]]
    assert unfiltered.stop().markers == texts


def test_preserve_ftrace_buffer(machine):
    machine.run("echo >trace; echo 1 >events/task/task_rename/enable; mark early")
    before = machine.tracefs_state()
    trace = machine.record(
        ftrace(PRINT, "task_rename", config="preserve_ftrace_buffer: true buffer_size_kb: 64"),
        "mark late; cat buffer_size_kb",
    )
    assert trace.markers == ["early", "late"] and int(machine.output) >= 1408
    assert trace.stats(1)["preserve_ftrace_buffer"]
    for bundle in trace.bundles:  # on the local clock, which counts from boot as well
        assert bundle["ftrace_clock"] == 3
        assert abs(bundle["ftrace_timestamp"] - bundle["boot_timestamp"]) < 10 * 10**9
    assert machine.tracefs_state() == before
    machine.run("echo >set_event; mark early")
    assert machine.record(ftrace(PRINT), "mark late").markers == ["late"]


@pytest.mark.parametrize(
    "raw, clock, number", [("true", "[mono_raw]", 4), ("false", "[boot]", None)]
)
def test_use_monotonic_raw_clock(machine, raw, clock, number):
    trace = machine.record(
        ftrace(PRINT, config=f"use_monotonic_raw_clock: {raw}"), "mark x; cat trace_clock"
    )
    assert clock in machine.output and trace.bundles[0].get("ftrace_clock") == number


@sanitized
def test_instance_name(machine):
    """Where the kernel can, the instance also has larger pages than the top level."""
    machine.run(
        "mkdir instances/own; cd instances/own; "
        "[ ! -e buffer_subbuf_size_kb ] || echo 16 >buffer_subbuf_size_kb; "
        "echo 256 >buffer_size_kb"
    )
    settings = "cd instances/own; cat trace_clock tracing_on buffer_size_kb set_event"
    before = machine.run(settings)
    top = machine.start(ftrace(PRINT, "syscalls/sys_enter_umask"))
    own = machine.record(
        ftrace(PRINT, "syscalls/sys_enter_chdir", config='instance_name: "own"'),
        "mark top; count 0 n 3000 instances/own/trace_marker; umask 22; cd /",
    )
    top = top.stop()
    assert (top.markers, own.markers) == (["top"], [f"n{i}" for i in range(3000)])
    assert (top.names, own.names) == ({"print", "sys_enter_umask"}, {"print", "sys_enter_chdir"})
    numbers = [
        {
            entry["field_id"]
            for bundle in trace.bundles
            for entry in bundle.get("generic_event_descriptors", [])
        }
        for trace in (top, own)
    ]
    assert not numbers[0] & numbers[1]  # so both could go into one trace
    assert machine.run(settings) == before
    machine.run("rmdir instances/own")


@sanitized
def test_kprobe_events(machine):
    clone = machine.run("grep -m1 -E '^[a-z_]+\\.(isra|constprop)\\.0$' available_filter_functions")
    probes = {
        "version_proc_show": "BOTH",
        "uptime_proc_show": "KPROBE",
        clone: "KPROBE",
        "loadavg_proc_show": "KRETPROBE",
        "nope": "KPROBE",
        "vfs_read %ax": "KPROBE",
    }
    config = " ".join(
        f'kprobe_events {{ probe: "{name}" type: KPROBE_TYPE_{kind} }}'
        for name, kind in probes.items()
    )
    trace = machine.record(ftrace(config=config), "cd /proc; taskset 1 cat version uptime loadavg")
    assert [
        (e.fields["name"], e.fields["type"])
        for e in trace.named("kprobe_event")
        if e.fields["name"] != clone
    ] == [
        ("version_proc_show", 1),
        ("version_proc_show", 2),
        ("uptime_proc_show", 3),
        ("loadavg_proc_show", 3),
    ]
    assert [text.split()[0] for text in failures(trace)] == [
        "perfetto_kprobes/nope",
        "perfetto_kprobes/vfs_read",
    ]
    assert trace.stats(2)["kprobe_stats"]["hits"] >= 4


def test_removing_a_kprobe_waits_for_other_sessions(machine):
    other = machine.start(ftrace(PRINT))
    machine.record(
        ftrace(config='kprobe_events { probe: "version_proc_show" type: KPROBE_TYPE_KPROBE }')
    )
    assert "version_proc_show" in machine.run("mark kept; cat kprobe_events")
    assert other.stop().markers == ["kept"]


def test_tids_to_trace(machine):
    trace = machine.record(ftrace("raw_syscalls/sys_enter", config="tids_to_trace: 1"), "/bin/true")
    assert {event.pid for event in trace.events} == {1}


def test_tracefs_options(machine):
    config = (
        'tracefs_options { name: "markers" state: STATE_DISABLED } '
        'tracefs_options { name: "event-fork" state: STATE_ENABLED }'
    )
    trace = machine.record(
        ftrace(PRINT, config=config), "mark x 2>/dev/null || cat options/event-fork"
    )
    assert (trace.markers, machine.output) == ([], "1")


def test_tracing_cpumask(machine):
    trace = machine.record(
        ftrace(EXEC, config='tracing_cpumask: "2"'), "taskset 1 true; taskset 2 true"
    )
    assert {event.cpu for event in trace.events} == {1}


@pytest.mark.parametrize("first, second", [("tids_to_trace: 1", ""), ("", 'tracing_cpumask: "1"')])
def test_exclusive_fields_need_a_lone_session(machine, first, second):
    running = machine.start(ftrace("raw_syscalls/sys_enter", config=first))
    refused = machine.record(ftrace(PRINT, config=second), "mark x")
    assert (
        not refused.events and "instance to itself" in refused.stats(1)["exclusive_feature_error"]
    )
    assert running.stop().events
