#include "reader/logs.h"

#include "reader/track_events.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

#define JOURNAL(name) SYSTEMD_JOURNALD_EVENT_##name
#define LOGCAT(name) ANDROID_LOG_PACKET_LOG_EVENT_##name

static void add_text(struct buffer *out, const char *name, struct span text)
{
	if (text.size)
		add_text_argument(out, name, text);
}

static void add_priority(struct buffer *out, const char *const names[8], uint64_t priority)
{
	if (priority < 8 && names[priority])
		add_text(out, "priority", span_of_text(names[priority]));
}

static void add_argument(struct buffer *out, struct span argument)
{
	size_t begun = wire_begin(out, TRACK_EVENT_DEBUG_ANNOTATIONS);
	FOR_EACH_FIELD(field, argument) {
		if (field->number == LOGCAT(ARG_NAME)) {
			wire_span(out, DEBUG_ANNOTATION_NAME, field->bytes);
		} else if (field->number == LOGCAT(ARG_STRING_VALUE)) {
			wire_span(out, DEBUG_ANNOTATION_STRING_VALUE, field->bytes);
		} else if (field->number == LOGCAT(ARG_INT_VALUE)) {
			wire_uint(out, DEBUG_ANNOTATION_INT_VALUE, field->value);
		} else if (field->number == LOGCAT(ARG_FLOAT_VALUE)) {
			float real;
			memcpy(&real, &(uint32_t){ (uint32_t)field->value }, sizeof(real));
			wire_double(out, DEBUG_ANNOTATION_DOUBLE_VALUE, real);
		}
	}
	wire_end(out, begun);
}

// Takes the arguments from decoder->scratch.
static void add_entry(struct decoder *d, struct record record, uint64_t tid, uint64_t pid,
		      struct span comm)
{
	d->earliest = MIN(d->earliest, record.time);
	if (!d->sorter)
		return;
	record.type = EVENT_INSTANT;
	if (tid && tid <= INT32_MAX) {
		record.tid = (uint32_t)tid;
		threads_fill_in(&d->machine->threads, record.tid, pid, comm);
	}
	add_named_record(d, record, 0, span_of_text("log"));
}

static void decode_journal(struct decoder *d, struct span entry, struct record record)
{
	static const char *const priorities[8] = { "emerg",   "alert",	"crit", "err",
						   "warning", "notice", "info", "debug" };
	struct buffer *out = &d->scratch;
	out->size = 0;
	add_priority(out, priorities, wire_get_uint_or(entry, JOURNAL(PRIO), UINT64_MAX));
	add_text(out, "unit", wire_get_bytes(entry, JOURNAL(SYSTEMD_UNIT)));
	add_text(out, "tag", wire_get_bytes(entry, JOURNAL(TAG)));
	add_text(out, "message", wire_get_bytes(entry, JOURNAL(MESSAGE)));
	uint64_t pid = wire_get_uint(entry, JOURNAL(PID));
	if (out->size) // else the packet has only the source's statistics
		add_entry(d, record, wire_get_uint_or(entry, JOURNAL(TID), pid), pid,
			  wire_get_bytes(entry, JOURNAL(COMM)));
}

static void decode_logcat(struct decoder *d, struct span entry, struct record record)
{
	static const char *const priorities[8] = { NULL,   NULL,   "verbose", "debug",
						   "info", "warn", "error",   "fatal" };
	struct buffer *out = &d->scratch;
	out->size = 0;
	add_priority(out, priorities, wire_get_uint(entry, LOGCAT(PRIO)));
	add_text(out, "tag", wire_get_bytes(entry, LOGCAT(TAG)));
	add_text(out, "message", wire_get_bytes(entry, LOGCAT(MESSAGE)));
	FOR_EACH_NUMBERED(argument, entry, LOGCAT(ARGS))
		add_argument(out, argument->bytes);
	add_entry(d, record, wire_get_uint(entry, LOGCAT(TID)), wire_get_uint(entry, LOGCAT(PID)),
		  NO_BYTES);
}

// Our producer gives the offset from the entry's clock to the boot clock. Unlike that of a clock
// snapshot, it holds even if the clock has been set since.
static uint64_t boot_time(struct decoder *d, struct span packet, uint32_t clock, uint64_t time)
{
	FOR_EACH_NUMBERED(offset, packet, TRACE_PACKET_LOG_CLOCK_OFFSET)
		return time + offset->value;
	return decoder_boot_time(d, clock, time);
}

void decode_logs(struct decoder *d, struct span packet, uint32_t number, struct span message,
		 struct record record)
{
	if (number == TRACE_PACKET_JOURNALD_EVENT) {
		uint32_t clock = (uint32_t)wire_get_uint(packet, TRACE_PACKET_TIMESTAMP_CLOCK_ID);
		record.time =
			boot_time(d, packet, clock, wire_get_uint(packet, TRACE_PACKET_TIMESTAMP)) +
			d->machine->to_timeline;
		decode_journal(d, message, record);
		return;
	}
	FOR_EACH_NUMBERED(entry, message, ANDROID_LOG_PACKET_EVENTS) {
		uint64_t time = boot_time(d, packet, BUILTIN_CLOCK_REALTIME,
					  wire_get_uint(entry->bytes, LOGCAT(TIMESTAMP)));
		// An old entry can seem to be from before the boot, if the clock has been set
		// since.
		record.time = (time > INT64_MAX ? 0 : time) + d->machine->to_timeline;
		decode_logcat(d, entry->bytes, record);
	}
}
