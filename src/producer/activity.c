#include "producer/activity.h"

#include "base/clock.h"
#include "trace_numbers.h"
#include "wire/writer.h"

#define MARK_PERIOD_NS (10 * NS_PER_S)

void activity_note(struct activity *activity, uint64_t events, uint64_t bytes, bool has_data)
{
	events += activity->unread_events;
	const struct activity_mark now = { clock_boot_ns(), events, bytes };
	if (has_data || events > activity->latest.events)
		activity->last_data_ns = now.time_ns;
	activity->latest = now;
	if (!activity->older.time_ns)
		activity->older = activity->newer = now;
	if (now.time_ns - activity->newer.time_ns >= MARK_PERIOD_NS) {
		activity->older = activity->newer;
		activity->newer = now;
	}
}

void activity_encode(const struct activity *activity, uint32_t number, struct buffer *out)
{
	const struct activity_mark *from = &activity->older, *to = &activity->latest;
	uint64_t span_ms = (to->time_ns - from->time_ns) / NS_PER_MS + 1;
	size_t begun = wire_begin(out, number);
	wire_uint(out, ACTIVITY_LAST_TIME, activity->last_data_ns);
	wire_uint(out, ACTIVITY_EVENTS_PER_SECOND,
		  (to->events - MIN(to->events, from->events)) * 1000 / span_ms);
	wire_uint(out, ACTIVITY_BYTES_PER_SECOND, (to->bytes - from->bytes) * 1000 / span_ms);
	wire_uint(out, ACTIVITY_UNREAD_EVENTS, activity->unread_events);
	wire_uint(out, ACTIVITY_COMPLETE_SINCE, activity->complete_since);
	wire_uint(out, ACTIVITY_IS_IN_KERNEL, activity->is_in_kernel);
	wire_end(out, begun);
}
