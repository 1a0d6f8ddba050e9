"""The versions of the other programs and the kernels that the tests use.

Debian's packages are not pinned, so a comparison can start to fail because the other side has
changed. test/versions.json holds the versions that the suite last passed with.
"""
import functools
import json
import re
import subprocess

import pytest

from support import ROOT

FILE = ROOT / "test/versions.json"
COMMANDS = {
    "babeltrace2": ["babeltrace2", "--version"],
    "chromium": ["chromium", "--version"],
    "gdb": ["gdb", "--version"],
    "libtraceevent": ["pkg-config", "--modversion", "libtraceevent"],
    "perf": ["perf", "--version"],
    "trace-cmd": ["trace-cmd", "--version"],
}

in_use = {}  # by the test that is running; Reporter empties it before each


def note(name, version):
    in_use[name] = version


@functools.cache
def _printed_by(*argv):
    # `trace-cmd --version` ends with its usage, and a status that is not 0.
    output = subprocess.run(argv, capture_output=True, text=True).stdout
    found = re.search(r"\d+(\.\d+)+", output)
    return found[0] if found else "unknown"


def note_program(name):
    """Notes the version of one of COMMANDS."""
    note(name, _printed_by(*COMMANDS[name]))


def note_trace_processor(program):
    note("trace processor", _printed_by(program, "--version"))


def note_perfetto(folder):
    note("perfetto", _printed_by(folder / "bin/perfetto", "--version"))


class Reporter:
    """A pytest plugin. The versions travel on each test's reports, so it works with xdist too."""

    def __init__(self, config):
        self.path, self.should_update = config.option.versions_file, config.option.update_versions
        self.known = json.loads(self.path.read_text())
        self.used = {}

    def changes(self, used):
        return [
            f"{name} is {version}; the suite last passed with {self.known[name]}"
            for name, version in sorted(used.items())
            if version != self.known.get(name, version)
        ]

    def pytest_runtest_logstart(self):
        in_use.clear()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self):
        report = (yield).get_result()
        report.versions = dict(in_use)
        if report.failed and (changes := self.changes(in_use)):
            report.sections.append(("Changed versions", "\n".join(changes)))

    def pytest_runtest_logreport(self, report):
        self.used |= getattr(report, "versions", {})

    def pytest_terminal_summary(self, terminalreporter, exitstatus):
        if not self.used:
            return
        terminalreporter.section("versions")
        for name, version in sorted(self.used.items()):
            terminalreporter.line(f"{name}: {version}")
        for line in self.changes(self.used):
            terminalreporter.line(f"changed: {line}", yellow=True)
        if self.used.items() <= self.known.items() or exitstatus != pytest.ExitCode.OK:
            return
        if self.should_update:
            text = json.dumps(self.known | self.used, indent=2, sort_keys=True)
            self.path.write_text(text + "\n")
            terminalreporter.line(f"updated {self.path}")
        else:
            terminalreporter.line("tools/test --update-versions records these")
