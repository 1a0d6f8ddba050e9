"""A flight recorder that leaves its events in the kernel until a snapshot."""
import json

import pytest

from support.marks import sanitized
from support.standing import PRINT, session
from support.triggers import DRAIN, SWAP

pytestmark = pytest.mark.usual_kernel("forky")
with_and_without_swap = pytest.mark.parametrize("way", [SWAP, DRAIN], ids=["swap", "drain"])


def recorder(settings="", rest=PRINT):
    return session(mode=f"flight_recorder {{ {settings} }}", rest=rest)


def numbers(trace):
    return [int(text.removeprefix("m")) for text in trace.markers]


def loss(daemon, path):
    return json.loads(daemon.command("info", "--json", path).stdout)["loss"]


@pytest.mark.kernel("forky")
def test_it_is_the_default_without_buffer_kb_and_counters(daemon):
    rests = {"a": "", "b": "buffer_kb: 1024", "c": "counters: CPU"}
    daemon.start("".join(session(name, "flight_recorder {}", rests[name]) for name in rests))
    found = {name: entry["in_kernel"] for name, entry in daemon.sessions().items()}
    assert found == {"a": True, "b": False, "c": False}


@sanitized
@with_and_without_swap
def test_snapshots_under_load_each_have_the_full_history_without_a_gap(alone, daemon, way):
    daemon.start(recorder(way))
    pid = alone.run("load mark 20000 20000 & echo $!; usleep 300000")
    paths = [daemon.snapshot() for _ in range(2)]
    alone.run(f"gone {pid}")
    paths.append(daemon.snapshot())
    found = [numbers(alone.trace(path)) for path in paths]
    assert all(each == list(range(len(each))) for each in found)
    assert 0 < len(found[0]) < len(found[2]) == 20000
    assert {loss(daemon, path)["verdict"] for path in paths} == {"whole"}


@with_and_without_swap
def test_a_ring_that_has_wrapped_says_from_when_it_is_complete(alone, daemon, way):
    daemon.start(recorder(f"{way} seconds: 600", f"{PRINT} kernel_buffer_kb: 64"))
    alone.run("count 1 m 10; sleep 3; count 0 m 20000")
    in_status = daemon.session()["loss"]["complete_since"]
    path = daemon.snapshot()
    events = [event for event in alone.trace(path).named("print") if event.cpu == 0]
    kept = [int(event.fields["buf"][1:]) for event in events]
    assert 1000 < len(kept) < 5000 and kept == list(range(kept[0], 20000))
    told = loss(daemon, path)
    assert told["verdict"] == "whole" and told["is_history_short"]
    for since in in_status, told["complete_since"]:
        assert events[0].time - 10**8 < since < events[300].time


def test_tasks_that_have_exited_keep_their_names(alone, daemon):
    daemon.start(recorder(rest=PRINT))
    alone.run("cp /bin/load /tmp/brief; /tmp/brief mark 1; sh -c 'echo mine >trace_marker'")
    lines = daemon.command("dump", "-e", "print", daemon.snapshot()).stdout.splitlines()
    assert "brief-" in lines[0] and "sh-" in lines[1]
