"""The text of trace_printk, from arguments that are packed as the kernel's vbin_printf does."""
import struct

import pytest

ADDRESS = 0xFFFFFFFF82000000
FIELDS = [("unsigned long ip", "Q"), ("const char * fmt", "Q"), ("u32 buf[]", "0s")]


@pytest.mark.parametrize(
    "template, arguments, text",
    [
        ("[%*d]", struct.pack("<ii", 4, -7), "[  -7]"),
        ("[%*d]", struct.pack("<ii", -4, -7), "[-7  ]"),
        ("[%*s]", struct.pack("<i", -4) + b"ab\0", "[ab  ]"),
        ("[%-3c]", b"x", "[x  ]"),
        # Unlike the C library, the kernel takes a negative precision for 0.
        ("[%.*s]", struct.pack("<i", -1) + b"ab\0", "[]"),
    ],
)
def test_widths_and_precisions(capture, template, arguments, text):
    event = capture.event("ftrace/bprint", *FIELDS)
    capture.write("printk_formats", f'{ADDRESS:#x} : "{template}"\n')
    (got,) = capture.fields(event(0, ADDRESS, b"", tail=arguments))
    assert got["buf"] == text


def test_with_an_unknown_format_the_packed_words_are_kept(capture):
    event = capture.event("ftrace/bprint", *FIELDS)
    (got,) = capture.fields(event(0, ADDRESS, b"", tail=struct.pack("<II", 7, 8)))
    assert got["buf"] == "{7,8}"
