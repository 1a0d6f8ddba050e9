"""A table that has reached its limit still finds the entries that it has."""
import json

from support import wire
from support.handmade_traces import bundle, event, mark, switch, waking
from support.other_tracers import dump, json_lines, succeed
from support.trace import Trace

NAMES = 4096
DESCRIPTORS = 1 << 18


def test_instances(save):
    names = [{"instance_name": f"i{n}"} for n in range(NAMES)]
    packets = [*names, names[0], bundle(0, mark(10, 5, "x"))]
    assert [e["instance"] for e in dump(save(*packets))] == ["i0"]
    result = succeed("dump", "--json", save({"instance_name": "more"}, *packets), status=1)
    assert "past a limit" in result.stderr
    assert [e["instance"] for e in json_lines(result.stdout)] == ["i0"]


def test_interrupts(save):
    def interrupt(irq, start, end):
        return [
            event(start, 6, "irq/irq_handler_entry", irq=irq, name="eth0"),
            event(end, 6, "irq/irq_handler_exit", irq=irq),
        ]

    early = [e for n in range(NAMES) for e in interrupt(n, 10 + 2 * n, 11 + 2 * n)]
    wait = [waking(10_000, 5), *interrupt(7, 11_000, 19_000), switch(20_000, 6, 5)]
    path = save(bundle(0, switch(1, 5, 6), *early, *wait, switch(21_000, 5, 0)))
    argv = ["--json", path, "--thread", "5", "--from", "0.00001", "--to", "0.00002"]
    (waiting,) = json.loads(succeed("explain", *argv).stdout)["parts"]
    assert (waiting["parts"][0].get("name"), waiting["parts"][0]["time"]) == ("irq 7 eth0", 8000)


def test_descriptors_of_a_merged_trace(save, tmp_path):
    def entry(number, name):
        descriptor = b"\n" + wire.varint(len(name)) + name.encode()
        return {"field_id": number, "event_descriptor": descriptor}

    def described(time, name):
        found = {"timestamp": time, "pid": 5, "#70000": b""}
        return bundle(0, found, generic_event_descriptors=[entry(70_000, name)])

    entries = [entry(1 << 20 | n, f"e{n}") for n in range(DESCRIPTORS)]
    others = [
        bundle(0, generic_event_descriptors=entries[n:n + 1024])
        for n in range(0, DESCRIPTORS, 1024)
    ]
    first = save(described(10, "a"), described(20, "b"))
    succeed("convert", first, save(*others, described(30, "b")), "-o", tmp_path / "out")
    bundles = Trace.read(tmp_path / "out").bundles
    a, b, b_again = (one["generic_event_descriptors"] for one in bundles if one.get("event"))
    assert a[0]["field_id"] != b[0]["field_id"] == b_again[0]["field_id"]
