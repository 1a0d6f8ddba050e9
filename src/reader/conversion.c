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

bool conversion_write(struct conversion *c, const struct span *pieces, size_t count)
{
	if (!c->stopped && !c->consumer.sink->write(c->consumer.sink, pieces, count))
		c->stopped = true;
	return !c->stopped;
}

static bool write_stamped(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	struct sequence *sequence = (struct sequence *)sink;
	struct sequence_stamp stamp;
	struct span all[MAX_PIECES + 1];
	assert(count <= MAX_PIECES);
	memcpy(all, pieces, count * sizeof(*pieces));
	all[count] = sequence_stamp_encode(&stamp, sequence->id);
	return conversion_write(sequence->conversion, all, count + 1);
}

void sequence_init(struct sequence *sequence, struct conversion *c)
{
	*sequence = (struct sequence){ .sink.write = write_stamped,
				       .conversion = c,
				       .id = SERVICE_SEQUENCE_ID + ++c->sequence_count };
}

void conversion_advance(struct conversion *c, uint64_t time)
{
	if (c->options->purpose == FOR_PERFETTO || !c->is_last_input)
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

void write_system_info(struct packet_sink *sink, const char *release, const char *machine)
{
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	size_t info = wire_begin(&packet, TRACE_PACKET_SYSTEM_INFO);
	size_t utsname = wire_begin(&packet, SYSTEM_INFO_UTSNAME);
	wire_string(&packet, UTSNAME_SYSNAME, "Linux");
	if (release)
		wire_string(&packet, UTSNAME_RELEASE, release);
	if (machine)
		wire_string(&packet, UTSNAME_MACHINE, machine);
	wire_end(&packet, utsname);
	wire_end(&packet, info);
	sink_send(sink, &packet);
}

// This writes a rename event, because an entry of the process tree would also have to state the
// thread's process, which may not be known.
void write_thread_name(struct packet_sink *sink, uint64_t time, uint32_t tid, struct span name)
{
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	wire_uint(&packet, TRACE_PACKET_TIMESTAMP, time);
	size_t event = wire_begin(&packet, TRACE_PACKET_GENERIC_KERNEL_TASK_RENAME_EVENT);
	wire_uint(&packet, GENERIC_KERNEL_TASK_RENAME_EVENT_TID, tid);
	wire_span(&packet, GENERIC_KERNEL_TASK_RENAME_EVENT_COMM, name);
	wire_end(&packet, event);
	sink_send(sink, &packet);
}

void write_thread_group(struct packet_sink *sink, uint64_t time, uint32_t tid, uint32_t pid)
{
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	wire_uint(&packet, TRACE_PACKET_TIMESTAMP, time);
	size_t tree = wire_begin(&packet, TRACE_PACKET_PROCESS_TREE);
	size_t thread = wire_begin(&packet, PROCESS_TREE_THREADS);
	wire_uint(&packet, PROCESS_TREE_THREAD_TID, tid);
	wire_uint(&packet, PROCESS_TREE_THREAD_TGID, pid);
	wire_end(&packet, thread);
	wire_end(&packet, tree);
	sink_send(sink, &packet);
}
