"""Which encoder a CPU gets, by the rule in src/ftrace/translate/records_choice_x86_64.c."""
import pathlib
import re

import pytest


def has_only_portable(cpuinfo):
    """For the text of a /proc/cpuinfo, which lists lzcnt as abm."""
    return not re.search(r"^flags\s*:.* abm\b", cpuinfo, re.M)


def skip_unless_there_are_two():
    if has_only_portable(pathlib.Path("/proc/cpuinfo").read_text()):
        pytest.skip("only the portable encoder runs on this CPU; test_encoders.py covers the rest")
