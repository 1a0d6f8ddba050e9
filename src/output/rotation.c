// The life of one file:
//
//               a packet comes             it is large enough,
//               and no file is current     or rotation_cut
//   (no file) -----------------> CURRENT ---------------------> CUT
//                                   |                            |
//                                   |                            | rotation_complete_cut, or
//                                   |                            | MAX_OPEN_FILES are open
//                                   v                            v
//                                   +--------> FINISHED <--------+
//
// A current or cut file is also finished when a write to it fails, or when the quota needs its
// room.
//
// After a failure to create or write a file, the rotation is suspended:
//
//   WRITING --failure--> SUSPENDED --RETRY_S have passed--> ON TRIAL --a flush works--> WRITING
//                            ^                                 |
//                            +-------------failure-------------+
//
// `error` is set while SUSPENDED and ON TRIAL. While SUSPENDED no file is opened, so without a
// current file the packets are dropped, and counted in `unwritten_bytes`.
#include "output/rotation.h"

#include <assert.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "output/quota.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	MAX_OPEN_FILES = 8,
	MAX_PREAMBLE_PART_BYTES = 4 << 20, // for each system packet, and for all process trees
	MAX_SEQUENCES = 1 << 16,
	RETRY_S = 5,
};

// A packet with one of these fields describes the system. Its kind is the index in this table.
static const uint32_t system_fields[ROTATION_SYSTEM_KINDS] = {
	TRACE_PACKET_CLOCK_SNAPSHOT, TRACE_PACKET_TRACE_CONFIG,	  TRACE_PACKET_SYSTEM_INFO,
	TRACE_PACKET_CPU_INFO,	     TRACE_PACKET_INTERRUPT_INFO, TRACE_PACKET_FTRACE_STATS,
};

enum {
	KIND_NONE = -1,
	KIND_CLOCK_SNAPSHOT = 0,
};

// What decides where a packet goes.
struct packet_info {
	uint64_t sequence;
	int system_kind; // an index into system_fields, or KIND_NONE
	bool has_process_tree, has_process_stats, has_uuid;
	bool clears_state; // no later packet of the sequence refers to an earlier one
};

static struct packet_info examine(struct span packet)
{
	struct packet_info info = { .system_kind = KIND_NONE };
	FOR_EACH_FIELD(field, packet) {
		for (int kind = 0; kind < ROTATION_SYSTEM_KINDS; kind++)
			if (field->number == system_fields[kind])
				info.system_kind = kind;

		switch (field->number) {
		case TRACE_PACKET_FTRACE_STATS:
			// Only the first statistics hold for every file: they tell of the setup.
			if (wire_get_uint(field->bytes, FTRACE_STATS_PHASE) !=
			    FTRACE_STATS_START_OF_TRACE)
				info.system_kind = KIND_NONE;
			break;
		case TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID:
			info.sequence = field->value;
			break;
		case TRACE_PACKET_PROCESS_TREE:
			info.has_process_tree = true;
			break;
		case TRACE_PACKET_PROCESS_STATS:
			info.has_process_stats = true;
			break;
		case TRACE_PACKET_TRACE_UUID:
			info.has_uuid = true;
			break;
		case TRACE_PACKET_INCREMENTAL_STATE_CLEARED:
			if (field->value)
				info.clears_state = true;
			break;
		case TRACE_PACKET_SEQUENCE_FLAGS:
			if (field->value & TRACE_PACKET_SEQ_INCREMENTAL_STATE_CLEARED)
				info.clears_state = true;
			break;
		default:
			break;
		}
	}
	// A producer's own clocks are a part of its sequence's state, and not of the system.
	if (info.system_kind == KIND_CLOCK_SNAPSHOT && info.sequence != SERVICE_SEQUENCE_ID)
		info.system_kind = KIND_NONE;
	return info;
}

static void suspend(struct rotation *rotation, const struct failure *why)
{
	if (!*rotation->error.message)
		log_error("%s; losing data, and trying again every %d s", why->message, RETRY_S);
	rotation->error = *why;
	rotation->retry_ns = clock_boot_ns() + RETRY_S * NS_PER_S;
}

// The sequences that were bound to the file go to the current file from now on.
static void unbind_sequences(struct rotation *rotation, const struct trace_file *file)
{
	struct map others = { 0 };
	FOR_EACH(slot, rotation->sequence_files.slots, rotation->sequence_files.capacity)
		if (slot->value && slot->value != (uintptr_t)file)
			map_set(&others, slot->key, slot->value);
	map_deinit(&rotation->sequence_files);
	rotation->sequence_files = others;
}

static void finish_file(struct rotation *rotation, struct trace_file *file)
{
	if (file == rotation->current)
		rotation->current = NULL;
	unbind_sequences(rotation, file);

	// The flush comes first, because finishing frees the file with its count of lost bytes.
	output_chain_flush(&file->chain);
	rotation->unwritten_bytes += file->chain.file.lost_bytes;
	struct failure err;
	if (trace_file_finish(file, NULL, &err) < 0)
		suspend(rotation, &err);
}

static void finish_oldest_file(struct rotation *rotation)
{
	assert(rotation->folder->open_files);
	finish_file(rotation, rotation->folder->open_files);
}

static void finish_failed_files(struct rotation *rotation)
{
	FOR_EACH_LINKED(file, rotation->folder->open_files)
		if (file->chain.file.error)
			finish_file(rotation, file);
}

// For the packets of the preamble's kinds, which are left out if the quota has no room for them.
static void write_if_it_fits(struct trace_file *file, struct span packet)
{
	if (packet.size && quota_make_room_for_packet(file->folder, packet.size))
		sink_write(file->chain.sink, packet);
}

// Each file gets a uuid of its own, since Perfetto's UI takes files with equal uuids for one trace.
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

static void write_preamble(const struct rotation *rotation, struct trace_file *file)
{
	write_uuid(file);
	FOR_EACH(packet, rotation->system_packets, ROTATION_SYSTEM_KINDS)
		write_if_it_fits(file, span_of(packet));
	FOR_EACH_FIELD(packet, span_of(&rotation->process_trees))
		write_if_it_fits(file, packet->bytes);
}

// Keeps a copy of the packet if later files need it.
static void update_preamble(struct rotation *rotation, const struct packet_info *info,
			    struct span packet)
{
	uint64_t limit = MIN(MAX_PREAMBLE_PART_BYTES, rotation->folder->quota_bytes / 16);
	if (info->system_kind != KIND_NONE && packet.size <= limit) {
		struct buffer *latest = &rotation->system_packets[info->system_kind];
		latest->size = 0;
		buffer_append(latest, packet.data, packet.size);
	}
	// After linux.process_stats has cleared its state, it names the processes again.
	if (info->clears_state && (info->has_process_tree || info->has_process_stats))
		rotation->process_trees.size = 0;
	if (info->has_process_tree && rotation->process_trees.size + packet.size <= limit)
		wire_span(&rotation->process_trees, TRACE_PACKET, packet);
}

// Sets rotation->current, unless the rotation is suspended or the file cannot be created.
static void open_file(struct rotation *rotation)
{
	size_t open_count = 0;
	FOR_EACH_LINKED(file, rotation->folder->open_files)
		open_count++;
	if (open_count == MAX_OPEN_FILES)
		finish_oldest_file(rotation);

	if (clock_boot_ns() < rotation->retry_ns)
		return;
	struct failure err;
	if (trace_file_create(&rotation->current, rotation->folder, FILE_TRUSTED, &err) < 0) {
		suspend(rotation, &err);
		return;
	}
	write_preamble(rotation, rotation->current);
	rotation->preamble_bytes = output_chain_max_size(&rotation->current->chain);
}

static bool is_current_file_full(const struct rotation *rotation, size_t packet_size)
{
	uint64_t size = rotation->current->chain.file.size;
	// A file with a large preamble still gets at least as much data as that.
	if (size < 2 * rotation->preamble_bytes)
		return false;
	// The newest file is not deleted for the disk's sake, so one that filled a small disk would
	// be the last ever.
	uint64_t limit = MIN(rotation->file_bytes, quota_disk_limit(rotation->folder) / 4);
	return size + packet_size > limit;
}

// Only finished files can be deleted. So where the disk is the limit, cut files are finished early.
static void make_room_on_disk(struct rotation *rotation, size_t packet_size)
{
	struct trace_folder *folder = rotation->folder;
	while (folder->open_files && folder->open_files != rotation->current) {
		if (!quota_make_room_for_packet(folder, packet_size))
			return;
		if (trace_folder_bytes(folder) + packet_size <= quota_disk_limit(folder))
			return;
		finish_oldest_file(rotation);
	}
}

// The same where the quota is the limit. That limit is strict, so even the current file may go.
static void make_room_in_quota(struct rotation *rotation, size_t packet_size)
{
	struct trace_folder *folder = rotation->folder;
	while (folder->open_files && !quota_make_room_for_packet(folder, packet_size))
		finish_oldest_file(rotation);
}

// Sees to it that there is a current file, and room for the packet. False if that is not possible.
static bool prepare_for_packet(struct rotation *rotation, size_t packet_size)
{
	if (packet_size > rotation->folder->quota_bytes / 2)
		return false;
	if (rotation->current && is_current_file_full(rotation, packet_size))
		rotation_cut(rotation);
	make_room_on_disk(rotation, packet_size);
	make_room_in_quota(rotation, packet_size);
	if (!rotation->current) {
		open_file(rotation);
		make_room_in_quota(rotation, packet_size); // the preamble has taken some
	}
	return rotation->current != NULL;
}

// Writes the packet to the file or files where it belongs. There must be a current file.
static void route(struct rotation *rotation, const struct packet_info *info, struct span packet)
{
	if (info->system_kind != KIND_NONE || info->has_process_tree) {
		FOR_EACH_LINKED(file, rotation->folder->open_files)
			write_if_it_fits(file, packet);
		return;
	}
	// A sequence shows that it has state by clearing it, and is bound to the file that is
	// current then. The state of linux.process_stats is its process trees, which every file
	// has.
	struct map *files = &rotation->sequence_files;
	if (info->clears_state && !info->has_process_stats && files->count < MAX_SEQUENCES)
		map_set(files, info->sequence, (uintptr_t)rotation->current);

	struct trace_file *file = map_get_pointer(files, info->sequence);
	if (!file)
		file = rotation->current;
	sink_write(file->chain.sink, packet);
}

static bool write_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	(void)count; // a recording's packets come in one piece
	struct rotation *rotation = (struct rotation *)sink;
	struct span packet = pieces[0];
	struct packet_info info = examine(packet);
	if (info.has_uuid) // see write_uuid
		return true;

	if (prepare_for_packet(rotation, packet.size))
		route(rotation, &info, packet);
	else
		rotation->unwritten_bytes += packet.size;
	// This comes after the write, or a file that was opened for the packet would have it twice.
	update_preamble(rotation, &info, packet);
	finish_failed_files(rotation);
	return true;
}

void rotation_init(struct rotation *rotation, struct trace_folder *folder, uint64_t file_bytes,
		   void (*on_cut)(void *context), void *context)
{
	*rotation = (struct rotation){
		.sink.write = write_packet,
		.folder = folder,
		.file_bytes = file_bytes,
		.on_cut = on_cut,
		.context = context,
	};
}

void rotation_deinit(struct rotation *rotation)
{
	rotation->current = NULL;
	rotation_complete_cut(rotation);
	FOR_EACH(packet, rotation->system_packets, ROTATION_SYSTEM_KINDS)
		buffer_deinit(packet);
	buffer_deinit(&rotation->process_trees);
	map_deinit(&rotation->sequence_files);
}

void rotation_cut(struct rotation *rotation)
{
	if (!rotation->current)
		return;
	rotation->current = NULL;
	rotation->on_cut(rotation->context);
}

void rotation_complete_cut(struct rotation *rotation)
{
	FOR_EACH_LINKED(file, rotation->folder->open_files)
		if (file != rotation->current)
			finish_file(rotation, file);
}

void rotation_flush(struct rotation *rotation)
{
	FOR_EACH_LINKED(file, rotation->folder->open_files)
		output_chain_flush(&file->chain);
	finish_failed_files(rotation);
	if (rotation->current && *rotation->error.message) {
		log_info("writing to %s again", rotation->folder->path);
		rotation->error.message[0] = '\0';
		// The lost packets may have held incremental state. A cut has it written again.
		rotation_cut(rotation);
	}
}
