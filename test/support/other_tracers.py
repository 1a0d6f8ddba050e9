"""What trace-cmd and babeltrace2 read from a trace, and what `dump` and `report` say of it."""
import dataclasses
import json
import re
import shutil

from support import versions
from support.product import missing, run

REPORT_LINE = re.compile(r"^(?:(\w+): )? *(.*)-(\d+) +\[(\d+)\] +([\d.]+): (\w+): *(.*)$", re.M)
# A bracket, a string, a name before its value, or a number. An element's index matches nothing.
TOKEN = re.compile(r'\[\d+\] =|([][{}()]|"(?:[^"\\]|\\.)*"|[\w.:]+ =|[-\w.+]+)')
ESCAPES = dict(zip("abefnrtv", "\a\b\x1b\f\n\r\t\v"))


@dataclasses.dataclass
class Line:
    time: int
    cpu: int
    tid: int
    name: str
    fields: dict
    comm: str = ""
    instance: str = ""
    context: dict = dataclasses.field(default_factory=dict)


def peer(program, *arguments):
    if not shutil.which(program):
        missing(f"{program} is not installed")
    versions.note_program(program)
    result = run(*arguments, program=program)
    assert result.returncode == 0, result.stderr
    return result


def trace_cmd_text(path):
    return peer("trace-cmd", "report", "-R", "-t", "-i", path).stdout


def trace_cmd(path):
    """Its events, whose values are text."""
    return [
        Line(
            int(time.replace(".", "")),
            int(cpu),
            int(tid),
            name,
            dict(re.findall(r"(\w+)=(.*?)(?= \w+=|$)", fields)),
            comm,
            instance,
        )
        for instance, comm, tid, cpu, time, name, fields in REPORT_LINE.findall(
            trace_cmd_text(path)
        )
    ]


def _unescaped(match):
    return chr(int(match[1][1:], 16)) if match[1][1:] else ESCAPES.get(match[1], match[1])


def _value(token, tokens):
    """A variant is a structure whose one member has the name None."""
    if token == "{":
        members = {}
        while (token := next(tokens)) != "}":
            name = token[:-2] if token.endswith(" =") else None
            members[name] = _value(next(tokens) if name else token, tokens)
        return members
    if token == "[":
        return [_value(token, tokens) for token in iter(tokens.__next__, "]")]
    if token == "(":
        *labels, _, value = iter(tokens.__next__, ")")
        labels = [_value(label, tokens) for label in labels if label != "unknown"]
        return {"value": int(value, 0), "labels": labels}
    if token.startswith('"'):
        return re.sub(r"\\(x..|.)", _unescaped, token[1:-1]) if "\\" in token else token[1:-1]
    try:
        return int(token, 0)
    except ValueError:
        return float(token)


def babeltrace(*folders):
    """Its events and its warnings. It prints six digits of a real number."""
    result = peer("babeltrace2", "--clock-seconds", "--no-delta", "-n", "all", *folders)
    lines = []
    for text in result.stdout.split("\n")[:-1]:
        time, name, rest = re.match(
            r"timestamp = ([\d.]+),.*? name = (.*?), ((?:stream|event)\..*)", text
        ).groups()
        parts = _value("{", filter(None, TOKEN.findall(rest + "}")))
        fields, common = parts.pop("event.fields", {}), parts.get("stream.event.context", {})
        cpu = parts.get("stream.packet.context", {}).get("cpu_id")
        tid = common.get("tid", common.get("vtid"))
        lines.append(Line(int(time.replace(".", "")), cpu, tid, name, fields, context=parts))
    return lines, result.stderr.splitlines()


def discarded(warnings):
    """The counts in babeltrace2's warnings, which must all be of loss."""
    return [int(re.match(r"WARNING: Tracer discarded (\d+) ev", text)[1]) for text in warnings]


def succeed(*arguments, status=0, **options):
    result = run(*arguments, **options)
    assert result.returncode == status, result.stderr
    return result


def json_lines(text):
    return [json.loads(line) for line in text.split("\n")[:-1]]


def dump(*arguments, **options):
    return json_lines(succeed("dump", "--json", *arguments, **options).stdout)


def report(*arguments):
    return json.loads(succeed("report", "--json", *arguments).stdout)


def to_ctf(source, folder):
    succeed("convert", source, "--to", "ctf", "-o", folder)
    return folder
