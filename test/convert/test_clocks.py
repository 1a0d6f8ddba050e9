"""The trace clocks of captures and of trace.dat files."""
import re

import pytest

from support.other_tracers import dump, report, succeed

S = 10**9
STATS = "entries: 2\noldest event ts: 1\nnow ts: 9\n"  # without decimals, as for ticks
READINGS = "now ts: 500\nnow at 7000000000 nsecs\nnow ts: 2400000500\nnow at 8000000000 nsecs\n"


def two_seconds(capture, ticks_per_second, **files):
    capture.add(*map(capture.mark, "ab"), deltas=[1, 2 * ticks_per_second])
    for name, text in files.items():
        capture.write(name, text)
    return capture.folder


@pytest.mark.parametrize(
    "clock, rate, files, options",
    [
        ("x86-tsc", 2_400_000_000, {"clock_readings": READINGS}, []),
        ("x86-tsc", 2_400_000_000, {"clock_readings": READINGS}, ["--tick-rate", "5"]),
        ("ppc-tb", 512_000_000, {}, ["--tick-rate", "512000000"]),
        ("uptime", 100, {}, []),
        ("s390-tod", 4_096_000_000, {}, []),
        ("mono", S, {}, ["--tick-rate", "5"]),
    ],
)
def test_ticks_become_time_where_their_rate_is_known(capture, clock, rate, files, options):
    folder = two_seconds(capture, rate, trace_clock=f"local [{clock}] boot\n", **files)
    assert report(folder, *options)["duration"] == pytest.approx(2 * S, abs=5)
    first, last = capture.convert(*options).trace.events
    assert last.time - first.time == pytest.approx(2 * S, abs=5)


@pytest.mark.parametrize("files", [{"trace_clock": "[x86-tsc]"}, {"per_cpu/cpu0/stats": STATS}])
def test_other_ticks_are_never_shown_as_seconds(capture, tmp_path, files):
    folder = two_seconds(capture, 2_400_000_000, **files)
    assert [(e.get("time"), e["ticks"]) for e in dump(folder)] == [
        (None, 1001),
        (None, 4_800_001_001),
    ]
    assert " 4800001001: print" in succeed("dump", folder).stdout
    assert report(folder).items() >= {"time_unit": "ticks", "duration": 4_800_000_000}.items()
    assert "Duration  4.80 Gt, from 1001 to 4800001001" in succeed("report", folder).stdout
    assert "only ticks" in succeed("dump", folder, "--to", "+1", status=1).stderr
    for kind in ("perfetto", "ctf"):
        refusal = succeed("convert", folder, "--to", kind, "-o", tmp_path / "out", status=1).stderr
        assert "--tick-rate" in refusal and not (tmp_path / "out").exists()


def test_nor_are_those_of_a_trace_dat(recorded):
    text = succeed("report", recorded / "trace-cmd-amd64/counter.dat").stdout
    assert "counts ticks" in text and not re.search(r"\d [num]?s\b", text)


@pytest.mark.parametrize("text", ["0", "2.4e9", "-1", "1000000000001"])
def test_a_bad_rate_is_refused(capture, text):
    assert (
        "--tick-rate takes" in succeed("dump", capture.folder, "--tick-rate", text, status=2).stderr
    )
