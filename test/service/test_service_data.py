"""Chunks in, packets out. What the protocol defines runs against upstream's service too."""
import mmap
import os
import random
import socket

import pytest

from support import wire
from support.marks import both_services
from support.scripted import (
    BEING_WRITTEN,
    CONTINUED,
    CONTINUES,
    FOR_TESTING,
    NEEDS_PATCH,
    SEALS,
    Consumer,
    Producer,
    chunk,
    config,
    packet,
    padded,
    sealed_memory,
    texts,
)


@pytest.fixture
def begin(peers, start_service):
    def begun(whose="ours", trace_config=None, **settings):
        start_service(whose)
        producer = Producer(peers, **settings)
        consumer = Consumer(peers).enable(trace_config or config())
        return producer.await_start(), consumer

    return begun


def losses(packets):
    return texts(found for found in packets if found.get("previous_packet_dropped"))


@both_services
@pytest.mark.parametrize("count", [1, 2, 4, 7, 14])
def test_every_layout_of_a_page(begin, whose, count):
    producer, consumer = begin(whose)
    moves = [producer.put(chunk(i, packet(f"p{i}")), 3, i, of=count) for i in range(count)]
    producer.call("CommitData", chunks_to_move=moves)
    assert producer.word(3) == 0
    assert texts(consumer.finish()) == [f"p{i}" for i in range(count)]


@both_services
def test_the_trusted_fields_are_added(begin, whose):
    producer, consumer = begin(whose)
    assert (len(producer.memory), producer.page_size) == (256 << 10, 4096)
    assert producer.seals & SEALS == SEALS
    producer.commit(chunk(0, packet("a"), packet("b")), chunk(0, packet("c"), writer=2))
    found = {texts([p])[0]: p for p in consumer.finish() if FOR_TESTING in p}
    assert {(p["trusted_uid"], p["trusted_pid"]) for p in found.values()} == {
        (os.geteuid(), os.getpid())
    }
    assert [found[key]["trusted_packet_sequence_id"] for key in "abc"] == [2, 2, 3]
    assert sorted(losses(found.values())) == ["a", "c"]


@both_services
def test_fragments_join_across_chunks_in_any_order(begin, whose):
    producer, consumer = begin(whose)
    long = packet("x" * 6000)
    producer.commit(
        chunk(2, long[4000:], b"", packet("last"), flags=CONTINUED, header=wire.varint),
        chunk(0, packet("first"), long[:1], flags=CONTINUES),
    )
    assert texts(consumer.read()) == ["first"]
    producer.commit(chunk(1, long[1:4000], flags=CONTINUED | CONTINUES))
    assert texts(consumer.finish()) == ["x" * 6000, "last"]


@both_services
def test_a_packet_larger_than_the_memory_and_a_frame(begin, whose):
    producer, consumer = begin(whose, config(16384))
    text = "".join(f"{i:08}" for i in range(1_200_000))
    data = packet(text)
    parts = [data[at : at + 4000] for at in range(0, len(data), 4000)]
    chunks = [
        chunk(i, part, flags=CONTINUED * (i > 0) | CONTINUES * (i < len(parts) - 1))
        for i, part in enumerate(parts)
    ]
    for at in range(0, len(chunks), 64):
        producer.commit(*chunks[at : at + 64])
    # During the pause the service has to queue the whole packet, which is over its 8 MiB limit.
    assert texts(consumer.finish(pause_s=1)) == [text]


@both_services
def test_a_patch_releases_its_sequence(begin, whose):
    producer, consumer = begin(whose)
    tag = wire.varint(900 << 3 | 2)
    producer.commit(
        chunk(0, tag + bytes(4) + b"abc", flags=CONTINUES | NEEDS_PATCH),
        chunk(1, b"def", packet("next"), flags=CONTINUED),
    )
    entry = {"target_buffer": producer.buffer, "writer_id": 1, "chunk_id": 0}
    patch = {"offset": 4 + len(tag), "data": padded(6)}
    producer.call(
        "CommitData", chunks_to_patch=[entry | {"patches": [patch], "has_more_patches": 1}]
    )
    assert texts(consumer.read()) == []
    producer.call("CommitData", chunks_to_patch=[entry | {"patches": [patch]}])
    assert texts(consumer.finish()) == ["abcdef", "next"]
    assert consumer.stats()["buffer_stats"][0]["patches_succeeded"]


@pytest.mark.parametrize(
    "change", [{"offset": 9}, {"offset": 2**32 - 2}, {"data": b"abc"}, {"data": b"abcde"}]
)
def test_a_patch_outside_its_chunk_is_counted_and_changes_nothing(begin, change):
    producer, consumer = begin()
    producer.commit(chunk(0, packet("whole")))
    patch = {"offset": 7, "data": b"XXXX"} | change
    entry = {"target_buffer": producer.buffer, "writer_id": 1, "chunk_id": 0, "patches": [patch]}
    producer.call("CommitData", chunks_to_patch=[entry])
    assert texts(consumer.finish()) == ["whole"]
    assert consumer.stats()["buffer_stats"][0]["patches_failed"] == 1


@both_services
def test_scraping_takes_finished_packets_once(begin, whose):
    producer, consumer = begin(whose, smb_scraping_mode=1)
    producer.call("RegisterTraceWriter", trace_writer_id=1, target_buffer=producer.buffer)
    producer.put(chunk(0, packet("a"), packet("b"), b"unfinished"), state=BEING_WRITTEN)
    producer.put(chunk(0, packet("unregistered"), b"", writer=2), 5, state=BEING_WRITTEN)
    flush = consumer.start("Flush")
    producer.answer_flush()
    assert consumer.reply(flush, "Flush") == {}
    assert texts(consumer.read()) == ["a", "b"]

    producer.commit(chunk(0, packet("a"), packet("b"), packet("c")))
    producer.put(chunk(1, packet("d"), b""), state=BEING_WRITTEN)
    producer.close()  # as in a crash
    while consumer.state()["producers"]:
        pass
    packets = consumer.finish()
    assert texts(packets) == ["c", "d"] and losses(packets) == []


@both_services
def test_an_abandoned_packet_is_marked_and_counted(begin, whose):
    producer, consumer = begin(whose)
    producer.commit(
        chunk(0, packet("a"), packet("half")[:4], flags=CONTINUES),
        chunk(1, flags=CONTINUED, count=1) + b"\xff\xff\xff\x7f",
        chunk(2, packet("b")),
    )
    packets = consumer.read() + consumer.finish()
    assert texts(packets) == ["a", "b"] == losses(packets)
    assert consumer.stats()["buffer_stats"][0]["trace_writer_packet_loss"] == 1


def numbered(i):
    return f"{i:04}" * 1000


@both_services
@pytest.mark.parametrize("policy", ["ring", "discard"])
def test_a_full_buffer_keeps_the_newest_or_the_oldest(begin, whose, policy):
    producer, consumer = begin(whose, config(64, 1 if policy == "ring" else 2))
    producer.commit(*(chunk(i, packet(numbered(i))) for i in range(40)))
    kept = texts(consumer.finish())
    first = 40 - len(kept) if policy == "ring" else 0
    assert 14 <= len(kept) <= 16 and kept == [numbered(first + i) for i in range(len(kept))]
    stats = consumer.stats()["buffer_stats"][0]
    assert stats["chunks_overwritten" if policy == "ring" else "chunks_discarded"] == 40 - len(kept)


@both_services
def test_overwriting_between_reads_is_marked(begin, whose):
    producer, consumer = begin(whose, config(64))
    producer.commit(chunk(0, packet("start")))
    consumer.read()
    producer.commit(*(chunk(i, packet(numbered(i))) for i in range(1, 40)))
    packets = consumer.finish()
    assert losses(packets) == texts(packets)[:1]


def test_a_chunk_that_never_comes_costs_only_itself(begin):
    producer, consumer = begin()
    producer.commit(chunk(0, packet("a")), chunk(2, packet("c")))
    assert texts(consumer.read()) == ["a"]
    packets = consumer.finish()
    assert texts(packets) == ["c"] == losses(packets)


def test_chunk_ids_wrap_and_a_reused_writer_id_is_a_new_sequence(begin):
    producer, consumer = begin()
    for chunks in (
        [chunk(2**32 - 1, packet("a")), chunk(0, packet("b"))],
        [chunk(0, packet("c"))],
    ):
        producer.call("RegisterTraceWriter", trace_writer_id=1, target_buffer=producer.buffer)
        producer.commit(*chunks)
        producer.call("UnregisterTraceWriter", trace_writer_id=1)
    packets = [p for p in consumer.finish() if FOR_TESTING in p]
    assert texts(packets) == ["a", "b", "c"]
    assert [p["trusted_packet_sequence_id"] for p in packets] == [2, 2, 3]


@both_services
@pytest.mark.parametrize("number", [3, 10, 33, 35, 36, 50, 69, 79, 98])
def test_a_forged_field_loses_its_packet(begin, whose, number):
    producer, consumer = begin(whose)
    forged = packet("forged") + wire.varint(number << 3) + b"\1"
    producer.commit(
        chunk(0, forged[:-2], flags=CONTINUES), chunk(1, forged[-2:], packet("ok"), flags=CONTINUED)
    )
    assert texts(consumer.finish()) == ["ok"]
    assert consumer.stats()["invalid_packets"] == 1


@pytest.mark.parametrize(
    "tail",
    [
        b"\x12\x08",  # would swallow what the service appends
        b"\x08",
        b"\x0b\x0c",
        wire.varint(2**35 | 3 << 3) + b"\0",
        wire.varint(133 << 3 | 2) + b"\0",
    ],
)
def test_a_packet_that_could_hide_the_trusted_fields_is_dropped(begin, tail):
    producer, consumer = begin()
    producer.commit(chunk(0, packet("bad") + tail, packet("ok")))
    assert texts(consumer.finish()) == ["ok"]


@both_services
def test_no_writing_into_another_sessions_buffer(peers, begin, whose):
    producer, consumer = begin(whose)
    victim = Producer(peers, source="other")
    other = Consumer(peers).enable(config(sources=["other"]))
    victim.await_start().commit(chunk(0, packet("genuine")))
    producer.commit(chunk(0, packet("intruder")), target_buffer=victim.buffer)
    patch = {"offset": 7, "data": b"XXXX"}
    entry = {"target_buffer": victim.buffer, "writer_id": 1, "chunk_id": 0, "patches": [patch]}
    producer.call("CommitData", chunks_to_patch=[entry])
    assert texts(other.finish()) == ["genuine"] and texts(consumer.finish()) == []
    assert other.stats()["chunks_discarded"] == 1


def test_garbage_in_shared_memory_costs_only_its_writer(peers, begin):
    producer, consumer = begin(trace_config=config(65536), smb_scraping_mode=1)
    honest = Producer(peers).await_start()
    dice = random.Random(1)
    for writer in range(1, 4):
        producer.call("RegisterTraceWriter", trace_writer_id=writer, target_buffer=producer.buffer)
    for turn in range(150):
        producer.memory[:] = dice.randbytes(len(producer.memory))
        for page in range(32):
            parts = [dice.randbytes(dice.randrange(6)) for _ in range(dice.randrange(5))]
            producer.put(
                chunk(
                    turn + dice.randrange(4),
                    *parts,
                    writer=dice.randrange(4),
                    flags=dice.randrange(64),
                    count=dice.randrange(7),
                ),
                page,
                state=dice.randrange(4),
            )
        moves = [
            {
                "page": dice.randrange(70),
                "chunk": dice.choice([0, 0, 5, 13, 14, 2**31]),
                "target_buffer": producer.buffer,
            }
            for _ in range(100)
        ]
        patches = [
            {
                "target_buffer": producer.buffer,
                "writer_id": dice.randrange(4),
                "chunk_id": turn,
                "patches": [{"offset": dice.randrange(20), "data": dice.randbytes(4)}],
            }
        ]
        producer.call("CommitData", chunks_to_move=moves, chunks_to_patch=patches)
        honest.commit(chunk(turn, packet(f"honest {turn}")))
        if turn % 10 == 0:
            consumer.call("Flush", timeout_ms=1)
    producer.close()
    consumer.call("DisableTracing")
    assert consumer.end() == ""
    call_id, data = consumer.start("ReadBuffers"), b""
    while (reply := consumer.reply(call_id, "ReadBuffers")) is not None:
        data += b"".join(piece["data"] for piece in reply.get("slices", []))
        if not consumer.has_more:
            break
    assert all(packet(f"honest {turn}") in data for turn in range(150))


@both_services
def test_memory_that_the_producer_provides(begin, whose):
    with sealed_memory(65536) as file:
        producer, consumer = begin(
            whose,
            fds=[file.fileno()],
            producer_provided_shmem=1,
            shared_memory_page_size_hint_bytes=8192,
        )
        producer.memory = mmap.mmap(file.fileno(), 0)
    assert producer.welcome["using_shmem_provided_by_producer"]
    producer.page_size = 8192
    producer.commit(chunk(0, packet("a")), chunk(1, packet("b")))
    assert texts(consumer.finish()) == ["a", "b"]


def test_memory_that_could_shrink_is_not_adopted(begin):
    with sealed_memory(65536, seals=0) as file:
        producer, consumer = begin(
            fds=[file.fileno()], producer_provided_shmem=1, shared_memory_page_size_hint_bytes=4096
        )
        file.truncate(0)
    assert not producer.welcome["using_shmem_provided_by_producer"]
    producer.commit(chunk(0, packet("a")))
    assert texts(consumer.finish()) == ["a"]


@both_services
@pytest.mark.parametrize(
    "hints, entry, shape",
    [
        ((1 << 20, 16384), {}, (1 << 20, 16384)),
        ((1 << 20, 16384), {"shm_size_kb": 128, "page_size_kb": 8}, (128 << 10, 8192)),
        ((1 << 30, 65536), {}, (32 << 20, 32768)),
        ((1 << 20, 12288), {}, (256 << 10, 4096)),
    ],
)
def test_the_shape_of_shared_memory(begin, whose, hints, entry, shape):
    producer, _ = begin(
        whose,
        config(producers=[{"producer_name": "scripted", **entry}]),
        shared_memory_size_hint_bytes=hints[0],
        shared_memory_page_size_hint_bytes=hints[1],
    )
    assert (len(producer.memory), producer.page_size) == shape


def test_over_tcp_chunks_come_in_the_calls(peers, begin):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        peers.env["PERFETTO_PRODUCER_SOCK_NAME"] = f"127.0.0.1:{probe.getsockname()[1]}"
    producer, consumer = begin()
    assert producer.welcome["use_shmem_emulation"] and not hasattr(producer, "memory")
    for data, incomplete in [
        (chunk(0, packet("a"), b"growing"), 1),
        (chunk(0, packet("a"), packet("b")), 0),
    ]:
        move = {"target_buffer": producer.buffer, "data": data, "chunk_incomplete": incomplete}
        producer.call("CommitData", chunks_to_move=[move])
    packets = [p for p in consumer.finish() if FOR_TESTING in p]
    assert texts(packets) == ["a", "b"] and packets[0]["trusted_uid"] == 65534
    assert "without authentication" in peers.log("service")
