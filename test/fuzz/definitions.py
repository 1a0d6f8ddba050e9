"""The definitions in the probe tests and the docs, and a kernel's own lists of probes."""
import re

from fuzz.support.seeds import PROGRAMS, capture, program, quoted

MAX_SIZE = 1024


def words():
    return set(re.findall(r"\b[a-z_]\w*", (PROGRAMS / "a.c").read_text())) | {"->", "operator"}


def seeds():
    sources = [PROGRAMS / "a.c", PROGRAMS / "b.c"]
    program("app", "gcc", "-O2", "-g", "-Wl,--defsym=_text=work", *sources)
    for text in quoted("docs/probes.md", "test/*/test_probe*.py"):
        if re.search(r"\b(work|many|mixed|odd|helper|inl|cp|app:\w+|a\.c)\b|%return", text):
            yield text.encode(errors="replace")
    for name in ("kprobe_events", "uprobe_events"):
        yield from (capture("x86_64-6.1-dynamic") / name).read_bytes().splitlines(keepends=True)
    yield b"p:probe/open _text+4 n=%di\nr:probe/read ext4:ext4_read+8\n"
