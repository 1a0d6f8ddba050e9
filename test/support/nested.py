"""Runs a few tests of their own in a second pytest, to see what the suite's fixtures do to them."""
import dataclasses
import os
import re
import subprocess
import sys
import textwrap

from support import ROOT


@dataclasses.dataclass
class Outcome:
    status: int
    output: str

    def tests(self, result):
        """Returns the names of the tests that had that result: PASSED, FAILED or ERROR."""
        return re.findall(rf"^{result} \S*::(\S+)", self.output, re.M)


def run_pytest(folder, source, *options):
    (folder / "test_nested.py").write_text("import pytest\n" + textwrap.dedent(source))
    environment = {key: text for key, text in os.environ.items() if not key.startswith("PYTEST_")}
    environment.pop("TRACEFERRY_TEST_COUNTS", None)
    result = subprocess.run(
        [
            *[sys.executable, "-m", "pytest", "-rA", "-c", ROOT / "pytest.ini"],
            *["-p", "conftest", "-p", "guest.conftest", "-p", "no:cacheprovider"],
            *["--rootdir", folder, *options, "test_nested.py"],
        ],
        cwd=folder,
        env=environment | {"PYTHONPATH": f"{ROOT / 'test'}:{ROOT / 'tools'}"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return Outcome(result.returncode, result.stdout)
