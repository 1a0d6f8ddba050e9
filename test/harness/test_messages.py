"""Each function that looks for a message finds it, so a test may rely on its finding nothing."""
import pytest

from support import wire
from support.messages import complaints, errors, says
from support.product import run
from support.trace import Trace


def test_an_error_is_found(tmp_path):
    log = run("dump", tmp_path / "absent").stderr
    assert len(errors(log)) == 1 and complaints(log) == errors(log)


def test_a_warning_is_found(capture):
    capture.add(capture.mark("after the gap"), lost=3)
    log = run("dump", capture.folder).stderr
    assert len(complaints(log)) == 1 and errors(log) == []


def test_only_a_text_that_the_program_has_can_be_looked_for():
    assert says(run("convert").stderr, "name an input") and not says("", "name an input")
    with pytest.raises(AssertionError):
        says("", "a text that has since been reworded")


def test_only_a_field_that_the_schema_has_can_be_looked_for():
    trace = Trace(wire.encode({"packet": [{"ftrace_stats": {"phase": 1}}]}, "Trace"))
    assert trace.all("process_tree") == [] and trace.stat(1, "atrace_errors") is None
    with pytest.raises(KeyError):
        trace.all("process_trees")
    with pytest.raises(KeyError):
        trace.stat(1, "atrace_error")
