"""The configs in the docs and the tests, and the kinds of which they have no whole text."""
import re

from fuzz.support.seeds import quoted
from support import wire
from support.scripted import config

MAX_SIZE = 4096
OURS = r"TraceConfig|DataSourceConfig$|Options|Probe|ServiceConfig|StandingSession"
PROBE = r"""{
 group: "app" event: "work" title: "work \"a\"" binary: "/app" offset: 0x1130 semaphore: 0x4010
 build_id: "00ff" on_return: true function: "work" stack_is_lower: false
 argument { name: "n" fetch: "+8(%di):s32" shown: POINTER signed_bits: 4 }
}"""
KERNEL_PROBE = '{ group: "probe" event: "open" title: "open" symbol: "do_open" offset: 4 }'
FILTERED = {"producer_name_regex_filter": [r"(?:trace|b)\w+[a-z]{1,3}"], "config": {"name": "aab"}}
TRIGGERS = {
    "trigger_mode": 2,
    "trigger_timeout_ms": 1000,
    "triggers": [{"name": "a", "producer_name_regex": r"^[^\d.]*\.x?$"}, {"name": "b"}],
}


def words():
    kinds = [fields for name, fields in wire.MESSAGES.items() if re.match(OURS, name)]
    return {field.name for fields in kinds for field in fields.values()}


def seeds():
    for text in quoted("docs/*.md", "test/**/test_*.py"):
        if re.search(r"^\s*[a-z_]+( \{|: [\d\"t])", text, re.M):
            yield text.encode(errors="replace")
    yield f"version: 1 probe {PROBE} probe {KERNEL_PROBE}".encode()
    yield f'resolved_probe {PROBE} trigger {{ name: "a" event: "b" }}'.encode()
    yield wire.encode(config(data_sources=[FILTERED], trigger_config=TRIGGERS), "TraceConfig")
    yield wire.encode(config(duration_ms=5, enable_extra_guardrails=True), "TraceConfig")
