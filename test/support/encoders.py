"""Which encoder a CPU gets, by the rule in src/ftrace/translate/records_choice_x86_64.c."""
import pathlib
import re

import pytest

SLOW_AMD_FAMILIES = {0x15, 0x17}


def why_only_portable(cpuinfo):
    """Returns why the CPU of this /proc/cpuinfo gets the portable encoder, or None."""
    fields = dict(re.findall(r"^(\w[\w ]*\w)\s*: (.*)", cpuinfo, re.M))
    if not {"bmi1", "bmi2"} <= set(fields.get("flags", "").split()):
        return "this CPU has no BMI2"
    if fields["vendor_id"] == "AuthenticAMD" and int(fields["cpu family"]) in SLOW_AMD_FAMILIES:
        return "this CPU's BMI2 is slow"
    return None


def skip_unless_there_are_two():
    if reason := why_only_portable(pathlib.Path("/proc/cpuinfo").read_text()):
        pytest.skip(f"{reason}, so only the portable encoder runs here; the guests cover both")
