"""What `traceferry probe --dry-run` makes of definitions."""
import json
import re

from support.product import run


class Resolved:
    def __init__(self, binary, *definitions, option="-x", **settings):
        result = run("probe", option, binary, "--dry-run", "--json", *definitions, **settings)
        assert result.returncode == 0, result.stderr
        self.probes, self.notices = json.loads(result.stdout), result.stderr
        self.lines = [probe["line"] for probe in self.probes]
        self.events = [probe["event"].split("/")[1] for probe in self.probes]
        self.titles = [probe["title"] for probe in self.probes]
        self.offsets = [
            int(found, 16) for line in self.lines for found in re.findall(r":(0x\w+)", line)
        ]
        self.arguments = " ".join(self.lines[0].split()[2:])
