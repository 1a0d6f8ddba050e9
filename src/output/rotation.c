// The life of one file:
//
//               a packet comes             it is large enough,
//               and no file is current     or rotation_cut
//   (no file) -----------------> CURRENT ---------------------> CUT
//                                   |                            |
//                                   |                            | rotation_complete_cuts
//                                   v                            v
//                                   +--------> FINISHED <--------+
//
// A current or cut file is also finished when a write to it fails, when the quota needs its room,
// or when another program has removed it. While MAX_OPEN_FILES are open, the current one is not
// cut.
//
// After a failure to create or write a file, the rotation is suspended:
//
//   WRITING --failure--> SUSPENDED --RETRY_S have passed--> ON TRIAL --a flush works--> WRITING
//                            ^                                 |
//                            +-------------failure-------------+
//
// `error` is set while SUSPENDED and ON TRIAL. While SUSPENDED no file is opened, so without a
// current file the packets are dropped, and the next file tells of them. The same goes while the
// budget for writing is spent, and the next flush then finishes the open files.
#include "output/rotation.h"

#include <assert.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "output/quota.h"
#include "output/trace_file.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	MAX_OPEN_FILES = 64,
	MAX_PREAMBLE_PART_BYTES =
		4 << 20, // for each system packet, for all process trees, and for all print formats
	MAX_SEQUENCES = 1 << 16,
	RETRY_S = 5,
	// Of the budget: what is kept for the last packets of each open file, and for a last file
	// that tells what was withheld; and the least for which a new file is begun.
	CLOSING_BYTES = 1 << 10,
	LAST_FILE_BYTES = 8 << 10,
	MIN_FILE_BYTES = 16 << 10,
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
	bool has_process_tree, has_process_stats, has_uuid, has_print_format;
	bool is_checkpoint;
	bool follows_flush; // a checkpoint that does; our sources keep no state across a flush
	bool clears_state;  // no later packet of the sequence refers to an earlier one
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
		case TRACE_PACKET_PRINT_FORMAT:
			info.has_print_format = true;
			break;
		case TRACE_PACKET_PROCESS_STATS:
			info.has_process_stats = true;
			break;
		case TRACE_PACKET_CHECKPOINT:
			info.is_checkpoint = true;
			info.follows_flush = wire_get_uint(field->bytes, CHECKPOINT_TIME);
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

static void on_batch(void *context, struct span written, struct span unwritten)
{
	struct trace_file *file = context;
	struct rotation *rotation = file->rotation;
	positions_add_written(&rotation->positions, file, written);
	if (!unwritten.size)
		return;
	positions_leave(&rotation->positions, file);
	positions_add_unwritten(&rotation->positions, unwritten, LOSS_DISK);
	rotation->unwritten_bytes += unwritten.size;
}

// After this, the positions are up to date.
static void flush_files(const struct rotation *rotation)
{
	FOR_EACH_LINKED(file, rotation->folder->open_files)
		output_chain_flush(&file->chain);
}

static void write_positions(struct trace_file *file, const struct buffer *trace)
{
	quota_make_room_for_packet(file->folder, trace->size);
	output_chain_write(&file->chain, span_of(trace));
}

static void finish_file(struct rotation *rotation, struct trace_file *file)
{
	if (file == rotation->current)
		rotation->current = NULL;
	unbind_sequences(rotation, file);
	flush_files(rotation);
	if (trace_file_place(file) == FILE_REMOVED) {
		log_error("%s was removed while it was being written, so its events are lost",
			  file->path);
		rotation->unwritten_bytes += file->chain.size;
		positions_lose_file(&rotation->positions, file);
		trace_file_discard(file);
		return;
	}

	if (!file->chain.error) {
		AUTO(buffer_deinit) struct buffer trace = { 0 };
		positions_close(&rotation->positions, file, rotation->is_ending, &trace);
		write_positions(file, &trace);
	}
	positions_leave(&rotation->positions, file);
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
		if (file->chain.error)
			finish_file(rotation, file);
}

// True if the budget has so many bytes, beside those that are kept for the end.
static bool can_afford(const struct rotation *rotation, uint64_t size)
{
	struct trace_folder *folder = rotation->folder;
	size += rotation->is_ending ? LAST_FILE_BYTES / 2 : LAST_FILE_BYTES;
	FOR_EACH_LINKED(file, folder->open_files)
		size += CLOSING_BYTES;
	if (budget_left(&folder->share, URGENCY_FULL) >= size)
		return true;
	flush_files(rotation); // compressed, they may cost less than was charged
	trace_files_settle(folder);
	return budget_left(&folder->share, URGENCY_FULL) >= size;
}

static void write_to_file(struct trace_file *file, struct span packet)
{
	trace_files_prepay(file->folder, 1 + VARINT_MAX_SIZE + packet.size);
	sink_write(&file->chain.sink, packet);
}

// For the packets of the preamble's kinds, which are left out if the quota or the budget has no
// room for them.
static void write_if_it_fits(struct trace_file *file, struct span packet)
{
	if (packet.size && can_afford(file->rotation, packet.size) &&
	    quota_make_room_for_packet(file->folder, packet.size))
		write_to_file(file, packet);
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
	FOR_EACH_FIELD(packet, span_of(&rotation->print_formats))
		write_if_it_fits(file, packet->bytes);
}

// Appends the packet, marked so that the account counts it in one file only.
static void append_copy(struct buffer *out, const struct packet_info *info, struct span packet)
{
	buffer_append(out, packet.data, packet.size);
	if (info->sequence != SERVICE_SEQUENCE_ID)
		wire_uint(out, TRACE_PACKET_IS_COPY, true);
}

// Keeps a copy of the packet if later files need it.
static void update_preamble(struct rotation *rotation, const struct packet_info *info,
			    struct span packet)
{
	uint64_t limit = MIN(MAX_PREAMBLE_PART_BYTES, rotation->folder->quota_bytes / 16);
	if (info->system_kind != KIND_NONE && packet.size <= limit) {
		struct buffer *latest = &rotation->system_packets[info->system_kind];
		latest->size = 0;
		append_copy(latest, info, packet);
	}
	// After linux.process_stats has cleared its state, it names the processes again.
	if (info->clears_state && (info->has_process_tree || info->has_process_stats))
		rotation->process_trees.size = 0;
	struct buffer *list =
		info->has_print_format ? &rotation->print_formats : &rotation->process_trees;
	if ((info->has_process_tree || info->has_print_format) &&
	    list->size + packet.size <= limit) {
		size_t begun = wire_begin(list, TRACE_PACKET);
		append_copy(list, info, packet);
		wire_end(list, begun);
	}
}

// Sets rotation->current, unless the rotation is suspended or the file cannot be created.
static void open_file(struct rotation *rotation)
{
	if (clock_boot_ns() < rotation->retry_ns)
		return;
	struct failure err;
	if (trace_file_create(&rotation->current, rotation->folder, FILE_TRUSTED, NULL, &err) < 0) {
		suspend(rotation, &err);
		return;
	}
	rotation->current->rotation = rotation;
	rotation->current->chain.on_batch = on_batch;
	rotation->current->chain.context = rotation->current;
	write_preamble(rotation, rotation->current);
	rotation->preamble_bytes = output_chain_max_size(&rotation->current->chain);
}

static bool is_current_file_full(const struct rotation *rotation, size_t packet_size)
{
	const struct output_chain *chain = &rotation->current->chain;
	uint64_t size =
		chain->encoding.compression.codec ? chain->size : output_chain_max_size(chain);
	// A file with a large preamble still gets at least as much data as that.
	if (size < 2 * rotation->preamble_bytes)
		return false;
	// The newest file is not deleted for the disk's sake, so one that filled a small disk would
	// be the last ever.
	uint64_t limit = MIN(rotation->options.file_bytes, quota_disk_limit(rotation->folder) / 4);
	return size + packet_size > limit;
}

// A cut waits for the checkpoint that counts a marked loss, so that both are in one file.
static bool may_cut(struct rotation *rotation)
{
	size_t open_count = 0;
	FOR_EACH_LINKED(file, rotation->folder->open_files)
		open_count++;
	if (rotation->current->chain.size >= rotation->folder->quota_bytes / 2)
		return true;
	if (open_count >= MAX_OPEN_FILES || rotation->awaits_checkpoint)
		return false;
	flush_files(rotation);
	rotation->awaits_checkpoint = positions_await_checkpoint(&rotation->positions);
	return !rotation->awaits_checkpoint;
}

// Only finished files can be deleted. So where the disk is the limit, cut files are finished early.
static void make_room_on_disk(struct rotation *rotation, size_t packet_size)
{
	struct trace_folder *folder = rotation->folder;
	// A cut file still grows by the sequences that are bound to it. Since the newest finished
	// file is kept, it must leave room for the next.
	FOR_EACH_LINKED(file, folder->open_files)
		if (file != rotation->current && output_chain_max_size(&file->chain) + packet_size >
							 quota_disk_limit(folder) / 2)
			finish_file(rotation, file);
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

// Once the budget is spent, nothing is written until there is enough for a new file.
static bool is_within_budget(struct rotation *rotation, size_t packet_size)
{
	bool was_over = rotation->is_over_budget;
	if (was_over && rotation->folder->open_files)
		return false;
	rotation->is_over_budget =
		!can_afford(rotation, packet_size + (rotation->current ? 0 : MIN_FILE_BYTES));
	if (rotation->is_over_budget && !was_over)
		log_warning("%s has spent its budget for today, and writes no more until tomorrow",
			    rotation->folder->session);
	if (was_over && !rotation->is_over_budget) {
		log_info("%s is within its budget again", rotation->folder->session);
		rotation->options.on_cut(rotation->options.context); // for the incremental state
	}
	return !rotation->is_over_budget;
}

// Sees to it that there is a current file, and room for the packet. False if that is not possible.
static bool prepare_for_packet(struct rotation *rotation, size_t packet_size)
{
	if (packet_size > rotation->folder->quota_bytes / 2 ||
	    !is_within_budget(rotation, packet_size))
		return false;
	if (rotation->current && is_current_file_full(rotation, packet_size) && may_cut(rotation))
		rotation_cut(rotation);
	make_room_on_disk(rotation, packet_size);
	make_room_in_quota(rotation, packet_size);
	if (!rotation->current) {
		open_file(rotation);
		make_room_in_quota(rotation, packet_size); // the preamble has taken some
	}
	return rotation->current != NULL;
}

// A sequence shows that it has state by clearing it, and is bound to the file that is current then.
// The state of linux.process_stats is its process trees, which every file has.
static struct trace_file *choose_file(struct rotation *rotation, const struct packet_info *info)
{
	struct map *files = &rotation->sequence_files;
	if (info->clears_state && !info->has_process_stats && !info->has_process_tree &&
	    files->count < MAX_SEQUENCES)
		map_set(files, info->sequence, (uintptr_t)rotation->current);
	struct trace_file *file = map_get_pointer(files, info->sequence);
	if (file && info->follows_flush)
		map_remove(files, info->sequence);
	return file ? file : rotation->current;
}

// Writes the packet to the file or files where it belongs. There must be a current file.
static void route(struct rotation *rotation, const struct packet_info *info, struct span packet)
{
	struct trace_file *file = choose_file(rotation, info);
	if (positions_must_enter(&rotation->positions, info->sequence, file)) {
		flush_files(rotation);
		AUTO(buffer_deinit) struct buffer trace = { 0 };
		positions_enter(&rotation->positions, info->sequence, file, &trace);
		write_positions(file, &trace);
	}
	write_to_file(file, packet);
	if (info->system_kind == KIND_NONE && !info->has_process_tree && !info->has_print_format)
		return;

	AUTO(buffer_deinit) struct buffer copy = { 0 };
	append_copy(&copy, info, packet);
	FOR_EACH_LINKED(other, rotation->folder->open_files)
		if (other != file)
			write_if_it_fits(other, span_of(&copy));
}

// `field` is a packet of a Trace.
static void write_packet(struct rotation *rotation, const struct wire_field *field)
{
	struct span packet = field->bytes;
	struct packet_info info = examine(packet);
	if (info.has_uuid) // see write_uuid
		return;
	if (prepare_for_packet(rotation, packet.size)) {
		route(rotation, &info, packet);
	} else {
		flush_files(rotation);
		int cause = *rotation->error.message ? LOSS_DISK : LOSS_QUOTA;
		positions_add_unwritten(&rotation->positions, field->whole,
					rotation->is_over_budget ? LOSS_BUDGET : cause);
		rotation->unwritten_bytes += packet.size;
	}
	if (info.is_checkpoint)
		rotation->awaits_checkpoint = false;
	// This comes after the write, or a file that was opened for the packet would have it twice.
	update_preamble(rotation, &info, packet);
	finish_failed_files(rotation);
}

void rotation_write(struct rotation *rotation, struct span trace)
{
	FOR_EACH_FIELD(field, trace)
		write_packet(rotation, field);
}

void rotation_init(struct rotation *rotation, const struct rotation_options *options)
{
	*rotation = (struct rotation){ .options = *options, .folder = options->folder };
}

void rotation_deinit(struct rotation *rotation)
{
	rotation->is_ending = true;
	// A last file can tell of what a failed disk or the budget has cost.
	if (!rotation->current && (*rotation->error.message || rotation->is_over_budget) &&
	    can_afford(rotation, 0)) {
		rotation->retry_ns = 0;
		open_file(rotation);
	}
	while (rotation->folder->open_files)
		finish_oldest_file(rotation);
	FOR_EACH(packet, rotation->system_packets, ROTATION_SYSTEM_KINDS)
		buffer_deinit(packet);
	buffer_deinit(&rotation->process_trees);
	buffer_deinit(&rotation->print_formats);
	map_deinit(&rotation->sequence_files);
	positions_deinit(&rotation->positions);
}

void rotation_cut(struct rotation *rotation)
{
	if (!rotation->current)
		return;
	flush_files(rotation); // so that the positions know every stream that the file has
	TAKE_PTR(rotation->current)->cut_number = ++rotation->cut_count;
	rotation->options.on_cut(rotation->options.context);
}

void rotation_complete_cuts(struct rotation *rotation, uint64_t cut_count)
{
	FOR_EACH_LINKED(file, rotation->folder->open_files)
		if (file->cut_number && file->cut_number <= cut_count)
			finish_file(rotation, file);
}

// A quiet session's files grow too, but only by packets that are not worth a flash memory's wear.
static void sync_if_due(struct rotation *rotation)
{
	const struct account *account = &rotation->positions.account;
	uint64_t items = account_events(account) + account->other_packets;
	uint64_t now_ns = clock_boot_ns();
	if (items == rotation->synced_items || now_ns < rotation->next_sync_ns)
		return;
	rotation->synced_items = items;
	rotation->next_sync_ns = now_ns + rotation->options.sync_period_ms * NS_PER_MS;
	FOR_EACH_LINKED(file, rotation->folder->open_files) {
		int result = trace_file_sync(file);
		if (result < 0 && result != -EINVAL)
			file->chain.error = result;
	}
}

// A file that is no longer where it should be makes way for a new one.
static void check_places(struct rotation *rotation)
{
	FOR_EACH_LINKED(file, rotation->folder->open_files) {
		enum file_place place = trace_file_place(file);
		if (place == FILE_MOVED && file == rotation->current) {
			rotation_cut(rotation);
		} else if (place == FILE_REMOVED) {
			finish_file(rotation, file);
			rotation->options.on_cut(rotation->options.context);
		}
	}
}

void rotation_flush(struct rotation *rotation)
{
	flush_files(rotation);
	trace_files_settle(rotation->folder);
	while (rotation->is_over_budget && rotation->folder->open_files)
		finish_oldest_file(rotation);
	check_places(rotation);
	sync_if_due(rotation);
	finish_failed_files(rotation);
	if (rotation->current && *rotation->error.message) {
		log_info("writing to %s again", rotation->folder->path);
		rotation->error.message[0] = '\0';
		// The lost packets may have held incremental state. A cut has it written again.
		rotation_cut(rotation);
	}
}
