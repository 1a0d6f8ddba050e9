#include "account/positions.h"

#include "base/cleanup.h"
#include "trace_numbers.h"
#include "wire/writer.h"

// Where a stream left a file. Whether that position can be called checked is known only at the
// stream's next check, which is in a later file.
struct closing {
	const void *file;
	struct checkpoint position;
	uint64_t checks; // the stream's, at that time
	bool has_hole;
	struct losses untold;
	struct items found; // in that file
};

void positions_deinit(struct positions *positions)
{
	account_deinit(&positions->account);
	free(TAKE_PTR(positions->closings));
	positions->closing_count = 0;
}

// `beginning` and `stream` may be NULL.
static void write_packet(int kind, struct checkpoint checkpoint, const struct checkpoint *beginning,
			 const struct stream *stream, struct buffer *trace)
{
	size_t packet = wire_begin(trace, TRACE_PACKET);
	wire_uint(trace, TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID,
		  kind <= CHECKPOINT_OPENING ? stream->sequence : SERVICE_SEQUENCE_ID);
	size_t message = wire_begin(trace, TRACE_PACKET_CHECKPOINT);
	checkpoint.kind = kind;
	if (stream)
		checkpoint.stream = stream->checkpoints->latest.stream;
	checkpoint_encode(&checkpoint, trace);
	if (beginning) {
		size_t begun = wire_begin(trace, CHECKPOINT_BEGINNING);
		checkpoint_encode(beginning, trace);
		wire_end(trace, begun);
	}
	if (stream && kind != CHECKPOINT_UNWRITTEN)
		buffer_append(trace, stream->checkpoints->details.data,
			      stream->checkpoints->details.size);
	wire_end(trace, message);
	wire_end(trace, packet);
}

static void write_unwritten(const struct losses *losses, const struct stream *stream,
			    struct buffer *trace)
{
	if (losses_total(losses).items.packets)
		write_packet(CHECKPOINT_UNWRITTEN, (struct checkpoint){ .losses = *losses }, NULL,
			     stream, trace);
}

// A stream that has just begun is in the file that has its first checkpoint, or in none.
static void place_new_streams(struct positions *positions, void *file)
{
	FOR_EACH_LINKED(stream, positions->account.streams) {
		struct stream_checkpoints *checkpoints = stream->checkpoints;
		if (checkpoints && !checkpoints->is_placed) {
			checkpoints->is_placed = checkpoints->is_in_file = true;
			checkpoints->file = file;
		}
	}
}

void positions_add_written(struct positions *positions, void *file, struct span trace)
{
	positions->account.spans_files = true;
	account_add_all(&positions->account, trace);
	place_new_streams(positions, file);
}

void positions_add_unwritten(struct positions *positions, struct span trace, int cause)
{
	account_add_all_unwritten(&positions->account, trace, cause);
	place_new_streams(positions, NULL);
}

// NULL unless the sequence has checkpoints.
static struct stream *find_stream(const struct positions *positions, uint64_t sequence)
{
	struct stream *stream = map_get_pointer(&positions->account.by_sequence, sequence);
	return stream && stream->checkpoints ? stream : NULL;
}

bool positions_must_enter(const struct positions *positions, uint64_t sequence, const void *file)
{
	const struct stream *stream = find_stream(positions, sequence);
	return stream && stream->checkpoints->file != file;
}

// Writes the stream's opening. If it comes from another file, its closing there is kept for later.
static void enter(struct positions *positions, struct stream *stream, void *file,
		  struct buffer *trace)
{
	struct stream_checkpoints *checkpoints = stream->checkpoints;
	struct checkpoint position = stream_position(stream);
	bool was_in_a_file = checkpoints->file;
	if (was_in_a_file) {
		*APPEND(positions->closings, positions->closing_count) = (struct closing){
			checkpoints->file,   position,
			checkpoints->checks, stream->has_hole,
			checkpoints->untold, items_without(stream->found, checkpoints->found_before)
		};
		checkpoints->untold = (struct losses){ 0 };
		checkpoints->boundary = position;
		checkpoints->found_before = stream->found;
		checkpoints->unwritten_since = (struct items){ 0 };
	}
	checkpoints->file = file;
	checkpoints->is_in_file = false;
	write_packet(CHECKPOINT_OPENING, checkpoints->boundary, NULL, stream, trace);

	// This file counts all that was lost while the stream had no file.
	if (!was_in_a_file && losses_total(&checkpoints->untold).items.packets) {
		write_unwritten(&checkpoints->untold, stream, trace);
		write_packet(CHECKPOINT_RUNNING, position, NULL, stream, trace);
	}
}

void positions_enter(struct positions *positions, uint64_t sequence, void *file,
		     struct buffer *trace)
{
	if (positions_must_enter(positions, sequence, file))
		enter(positions, find_stream(positions, sequence), file, trace);
}

bool positions_await_checkpoint(const struct positions *positions)
{
	FOR_EACH_LINKED(stream, positions->account.streams)
		if (stream->checkpoints && stream->has_hole)
			return true;
	return false;
}

// Writes where the stream left the file. False if it has not done so.
static bool write_earlier_closing(const struct positions *positions, const struct stream *stream,
				  const void *file, struct buffer *trace)
{
	const struct stream_checkpoints *checkpoints = stream->checkpoints;
	FOR_EACH(closing, positions->closings, positions->closing_count) {
		struct checkpoint position = closing->position;
		if (closing->file != file || position.stream != checkpoints->latest.stream)
			continue;
		// A later check has found nothing that may lie before this position.
		if (checkpoints->checks > closing->checks && !closing->has_hole &&
		    checkpoints->interference == losses_interference(&position.losses))
			position.is_checked = true;
		write_unwritten(&closing->untold, stream, trace);
		write_packet(CHECKPOINT_CLOSING, position, NULL, stream, trace);
		return true;
	}
	return false;
}

static void close_stream(struct positions *positions, struct stream *stream, void *file,
			 bool is_last, struct buffer *trace)
{
	struct stream_checkpoints *checkpoints = stream->checkpoints;
	if (write_earlier_closing(positions, stream, file, trace))
		return;
	struct checkpoint position = stream_position(stream);
	if (!checkpoints->file && stream->sequence)
		enter(positions, stream, file, trace);
	else if (checkpoints->file == file)
		write_unwritten(&checkpoints->untold, stream, trace);

	if (checkpoints->file != file) { // none of its packets is here, so none is missing here
		position.is_checked = true;
		write_packet(CHECKPOINT_CLOSING, position, &position, stream, trace);
		return;
	}
	if (is_last && position.kind != CHECKPOINT_STOP)
		position.is_checked = false;
	write_packet(CHECKPOINT_CLOSING, position, NULL, stream, trace);
}

void positions_close(struct positions *positions, void *file, bool is_last, struct buffer *trace)
{
	FOR_EACH_LINKED(stream, positions->account.streams)
		if (stream->checkpoints)
			close_stream(positions, stream, file, is_last, trace);
	write_unwritten(&positions->account.untold, NULL, trace);
}

void positions_leave(struct positions *positions, const void *file)
{
	FOR_EACH_LINKED(stream, positions->account.streams) {
		struct stream_checkpoints *checkpoints = stream->checkpoints;
		if (!checkpoints || checkpoints->file != file)
			continue;
		checkpoints->file = NULL;
		if (checkpoints->is_in_file) {
			checkpoints->boundary = stream_position(stream);
			checkpoints->found_before = stream->found;
			checkpoints->unwritten_since = (struct items){ 0 };
		}
	}
	size_t kept = 0;
	FOR_EACH(closing, positions->closings, positions->closing_count)
		if (closing->file != file)
			positions->closings[kept++] = *closing;
	positions->closing_count = kept;
}

void positions_lose_file(struct positions *positions, const void *file)
{
	struct account *account = &positions->account;
	struct items *in_session = &account->ended.losses.by[LOSS_DISK].items;
	FOR_EACH(closing, positions->closings, positions->closing_count) {
		if (closing->file == file) {
			items_add(&account->untold.by[LOSS_DISK].items, closing->found);
			items_add(in_session, closing->found);
		}
	}
	// The next file begins where this one did.
	FOR_EACH_LINKED(stream, account->streams) {
		struct stream_checkpoints *checkpoints = stream->checkpoints;
		if (!checkpoints || checkpoints->file != file)
			continue;
		struct items found = items_without(stream->found, checkpoints->found_before);
		items_add(in_session, items_without(found, checkpoints->unwritten_since));
		checkpoints->untold = (struct losses){ .by[LOSS_DISK].items = found };
		checkpoints->unwritten_since = found;
		checkpoints->is_in_file = false;
	}
	positions_leave(positions, file);
}

// The packets of the stream that `kept` lacks.
static struct losses left_out_of(const struct account *kept, const struct stream *stream, int cause)
{
	const struct stream *part = map_get_pointer(&kept->by_sequence, stream->sequence);
	struct items found = part ? part->found : (struct items){ 0 };
	struct losses losses = { 0 };
	losses.by[cause].items = items_without(stream->found, found);
	return losses;
}

void positions_close_snapshot(const struct account *whole, const struct account *kept, int cause,
			      uint64_t time, struct buffer *trace)
{
	FOR_EACH_LINKED(stream, whole->streams) {
		const struct stream_checkpoints *checkpoints = stream->checkpoints;
		struct losses left_out = left_out_of(kept, stream, cause);
		write_unwritten(&left_out, checkpoints ? stream : NULL, trace);
		if (!checkpoints)
			continue;
		// A snapshot is proved up to the flush that came before the clone. The answer to
		// another flush proves nothing, since only a clone's takes events from the kernel.
		struct checkpoint end = stream_position(stream);
		if (end.kind != CHECKPOINT_STOP)
			end.is_checked = checkpoints->checked_time >= time && !stream->has_hole &&
					 !checkpoints->is_late;
		// The whole stream may have come too late for a buffer that discards.
		struct checkpoint beginning = checkpoints->earliest;
		if (!stream->sequence && whole->service.discarded_chunks)
			beginning = (struct checkpoint){ 0 };
		write_packet(CHECKPOINT_CLOSING, end, &beginning, stream, trace);
	}
}

void positions_mark_cut(struct buffer *trace)
{
	write_packet(CHECKPOINT_CUT, (struct checkpoint){ 0 }, NULL, NULL, trace);
}
