#include "ftrace/translate/known_events.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "ftrace/translate/field_types.h"
#include "wire/packed_table.h"
#include "wire/varint.h"
#include "wire/writer.h"

// The generated table is two packed lists, which are read side by side:
//
//             for each event                 and then for each of its fields
//   names     group, name                    name
//   numbers   number, count of its fields    number, index into `targets`
#include "known_events.inc"

static struct known_event events[EVENT_COUNT];
static struct known_field fields[FIELD_COUNT];

const struct known_event *known_events(size_t *count)
{
	*count = EVENT_COUNT;
	if (events->name)
		return events;
	const char *name = (const char *)packed_table_open(&names);
	const uint8_t *number = packed_table_open(&numbers);
	struct known_field *field = fields;
	FOR_EACH(event, events, EVENT_COUNT) {
		event->group = packed_take_name(&name);
		event->name = packed_take_name(&name);
		event->number = (uint32_t)varint_take_trusted(&number);
		event->field_count = (uint32_t)varint_take_trusted(&number);
		for (event->fields = field; field < event->fields + event->field_count; field++) {
			field->name = packed_take_name(&name);
			field->number = (uint8_t)varint_take_trusted(&number);
			field->target = targets[varint_take_trusted(&number)];
		}
	}
	return events;
}

static int compare_event(const void *key, const void *entry)
{
	const char *const *wanted = key;
	const struct known_event *event = entry;
	int order = strcmp(wanted[0], event->group);
	return order ? order : strcmp(wanted[1], event->name);
}

const struct known_event *known_event_find(const char *group, const char *name)
{
	const char *key[] = { group, name };
	size_t count;
	const struct known_event *all = known_events(&count);
	return bsearch(key, all, count, sizeof(*events), compare_event);
}

const struct known_field *known_field_find(const struct known_event *event, const char *name)
{
	FOR_EACH(field, event->fields, event->field_count)
		if (text_equal(field->name, name))
			return field;
	return NULL;
}

bool known_field_is_symbol(const struct known_field *field)
{
	static const char *const symbols[] = { "function", "func", "caller", "shrink", "location" };
	FOR_EACH(name, symbols, ARRAY_SIZE(symbols))
		if (field->target == TO_UINT64 && text_equal(*name, field->name))
			return true;
	return false;
}

void known_event_describe_extras(const struct known_event *event, struct span described,
				 struct buffer *out)
{
	size_t entry = wire_begin(out, FTRACE_EVENT_BUNDLE_EXTRA_FIELD_DESCRIPTORS);
	wire_uint(out, FTRACE_EVENT_BUNDLE_GENERIC_EVENT_DESCRIPTOR_FIELD_ID, event->number);
	wire_span(out, FTRACE_EVENT_BUNDLE_GENERIC_EVENT_DESCRIPTOR_EVENT_DESCRIPTOR, described);
	wire_end(out, entry);
}
