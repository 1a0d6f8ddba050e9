#include "producer/source_account.h"

#include "account/verdict.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/random.h"
#include "ipc/producer_port.h"
#include "wire/writer.h"

static struct checkpoint take_numbers(const struct source *source, int kind)
{
	struct checkpoint checkpoint = { .kind = kind,
					 .stream = source->stream,
					 .is_checked = !source->type->count };
	checkpoint.passed_on.events = source->written_events;
	checkpoint.losses = source->losses;
	checkpoint.losses.by[LOSS_SHARED_MEMORY].items.events = source->dropped_events;
	if (source->type->count && kind != CHECKPOINT_START)
		source->type->count(source, &checkpoint);
	checkpoint.losses.by[LOSS_LINK].gaps = source->was_interrupted;
	checkpoint.losses.by[LOSS_NOT_RUNNING].gaps += source->ends_early;

	struct writer_counts packets = trace_writer_counts(source->writer);
	checkpoint.passed_on.packets = packets.written - source->checkpoints.written;
	checkpoint.losses.by[LOSS_SHARED_MEMORY].items.packets =
		packets.dropped - source->checkpoints.dropped;
	return checkpoint;
}

// Appends the fields of a Checkpoint, without a time.
static void encode_numbers(struct source *source, int kind, struct buffer *out)
{
	struct checkpoint checkpoint = take_numbers(source, kind);
	activity_note(&source->activity,
		      checkpoint.passed_on.events + losses_total(&checkpoint.losses).items.events,
		      trace_writer_counts(source->writer).bytes, false);
	checkpoint_encode(&checkpoint, out);
}

static void add_details(const struct source *source, struct buffer *out)
{
	wire_string(out, CHECKPOINT_SOURCE, source->type->name);
	outcomes_encode(&source->outcomes, CHECKPOINT_OUTCOME, out);
}

// `timeless` is `checkpoint` without its time. It is kept, so that a repeat can be recognised.
static void write_checkpoint(struct source *source, struct span checkpoint, struct span timeless)
{
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	wire_span(&packet, TRACE_PACKET_CHECKPOINT, checkpoint);
	source->last_checkpoint.size = 0;
	if (sink_send(source->sink, &packet)) {
		source->checkpoints.written++;
		buffer_append(&source->last_checkpoint, timeless.data, timeless.size);
	} else {
		source->checkpoints.dropped++;
	}
}

void source_account_begin(struct source *source)
{
	random_fill(&source->stream, sizeof(source->stream));
	source->stream |= 1; // 0 stands for no stream
	AUTO(buffer_deinit) struct buffer checkpoint = { 0 };
	encode_numbers(source, CHECKPOINT_START, &checkpoint);
	wire_string(&checkpoint, CHECKPOINT_SOURCE, source->type->name);
	write_checkpoint(source, span_of(&checkpoint), NO_BYTES);
}

void source_account_report(struct source *source, bool is_last)
{
	AUTO(buffer_deinit) struct buffer checkpoint = { 0 };
	encode_numbers(source, is_last ? CHECKPOINT_STOP : CHECKPOINT_RUNNING, &checkpoint);
	add_details(source, &checkpoint);
	size_t timeless_size = checkpoint.size;
	wire_uint(&checkpoint, CHECKPOINT_TIME, clock_boot_ns());
	struct span timeless = { checkpoint.data, timeless_size };
	AUTO(buffer_deinit) struct buffer copy = { 0 };
	buffer_append(&copy, checkpoint.data, checkpoint.size);
	activity_encode(&source->activity, CHECKPOINT_ACTIVITY, &copy);

	// If the service keeps the copy, a repeat is left out of the trace, where repeats could
	// overwrite the data of a source that writes only once. The checkpoint of a source with a
	// `count` is never a repeat, since it stands for a new check.
	bool is_kept = producer_port_report(source->host->port, source->id, span_of(&copy));
	bool is_repeat =
		!source->type->count && span_equal(timeless, span_of(&source->last_checkpoint));
	if (!is_kept || !(is_repeat || source->skips_checkpoint))
		write_checkpoint(source, span_of(&checkpoint), timeless);
	source->skips_checkpoint = false;
}

void source_account_update(struct source *source)
{
	AUTO(buffer_deinit) struct buffer checkpoint = { 0 };
	encode_numbers(source, CHECKPOINT_RUNNING, &checkpoint);
	// Only the numbers are compared. In the last checkpoint, the name and outcomes may follow
	// them.
	struct span last = span_of(&source->last_checkpoint);
	if (last.size > checkpoint.size && ((const uint8_t *)last.data)[checkpoint.size] ==
						   WIRE_TAG(CHECKPOINT_SOURCE, WIRE_DELIMITED))
		last.size = checkpoint.size;
	if (!span_equal(last, span_of(&checkpoint)))
		write_checkpoint(source, span_of(&checkpoint), span_of(&checkpoint));
}

void source_account_repeat(struct source *source)
{
	source->last_checkpoint.size = 0;
	source_account_update(source);
}

void source_account_log(const struct source *source)
{
	struct checkpoint checkpoint = take_numbers(source, CHECKPOINT_STOP);
	losses_log(&checkpoint.losses, source->type->name);
}
