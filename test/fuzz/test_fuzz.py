"""A short run of each fuzz target, and the kept findings in the ordinary builds."""
import subprocess

import pytest

from support import ROOT
from support.product import run

TARGETS = sorted(path.stem for path in ROOT.glob("test/fuzz/*.c"))
RUNS = {"configs": 500, "pages": 300}  # of those whose runs are slow

# They share a build of their own.
pytestmark = [pytest.mark.xdist_group("fuzz"), pytest.mark.slow]


@pytest.mark.parametrize("target", TARGETS)
def test_a_short_run_finds_nothing(target):
    command = [ROOT / "tools/fuzz", "--runs", str(RUNS.get(target, 1000)), target]
    result = subprocess.run(command, capture_output=True, errors="replace")  # the first one builds
    assert result.returncode == 0, result.stdout + result.stderr

    # Another compiler, and the files that the run has left for the target.
    findings = sorted(ROOT.glob(f"test/fuzz/findings/{target}/*"))
    for build in ("build", "build-sanitized"):
        program = ROOT / build / f"test/fuzz/fuzz_{target}"
        result = run(*findings, program=program, cwd=ROOT / "build-fuzz-short/files")
        assert result.returncode == 0, result.stderr
        assert result.stderr.count("Running: ") == len(findings)
