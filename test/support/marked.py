"""What a trace of test/programs/marked.c must show."""
from support.trace import timeline

NAME = '50% "done"'
NUMBERS = {"char": -3, "short": 65535, "int": -1, "big": 2**64 - 1, "float": 1.5}


def check_marked(trace):
    slices, counters = timeline(trace)
    assert [(found.name, found.depth, bool(found.duration), found.args) for found in slices] == [
        ("numbers", 0, False, NUMBERS | {"bool": True, "bits": 5, "enum": -2}),
        (NAME, 0, False, {"array": NAME, "empty": "", "a.b c": 0x1234}),
        ("long", 0, False, {"text": "\u2026" + "a" * 1022 + "z"}),
        ("temporary", 0, False, {"text": "x" * 40 + "y"}),
        ("outer", 0, True, {"n": 1}),
        ("inner", 1, True, {}),
        ("first", 0, True, {"result": 7}),
        ("never ended", 1, True, {"missed_end": True}),
        ("job", 0, True, {"id": 9, "in": "library"}),
        ("in_library", 0, True, {}),
    ]
    assert counters == {"depth": [-4], "load": [0.25]}
