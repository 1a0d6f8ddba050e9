#include "output/rotation.h"

#include <stddef.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "output/quota.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	MAX_OPEN_FILES = 8,
	MAX_KEPT_BYTES = 4 << 20, // of each kind; and a sixteenth of the quota
	MAX_HOMES = 1 << 16,
	RETRY_S = 5,
};

static const uint32_t kept_fields[ROTATION_KEPT_KINDS] = {
	TRACE_PACKET_CLOCK_SNAPSHOT, TRACE_PACKET_TRACE_CONFIG,	  TRACE_PACKET_SYSTEM_INFO,
	TRACE_PACKET_CPU_INFO,	     TRACE_PACKET_INTERRUPT_INFO, TRACE_PACKET_FTRACE_STATS,
};

struct traits {
	uint64_t sequence;
	int kept_kind; // or -1
	bool names_processes, counts_processes, starts_afresh, is_uuid;
};

static struct traits examine(struct span packet)
{
	struct traits traits = { .kept_kind = -1 };
	FOR_EACH_FIELD(field, packet) {
		for (int kind = 0; kind < ROTATION_KEPT_KINDS; kind++)
			traits.kept_kind =
				field->number == kept_fields[kind] ? kind : traits.kept_kind;
		if (field->number == TRACE_PACKET_FTRACE_STATS &&
		    wire_get_uint(field->bytes, FTRACE_STATS_PHASE) != FTRACE_STATS_START_OF_TRACE)
			traits.kept_kind = -1;
		if (field->number == TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID)
			traits.sequence = field->value;
		traits.names_processes |= field->number == TRACE_PACKET_PROCESS_TREE;
		traits.counts_processes |= field->number == TRACE_PACKET_PROCESS_STATS;
		traits.is_uuid |= field->number == TRACE_PACKET_TRACE_UUID;
		traits.starts_afresh |=
			(field->number == TRACE_PACKET_INCREMENTAL_STATE_CLEARED && field->value) ||
			(field->number == TRACE_PACKET_SEQUENCE_FLAGS &&
			 (field->value & TRACE_PACKET_SEQ_INCREMENTAL_STATE_CLEARED));
	}
	// A producer's own clocks are a part of its sequence's state.
	if (traits.kept_kind == 0 && traits.sequence != SERVICE_SEQUENCE_ID)
		traits.kept_kind = -1;
	return traits;
}

static void suspend(struct rotation *rotation, const struct failure *why)
{
	if (!*rotation->error.message)
		log_error("%s; losing data, and trying again every %d s", why->message, RETRY_S);
	rotation->error = *why;
	rotation->retry_ns = clock_boot_ns() + RETRY_S * NS_PER_S;
}

static void finish(struct rotation *rotation, struct trace_file *file)
{
	if (file == rotation->current)
		rotation->current = NULL;
	struct map homes = { 0 };
	FOR_EACH(slot, rotation->homes.slots, rotation->homes.capacity)
		if (slot->value && slot->value != (uintptr_t)file)
			map_set(&homes, slot->key, slot->value);
	map_deinit(&rotation->homes);
	rotation->homes = homes;

	output_chain_flush(&file->chain);
	rotation->unwritten_bytes += file->chain.file.lost_bytes;
	struct failure err;
	if (trace_file_finish(file, NULL, &err) < 0)
		suspend(rotation, &err);
}

static void write_if_it_fits(struct trace_file *file, struct span packet)
{
	if (packet.size && quota_make_room_for_packet(file->folder, packet.size))
		sink_write(file->chain.sink, packet);
}

// The UI takes two files with one uuid for the same trace.
static void write_uuid(struct trace_file *file)
{
	uint64_t msb, lsb;
	random_uuid(&msb, &lsb);
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	wire_uint(&packet, TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID, SERVICE_SEQUENCE_ID);
	size_t begun = wire_begin(&packet, TRACE_PACKET_TRACE_UUID);
	wire_uint(&packet, TRACE_UUID_MSB, msb);
	wire_uint(&packet, TRACE_UUID_LSB, lsb);
	wire_end(&packet, begun);
	write_if_it_fits(file, span_of(&packet));
}

static void open_file(struct rotation *rotation)
{
	size_t open_count = 0;
	FOR_EACH_LINKED(file, rotation->folder->open_files)
		open_count++;
	if (open_count == MAX_OPEN_FILES)
		finish(rotation, rotation->folder->open_files);

	struct failure err;
	if (clock_boot_ns() < rotation->retry_ns)
		return;
	if (trace_file_create(&rotation->current, rotation->folder, FILE_TRUSTED, &err) < 0) {
		suspend(rotation, &err);
		return;
	}
	write_uuid(rotation->current);
	FOR_EACH(kept, rotation->kept, ROTATION_KEPT_KINDS)
		write_if_it_fits(rotation->current, span_of(kept));
	FOR_EACH_FIELD(packet, span_of(&rotation->names))
		write_if_it_fits(rotation->current, packet->bytes);
	rotation->opening_bytes = output_chain_max_size(&rotation->current->chain);
}

// Only finished files can be deleted, so the open ones may have to be finished early.
static bool prepare(struct rotation *rotation, size_t packet_size)
{
	struct trace_folder *folder = rotation->folder;
	if (packet_size > folder->quota_bytes / 2)
		return false;
	uint64_t size = rotation->current ? rotation->current->chain.file.size : 0;
	// The newest file is never deleted, so one that filled a small disk would be the last.
	uint64_t file_bytes = MIN(rotation->file_bytes, quota_disk_limit(folder) / 4);
	// Where the opening alone is large, a file still gets as much data again.
	if (rotation->current && size + packet_size > file_bytes &&
	    size >= 2 * rotation->opening_bytes)
		rotation_cut(rotation);
	while (folder->open_files && folder->open_files != rotation->current &&
	       quota_make_room_for_packet(folder, packet_size) &&
	       trace_folder_bytes(folder) + packet_size > quota_disk_limit(folder))
		finish(rotation, folder->open_files);
	for (bool may_open = true;;) {
		while (folder->open_files && !quota_make_room_for_packet(folder, packet_size))
			finish(rotation, folder->open_files);
		if (rotation->current || !may_open)
			return rotation->current;
		open_file(rotation);
		may_open = false;
	}
}

static void remember(struct rotation *rotation, struct traits traits, struct span packet)
{
	uint64_t limit = MIN(MAX_KEPT_BYTES, rotation->folder->quota_bytes / 16);
	if (traits.kept_kind >= 0 && packet.size <= limit) {
		rotation->kept[traits.kept_kind].size = 0;
		buffer_append(&rotation->kept[traits.kept_kind], packet.data, packet.size);
	}
	if (traits.starts_afresh && (traits.names_processes || traits.counts_processes))
		rotation->names.size = 0;
	if (traits.names_processes && rotation->names.size + packet.size <= limit)
		wire_span(&rotation->names, TRACE_PACKET, packet);
}

static void route(struct rotation *rotation, struct traits traits, struct span packet)
{
	if (traits.kept_kind >= 0 || traits.names_processes) {
		FOR_EACH_LINKED(file, rotation->folder->open_files)
			write_if_it_fits(file, packet);
		return;
	}
	if (traits.starts_afresh && !traits.counts_processes && rotation->homes.count < MAX_HOMES)
		map_set(&rotation->homes, traits.sequence, (uintptr_t)rotation->current);
	uint64_t home = map_get(&rotation->homes, traits.sequence);
	FOR_EACH_LINKED(file, rotation->folder->open_files)
		if (home ? (uintptr_t)file == home : file == rotation->current)
			sink_write(file->chain.sink, packet);
}

static void drop_failed_files(struct rotation *rotation)
{
	FOR_EACH_LINKED(file, rotation->folder->open_files)
		if (file->chain.file.error)
			finish(rotation, file);
}

static bool write_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	(void)count; // a recording's packets come whole
	struct rotation *rotation =
		(struct rotation *)((char *)sink - offsetof(struct rotation, sink));
	struct traits traits = examine(*pieces);
	if (traits.is_uuid)
		return true;
	if (prepare(rotation, pieces->size))
		route(rotation, traits, *pieces);
	else
		rotation->unwritten_bytes += pieces->size;
	remember(rotation, traits, *pieces);
	drop_failed_files(rotation);
	return true;
}

void rotation_init(struct rotation *rotation)
{
	rotation->sink.write = write_packet;
}

void rotation_deinit(struct rotation *rotation)
{
	rotation->current = NULL;
	rotation_complete_cut(rotation);
	FOR_EACH(kept, rotation->kept, ROTATION_KEPT_KINDS)
		buffer_deinit(kept);
	buffer_deinit(&rotation->names);
	map_deinit(&rotation->homes);
}

void rotation_cut(struct rotation *rotation)
{
	if (TAKE_PTR(rotation->current))
		rotation->on_cut(rotation->context);
}

void rotation_complete_cut(struct rotation *rotation)
{
	FOR_EACH_LINKED(file, rotation->folder->open_files)
		if (file != rotation->current)
			finish(rotation, file);
}

void rotation_flush(struct rotation *rotation)
{
	FOR_EACH_LINKED(file, rotation->folder->open_files)
		output_chain_flush(&file->chain);
	drop_failed_files(rotation);
	if (rotation->current && *rotation->error.message) {
		log_info("writing to %s again", rotation->folder->path);
		rotation->error.message[0] = '\0';
		rotation_cut(rotation); // the sequences' state went with the lost data
	}
}
