#include "account/stream.h"

#include "base/cleanup.h"
#include "trace_numbers.h"
#include "wire/reader.h"

void stream_destroy(struct stream *stream)
{
	reported_deinit(&stream->reported);
	if (stream->checkpoints)
		buffer_deinit(&stream->checkpoints->details);
	free(stream->checkpoints);
	free(stream);
}

bool stream_has_kind(const struct stream *stream, int kind)
{
	return stream && stream->checkpoints && stream->checkpoints->latest.kind == kind;
}

struct checkpoint stream_position(const struct stream *stream)
{
	struct checkpoint position = stream->checkpoints->latest;
	items_add(&position.passed_on, stream->found_since_latest);
	if (stream->found_since_latest.packets)
		position.is_checked = false;
	return position;
}

uint64_t losses_interference(const struct losses *losses)
{
	return losses_total(losses).gaps + losses->by[LOSS_OTHER_READER].items.events +
	       losses->by[LOSS_UNKNOWN].items.events;
}

char *stream_source(const struct stream *stream)
{
	return wire_get_string(span_of(&stream->checkpoints->details), CHECKPOINT_SOURCE);
}

bool stream_has_last_checkpoint(const struct stream *stream)
{
	int kind = stream->checkpoints->latest.kind;
	return (kind == CHECKPOINT_STOP || kind == CHECKPOINT_CLOSING) &&
	       !stream->found_since_latest.packets;
}

bool stream_balance(const struct stream *stream, const struct service_counters *service,
		    struct verdict *verdict)
{
	const struct stream_checkpoints *checkpoints = stream->checkpoints;
	if (!checkpoints) {
		reported_sum(&stream->reported, &verdict->losses);
		outcomes_add_all(&verdict->outcomes, &stream->reported.outcomes);
		return false;
	}
	struct checkpoint end = stream_position(stream);
	struct losses counted = { 0 };
	losses_add_since(&counted, &checkpoints->opening.losses, &end.losses);
	// Rarely, the checkpoint that counts a loss comes before its mark, and so in another file.
	struct loss_count total = losses_total(&counted);
	if (stream->marks_a_loss && !stream->has_hole && !total.items.events && !total.gaps)
		counted.by[LOSS_UNKNOWN].gaps++;
	losses_add(&verdict->losses, &counted);

	// What was passed on and is not here was lost on the way. The service's reports only decide
	// which cause that gets.
	bool service_has_lost =
		stream->follows_a_loss || service->overwritten_chunks || service->discarded_chunks;
	struct items passed_on = items_without(end.passed_on, checkpoints->opening.passed_on);
	items_add(&verdict->losses.by[service_has_lost ? LOSS_SERVICE_BUFFER : LOSS_UNKNOWN].items,
		  items_without(passed_on, stream->found));
	struct items excess = items_without(stream->found, passed_on);
	return stream_has_last_checkpoint(stream) && end.is_checked && !excess.events &&
	       !excess.packets;
}

void stream_add_doubt(const struct stream *stream, struct verdict *verdict)
{
	if (!stream->checkpoints) {
		verdict_add_doubt(verdict, "the trace has data whose producer keeps no account");
		return;
	}
	AUTO_FREE char *name = stream_source(stream);
	const char *source = *name ? name : "a data source";
	verdict->is_stalled |= stream->checkpoints->is_late;
	if (stream->checkpoints->is_late)
		verdict_add_doubt(verdict, "%.100s was stalled: it did not answer a flush", source);
	else if (!stream_has_last_checkpoint(stream))
		verdict_add_doubt(verdict, "the trace ends before %.100s has stopped", source);
	else if (!stream->checkpoints->latest.is_checked)
		verdict_add_doubt(verdict, "the last events of %.100s could not be checked",
				  source);
	else
		verdict_add_doubt(verdict, "the trace has more of %.100s than that counted",
				  source);
	if (stream->has_hole)
		verdict->losses.by[LOSS_UNKNOWN].gaps++;
}

void stream_add_stretch(const struct stream *stream, struct stretches *list)
{
	const struct stream_checkpoints *checkpoints = stream->checkpoints;
	if (!checkpoints)
		return;
	struct checkpoint end = stream_position(stream);
	struct losses ends[] = { checkpoints->opening.losses, end.losses };
	bool has_lost = memcmp(ends[0].by, ends[1].by, sizeof(ends->by)) != 0;
	stretches_add(list, (struct stretch){ end.stream, checkpoints->opening.passed_on,
					      end.passed_on, checkpoints->first_time,
					      checkpoints->last_time, has_lost ? ends : NULL });
}

void stream_advance(struct stream *stream, const struct checkpoint *checkpoint)
{
	struct stream_checkpoints *checkpoints = stream->checkpoints;
	checkpoints->latest = *checkpoint;
	stream->found_since_latest = (struct items){ 0 };
	stream->has_hole = false;
	if (!checkpoints->first_time)
		checkpoints->first_time = checkpoint->time;
	checkpoints->last_time = MAX(checkpoints->last_time, checkpoint->time);
	if (checkpoint->is_checked) {
		checkpoints->checks++;
		checkpoints->checked_time = MAX(checkpoints->checked_time, checkpoint->time);
		checkpoints->interference = losses_interference(&checkpoint->losses);
	}
}
