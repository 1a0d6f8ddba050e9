"""The same pages through upstream's producer and ours, and through both services."""
import collections
import re
import subprocess

import pytest

from support import replay
from support.marks import upstream
from support.peers import wait_until
from support.product import (
    CAPTURES,
    SANITIZED,
    as_argument,
    check_importable,
    declarations,
    missing,
)
from support.trace import Trace

pytestmark = upstream
# Upstream reads only little-endian pages of the system's size.
READABLE = [name for name in CAPTURES if not re.search("s390x|subbuf", name)]


def record(peers, capture, name, producer, config):
    tracefs = replay.stage(capture, peers.work / name)
    wrapper = replay.in_place_of_tracefs(tracefs)
    if subprocess.run([*wrapper, "true"]).returncode:
        missing("this user cannot make a mount namespace")
    process = peers.start_producer(*wrapper, *producer)
    session = peers.record(replay.config_of(capture, config))
    wait_until("every page was read", lambda: replay.has_read_everything(process.pid))
    trace = Trace.read(session.stop())
    process.terminate()
    return trace, process.wait()


def comparable(event, name, declaration):
    """Symbols are compared by name. None for what upstream is known to garble."""
    value = event.fields[name]
    if re.match(r"void ?\*", declaration) or (
        event.name.startswith("funcgraph") and name == "func"
    ):
        return event.symbols.get(value, "unnamed")
    if event.name.startswith("sys_enter_") and isinstance(value, int):
        return as_argument(declaration.rpartition(" ")[0], value, 8)  # upstream has the register
    is_text = re.match(r"(__data_loc )?(const )?char\b", declaration)
    if event.encoding == "dense" and not is_text and re.search(r"\[|__data_loc", declaration):
        return None
    return None if value == "" and "char *" in declaration else value


def by_cpu_and_name(trace):
    streams = collections.defaultdict(list)
    for event in trace.events:
        streams[event.cpu, event.name].append(event)
    return streams


@pytest.mark.parametrize("compact", ["true", "false"])
@pytest.mark.parametrize("name", READABLE)
def test_we_write_all_that_upstream_writes(peers, captured, name, compact):
    capture = captured(name)
    config = f"symbolize_ksyms: true compact_sched {{ enabled: {compact} }}"
    peers.start_service()
    theirs, _ = record(peers, capture, "theirs", [peers.bin / "traced_probes"], config)
    ours, status = record(peers, capture, "ours", [SANITIZED, "producer"], config)
    assert status == 0, peers.log("producer")
    check_importable(ours)

    want, got = by_cpu_and_name(theirs), by_cpu_and_name(ours)
    assert want and want.keys() == got.keys()
    for key, events in want.items():
        path = capture / f"events/{got[key][0].group}/{key[1]}/format"
        declared = {field[1]: field[0] for field in declarations(path.read_text(errors="replace"))}
        for a, b in zip(events, got[key], strict=True):
            # We write an event in full wherever a reader could not infer the rest.
            assert a.time == b.time and (a.pid, a.encoding) in [
                (b.pid, b.encoding),
                (None, "compact"),
            ]
            for field in a.fields.keys() - ({"common_flags"} if b.pid is not None else set()):
                value = comparable(a, field, declared[field])
                assert value is None or value == comparable(b, field, declared[field]), (a, b)

    def losses(trace):
        return [
            (bundle["cpu"], bundle["previous_bundle_end_timestamp"])
            for bundle in trace.bundles
            if bundle.get("lost_events")
        ]

    assert losses(ours) == losses(theirs)
    assert ours.stats(2)["cpu_stats"][:2] == theirs.stats(2)["cpu_stats"][:2]


@pytest.mark.parametrize("name", READABLE)
def test_our_service_passes_on_all_that_upstreams_does(peers, start_service, captured, name):
    traces = []
    for whose in ("upstream", "ours"):
        service = start_service(whose)
        producer = [peers.bin / "traced_probes"]
        traces.append(record(peers, captured(name), whose, producer, "symbolize_ksyms: true")[0])
        service.terminate()
        service.wait()
    want, got = (
        {
            key: [(e.time, e.pid, e.fields) for e in events]
            for key, events in by_cpu_and_name(t).items()
        }
        for t in traces
    )
    assert want and got == want
