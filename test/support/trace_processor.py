"""Asks Perfetto's trace processor, the program behind its UI, what it makes of a trace.

Debian does not have it. The variable TRACE_PROCESSOR names a trace_processor_shell.
"""
import json
import os
import re
import subprocess

import pytest

from support import versions

PROGRAM = os.environ.get("TRACE_PROCESSOR")
needs_trace_processor = pytest.mark.skipif(
    not PROGRAM, reason="set TRACE_PROCESSOR to the path of Perfetto's trace_processor_shell"
)
PROBLEMS = "FROM stats WHERE value AND severity != 'info' GROUP BY name"
THREAD_SLICES = "FROM slice s JOIN thread_track k ON s.track_id = k.id JOIN thread t USING (utid)"
COUNTERS = "FROM counter c JOIN counter_track k ON c.track_id = k.id"


def argument(key, table="s"):
    """The SQL for one argument of a slice or an event."""
    return f"extract_arg({table}.arg_set_id, '{key}')"


def notices_about(markers):
    """What `problems` gives for a sound trace with these markers. The importer counts each that is
    plain text, rather than in atrace's form, although it keeps the text."""
    plain = [text for text in markers if not re.match(r"[BECSF]\|\d", text)]
    return {"systrace_parse_failure": len(plain)} if plain else {}


class Imported:
    def __init__(self, path):
        self.path = path

    def rows(self, columns, rest):
        """Runs `SELECT columns rest`, and returns a tuple for each row.

        The program's CSV does not escape quotes and has no types, so a row travels as JSON in hex.
        """
        versions.note_trace_processor(PROGRAM)
        query = f"SELECT hex(json_array({columns})) AS row {rest}"
        result = subprocess.run(
            [PROGRAM, "-Q", query, self.path], capture_output=True, errors="replace", timeout=300
        )
        assert result.returncode == 0, result.stderr
        _, *lines = result.stdout.replace('"', "").split()
        return [tuple(json.loads(bytes.fromhex(line))) for line in lines]

    def column(self, column, rest):
        return [value for value, in self.rows(column, rest)]

    def problems(self):
        """The importer's counters of errors and of lost data, which the UI shows as warnings."""
        return dict(self.rows("name, sum(value)", PROBLEMS))

    def notices_about_threads(self, options):
        """What `problems` gives for a sound recording with these options. Under a filter by thread
        the kernel leaves out the switches between two other threads, and the importer counts each
        place."""
        before = f"lag({argument('next_pid')}) OVER (PARTITION BY ucpu ORDER BY ts)"
        switches = f"""(SELECT {argument('prev_pid')} AS prev, {before} AS before
            FROM ftrace_event s WHERE name = 'sched_switch')"""
        (count,) = self.column("count(*)", f"FROM {switches} WHERE prev != before")
        is_filtered = "--only-command" in options
        return {"mismatched_sched_switch_tids": count} if count and is_filtered else {}

    def event_counts(self):
        return dict(self.rows("name, count(*)", "FROM ftrace_event GROUP BY name"))

    def markers(self):
        """The texts that were written to trace_marker, in the order of their times."""
        texts = self.column(argument("buf"), "FROM ftrace_event s WHERE name = 'print' ORDER BY ts")
        return [text.rstrip("\n") for text in texts]
