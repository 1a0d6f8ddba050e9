#include "account/account.h"

#include <stdlib.h>

#include "account/packet_contents.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

// So that memory stays bounded, whatever the packets are.
enum {
	MAX_STREAMS = 1 << 16,
	MAX_CHECKPOINTED_STREAMS = 1 << 12,
	MAX_DETAILS_BYTES = 16 << 10,
};

void account_deinit(struct account *account)
{
	FOR_EACH_LINKED(stream, account->streams)
		stream_destroy(stream);
	map_deinit(&account->by_sequence);
	map_deinit(&account->by_id);
	buffer_deinit(&account->config);
	verdict_deinit(&account->ended);
	strings_deinit(&account->ended_sources);
	stretches_deinit(&account->stretches);
	*account = (struct account){ 0 };
}

// Adds all that is known of a part that has ended. False if it may have lost packets in the
// service without counting them.
static bool judge_part(const struct account *account, const struct stream *stream,
		       struct verdict *verdict, struct strings *sources)
{
	if (stream->checkpoints && sources->count < MAX_STREAMS)
		*APPEND(sources->items, sources->count) = stream_source(stream);
	if (!stream_balance(stream, &account->service, verdict))
		stream_add_doubt(stream, verdict);
	return stream->checkpoints && stream_has_last_checkpoint(stream);
}

static void remove_stream(struct account *account, struct stream *stream)
{
	if (map_get_pointer(&account->by_sequence, stream->sequence) == stream)
		map_remove(&account->by_sequence, stream->sequence);
	if (stream->checkpoints)
		map_remove(&account->by_id, stream->checkpoints->latest.stream);
	UNLINK(account->streams, stream);
	account->stream_count--;
	account->last_used = NULL;
	stream_destroy(stream);
}

static void end_part(struct account *account, struct stream *stream)
{
	if (!judge_part(account, stream, &account->ended, &account->ended_sources))
		account->has_uncounted_part = true;
	stream_add_stretch(stream, &account->stretches);
	remove_stream(account, stream);
}

// NULL if there are too many.
static struct stream *add_stream(struct account *account)
{
	if (account->stream_count == MAX_STREAMS) {
		verdict_add_doubt(&account->ended, "the trace has over %d sequences", MAX_STREAMS);
		return NULL;
	}
	struct stream *stream = xcalloc(1, sizeof(*stream));
	stream->next = account->streams;
	account->streams = stream;
	account->stream_count++;
	return stream;
}

// Finds or adds the stream of a sequence. NULL if there are too many.
static struct stream *stream_on(struct account *account, uint64_t sequence)
{
	if (account->last_used && account->last_used->sequence == sequence)
		return account->last_used;
	struct stream *stream = map_get_pointer(&account->by_sequence, sequence);
	if (!stream) {
		stream = add_stream(account);
		if (!stream)
			return NULL;
		stream->sequence = sequence;
		map_set(&account->by_sequence, sequence, (uintptr_t)stream);
	}
	return account->last_used = stream;
}

// For the first checkpoint of a stream's part. False if there are too many such streams.
static bool begin_checkpoints(struct account *account, struct stream *stream,
			      const struct checkpoint *first)
{
	if (account->by_id.count == MAX_CHECKPOINTED_STREAMS)
		return false;
	struct stream_checkpoints *checkpoints = xcalloc(1, sizeof(*checkpoints));
	stream->checkpoints = checkpoints;
	checkpoints->latest.stream = first->stream;
	map_set(&account->by_id, first->stream, (uintptr_t)stream);
	reported_deinit(&stream->reported);
	if (first->kind == CHECKPOINT_START)
		return true;

	checkpoints->earliest = *first;
	checkpoints->earliest.passed_on = items_without(first->passed_on, stream->found);
	// No checkpoint tells how much of the loss so far lies among the packets before this one.
	if (stream->has_hole)
		checkpoints->earliest.losses.ongoing |= 1U << LOSS_UNKNOWN;
	return true;
}

// Finds a stream by its id, or adds one that has no sequence. NULL if there are too many.
static struct stream *stream_of(struct account *account, const struct checkpoint *checkpoint)
{
	struct stream *stream = map_get_pointer(&account->by_id, checkpoint->stream);
	if (stream_has_kind(stream, CHECKPOINT_CLOSING))
		end_part(account, TAKE_PTR(stream));
	if (stream)
		return stream;
	stream = add_stream(account);
	return stream && begin_checkpoints(account, stream, checkpoint) ? stream : NULL;
}

// Keeps the source's name and outcomes, if the checkpoint has them.
static void take_details(struct account *account, struct stream *stream, struct span message)
{
	if (!wire_get_bytes(message, CHECKPOINT_SOURCE).data)
		return;
	AUTO(buffer_deinit) struct buffer details = { 0 };
	FOR_EACH_FIELD(field, message)
		if ((field->number == CHECKPOINT_SOURCE || field->number == CHECKPOINT_OUTCOME) &&
		    details.size + field->whole.size <= MAX_DETAILS_BYTES)
			buffer_append(&details, field->whole.data, field->whole.size);
	struct buffer *kept = &stream->checkpoints->details;
	if (span_equal(span_of(kept), span_of(&details)))
		return;
	kept->size = 0;
	buffer_append(kept, details.data, details.size);
	outcomes_decode(&account->ended.outcomes, message, CHECKPOINT_OUTCOME);
}

// A file's closing may be unchecked, or missing because the disk has failed. If the next file opens
// at the same position, it counts any loss that was found later. So its opening serves as a checked
// closing of the earlier file.
static void close_at_opening(struct stream *stream, struct checkpoint opening)
{
	if (opening.passed_on.packets != stream_position(stream).passed_on.packets)
		return;
	opening.kind = CHECKPOINT_CLOSING;
	opening.is_checked = true;
	stream_advance(stream, &opening);
}

// A checkpoint on the stream's own sequence. It may begin a new part, as when traces are joined.
static void add_on_sequence(struct account *account, const struct packet_contents *contents,
			    const struct checkpoint *checkpoint)
{
	bool is_opening = checkpoint->kind == CHECKPOINT_OPENING;
	bool begins_part = is_opening || checkpoint->kind == CHECKPOINT_START;
	struct stream *same_id = map_get_pointer(&account->by_id, checkpoint->stream);
	// A stream without a sequence is known only from the service's copy of a checkpoint. That
	// counts the whole session, so the file's own opening replaces it.
	if (same_id && is_opening && !same_id->sequence &&
	    !stream_has_kind(same_id, CHECKPOINT_CLOSING))
		remove_stream(account, TAKE_PTR(same_id));
	if (same_id && is_opening)
		close_at_opening(same_id, *checkpoint);
	if (same_id && (begins_part || same_id->sequence != contents->sequence ||
			stream_has_kind(same_id, CHECKPOINT_CLOSING)))
		end_part(account, TAKE_PTR(same_id));
	struct stream *stream = map_get_pointer(&account->by_sequence, contents->sequence);
	if (stream && stream != same_id && (begins_part || stream->checkpoints))
		end_part(account, stream);

	stream = stream_on(account, contents->sequence);
	if (!stream)
		return;
	if (stream->checkpoints || stream->found.packets)
		stream->follows_a_loss |= contents->follows_loss;
	if (!stream->checkpoints && !begin_checkpoints(account, stream, checkpoint))
		return;
	if (is_opening) {
		stream->checkpoints->opening = *checkpoint;
		account->is_rotated = true;
	}
	stream_advance(stream, checkpoint);
	take_details(account, stream, contents->checkpoint);
}

static void add_closing(struct account *account, struct span message,
			const struct checkpoint *closing)
{
	struct stream *stream = stream_of(account, closing);
	if (!stream)
		return;
	struct span opening = wire_get_bytes(message, CHECKPOINT_BEGINNING);
	if (opening.data)
		checkpoint_decode(opening, &stream->checkpoints->opening);
	bool has_hole = stream->has_hole;
	stream_advance(stream, closing);
	stream->has_hole = has_hole;
	take_details(account, stream, message);
	if (closing->is_checked) // otherwise, see close_at_opening
		end_part(account, stream);
}

// The unwritten packets count as found, so that their loss keeps its own cause.
static void add_unwritten(struct account *account, const struct checkpoint *unwritten)
{
	struct stream *stream = unwritten->stream ? stream_of(account, unwritten) : NULL;
	losses_add(&account->ended.losses, &unwritten->losses);
	if (stream)
		items_add(&stream->found, losses_total(&unwritten->losses).items);
}

// With spans_files, the checkpoints that positions.c has made come back here once they are in a
// file.
static void note_written_position(struct account *account, const struct checkpoint *checkpoint)
{
	struct stream *stream = map_get_pointer(&account->by_id, checkpoint->stream);
	if (checkpoint->kind == CHECKPOINT_UNWRITTEN)
		*(stream ? &stream->checkpoints->untold : &account->untold) = (struct losses){ 0 };
	else if (stream && checkpoint->kind == CHECKPOINT_OPENING)
		stream->checkpoints->is_in_file = true;
}

static void add_checkpoint(struct account *account, const struct packet_contents *contents)
{
	struct checkpoint checkpoint;
	if (!checkpoint_decode(contents->checkpoint, &checkpoint))
		verdict_add_doubt(&account->ended, "its account is of a later version than %d",
				  CHECKPOINT_FORMAT_VERSION);
	else if (account->spans_files && checkpoint.kind >= CHECKPOINT_OPENING)
		note_written_position(account, &checkpoint);
	else if (checkpoint.kind <= CHECKPOINT_OPENING)
		add_on_sequence(account, contents, &checkpoint);
	else if (checkpoint.kind == CHECKPOINT_CLOSING)
		add_closing(account, contents->checkpoint, &checkpoint);
	else if (checkpoint.kind == CHECKPOINT_UNWRITTEN)
		add_unwritten(account, &checkpoint);
	else
		account->ended.losses.by[LOSS_CUT].gaps++;
}

// The service's copy of a checkpoint stands in for the one in the stream, which a full buffer may
// have refused.
static void add_source_state(struct account *account, struct span state)
{
	struct span message = wire_get_bytes(state, SOURCE_STATE_CHECKPOINT);
	struct checkpoint checkpoint;
	if (!message.data || !checkpoint_decode(message, &checkpoint) ||
	    stream_has_kind(map_get_pointer(&account->by_id, checkpoint.stream),
			    CHECKPOINT_CLOSING))
		return;
	struct stream *stream = stream_of(account, &checkpoint);
	if (!stream)
		return;
	if (checkpoint.passed_on.packets >= stream_position(stream).passed_on.packets)
		stream_advance(stream, &checkpoint);
	take_details(account, stream, message);
	if (checkpoint.is_checked)
		stream->checkpoints->checked_time =
			MAX(stream->checkpoints->checked_time, checkpoint.time);
	stream->checkpoints->is_late = wire_get_uint(state, SOURCE_STATE_IS_LATE);
}

static void add_service_packet(struct account *account, const struct packet_contents *contents)
{
	if (contents->trace_config.data) {
		struct span config = contents->trace_config;
		account->config_count++;
		account->config.size = 0;
		buffer_append(&account->config, config.data, config.size);
		struct span triggers = wire_get_bytes(config, TRACE_CONFIG_TRIGGER_CONFIG);
		if (wire_get_uint(triggers, TRACE_CONFIG_TRIGGER_CONFIG_TRIGGER_MODE) ==
		    TRACE_CONFIG_TRIGGER_CONFIG_CLONE_SNAPSHOT)
			account->is_snapshot = true;
	}
	if (contents->trace_stats.data)
		account->service = service_counters_read(contents->trace_stats);
	FOR_EACH_NUMBERED(state, contents->trace_stats, TRACE_STATS_SOURCE)
		add_source_state(account, state->bytes);
}

void account_add_stats(struct account *account, struct span trace_stats)
{
	add_service_packet(account, &(struct packet_contents){ .trace_stats = trace_stats });
}

bool account_has_checkpoints(const struct account *account)
{
	return account->by_id.count || account->ended_sources.count;
}

bool account_has_heard_of_ftrace(const struct account *account)
{
	FOR_EACH_LINKED(stream, account->streams) {
		AUTO_FREE char *source = stream->checkpoints ? stream_source(stream) : NULL;
		if (stream->reported.has_stats || text_equal(or_empty(source), "linux.ftrace"))
			return true;
	}
	return false;
}

static struct items items_of(const struct packet_contents *contents)
{
	return (struct items){ contents->kernel_events + contents->track_events +
				       contents->samples + contents->repeated_events,
			       1 };
}

// Takes a packet of a data source. Returns its stream, or NULL if there are too many.
static struct stream *add_data(struct account *account, struct packet_contents *contents)
{
	struct stream *stream = stream_on(account, contents->sequence);
	if (stream_has_kind(stream, CHECKPOINT_STOP) ||
	    stream_has_kind(stream, CHECKPOINT_CLOSING)) {
		end_part(account, stream);
		stream = stream_on(account, contents->sequence);
	}
	if (!stream)
		return NULL;
	// A sequence's first packet always has previous_packet_dropped, which then means nothing.
	if (!stream->found.packets && !stream->checkpoints)
		contents->follows_loss = false;
	if (contents->follows_loss || contents->marks_loss) {
		account->ended.marks += (uint64_t)contents->follows_loss + contents->marks_loss;
		stream->follows_a_loss |= contents->follows_loss;
		stream->marks_a_loss |= contents->marks_loss;
		stream->has_hole = true;
	}
	items_add(&stream->found, items_of(contents));
	items_add(&stream->found_since_latest, items_of(contents));
	if (!stream->checkpoints)
		reported_add(&stream->reported, contents);
	return stream;
}

// Takes a checkpoint or a packet of the service. Returns true if the packet is instead a data
// source's, which the caller must pass to add_data.
static bool add_unless_data(struct account *account, const struct packet_contents *contents)
{
	if (contents->checkpoint.data) {
		add_checkpoint(account, contents);
		return false;
	}
	// Tools that write traces by hand put their events on the service's sequence, or on none.
	bool has_events = contents->has_bundle || contents->track_events || contents->samples;
	if (contents->sequence <= SERVICE_SEQUENCE_ID && !has_events &&
	    !contents->ftrace_stats.data) {
		add_service_packet(account, contents);
		return false;
	}
	return !contents->is_copy;
}

void account_add(struct account *account, struct span packet)
{
	struct packet_contents contents = packet_contents_of(packet);
	if (!add_unless_data(account, &contents))
		return;
	add_data(account, &contents);
	account->kernel_events += contents.kernel_events;
	account->track_events += contents.track_events;
	account->samples += contents.samples;
	if (!contents.has_bundle && !contents.track_events && !contents.samples &&
	    !contents.ftrace_stats.data)
		account->other_packets++;
}

void account_add_unwritten(struct account *account, struct span packet, int cause)
{
	struct packet_contents contents = packet_contents_of(packet);
	if (wire_get_uint(contents.checkpoint, CHECKPOINT_KIND) >= CHECKPOINT_OPENING)
		return;
	if (!add_unless_data(account, &contents))
		return;
	struct stream *stream = add_data(account, &contents);
	items_add(&account->ended.losses.by[cause].items, items_of(&contents));
	if (stream && stream->checkpoints) {
		items_add(&stream->checkpoints->untold.by[cause].items, items_of(&contents));
		items_add(&stream->checkpoints->unwritten_since, items_of(&contents));
	} else {
		items_add(&account->untold.by[cause].items, items_of(&contents));
	}
}

void account_add_all(struct account *account, struct span trace)
{
	FOR_EACH_FIELD(packet, trace)
		account_add(account, packet->bytes);
}

void account_add_all_unwritten(struct account *account, struct span trace, int cause)
{
	FOR_EACH_FIELD(packet, trace)
		account_add_unwritten(account, packet->bytes, cause);
}

static char *name_of_entry(struct span entry)
{
	return wire_get_string(wire_get_bytes(entry, TRACE_CONFIG_DATA_SOURCE_CONFIG),
			       DATA_SOURCE_CONFIG_NAME);
}

void account_doubt_missing_sources(struct span config, const struct strings *sources,
				   struct verdict *verdict)
{
	AUTO_FREE bool *is_taken = xcalloc(sources->count, sizeof(bool));
	FOR_EACH_NUMBERED(entry, config, TRACE_CONFIG_DATA_SOURCES) {
		AUTO_FREE char *name = name_of_entry(entry->bytes);
		size_t at = 0;
		while (at < sources->count &&
		       (is_taken[at] || !text_equal(sources->items[at], name)))
			at++;
		if (at < sources->count)
			is_taken[at] = true;
		else
			verdict_add_doubt(verdict, "%.100s has given no account", name);
		if (verdict->doubts.count == VERDICT_MAX_DOUBTS)
			return;
	}
}

// Counts what is missing between several files. A single file is not examined, since its streams
// may have the times of several machines.
static void add_missing_files(const struct account *account, struct verdict *verdict)
{
	if (account->config_count < 2 || account->spans_files)
		return;
	AUTO(stretches_deinit) struct stretches all = { 0 };
	FOR_EACH(stretch, account->stretches.items, account->stretches.count)
		stretches_add(&all, *stretch);
	FOR_EACH_LINKED(stream, account->streams)
		stream_add_stretch(stream, &all);
	if (all.count == STRETCHES_MAX)
		verdict_add_doubt(verdict, "there are too many files to compare");
	stretches_add_missing(&all, &verdict->losses);
}

static struct verdict copy_ended(const struct account *account)
{
	struct verdict verdict = { .losses = account->ended.losses,
				   .is_stalled = account->ended.is_stalled,
				   .kernel_events = account->kernel_events,
				   .marks = account->ended.marks };
	outcomes_add_all(&verdict.outcomes, &account->ended.outcomes);
	return verdict;
}

struct verdict account_judge_so_far(const struct account *account)
{
	struct verdict verdict = copy_ended(account);
	FOR_EACH_LINKED(stream, account->streams)
		stream_balance(stream, &account->service, &verdict);
	return verdict;
}

struct verdict account_judge(const struct account *account)
{
	struct verdict verdict = copy_ended(account);
	FOR_EACH(doubt, account->ended.doubts.items, account->ended.doubts.count)
		verdict_add_doubt(&verdict, "%s", *doubt);
	AUTO(strings_deinit) struct strings sources = { 0 };
	FOR_EACH(source, account->ended_sources.items, account->ended_sources.count)
		strings_add(&sources, *source);

	bool are_all_counted = !account->has_uncounted_part;
	FOR_EACH_LINKED(stream, account->streams)
		are_all_counted &= judge_part(account, stream, &verdict, &sources);
	add_missing_files(account, &verdict);
	if (account->config_count == 1)
		verdict.history = account->service.history;

	// Of a trace with no account at all, it is enough to say that no loss was reported.
	if (!sources.count)
		strings_deinit(&verdict.doubts);
	else if (!account->config.size)
		verdict_add_doubt(&verdict, "the trace lacks its config, which lists its sources");
	else
		account_doubt_missing_sources(span_of(&account->config), &sources, &verdict);
	verdict.is_proved = sources.count && !verdict.doubts.count;

	// In a rotated file, the service's counters are those of the whole session.
	if (!are_all_counted && !account->is_rotated)
		service_counters_add_gaps(&account->service, account->is_snapshot, &verdict.losses);
	return verdict;
}
