"""trace_filter in the service. The same packets go through upstream's service and through ours."""

import random

import pytest
from google.protobuf.message import DecodeError

from support import wire
from support.filters import END, FIELD, KEEP, MESSAGE, RANGE, STRING, TYPED_STRING
from support.filters import Redact, bytecode, sealed, visible
from support.marks import both_services, each_capture, upstream
from support.product import run
from support.scripted import CONTINUED, CONTINUES, Consumer, Producer, chunk, config
from support.trace import Trace, packets_of

SEQUENCE, TEXT, NESTED, FTRACE = 10, 900, 901, 1
REDACT, ATRACE_REDACT, BREAK, ATRACE_BREAK, SEARCH = range(1, 6)


def field(number, value):
    if isinstance(value, int):
        return wire.varint(number << 3) + wire.varint(value)
    return wire.varint(number << 3 | 2) + wire.varint(len(value)) + value


def send(producer, packets):
    """Each packet takes chunks of its own."""
    chunks = []
    for data in packets:
        parts = [data[at : at + 4000] for at in range(0, len(data), 4000)]
        for index, part in enumerate(parts):
            flags = CONTINUED * (index > 0) | CONTINUES * (index < len(parts) - 1)
            chunks.append(chunk(len(chunks), part, flags=flags))
    for at in range(0, len(chunks), 32):
        producer.commit(*chunks[at : at + 32])


@pytest.fixture
def through(peers, start_service):
    """Returns what a service leaves of the packets, field by field."""
    sockets = {}

    def filtered(whose, packets, rules, **settings):
        if whose not in sockets:
            for port in ("PRODUCER", "CONSUMER"):
                peers.env[f"PERFETTO_{port}_SOCK_NAME"] = f"{peers.work}/{whose}-{port}"
            start_service(whose)
            sockets[whose] = dict(peers.env)
        peers.env.update(sockets[whose])
        rules[SEQUENCE] = KEEP
        settings.setdefault("bytecode_v2", bytecode(rules))
        producer = Producer(peers)
        consumer = Consumer(peers).enable(config(16384, trace_filter=settings))
        send(producer.await_start(), packets)
        consumer.call("DisableTracing")
        assert consumer.end() == ""
        found = [visible(data, rules) for data in consumer.read_bytes()]
        producer.close()
        consumer.close()
        # The two services give their trusted fields in another order, and number their sequences
        # from 2.
        return [
            [entry for entry in fields if entry[0] != SEQUENCE]
            for fields in found
            if dict(fields).get(SEQUENCE, 1) > 1
        ]

    return filtered


def rule(policy, pattern, prefix="", **more):
    return dict(policy=policy, regex_pattern=pattern, atrace_payload_starts_with=prefix, **more)


def redacted(through, whose, texts, *rules, action=Redact(), **settings):
    packets = [field(TEXT, text.encode()) for text in texts]
    found = through(
        whose, packets, {TEXT: action}, string_filter_chain={"rules": rules}, **settings
    )
    return [dict(fields)[TEXT].decode() for fields in found]


@both_services
def test_only_listed_fields_pass(through, whose):
    inner = field(1, 7) + field(2, b"secret") + field(300, b"kept") + field(305, 9)
    data = field(TEXT, b"x" * 200) + field(NESTED, inner) + field(NESTED, 5) + field(902, inner)
    rules = {NESTED: {1: KEEP, range(290, 305): KEEP}, 902: KEEP}
    assert through(whose, [data], rules) == [[(NESTED, [(1, 7), (300, b"kept")]), (902, inner)]]


@both_services
def test_version_2_takes_the_place_of_version_1(through, whose):
    data, old = field(TEXT, b"a") + field(902, b"b"), bytecode({902: KEEP, SEQUENCE: KEEP})
    assert through(whose, [data], {TEXT: KEEP}, bytecode=old) == [[(TEXT, b"a")]]
    assert through(whose, [data], {}, bytecode=old, bytecode_v2=b"") == [[(902, b"b")]]


@both_services
def test_the_overlay_adds_and_changes_fields(through, whose):
    data = field(5000, b"added") + field(TEXT, b"a=1") + field(NESTED, field(4, b"a=2"))
    overlay = [1, TEXT << 3 | TYPED_STRING, 2, 1, 5000 << 3 | FIELD, 0, 2, 4 << 3 | STRING, 0]
    found = through(
        whose,
        [data],
        {TEXT: KEEP, NESTED: {range(1, 9): KEEP}},
        bytecode_overlay_v54=sealed(overlay),
        string_filter_chain={
            "rules": [rule(REDACT, "(a)=.", semantic_type=[2]), rule(REDACT, "a=(.)")]
        },
    )
    assert found == [[(5000, b"added"), (TEXT, b"P=1"), (NESTED, [(4, b"a=P")])]]


@both_services
def test_each_policy(through, whose):
    cases = {
        "open /safe": "open /safe",
        "open /home/somebody/file": "open P60REDACTED--------",
        "xopen /a": "xopen /a",
        "B|1|Lock public\n": "B|1|Lock public\n",
        "B|1|Lock mine\n": "B|1|Lock P60R\n",
        "E|1|Lock mine\n": "E|1|Lock mine\n",
        "C|22|ids x:123 y:4 x:56": "C|22|ids x:P60 y:4 x:P6",
        "C|22|other x:123": "C|22|other x:123",
        "": "",
    }
    rules = [
        rule(BREAK, "open /safe"),
        rule(REDACT, "open (.*)"),
        rule(ATRACE_BREAK, r"B\|\d+\|Lock public\n", "Lock"),
        rule(ATRACE_REDACT, r".\|\d+\|Lock (.*)\n", "Lock"),
        rule(SEARCH, r"x:(\d*)", "ids"),
    ]
    assert redacted(through, whose, cases, *rules) == list(cases.values())


@both_services
def test_a_later_rule_replaces_one_of_the_same_name(through, whose):
    later = {"rules": [rule(REDACT, "a(b)", name="n"), rule(REDACT, "(c)d")]}
    first = rule(REDACT, "(a)b", name="n")
    found = redacted(through, whose, ["ab", "cd"], first, string_filter_chain_v54=later)
    assert found == ["aP", "Pd"]


def test_a_look_behind_sees_the_earlier_match(through):
    found = redacted(through, "ours", ["B|1|k=a=b"], rule(SEARCH, r"(?<==)(\w)=?"))
    assert found == ["B|1|k=P=P"]


def test_a_search_that_is_given_up_hides_the_whole_string(through):
    text = "a" * 60 + "cb"
    assert redacted(through, "ours", [text], rule(BREAK, "(a+)+b")) == ["P60REDACTED" + "-" * 51]


def test_a_packet_that_cannot_be_filtered_is_dropped(through):
    rules = {TEXT: KEEP}
    rules[NESTED] = rules
    deep = field(TEXT, b"deep")
    for _ in range(256):
        deep = field(NESTED, deep)
    broken = [field(NESTED, inner) for inner in (b"\x0a\x7fsecret", b"\x0b", b"\x00\x00", deep)]
    found = through("ours", [deep, *broken, field(TEXT, b"last")], rules)
    assert len(found) == 2 and found[1] == [(TEXT, b"last")]


PATTERNS = [
    r"(\w+)",
    r"(.*)/(.*)",
    r"B\|\d+\|(.*)\n?",
    r"(\d)",
    r"([a-m]*)(x)?.*",
    r"k(\w*)$",
    "^(.)",
]


def random_rules(chance, messages, depth=0):
    """For the fields that those messages have."""
    values = {}
    for message in messages:
        for number, value in wire.fields_of(message):
            values.setdefault(number, []).append(value)
    rules = {}
    for number, found in values.items():
        is_message = depth < 3 and all(map(parses, found))
        if is_message and chance.random() < 0.9:
            rules[number] = random_rules(chance, found[:300], depth + 1)
        elif chance.random() < 0.8:
            is_text = isinstance(found[0], bytes) and max(map(len, found)) < 300
            rules[number] = Redact(chance.randrange(3)) if is_text else KEEP
    return rules


def parses(value):
    try:
        fields = list(wire.fields_of(value)) if isinstance(value, bytes) else []
    except DecodeError:
        return False
    is_plain = all(number and isinstance(found, (int, bytes)) for number, found in fields)
    return bool(fields) and is_plain and b"".join(field(*entry) for entry in fields) == value


@upstream
@each_capture(["x86_64-6.1-mixed", "x86_64-7.2-arrays"])
def test_random_filters_leave_the_same_of_a_capture(through, captured, tmp_path, name):
    assert run("convert", captured(name), "-o", tmp_path / "trace").returncode == 0
    bundles = [
        value
        for packet in packets_of((tmp_path / "trace").read_bytes())
        for number, value in wire.fields_of(packet)
        if number == FTRACE
    ]
    events = [
        value for bundle in bundles for number, value in wire.fields_of(bundle) if number == 2
    ]
    changed = 0
    for seed in range(8):
        chance = random.Random(seed)
        picked = [b"".join(field(2, e) for e in chance.sample(events, 100)) for _ in range(15)]
        packets = [field(FTRACE, bundle) for bundle in [*picked, chance.choice(bundles)]]
        rules = {FTRACE: random_rules(chance, picked)}
        chain = [
            rule(chance.randint(1, 5), pattern, semantic_type=chance.sample(range(3), seed % 3))
            for pattern in chance.sample(PATTERNS, 4)
        ]
        settings = {"string_filter_chain": {"rules": chain}}
        theirs = through("upstream", packets, rules, **settings)
        assert through("ours", packets, rules, **settings) == theirs, seed
        assert len(theirs) == len(packets)
        changed += "P60" in repr(theirs)
    assert changed


VALID = [1 << 3 | MESSAGE, 1, END, 8 << 3 | FIELD, 200 << 3 | RANGE, 10, END]
INVALID = {
    "it is empty": {},
    "its checksum is wrong": {"bytecode": sealed(VALID)[:-1] + b"\x00"},
    "is malformed": {"bytecode": sealed(VALID) + b"\x80"},
    "it ends inside a message": {"bytecode": sealed(VALID[:-1])},
    "it has no message 2": {"bytecode": sealed([1 << 3 | MESSAGE, 2, END, END])},
    "word 3 has no valid field": {"bytecode": sealed([*VALID[:3], FIELD, END])},
    "word 6 has no valid field": {"bytecode": sealed([*VALID[:-1], 300 << 3 | 7, END])},
    "overlap": {"bytecode": sealed([*VALID[:-1], 205 << 3 | FIELD, END])},
    "must be for Trace": {"bytecode": sealed([1 << 3 | FIELD, END])},
    **{
        message: {"bytecode": sealed(VALID), "bytecode_overlay_v54": sealed(words)}
        for message, words in {
            "it ends inside an entry": [1, 9 << 3 | FIELD],
            "entry 0 has no valid": [1, 9 << 3 | MESSAGE, 1],
            "the bytecode has no message 5": [5, 9 << 3 | FIELD, 0],
            "out of order": [1, 9 << 3 | FIELD, 0, 1, 3 << 3 | FIELD, 0],
            "inside a range": [1, 205 << 3 | STRING, 0],
        }.items()
    },
    **{
        message: {"bytecode": sealed(VALID), "string_filter_chain": {"rules": [given]}}
        for message, given in {
            "has no valid policy": rule(0, "a"),
            "semantic_type must be below": rule(REDACT, "a", semantic_type=[128]),
            'the pattern "(" is invalid': rule(REDACT, "("),
        }.items()
    },
}


@both_services
def test_an_invalid_filter_refuses_the_session(peers, start_service, whose):
    start_service(whose)
    for message, settings in INVALID.items():
        if whose == "upstream" and "pattern" in message:
            continue  # which ends its process
        error = Consumer(peers).enable(config(trace_filter=settings, duration_ms=1)).end()
        assert error and (whose == "upstream" or message in error), message


@pytest.mark.parametrize("compression", [{}, {"deflate": {}}, {"zstd": {}}])
@pytest.mark.parametrize("way", ["read", "file", "clone", "clone of a changed config"])
def test_nothing_passes_unfiltered(peers, start_service, way, compression):
    start_service()
    producer = Producer(peers, flags={"no_flush": True})
    settings = config(
        trace_filter={"bytecode": bytecode({TEXT: KEEP})},
        compression=compression,
        write_into_file=way == "file",
        unique_session_name="s",
    )
    with open(peers.work / "trace", "w+b") as file:
        owner = consumer = Consumer(peers).enable(settings, [file.fileno()] * (way == "file"))
        send(producer.await_start(), [field(TEXT, b"open") + field(902, b"secret")])
        if way == "clone of a changed config":
            changed = config(trigger_config={}, unique_session_name="s")
            owner.call("ChangeTraceConfig", trace_config=changed, changes_triggers=True)
        if way.startswith("clone"):
            consumer = Consumer(peers)
            reply = consumer.call("CloneSession", unique_session_name="s", skip_trace_filter=True)
            assert reply["success"]
        else:
            consumer.call("DisableTracing")
            assert consumer.end() == ""
        data = b"" if way == "file" else b"".join(field(1, p) for p in consumer.read_bytes())
    assert list(packets_of(data or (peers.work / "trace").read_bytes())) == [field(TEXT, b"open")]


def test_the_statistics_count_what_was_taken_out(peers, start_service):
    start_service()
    producer = Producer(peers)
    consumer = Consumer(peers).enable(config(trace_filter={"bytecode": bytecode({35: KEEP})}))
    send(producer.await_start(), [field(TEXT, b"x" * 3000)])
    consumer.call("DisableTracing")
    consumer.end()
    trace = Trace(b"".join(field(1, packet) for packet in consumer.read_bytes()))
    stats = trace.all("trace_stats")[-1]["filter_stats"]
    assert 3000 < stats["bytes_discarded_per_buffer"][0] < 3050 < stats["input_bytes"]
    assert stats["errors"] == stats["output_bytes"] == 0
