"""The flight recorder's ways of keeping events, and the faults of test/programs/trouble.c."""
import pytest

from support import ROOT
from support.compiled import SOURCES, build
from support.marks import long

SWAP, DRAIN, COPY = "in_kernel: true", "in_kernel: true swap: false", "in_kernel: false"
all_ways = pytest.mark.parametrize(
    "way",
    [
        pytest.param(SWAP, id="swap"),
        pytest.param(DRAIN, id="drain", marks=long),
        pytest.param(COPY, id="copied", marks=long),
    ],
)
SLOW_NS = 1500 * 10**6


def build_trouble(folder):
    return build(folder / "trouble", f"-I{ROOT}/include", sources=[SOURCES / "trouble.c"])


def causes(trace):
    """Returns the TriggerCause of each trigger in a snapshot."""
    return [trigger["cause"] for trigger in trace.all("trigger")]
