"""A short run of each fuzz target, and the kept findings in the ordinary builds."""
import re
import subprocess

import pytest

from support import ROOT
from support.marks import optimised, slow
from support.product import OPTIMISED, SANITIZED, run

TARGETS = sorted(path.stem for path in ROOT.glob("test/fuzz/*.c"))
RUNS = {"configs": 500, "pages": 300}  # of those whose runs are slow
FINDINGS = ROOT / "test/fuzz/findings"
FUZZ_BUILD = ROOT / "build-fuzz-short"
REPLAYED_SEEDS = 20


def test_every_kept_finding_belongs_to_a_target():
    """The findings of a target that has been renamed would otherwise never run again."""
    findings = [path for path in FINDINGS.rglob("*") if path.is_file()]
    assert findings and {path.parent for path in findings} <= {FINDINGS / name for name in TARGETS}


@slow
@optimised
@pytest.mark.xdist_group("fuzz")  # the targets share a build
@pytest.mark.parametrize("target", TARGETS)
def test_a_short_run_finds_nothing(target):
    command = [ROOT / "tools/fuzz", "--runs", str(RUNS.get(target, 1000)), target]
    result = subprocess.run(command, capture_output=True, errors="replace")  # the first one builds
    assert result.returncode == 0, result.stdout + result.stderr

    # The ordinary builds come from another compiler. They replay some seeds too, because most
    # targets have no finding, and run among the files that tools/fuzz has made for the target.
    seeds = sorted(FUZZ_BUILD.glob(f"runs/{target}/seeds/*"))[:REPLAYED_SEEDS]
    assert seeds
    inputs = [*sorted(FINDINGS.glob(f"{target}/*")), *seeds]
    for build in (OPTIMISED.parent, SANITIZED.parent):
        result = run(*inputs, program=build / f"test/fuzz/fuzz_{target}", cwd=FUZZ_BUILD / "files")
        assert result.returncode == 0, result.stderr
        assert re.findall(r"Running: (.*)", result.stderr) == list(map(str, inputs))
