// A packet sink that cuts packets into the chunks of shared memory. Packets arrive whole, so no
// chunk ever needs a patch.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "ipc/chunk_pool.h"
#include "wire/sink.h"

struct trace_writer;

// The writers of one connection. Zero the struct, and set `client` and `pool`, which are borrowed.
struct trace_writers {
	struct client *client;
	struct chunk_pool *pool;
	struct trace_writer *first;
	uint16_t last_id;
};

// With `may_wait`, a full buffer makes the writer wait a bounded time before it drops a packet.
struct trace_writer *trace_writer_create(struct trace_writers *writers, uint32_t target_buffer,
					 bool may_wait);

// Commits the writer's last chunk, and unregisters the writer.
void trace_writer_destroy(struct trace_writer *writer);

struct packet_sink *trace_writer_sink(struct trace_writer *writer);

// Updates the open chunk's header, so that the service can scrape its packets if we are killed.
// This wakes nobody. It is needed only after packets that were built in the sink's window.
void trace_writer_publish(const struct trace_writer *writer);
// Submits the chunk being filled.
void trace_writer_flush(struct trace_writer *writer);

// For data that has waited in the kernel. The first function returns where the next packets begin,
// and the second tells our service that those hold nothing from after `time`, on the boot clock.
uint32_t trace_writer_begin_old_data(struct trace_writer *writer);
void trace_writer_end_old_data(struct trace_writer *writer, uint32_t beginning, uint64_t time);
// Has our service drop what the writer has written before that time.
void trace_writer_tell_overwritten(struct trace_writer *writer, uint64_t until);

// Counts of packets.
struct writer_counts {
	uint64_t written, dropped;
	uint64_t bytes; // of the written ones
};

struct writer_counts trace_writer_counts(const struct trace_writer *writer);
// Flushes now, and again after the next packet, which would otherwise wait for a full chunk.
void trace_writer_commit_next(struct trace_writer *writer);
