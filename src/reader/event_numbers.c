#include "reader/event_numbers.h"

#include "base/cleanup.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

#define ENTRY(name) FTRACE_EVENT_BUNDLE_GENERIC_EVENT_DESCRIPTOR_##name

enum {
	FIRST_NEW_NUMBER = 1 << 17, // above those that come from the kernel's ids
	MAX_DESCRIPTORS = 1 << 18,
};

void event_numbers_deinit(struct event_numbers *numbers)
{
	string_table_deinit(&numbers->descriptors);
	map_deinit(&numbers->numbers);
	map_deinit(&numbers->taken);
	map_deinit(&numbers->changes);
}

// A descriptor keeps the number that it first came with, unless another has that.
static void choose_number(struct event_numbers *numbers, struct span entry)
{
	uint64_t wanted = wire_get_uint(entry, ENTRY(FIELD_ID));
	if (!wanted)
		return;
	AUTO(buffer_deinit) struct buffer key = { 0 };
	wire_copy_except(&key, entry, (uint32_t[]){ ENTRY(FIELD_ID), 0 });
	size_t place =
		string_table_add_up_to(&numbers->descriptors, span_of(&key), MAX_DESCRIPTORS);
	if (!place)
		return;
	uint64_t number = map_get(&numbers->numbers, place);
	if (!number) {
		for (number = wanted; map_get(&numbers->taken, number);)
			number = FIRST_NEW_NUMBER + numbers->last_new++;
		map_set(&numbers->numbers, place, number);
		map_set(&numbers->taken, number, true);
	}
	if (number != wanted)
		map_set(&numbers->changes, wanted, number);
}

static void rewrite_event(const struct map *changes, struct span event, struct buffer *out)
{
	FOR_EACH_FIELD(field, event) {
		uint32_t number = (uint32_t)map_get(changes, field->number);
		if (number && field->bytes.data)
			wire_span(out, number, field->bytes);
		else
			buffer_append(out, field->whole.data, field->whole.size);
	}
}

static void rewrite_entry(const struct map *changes, struct span entry, struct buffer *out)
{
	uint64_t number = wire_get_uint(entry, ENTRY(FIELD_ID)), changed = map_get(changes, number);
	wire_uint(out, ENTRY(FIELD_ID), changed ? changed : number);
	wire_copy_except(out, entry, (uint32_t[]){ ENTRY(FIELD_ID), 0 });
}

bool event_numbers_rewrite(struct event_numbers *numbers, struct span packet, struct buffer *out)
{
	struct span bundle = wire_get_bytes(packet, TRACE_PACKET_FTRACE_EVENTS);
	map_clear(&numbers->changes);
	FOR_EACH_NUMBERED(entry, bundle, FTRACE_EVENT_BUNDLE_GENERIC_EVENT_DESCRIPTORS)
		choose_number(numbers, entry->bytes);
	if (!numbers->changes.count)
		return false;

	out->size = 0;
	wire_copy_except(out, packet, (uint32_t[]){ TRACE_PACKET_FTRACE_EVENTS, 0 });
	size_t begun = wire_begin(out, TRACE_PACKET_FTRACE_EVENTS);
	FOR_EACH_FIELD(field, bundle) {
		bool is_event = field->number == FTRACE_EVENT_BUNDLE_EVENT;
		if (!is_event && field->number != FTRACE_EVENT_BUNDLE_GENERIC_EVENT_DESCRIPTORS) {
			buffer_append(out, field->whole.data, field->whole.size);
			continue;
		}
		size_t inner = wire_begin(out, field->number);
		if (is_event)
			rewrite_event(&numbers->changes, field->bytes, out);
		else
			rewrite_entry(&numbers->changes, field->bytes, out);
		wire_end(out, inner);
	}
	wire_end(out, begun);
	return true;
}
