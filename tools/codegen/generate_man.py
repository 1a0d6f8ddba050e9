#!/usr/bin/env python3
"""Turns a page of docs/ into a man page, so that the two cannot differ.

  generate_man.py PAGE.md NAME.SECTION [OTHER.md=NAME.SECTION]...

It knows as much Markdown as the pages use: headings, paragraphs, lists, tables and code.
"""
import pathlib
import re
import sys
from typing import Iterator


def escape(text: str) -> str:
    return text.replace("\\", r"\e").replace("'", r"\(aq")


def literal(text: str) -> str:
    return escape(text).replace("-", r"\-").replace("`", r"\(ga")


class Page:
    def __init__(self, links: dict[str, str]) -> None:
        self.links = links

    def link(self, match: "re.Match[str]") -> str:
        name, _, section = self.links.get(match[2].partition("#")[0], "").rpartition(".")
        return f"{match[1]} (see `{name}`({section}))" if name else match[1]

    def inline(self, text: str) -> str:
        """One line, which cannot be taken for a request."""
        text = re.sub(r"\[([^\[\]]+)\]\((\S+?)\)", self.link, " ".join(text.split()))
        parts = re.sub(r"<(https:\S+)>", r"\1", text).split("`")
        return r"\&" + "".join(
            rf"\fB{literal(part)}\fR" if index % 2 else escape(part)
            for index, part in enumerate(parts)
        )

    def table(self, block: str) -> Iterator[str]:
        """Each row is a tagged paragraph: a terminal has no room for columns."""
        heads, _, *rows = (
            [cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
            for line in block.splitlines()
        )
        yield from (".PP", self.inline(" / ".join(filter(None, heads)) + ":"))
        for first, *cells in rows:
            yield from (".TP", self.inline(first))
            for head, cell in zip(heads[1:], cells):
                if cell:
                    yield self.inline(f"{head}: {cell}" if len(cells) > 1 else cell)
                    yield ".br"

    def block(self, block: str) -> Iterator[str]:
        if block.startswith("#"):
            level, _, title = block.partition(" ")
            yield f'.SH "{escape(title.upper())}"' if level == "##" else f'.SS "{escape(title)}"'
        elif block.startswith("|"):
            yield from self.table(block)
        elif re.match(r"(-|\d+\.) ", block):
            for mark, item in re.findall(r"^(-|\d+\.) (.*(?:\n +.*)*)", block, re.M):
                yield from (r".IP \(bu 2" if mark == "-" else f".IP {mark} 3", self.inline(item))
        else:
            yield from (".PP", self.inline(block))

    def convert(self, text: str, name: str, section: str) -> Iterator[str]:
        title, _, body = text.partition("\n")
        yield f'.TH {name.upper()} {section} "" traceferry "traceferry manual"'
        yield from (".nh", ".ad l", ".SH NAME", rf"{literal(name)} \- {escape(title[2:])}")
        yield ".SH DESCRIPTION"
        for index, part in enumerate(re.split(r"^```\w*\n", body, flags=re.M)):
            if index % 2:
                yield from (".PP", ".RS 4", ".nf")
                yield from (r"\&" + literal(line) for line in part.splitlines())
                yield from (".fi", ".RE")
            else:
                for block in filter(None, map(str.strip, part.split("\n\n"))):
                    yield from self.block(block)


def main(arguments: list[str]) -> None:
    if len(arguments) < 2:
        sys.exit(__doc__)
    source, output = map(pathlib.Path, arguments[:2])
    page = Page(dict(pair.partition("=")[::2] for pair in arguments[2:]))
    lines = page.convert(source.read_text(), output.stem, output.suffix[1:])
    output.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
