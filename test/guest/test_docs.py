"""The manual's examples, run as they are written."""

import re
import subprocess

import pytest

from support.compiled import tool
from support.manual import block, dialogue
from support.messages import errors
from support.product import convert, run

pytestmark = pytest.mark.kernel("bookworm")


def examples(command):
    text = run(command, "--help").stdout
    return re.split(r"^Examples?\b.*\n", text, flags=re.M)[1]


def without_figures(line):
    """Takes out what differs from run to run: times, sizes, counts, ids and the bars of load."""
    return re.sub(r"\|.*\||(?<![=\w])[\d.,]+( ([nmu]?s|[KM]iB|bytes)\b)?", "", line).split()


def test_the_tutorial_gives_the_output_that_it_shows(alone, tmp_path):
    page = "docs/tutorial.md"
    (tmp_path / "server.c").write_text(block(page, "int handle"))
    tool("cc", "-g", "-o", alone.guest.share / "server", tmp_path / "server.c")
    (tmp_path / "burner.c").write_text(block(page, "unsigned checksum"))
    tool("cc", "-O2", "-o", alone.guest.share / "burner", tmp_path / "burner.c")
    (tmp_path / "robot.c").write_text(block(page, "pthread_mutex_t"))
    tool("cc", "-D_GNU_SOURCE", "-pthread", "-o", alone.guest.share / "robot", tmp_path / "robot.c")
    alone.run("cp /share/server /share/burner /share/robot /tmp")
    alone.write("/tmp/crash.cfg", block(page, "flight_recorder {"))
    steps = dialogue(page)
    assert len(steps) > 10
    for command, shown in steps:
        output = alone.run(f"cd /tmp; set +e; {command}")
        # Where a paragraph is broken depends on its figures.
        printed = " ".join(word for line in output.splitlines() for word in without_figures(line))
        missing = [
            line
            for line in shown
            if f" {' '.join(without_figures(line))} ".replace("  ", " ") not in f" {printed} "
        ]
        assert missing == [], output
    alone.run("gone $(cat /tmp/service.pid)")


def test_the_readmes_recording(alone):
    command = block("README.md", "record -t").splitlines()[-1].removeprefix("sudo build/")
    alone.run(f"cd /tmp; {command}")
    assert alone.trace("/tmp/system.pftrace").named("sched_switch")


@pytest.mark.parametrize("command", ["record", "list", "check", "probe", "watch"])
def test_the_examples_in_the_help(alone, command):
    assert errors(alone.run(f"cd /tmp; {examples(command)}")) == []


def test_the_sample_of_standing_sessions(alone):
    (alone.guest.share / "sample.cfg").write_text(block("docs/standing.md", "directory"))
    assert "is valid" in alone.run("traceferry check -c /share/sample.cfg")


def test_upstreams_client_with_our_producer(machine):
    command = block("docs/service.md", "perfetto -t").splitlines()[-1]
    machine.run(f"cd /tmp; {command}")
    assert {"sched_switch", "sched_waking"} <= machine.trace("/tmp/trace.pftrace").names


def test_the_sample_config(machine):
    trace = machine.record(block("docs/ftrace-config.md", "data_sources"), "sleep 0.3")
    assert {event.encoding for event in trace.named("kmalloc")} == {"dense"}
    assert trace.named("sched_switch") and trace.all("process_tree")


def test_making_a_capture(machine, tmp_path):
    machine.run("echo >trace; count 0 n 300")
    machine.run(block("docs/convert.md", "cp --parents"))
    machine.run(
        "echo 1 >tracing_on; tar -C /tmp -cf /share/capture.tar capture; rm -r /tmp/capture"
    )
    subprocess.run(["tar", "-C", tmp_path, "-xf", machine.guest.share / "capture.tar"], check=True)
    trace = convert(tmp_path / "capture", tmp_path / "out").trace
    assert trace.markers == [f"n{i}" for i in range(300)]
