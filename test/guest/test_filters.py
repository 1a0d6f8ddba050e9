"""Seeded choices of events and filters, beside an unfiltered instance whose text is the judge."""
import collections
import random
import re

import pytest

from support.machine import Background
from support.marks import long
from support.other_tracers import dump, report

# Each event, with filters that it may get.
EVENTS = {
    "sched/sched_switch": [
        'prev_comm == "load" || next_comm == "load"',
        "prev_state == 1",
        "next_pid != 0",
        "prev_pid & 1",
    ],
    "sched/sched_waking": ["pid > 30", "target_cpu == 0"],
    "sched/sched_wakeup": ["pid & 1"],
    "sched/sched_wakeup_new": [],
    "sched/sched_process_fork": [],
    "sched/sched_process_exec": ['filename ~ "*load"'],
    "sched/sched_process_exit": ["pid & 1"],
    "task/task_newtask": ["pid & 1"],
    "task/task_rename": ['newcomm != "load"'],
    "signal/signal_generate": ["sig != 17"],
    "signal/signal_deliver": [],
    "timer/hrtimer_cancel": [],
    "workqueue/workqueue_queue_work": [],
    "syscalls/sys_enter_kill": [],
}
# The kernel fills in an event for one instance after the other. Each round stays on one CPU, or in
# between a task could move, or be reaped from the other CPU. So taskset moves along with the shell.
WORK = """
trap : USR1
taskset 1 taskset -p 1 $$ >/dev/null
echo 1 >instances/judge/tracing_on
for round in 1 2 3; do
    taskset $((round % 2 + 1)) taskset -p $((round % 2 + 1)) $$ >/dev/null
    load call 400 & sh -c 'usleep 9000; kill -0 -4321 2>/dev/null; exec load call 200' &
    (echo -n renamed$round >/proc/self/comm; kill -USR1 $$; usleep 3000; :) &
    renice -n $round -p $$; sync; wait; wait
done
echo 0 >instances/judge/tracing_on
"""
LINE = re.compile(r"^ *.*?-(\d+) +\[(\d+)\] \S\S(\S)\S* +([\d.]+): (\w+)(?:: |\()(.*)$", re.M)
STATES = {0: "R", 256: "R+"} | {1 << bit: letter for bit, letter in enumerate("SDTtXZPI")}
# The kernel's text calls some fields by another name.
RENAMED = {
    "sched_process_fork": {"comm": "parent_comm", "pid": "parent_pid"},
    "signal_generate": {"grp": "group", "res": "result"},
    "workqueue_queue_work": {"struct": "work"},
}
HASHED = {"work", "hrtimer"}  # pointers, which the kernel hashes with another key
NEAR_NS = 30 * 10**6  # how late the second buffer may get an event, in a guest that is preempted


def spellings(key, fields):
    value = fields.get(f"{key}_symbol", fields.get(key))
    if key == "prev_state":
        return {STATES[value]}
    if not isinstance(value, int):
        return {value}
    texts = {str(value), f"{value:03}"}
    texts |= {
        f"{value % 2**bits:{form}}"
        for bits in (32, 64)
        for form in ("x", "#x")
        if value < 2**bits
    }
    return texts | ({["false", "true"][value]} if value in (0, 1) else set())


def agrees(event, text):
    pairs = re.findall(r"(\w+)(?:=|: )(.*?)(?=,? (?:==> )?\w+(?:=|: )|\)?$)", text)
    renamed = RENAMED.get(event["name"], {})
    return pairs and all(
        key in HASHED or wanted in spellings(key, event["fields"])
        for key, wanted in ((renamed.get(key, key), wanted) for key, wanted in pairs)
    )


class Reference:
    def __init__(self, text):
        self.lines = collections.defaultdict(list)  # by CPU, thread and name
        self.names = collections.defaultdict(list)  # by thread: from when it had which
        self.runs, running = collections.defaultdict(list), {}  # by thread: name and duration
        # By thread: how far apart the two buffers have stamped its switches, in all.
        self.skew = collections.Counter()
        self.own_steps = collections.defaultdict(list)  # by thread: when its own code had events
        parsed = [
            (int(t.replace(".", "")) * 1000, int(tid), int(cpu), interrupt, name, rest)
            for tid, cpu, interrupt, t, name, rest in LINE.findall(text)
        ]
        self.start, self.end = parsed[0][0], parsed[-1][0]
        for time, tid, cpu, interrupt, name, rest in parsed:
            if interrupt == "." and "prev_state=R" not in rest:
                self.own_steps[tid].append(time)
            self.lines[cpu, tid, name.replace("sys_", "sys_enter_")].append((time, rest))
            if name == "task_rename":
                self.names[tid].append((time, rest.partition("newcomm=")[2].split()[0]))
            elif name == "task_newtask":
                child, comm = re.match(r"pid=(\d+) comm=(\S+)", rest).groups()
                self.names[int(child)].append((time, comm))
            elif name == "sched_switch":
                since, comm = running.get(cpu, (time, None))
                self.runs[tid].append((comm, time - since))
                running[cpu] = time, re.search(r"next_comm=(.*) next_pid", rest)[1]

    def take(self, event):
        """Whether the kernel has the event. Each of its lines serves once."""
        lines = self.lines[event["cpu"], event.get("tid"), event["name"]]
        near = [
            line
            for line in lines
            if abs(line[0] - event["time"]) < NEAR_NS and agrees(event, line[1])
        ]
        if near:
            nearest = min(near, key=lambda line: abs(line[0] - event["time"]))
            lines.remove(nearest)
            if event["name"] == "sched_switch":
                for side in ("prev_pid", "next_pid"):
                    self.skew[event["fields"].get(side)] += abs(nearest[0] - event["time"])
        return bool(near)

    def names_near(self, tid, time):
        """Of a task that started during the recording.

        task_rename fires before the name is set, so an interrupt can come while either holds.
        """
        changes, margin = self.names[tid], 10**6
        step = max((step for step in self.own_steps[tid] if step < time - margin), default=0)
        settled = [name for since, name in changes if since < max(step, time - NEAR_NS)]
        return {
            *settled[-1:],
            *(name for since, name in changes[len(settled) :] if since <= time + margin),
        }


def choose(rng):
    chosen = {
        name for name in EVENTS if rng.random() < (0.85 if name == "sched/sched_switch" else 0.45)
    }
    return " ".join(
        f"-e '{name} if {rng.choice(EVENTS[name])}'"
        if EVENTS[name] and rng.random() < 0.5
        else f"-e {name}"
        for name in sorted(chosen | {"sched/sched_waking"})
    )


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=long) for n in range(1, 12))])
def test_every_value_agrees_with_the_kernels_text(alone, guest_kind, tmp_path, seed):
    rng = random.Random(f"{guest_kind.kernel} {seed}")
    choices = [choose(rng) for _ in range(3)] + [f"--only-command {choose(rng)} -e sched_switch"]
    alone.write("/tmp/work", WORK)
    alone.run(
        f"""mkdir instances/judge; cd instances/judge; echo 0 >tracing_on; echo boot >trace_clock
        echo 4096 >buffer_size_kb; echo {' '.join(EVENTS).replace('/', ':')} >set_event"""
    )
    try:
        others = [Background(alone, f"out{n}", choice) for n, choice in enumerate(choices[:-1])]
        alone.run(f"traceferry record -o /tmp/out3 {choices[-1]} -- sh /tmp/work")
        for other in others:
            other.stop()
        text = alone.run("cat instances/judge/trace")
        (tmp_path / "judge").write_text(text)
    finally:
        alone.run("rmdir instances/judge")

    for number, choice in enumerate(choices):
        reference, path = Reference(text), tmp_path / f"out{number}"
        path.write_bytes(alone.read(f"/tmp/out{number}"))
        events = [
            e for e in dump(path) if reference.start + NEAR_NS < e["time"] < reference.end - NEAR_NS
        ]
        assert len(events) > 10, choice
        assert [event for event in events if not reference.take(event)] == [], choice
        born = [
            e
            for e in events
            if len(reference.names[e["tid"]]) and e["time"] > reference.names[e["tid"]][0][0]
        ]
        assert (
            born
            and [e for e in born if e.get("comm") not in reference.names_near(e["tid"], e["time"])]
            == []
        ), choice
        for row in report(path)["threads"]:
            if row["name"] == "load":
                # A filter by name hides the start of any run that began under another.
                runs = reference.runs[row["tid"]]
                want = sum(ns for comm, ns in runs if comm == "load" or "next_comm" not in choice)
                margin = max(want / 10, 5 * 10**6) + reference.skew[row["tid"]]
                assert abs(row["cpu_time"] - want) <= margin, choice
