"""Finds examples in the manual, so that tests run them as they are written."""
import re

from support import ROOT


def block(page, containing):
    """Returns the first fenced block of that page that holds the text."""
    blocks = re.findall(r"```\w*\n(.*?)```", (ROOT / page).read_text(), re.S)
    found = [text for text in blocks if containing in text]
    assert found, f"{page} has no example with {containing!r}"
    return found[0]
