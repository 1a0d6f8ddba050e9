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
// current file the packets are dropped, and the next file counts them. The same goes while the
// budget for writing is spent, and the next flush then finishes the open files. If only an older
// file has failed, the current one goes on, and its next flush ends the suspension.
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
	MAX_PREAMBLE_PART_BYTES = 4 << 20,
	MAX_SEQUENCES = 1 << 16,
	RETRY_S = 5,
	// The budget that is kept back for the end.
	CLOSING_BYTES = 1 << 10,   // for the last packets of each open file
	LAST_FILE_BYTES = 8 << 10, // for a last file that counts what was withheld
	MIN_FILE_BYTES = 16 << 10, // no file is opened with less budget than this
};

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

// Brings the positions up to date, since they count a packet only once it has been written.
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

// Writes the file's last positions and gives it its final name. A failure suspends the rotation.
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

// True if the budget has `size` bytes left, beside those that are kept back for the end.
static bool can_afford(const struct rotation *rotation, uint64_t size)
{
	struct trace_folder *folder = rotation->folder;
	size += rotation->is_ending ? LAST_FILE_BYTES / 2 : LAST_FILE_BYTES;
	FOR_EACH_LINKED(file, folder->open_files)
		size += CLOSING_BYTES;
	if (budget_left(&folder->share, URGENCY_FULL) >= size)
		return true;
	flush_files(rotation); // compressed packets may cost less than was prepaid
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
	FOR_EACH(part, rotation->preamble, PREAMBLE_PARTS)
		FOR_EACH_FIELD(packet, span_of(part))
			write_if_it_fits(file, packet->bytes);
}

// Appends the packet, marked so that the account counts it in one file only.
static void append_copy(struct buffer *out, const struct packet_role *role, struct span packet)
{
	buffer_append(out, packet.data, packet.size);
	if (role->sequence != SERVICE_SEQUENCE_ID)
		wire_uint(out, TRACE_PACKET_IS_COPY, true);
}

// Keeps a copy of the packet if later files need it.
static void update_preamble(struct rotation *rotation, const struct packet_role *role,
			    struct span packet)
{
	// After linux.process_stats has cleared its state, it names the processes again.
	if (role->clears_state && role->is_of_processes)
		rotation->preamble[PREAMBLE_PROCESS_TREES].size = 0;
	if (role->part == PREAMBLE_NONE)
		return;
	struct buffer *part = &rotation->preamble[role->part];
	size_t kept_size = role->part >= PREAMBLE_PROCESS_TREES ? part->size : 0;
	if (kept_size + packet.size >
	    MIN(MAX_PREAMBLE_PART_BYTES, rotation->folder->quota_bytes / 16))
		return;
	part->size = kept_size;
	size_t begun = wire_begin(part, TRACE_PACKET);
	append_copy(part, role, packet);
	wire_end(part, begun);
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
	// The compressed size of buffered packets is not known yet, so those do not count.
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

// False if the cut of a full file has to wait: because too many files are open, or for the
// checkpoint that counts a loss which this file has marked, so that both are in one file. A file of
// half the quota waits for nothing.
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

// Finishes files so that the quota can delete them. The quota is strict, so this may include the
// current file.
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
		rotation->options.on_cut(
			rotation->options.context); // the lost packets may have held state
	}
	return !rotation->is_over_budget;
}

// Ensures that there is a current file, and room for the packet. False if that is not possible.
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

// A sequence that clears its incremental state evidently has some. It is bound to the file that is
// current then, until it clears the state again. linux.process_stats is never bound, since its
// state is its process trees, which every file has.
static struct trace_file *choose_file(struct rotation *rotation, const struct packet_role *role)
{
	struct map *files = &rotation->sequence_files;
	if (role->clears_state && !role->is_of_processes && files->count < MAX_SEQUENCES)
		map_set(files, role->sequence, (uintptr_t)rotation->current);
	struct trace_file *file = map_get_pointer(files, role->sequence);
	if (file && role->follows_flush)
		map_remove(files, role->sequence);
	return file ? file : rotation->current;
}

// Writes the packet to the file or files where it belongs. There must be a current file.
static void route(struct rotation *rotation, const struct packet_role *role, struct span packet)
{
	struct trace_file *file = choose_file(rotation, role);
	if (positions_must_enter(&rotation->positions, role->sequence, file)) {
		flush_files(rotation);
		AUTO(buffer_deinit) struct buffer trace = { 0 };
		positions_enter(&rotation->positions, role->sequence, file, &trace);
		write_positions(file, &trace);
	}
	write_to_file(file, packet);
	if (role->part == PREAMBLE_NONE)
		return;

	AUTO(buffer_deinit) struct buffer copy = { 0 };
	append_copy(&copy, role, packet);
	FOR_EACH_LINKED(other, rotation->folder->open_files)
		if (other != file)
			write_if_it_fits(other, span_of(&copy));
}

// Why prepare_for_packet has failed.
static int cause_of_loss(const struct rotation *rotation)
{
	if (rotation->is_over_budget)
		return LOSS_BUDGET;
	return *rotation->error.message ? LOSS_DISK : LOSS_QUOTA;
}

// `field` is a packet of a Trace.
static void write_packet(struct rotation *rotation, const struct wire_field *field)
{
	struct span packet = field->bytes;
	struct packet_role role = packet_role_of(packet);
	if (role.has_uuid) // see write_uuid
		return;
	if (prepare_for_packet(rotation, packet.size)) {
		route(rotation, &role, packet);
	} else {
		flush_files(rotation);
		positions_add_unwritten(&rotation->positions, field->whole,
					cause_of_loss(rotation));
		rotation->unwritten_bytes += packet.size;
	}
	if (role.is_checkpoint)
		rotation->awaits_checkpoint = false;
	// This comes after the write, or a file that was opened for the packet would have it twice.
	update_preamble(rotation, &role, packet);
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
	// A last file records what was lost to a failed disk or to the budget.
	if (!rotation->current && (*rotation->error.message || rotation->is_over_budget) &&
	    can_afford(rotation, 0)) {
		rotation->retry_ns = 0;
		open_file(rotation);
	}
	while (rotation->folder->open_files)
		finish_oldest_file(rotation);
	FOR_EACH(part, rotation->preamble, PREAMBLE_PARTS)
		buffer_deinit(part);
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

// Syncs only if something has been recorded. A quiet session's files still grow by checkpoints,
// which are not worth the wear on flash memory.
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

// Starts a new file if another program has moved or removed an open one.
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
		rotation->retry_ns = 0;
		// The lost packets may have held incremental state. A cut has it written again.
		rotation_cut(rotation);
	}
}
