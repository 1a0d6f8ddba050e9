"""Finds examples in the manual, so that tests run them as they are written."""
import re

from support import ROOT


def _blocks(page):
    return re.findall(r"```\w*\n(.*?)```", (ROOT / page).read_text(), re.S)


def dialogue(page):
    """Returns each command at a root prompt on that page, with the lines shown as its output."""
    steps = []
    for text in _blocks(page):
        if text.startswith("# "):
            for step in re.split(r"^# ", text, flags=re.M)[1:]:
                command, *lines = step.splitlines()
                steps.append((command, [line for line in lines if line != "..."]))
    return steps


def block(page, containing):
    """Returns the first fenced block of that page that holds the text."""
    found = [text for text in _blocks(page) if containing in text]
    assert found, f"{page} has no example with {containing!r}"
    return found[0]
