"""What dump, report and convert make of stacks, and what record says of wrong options."""
import collections
import json
import re
import shutil

import pytest

from support.compiled import tool
from support.other_tracers import succeed
from support.product import run
from support.stacks import build_cases, running_in
from support.trace_processor import Imported, needs_trace_processor


def dumped(path):
    return [json.loads(line) for line in succeed("dump", "--json", path).stdout.splitlines()]


def test_each_command_has_the_stacks_of_the_packets(profile, cases, tmp_path):
    found = profile(f"{cases} deep 3")
    assert [
        [(frame.get("function", ""), frame["address"]) for frame in event["stack"]][::-1]
        for event in dumped(profile.path)
        if event["name"] == "cpu-clock"
    ] == [[(frame.name, frame.address) for frame in sample.frames] for sample in found]
    spinning = [sample for sample in found if sample.names[-1] == "spin"]
    lines = succeed("dump", profile.path).stdout
    assert len(re.findall(r"cpu-clock: period_ns=1000000 .*\n\t=> spin \(cases\+0x", lines)) == len(
        spinning
    )

    folded = dict(
        line.rsplit(" ", 1)
        for line in succeed("report", "--folded", profile.path).stdout.splitlines()
    )
    assert sum(map(int, folded.values())) == len(found)
    (line,) = [line for line in folded if line.endswith(";spin")]
    assert re.fullmatch(r"cases;_start;.*;main(;descend){4};spin", line)
    assert int(folded[line]) == len(spinning)

    (summed,) = json.loads(succeed("report", "--json", profile.path).stdout)["profiles"]
    functions = {row["name"]: row for row in summed["functions"]}
    assert summed["functions"][0]["own"] == functions["spin"]["own"] == len(spinning) * 10**6
    assert functions["descend"]["total"] == sum(s.has("descend") for s in found) * 10**6
    assert re.search(r"% +main\n.*% +descend\n.*% +spin\n", succeed("report", profile.path).stdout)

    succeed("convert", profile.path, "--to", "ctf", "-o", tmp_path / "ctf")
    assert tool("babeltrace2", tmp_path / "ctf").count('"spin;descend;descend;') == len(spinning)


@pytest.fixture
def stripped(profile, tmp_path):
    """Records a stripped program. Its debug file is in `symbols`, beside that of another build."""
    symbols = tmp_path / "symbols"
    program = build_cases(tmp_path / "built")
    build_cases(symbols, "-O1")
    (symbols / "deep").mkdir()
    tool("objcopy", "--only-keep-debug", program, symbols / "deep/any.name")
    tool("strip", "-o", tmp_path / "cases", program)
    assert not any(sample.has("spin") for sample in profile(f"{tmp_path}/cases signal"))
    return program, symbols


def test_symbols_on_the_host_are_llvm_symbolizers(profile, stripped, tmp_path):
    program, symbols = stripped
    succeed("convert", profile.path, "--symbols", symbols, "-o", tmp_path / "named")
    got = collections.defaultdict(list)
    for event in dumped(tmp_path / "named"):
        own = [frame for frame in event.get("stack", []) if frame["file"].endswith("/cases")]
        for address in {frame["address"] for frame in own if "line" in frame}:
            got[address] = [
                (frame["function"], frame["line"]) for frame in own if frame["address"] == address
            ]
    answers = json.loads(
        tool("llvm-symbolizer", "--output-style=JSON", f"--obj={program}", *map(hex, got))
    )
    assert list(got.values()) == [
        [(line["FunctionName"], line["Line"]) for line in answer["Symbol"]] for answer in answers
    ]
    assert ["spin_inlined", "spin"] in [[name for name, _ in lines] for lines in got.values()]


def test_a_file_of_another_build_is_never_used(profile, stripped, tmp_path):
    _, symbols = stripped
    shutil.rmtree(symbols / "deep")
    result = run("convert", profile.path, "--symbols", symbols, "-o", tmp_path / "named")
    assert result.returncode == 0 and f"no symbols for {tmp_path}/cases" in result.stderr
    assert dumped(tmp_path / "named") == dumped(profile.path)
    result = run("convert", profile.path, "--symbols", tmp_path / "none", "-o", tmp_path / "other")
    assert result.returncode == 1 and "none: No such file" in result.stderr


@needs_trace_processor
def test_the_importer_has_the_samples_with_their_names(profile, cases):
    found = profile(f"{cases} signal")
    trace = Imported(profile.path)
    leaves = """FROM perf_sample p JOIN stack_profile_callsite c ON p.callsite_id = c.id
        JOIN stack_profile_frame f ON c.frame_id = f.id JOIN thread t USING (utid) ORDER BY ts"""
    assert trace.rows("ts, f.name, depth", leaves) == [
        (sample.time, sample.names[-1], len(sample.frames) - 1) for sample in found
    ]
    assert "cases" in trace.column("t.name", leaves) and running_in(found, "spin")
    assert trace.problems() == {}


@needs_trace_processor
def test_the_importer_takes_the_symbols(profile, stripped, tmp_path):
    succeed("convert", profile.path, "--symbols", stripped[1], "-o", tmp_path / "named")
    trace = Imported(tmp_path / "named")
    names = trace.column(
        "s.name", "FROM stack_profile_symbol s JOIN stack_profile_frame USING (symbol_set_id)"
    )
    assert {"main", "handler", "spin", "spin_inlined"} <= set(names) and trace.problems() == {}


@pytest.mark.parametrize(
    "options, status, message",
    [
        ("--profile 100", 2, "--profile=HZ"),
        ("--profile=0", 2, "--profile"),
        ("--profile=fast", 2, "--profile"),
        ("--stack-kb 8", 2, "--stack-kb needs"),
        ("--profile --stack-kb 61", 1, "from 1 to 60"),
        ("--profile=99999999", 1, "perf_event_max_sample_rate"),
        ("--stacks instructions", 2, "counts too fast"),
        ("--stacks 'page-faults if address > 1'", 2, "takes no filter"),
        ("--stacks page-faults " * 9, 2, "8 events at most"),
    ],
)
def test_wrong_options_are_refused_before_the_command_runs(profile, host, options, status, message):
    with pytest.raises(RuntimeError, match=f"(?s)status {status} .*{message}"):
        profile("touch ran", options)
    assert not (host.work / "ran").exists() and not profile.path.exists()


def test_folded_names_the_profiles_that_there_are(profile, cases):
    profile(f"{cases} spin 50", "--profile --stacks page-faults")
    assert "those of page-faults" in run("report", "--folded", profile.path).stderr
    faults = run("report", "--folded=page-faults", profile.path).stdout.splitlines()
    assert faults and not any(line.split()[0].endswith(";main;spin") for line in faults)
    result = run("report", "--folded=off-cpu", profile.path)
    assert result.returncode == 1 and "only of cpu-clock, page-faults" in result.stderr
