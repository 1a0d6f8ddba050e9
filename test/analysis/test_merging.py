"""Several inputs, boots and machines in `dump`, `report` and `convert`."""
import shutil

import pytest

from support.handmade import SWITCH, Capture
from support.handmade_traces import (
    bundle,
    ctf_event,
    ctf_metadata,
    ctf_packet,
    mark,
    of_service,
    switch,
    write_ctf,
)
from support.other_tracers import dump, report, succeed
from support.product import convert
from support.trace import Trace

S = 10**9
BOOT_IDS = [f"{digit * 8}-0000-4000-8000-{digit * 12}" for digit in "ab"]


def start(number, boot_id=None, date=None):
    """The packets with which a service begins a trace."""
    clocks = [{"clock_id": 6, "timestamp": S}] + [{"clock_id": 1, "timestamp": date}] * bool(date)
    return [
        of_service(clock_snapshot={"clocks": clocks}),
        of_service(trace_uuid={"msb": number, "lsb": number}),
        of_service(system_info={"boot_id": boot_id} if boot_id else {"num_cpus": 1}),
    ]


def spinner(tid, begin):
    return bundle(0, switch(begin, 0, tid), switch(begin + 3 * S, tid, 0))


def forms(paths, tmp_path):
    """The inputs as they are, joined with cat, and merged by `convert`."""
    joined, merged = tmp_path / "joined", tmp_path / "merged"
    joined.write_bytes(b"".join(path.read_bytes() for path in paths))
    succeed("convert", *paths, "-o", merged)
    return [paths, [joined], [merged]]


def times_by_machine(*paths):
    return [
        {row["tid"]: row["cpu_time"] for row in part["threads"]}
        for part in report(*paths)["machines"]
    ]


@pytest.mark.parametrize("sign", ["boot_id", "date"])
def test_boots_are_kept_apart(save, tmp_path, sign):
    signs = BOOT_IDS if sign == "boot_id" else [1000 * S, 1060 * S]
    paths = [save(*start(n + 1, **{sign: signs[n]}), spinner(5 + n, (2 + n) * S)) for n in range(2)]
    for inputs in forms(paths, tmp_path):
        assert times_by_machine(*inputs) == [{5: 3 * S}, {6: 3 * S}]
        assert [e["machine"] for e in dump(*inputs)] == ["machine-1"] * 2 + ["machine-2"] * 2
        assert [e["time"] for e in dump(*inputs, "--to", "+1")] == [2 * S, 3 * S]
    assert succeed("report", *paths).stdout.count("\nMachine   machine-") == 2
    refusal = succeed("convert", *paths, "--to", "ctf", "-o", tmp_path / "ctf", status=1).stderr
    assert "several boots" in refusal and not (tmp_path / "ctf").exists()


@pytest.mark.parametrize("command", ["dump", "report", "convert"])
def test_inputs_that_contradict_each_other_are_refused(save, tmp_path, command):
    def busy(tid, offset):
        pairs = [(0, tid), (tid, 0)] * 50
        return save(
            bundle(0, *(switch(offset + n * 10**6, *pair) for n, pair in enumerate(pairs)))
        )

    output = ["-o", tmp_path / "out"] * (command == "convert")
    result = succeed(command, busy(5, S), busy(6, S + 300_000), *output, status=1)
    assert "cannot be placed on one timeline" in result.stderr and not (tmp_path / "out").exists()


def test_a_relayed_machine_has_its_own_cpus_and_threads(save):
    guest = {"machine_id": 77, "trusted_packet_sequence_id": 3}
    path = save(
        *start(1),
        {"system_info": {"machine_name": "guest"}} | guest,
        spinner(5, 2 * S),
        spinner(5, 3 * S) | guest,
    )
    assert times_by_machine(path) == [{5: 3 * S}] * 2
    assert [part["machine"] for part in report(path)["machines"]] == ["machine-1", "guest"]
    assert succeed("dump", path).stdout.count("guest: ") == 2


def test_a_relayed_machines_id_holds_only_within_a_boot_of_its_host(save, tmp_path):
    guest = {"machine_id": 77, "trusted_packet_sequence_id": 3}
    paths = [
        save(*start(n + 1, BOOT_IDS[boot]), spinner(5 + n, 2 * S + 4 * n * S) | guest)
        for n, boot in enumerate([0, 1, 1])
    ]
    first, second = {5: 3 * S}, {6: 3 * S, 7: 3 * S}
    for inputs in forms(paths, tmp_path):
        assert times_by_machine(*inputs) == [first, second]
    succeed("convert", *paths[:2], "-o", tmp_path / "two")
    assert times_by_machine(tmp_path / "two", paths[2]) == [first, second]
    assert times_by_machine(paths[2], tmp_path / "two") == [second, first]


def test_overlapping_snapshots_give_each_event_once(save, tmp_path):
    """Also where two events are alike in everything."""
    ring = [
        bundle(0, *[mark(10 * n + 10, 5, f"m{n}")] * 2, previous_bundle_end_timestamp=10 * n)
        for n in range(9)
    ]
    paths = [
        save(*start(n + 1, BOOT_IDS[0]), *part)
        for n, part in enumerate([ring[:6], ring[3:], ring[2:5]])
    ]
    want = [f"m{n // 2}" for n in range(18)]
    for inputs in [*forms(paths, tmp_path), paths[::-1], paths * 2]:
        assert [e["fields"]["buf"] for e in dump(*inputs)] == want
        assert report(*inputs)["events"] == len(want)
    assert Trace.read(tmp_path / "merged").markers == want


def test_the_time_between_two_snapshots_is_nobodys(save):
    first = save(*start(1), bundle(0, switch(S, 0, 5), mark(2 * S, 5, "x")))
    second = save(
        *start(2),
        bundle(0, mark(9 * S, 5, "y"), switch(10 * S, 5, 0), previous_bundle_end_timestamp=8 * S),
    )
    assert [row["cpu_time"] for row in report(first, second)["threads"]] == [S]


def test_what_two_tracers_have_both_recorded_counts_once(save, tmp_path):
    paths = [
        save(
            *start(n + 1, BOOT_IDS[0]),
            bundle(0, switch(S + late, 0, 5), switch(2 * S + late, 5, 0)),
        )
        for n, late in enumerate([0, 150])
    ]
    assert report(*paths)["events"] == 2
    assert "separately" in succeed("convert", *paths, "-o", tmp_path / "out", status=1).stderr


def test_two_events_never_share_a_descriptors_number(tmp_path):
    folders = []
    for name in "ab":
        capture = Capture(tmp_path / name)
        capture.add(capture.event(f"g/{name}", (f"int of_{name}", "i"), id=200)(ord(name)))
        folders.append(capture.folder)
    succeed("convert", *folders, "-o", tmp_path / "out")
    trace = Trace.read(tmp_path / "out")
    numbers = [entry["field_id"] for b in trace.bundles for entry in b["generic_event_descriptors"]]
    assert len(set(numbers)) == 2
    assert [(e.name, e.fields) for e in trace.events] == [("a", {"of_a": 97}), ("b", {"of_b": 98})]


@pytest.mark.parametrize("has_trace_dat", [False, True])
def test_a_pattern_need_match_in_only_one_input(recorded, tmp_path, has_trace_dat):
    inputs = []
    for name in "ab":
        capture = Capture(tmp_path / name)
        capture.add(capture.event(f"g/{name}", ("int n", "i"))(1))
        capture.write("trace_clock", "[boot]")
        inputs.append(capture.folder)
    patterns = ["--self-describe=g/a", "--self-describe=g/b"]
    if has_trace_dat:
        inputs.append(recorded / "trace-cmd-amd64/v7.dat")
        patterns.append("--self-describe=sched_switch")
    for order in (inputs, inputs[::-1]):
        succeed("convert", *order, *patterns, "-o", tmp_path / "out")
        assert len(dump(tmp_path / "out", "-e", "g/*")) == 2
        argv = [*order, *patterns, "--self-describe=g/c", "-o", tmp_path / "refused"]
        assert 'matches "g/c"' in succeed("convert", *argv, status=1).stderr
        assert not (tmp_path / "refused").exists()


@pytest.mark.parametrize(
    "name, texts",
    [
        ("boot_id", BOOT_IDS),
        ("uname", ["Linux 6.1.0 x86_64", "Linux 6.2.0 x86_64"]),
        ("kallsyms", ["ffffffff81000000 T _stext", "ffffffff92000000 T _stext"]),
        ("trace_clock", ["[local] boot", "local [boot]"]),
    ],
)
def test_captures_of_two_boots_or_clocks(capture, tmp_path, name, texts):
    record = capture.event("sched/sched_switch", *SWITCH)
    capture.add(
        record(b"", 0, 0, 0, b"a", 5, 0, pid=0),
        record(b"a", 5, 0, 1, b"", 0, 0, pid=5),
        deltas=[1, 70],
    )
    folders = [shutil.copytree(capture.folder, tmp_path / str(n)) for n in range(2)]
    for folder, text in zip(folders, texts):
        (folder / name).write_text(f"{text}\n")
    convert(folders[0], tmp_path / "out", folders[1])
    assert times_by_machine(*folders) == times_by_machine(tmp_path / "out") == [{5: 70}] * 2


def test_lttng_traces_of_two_boots(tmp_path):
    for number, boot_id in enumerate(BOOT_IDS):
        metadata = ctf_metadata({"app:tick": "u8 n;"}, 'tracer_name = "lttng-ust";')
        metadata = metadata.replace("name = c;", f'name = c; uuid = "{boot_id}";')
        write_ctf(
            tmp_path / f"session/{number}",
            metadata,
            ctf_packet(ctf_event(0, 9 - number, "B", number), 0, 9),
        )
    got = [(e["machine"], e["fields"]["n"]) for e in dump(tmp_path / "session")]
    assert got == [("machine-2", 1), ("machine-1", 0)]
