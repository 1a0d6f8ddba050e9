#include "reader/conversion.h"

#include <assert.h>
#include <stdio.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "trace_numbers.h"
#include "wire/sequence_stamp.h"
#include "wire/writer.h"

enum {
	MAX_PIECES = 24,
	PROGRESS_PERIOD_MS = 200,
	MAX_DAMAGE_LINES = 40,
};

void conversion_deinit(struct conversion *c)
{
	boots_deinit(&c->boots);
	repeats_deinit(&c->repeats);
	event_numbers_deinit(&c->event_numbers);
	map_deinit(&c->thread_tracks);
	map_deinit(&c->matched_patterns);
	buffer_deinit(&c->joined);
	buffer_deinit(&c->rewritten);
}

bool conversion_write(struct conversion *c, const struct span *pieces, size_t count)
{
	struct span packet;
	if (UNLIKELY((c->has_several_parts || c->options->symbol_folders.count) &&
		     c->options->purpose == FOR_PERFETTO)) {
		c->joined.size = 0;
		buffer_append_spans(&c->joined, pieces, count);
		packet = span_of(&c->joined);
		if (event_numbers_rewrite(&c->event_numbers, packet, &c->rewritten))
			packet = span_of(&c->rewritten);
		pieces = &packet;
		count = 1;
		if (c->checker)
			c->checker->write(c->checker, pieces, count);
	}
	if (!c->stopped && !c->consumer.sink->write(c->consumer.sink, pieces, count))
		c->stopped = true;
	return !c->stopped;
}

const struct boot *conversion_find_boot(struct conversion *c, const struct boot *boot,
					const char *path, struct failure *err)
{
	size_t known = c->boots.count, index = boots_find(&c->boots, boot);
	if (index == SIZE_MAX) {
		failure_set(err, 0, "cannot merge %s: the inputs are from more than %d boots", path,
			    BOOTS_MAX);
		return NULL;
	}
	if (known && index == known) {
		conversion_end_progress(c);
		log_info("%s has events of another boot, machine or clock, which are kept apart",
			 path);
	}
	return &c->boots.items[index];
}

void write_part(struct buffer *packet, uint32_t number, uint32_t machine_id, const char *path,
		bool shares_clock)
{
	wire_uint(packet, TRACE_PACKET_MACHINE_ID, machine_id);
	size_t part = wire_begin(packet, TRACE_PACKET_PART);
	wire_uint(packet, PART_NUMBER, number);
	wire_string(packet, PART_PATH, path);
	wire_uint(packet, PART_SHARES_CLOCK, shares_clock);
	wire_end(packet, part);
}

void conversion_announce(struct conversion *c, struct span packet)
{
	if (c->options->purpose != FOR_PERFETTO)
		conversion_write(c, &packet, 1);
	else if (c->checker)
		sink_write(c->checker, packet);
}

const struct boot *conversion_begin_part(struct conversion *c, const struct boot *boot,
					 const char *path, struct failure *err)
{
	const struct boot *found = conversion_find_boot(c, boot, path, err);
	if (!found)
		return NULL;
	c->has_several_parts |= ++c->part_count > 1;
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	write_part(&packet, c->part_count, found->machine_id, path, c->shares_clock);
	conversion_announce(c, span_of(&packet));
	return found;
}

static bool write_stamped(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	struct sequence *sequence = (struct sequence *)sink;
	struct sequence_stamp stamp, machine;
	struct span all[MAX_PIECES + 2];
	assert(count <= MAX_PIECES);
	memcpy(all, pieces, count * sizeof(*pieces));
	all[count++] = sequence_stamp_encode(&stamp, sequence->id);
	if (sequence->machine_id)
		all[count++] = machine_stamp_encode(&machine, sequence->machine_id);
	return conversion_write(sequence->conversion, all, count);
}

void sequence_init(struct sequence *sequence, struct conversion *c, uint32_t machine_id)
{
	*sequence = (struct sequence){ .sink.write = write_stamped,
				       .conversion = c,
				       .id = SERVICE_SEQUENCE_ID + ++c->sequence_count,
				       .machine_id = machine_id };
}

void conversion_advance(struct conversion *c, uint64_t time)
{
	if (c->options->purpose == FOR_PERFETTO || c->has_several_parts)
		return;
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	wire_uint(&packet, TRACE_PACKET_COMPLETE_UNTIL, time);
	conversion_write(c, &(struct span){ packet.data, packet.size }, 1);
}

void conversion_damage(struct conversion *c, const char *format, ...)
{
	c->damaged = true;
	if (c->damage_count++ == MAX_DAMAGE_LINES)
		log_warning("further damage is not listed");
	if (c->damage_count > MAX_DAMAGE_LINES)
		return;
	AUTO(buffer_deinit) struct buffer message = { 0 };
	va_list args;
	va_start(args, format);
	buffer_vprintf(&message, format, args);
	va_end(args);
	conversion_end_progress(c);
	log_warning("%s", buffer_text(&message));
}

void conversion_progress(struct conversion *c, uint64_t done, uint64_t total)
{
	if (!c->options->shows_progress)
		return;
	uint64_t now = clock_boot_ns();
	if (now < c->progress_due_ns)
		return;
	c->progress_due_ns = now + PROGRESS_PERIOD_MS * NS_PER_MS;
	c->has_shown_progress = true;
	// The line ends with a carriage return, so that the next line of the log overwrites it.
	if (total)
		fprintf(stderr, "traceferry: %3.0f%%\r", 100 * (double)done / (double)total);
	else
		fprintf(stderr, "traceferry: %s events\r", units_count(done).text);
}

void conversion_end_progress(struct conversion *c)
{
	if (c->has_shown_progress)
		fprintf(stderr, "%40s\r", "");
	c->has_shown_progress = false;
}
