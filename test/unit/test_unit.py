"""Runs the C tests of test/unit, optimised and under the sanitizers."""
import os

import pytest

from support import ROOT
from support.marks import BUILDS, threads
from support.product import SANITIZED, run


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("test/unit/test_*.c")))
def test_program(build, name):
    result = run(
        program=ROOT / build / "test" / name, env=os.environ | {"CMOCKA_MESSAGE_OUTPUT": "TAP"}
    )
    assert result.returncode == 0, result.stdout + result.stderr
    written = (ROOT / f"test/unit/{name}.c").read_text().count("\nTEST(")
    assert result.stdout.count("\nok ") == written > 0


@threads
def test_workers_in_the_build_under_test():
    result = run(program=SANITIZED.parent / "test/test_worker")
    assert result.returncode == 0, result.stdout + result.stderr
