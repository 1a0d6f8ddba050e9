"""The benchmark's bookkeeping. A plain folder stands in for tracefs's instances/."""
import os
import select
import signal
import subprocess
import sys

import pytest

from benchmarks import commits, instances
from benchmarks.measure import OURS
from support import ROOT

RUN = """
import pathlib, subprocess, sys
from benchmarks import instances
with instances.new_instance(pathlib.Path(sys.argv[1])) as instance:
    tracer = subprocess.Popen(["sleep", "600"])
    print(instance.name, tracer.pid, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def start_run(tmp_path):
    """Gives a run's process, its instance's name, and a pidfd of the tracer that it started."""
    runs = []

    def start():
        run = subprocess.Popen(
            [sys.executable, "-c", RUN, tmp_path],
            cwd=ROOT / "tools",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        runs.append(run)
        name, pid = run.stdout.readline().split()
        return run, name, os.pidfd_open(int(pid))

    yield start
    for run in runs:
        run.stdin.close()
        run.wait()


def has_ended(pidfd, wait_s):
    return bool(select.select([pidfd], [], [], wait_s)[0])


def test_the_next_run_removes_what_a_killed_one_left_and_nothing_else(tmp_path, start_run):
    (tmp_path / "someone-else").mkdir()
    killed, left_over, orphan = start_run()
    _, in_use, tracer_in_use = start_run()
    killed.send_signal(signal.SIGKILL)
    killed.wait()
    assert set(os.listdir(tmp_path)) == {"someone-else", left_over, in_use}
    assert not has_ended(orphan, 0)

    instances.remove_left_over(tmp_path)
    assert set(os.listdir(tmp_path)) == {"someone-else", in_use}
    assert has_ended(orphan, 20)
    assert not has_ended(tracer_in_use, 0)


def test_a_run_that_ends_leaves_nothing(tmp_path, start_run):
    run, _, tracer = start_run()
    run.stdin.close()
    assert run.wait() == 0
    assert os.listdir(tmp_path) == []
    assert has_ended(tracer, 20)


def test_two_commits_take_turns_and_each_pair_gives_a_change(tmp_path, capsys):
    other, order = tmp_path / "other", []
    times = {other: [100, 200, 400], OURS: [110, 190, 600]}

    def measure(program):
        order.append(program)
        return {"ns": times[program].pop(0)}

    commits.compare({"Job": measure}, other, 3)
    assert order == [OURS, other, other, OURS, OURS, other]
    assert capsys.readouterr().out == "| Job | ns | 200 | 190 | +10.0% | -5.0% | +50.0% |\n"
