"""Reads the subset of proto2 that the files in protos/ use, and the tables beside them."""
import dataclasses
import pathlib
import re


@dataclasses.dataclass
class Field:
    name: str
    number: int
    type: str  # a scalar type, or the full name of a message or an enum
    repeated: bool


@dataclasses.dataclass
class Schema:
    messages: dict[str, list[Field]] = dataclasses.field(default_factory=dict)
    enums: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)


def _resolve(schema: Schema, scope: str, name: str) -> str:
    """The innermost definition of a type name wins."""
    parts = scope.split(".")
    for depth in range(len(parts), -1, -1):
        full = ".".join(parts[:depth] + [name])
        if full in schema.messages or full in schema.enums:
            return full
    return name


def _add_rows(schema: Schema, path: pathlib.Path) -> None:
    for owner, *cells in rows(path):
        if len(cells) == 2:
            schema.enums.setdefault(owner, {})[cells[0]] = int(cells[1])
            continue
        fields = schema.messages.setdefault(owner, [])
        if cells:
            name, number, kind = cells
            fields[:] = [field for field in fields if field.name != name]
            fields.append(Field(name, int(number), kind.lstrip("*"), kind.startswith("*")))


def read(*paths: pathlib.Path) -> Schema:
    """A table, such as config_fields.tsv, comes after the files that it adds to."""
    schema = Schema()
    scope: list[str] = []
    for path in paths:
        if path.suffix == ".tsv":
            _add_rows(schema, path)
            continue
        for number, line in enumerate(path.read_text().splitlines(), 1):
            line = line.partition("//")[0].strip()
            if match := re.fullmatch(r"(message|enum) (\w+) \{", line):
                scope.append(match[2])
                if match[1] == "enum":
                    schema.enums[".".join(scope)] = {}
                else:
                    schema.messages[".".join(scope)] = []
            elif line == "}":
                scope.pop()
            elif match := re.fullmatch(r"(optional|repeated) (\S+) (\w+) = (\d+)( \[.*\])?;", line):
                schema.messages[".".join(scope)].append(
                    Field(match[3], int(match[4]), match[2], match[1] == "repeated")
                )
            elif match := re.fullmatch(r"(\w+) = (-?\d+);", line):
                schema.enums[".".join(scope)][match[1]] = int(match[2])
            elif line and not line.startswith(("syntax ", "package ", "import ", "option ")):
                raise SystemExit(f"{path}:{number}: cannot read {line!r}")
    for name, fields in schema.messages.items():
        for field in fields:
            field.type = _resolve(schema, name, field.type)
    return schema


def rows(path: pathlib.Path) -> list[list[str]]:
    """The cells of a tab-separated table, without its comments."""
    return [line.split("\t") for line in path.read_text().splitlines() if not line.startswith("#")]


def known_events(path: pathlib.Path) -> dict[tuple[str, str], tuple[int, list[Field]]]:
    """Maps (group, event) to its number in FtraceEvent and its fields."""
    events = {}
    for group, event, number, *rest in rows(path):
        fields = [
            Field(name, int(field_number), kind, kind == "repeated")
            for name, field_number, kind in re.findall(r"(\w+)=(\d+):(\w+)", " ".join(rest))
        ]
        events[group, event] = int(number), fields
    return events
