"""Reads what traceferry tells its user.

`"some text" not in log` passes for ever once the message has been reworded. So a test that needs a
message to be absent uses this module, and test/harness/test_messages.py shows that each function
here finds what it looks for.
"""
import functools
import re

from support.product import SANITIZED

NOTHING_LOST = "nothing was lost"


@functools.cache
def _program():
    return SANITIZED.read_bytes()


def says(output, text):
    """Returns whether the output has the text. Fails if the program itself lacks that text, which
    must therefore be a fixed part of one message."""
    is_known = text.encode() in _program()
    assert is_known, f"traceferry has no message with {text!r}"
    return text in output


def complaints(output):
    """Returns the warnings and errors."""
    return re.findall(r"traceferry: ((?:warning|error): .*)", output)


def errors(output):
    """Returns the errors alone."""
    return [text for text in complaints(output) if text.startswith("error")]
