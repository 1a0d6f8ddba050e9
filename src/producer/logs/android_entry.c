#include "producer/logs/android_entry.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/string_list.h"
#include "base/text.h"
#include "trace_numbers.h"
#include "wire/writer.h"

#define EVENT(name) ANDROID_LOG_PACKET_LOG_EVENT_##name

// The start of an entry, in the machine's byte order. It is shorter in old versions of Android, and
// may be longer in later ones.
struct entry_header {
	uint16_t payload_size, header_size;
	int32_t pid, tid;
	uint32_t seconds, nanoseconds, log_id;
	int32_t uid;
};

// Each value of a binary event follows a byte with its type.
enum {
	TYPE_INT,
	TYPE_LONG,
	TYPE_STRING,
	TYPE_LIST,
	TYPE_FLOAT,
};

enum {
	MAX_PRIORITY = 10,
	MAX_TAGS = 1 << 16,
};

void event_tags_parse(struct event_tags *tags, char *text)
{
	for (char *line; tags->by_number.count < MAX_TAGS && (line = text_next_line(&text));) {
		const char *first = text_next_word(&line), *name = text_next_word(&line);
		uint64_t number;
		if (!name || !text_to_u64(first, &number) || map_get(&tags->by_number, number))
			continue;
		struct strings *names = xcalloc(1, sizeof(*names));
		map_set(&tags->by_number, number, (uintptr_t)names);
		strings_add(names, name);
		for (const char *field = line; (field = strchr(field, '('));) {
			size_t size = strcspn(++field, "|,");
			*APPEND(names->items, names->count) = xstrndup(field, size);
			field += strcspn(field, ",");
		}
	}
}

void event_tags_deinit(struct event_tags *tags)
{
	FOR_EACH(slot, tags->by_number.slots, tags->by_number.capacity) {
		struct strings *names =
			slot->value ? map_get_pointer(&tags->by_number, slot->key) : NULL;
		if (names)
			strings_deinit(names);
		free(names);
	}
	map_deinit(&tags->by_number);
}

static bool take(struct span *rest, void *value, size_t size)
{
	if (rest->size < size)
		return false;
	memcpy(value, rest->data, size);
	*rest = span_from(*rest, size);
	return true;
}

static bool wants_tag(const Pb__AndroidLogConfig *config, const char *tag)
{
	const struct strings wanted = { config->filter_tags, config->n_filter_tags };
	return !wanted.count || strings_contain(&wanted, tag);
}

// | priority | tag | 0 | message | 0 |
static enum entry_result encode_text(struct span rest, const Pb__AndroidLogConfig *config,
				     struct buffer *out)
{
	int8_t priority;
	if (!take(&rest, &priority, sizeof(priority)) || priority > MAX_PRIORITY)
		return ENTRY_MALFORMED;
	if (priority < (int)config->min_prio)
		return ENTRY_SKIPPED;
	const char *tag = rest.data;
	size_t tag_size = strnlen(tag, rest.size);
	if (tag_size == rest.size)
		return ENTRY_MALFORMED;
	struct span message = span_from(rest, tag_size + 1);
	if (message.size < 2)
		return ENTRY_EMPTY;
	if (!wants_tag(config, tag))
		return ENTRY_SKIPPED;
	if (!((const char *)message.data)[message.size - 1])
		message.size--;
	wire_int(out, EVENT(PRIO), priority);
	wire_string(out, EVENT(TAG), tag);
	wire_span(out, EVENT(MESSAGE), message);
	return ENTRY_WRITTEN;
}

static bool encode_value(struct span *rest, uint8_t type, struct buffer *out)
{
	union {
		int32_t word;
		uint32_t size;
		int64_t wide;
		float real;
	} value;
	if (!take(rest, &value, type == TYPE_LONG ? sizeof(value.wide) : sizeof(value.word)))
		return false;
	if (type == TYPE_FLOAT) {
		wire_float(out, EVENT(ARG_FLOAT_VALUE), value.real);
	} else if (type == TYPE_STRING) {
		if (value.size > rest->size)
			return false;
		wire_bytes(out, EVENT(ARG_STRING_VALUE), rest->data, value.size);
		*rest = span_from(*rest, value.size);
	} else {
		wire_int(out, EVENT(ARG_INT_VALUE), type == TYPE_LONG ? value.wide : value.word);
	}
	return true;
}

// | number of the tag | a value, or a list of them |
// The fields end at the first value that has no name, or that is an inner list.
static enum entry_result encode_binary(struct span rest, const Pb__AndroidLogConfig *config,
				       const struct event_tags *tags, struct buffer *out)
{
	uint32_t number;
	if (!take(&rest, &number, sizeof(number)))
		return ENTRY_MALFORMED;
	const struct strings *names = map_get_pointer(&tags->by_number, number);
	if (!names)
		return ENTRY_UNKNOWN_TAG;
	if (!wants_tag(config, names->items[0]))
		return ENTRY_SKIPPED;
	wire_string(out, EVENT(TAG), names->items[0]);
	uint8_t type, count;
	for (size_t next = 1; next < names->count && take(&rest, &type, sizeof(type));) {
		if (type == TYPE_LIST && next == 1 && take(&rest, &count, sizeof(count)))
			continue;
		if (type == TYPE_LIST || type > TYPE_FLOAT)
			break;
		size_t begun = wire_begin(out, EVENT(ARGS));
		wire_string(out, EVENT(ARG_NAME), names->items[next++]);
		if (!encode_value(&rest, type, out))
			return ENTRY_MALFORMED;
		wire_end(out, begun);
	}
	return ENTRY_WRITTEN;
}

enum entry_result android_entry_encode(struct span entry, const Pb__AndroidLogConfig *config,
				       const struct event_tags *tags, struct buffer *out,
				       uint64_t *time)
{
	struct entry_header header = { 0 };
	if (entry.size < offsetof(struct entry_header, log_id))
		return ENTRY_MALFORMED;
	memcpy(&header, entry.data, offsetof(struct entry_header, pid));
	if (header.header_size < offsetof(struct entry_header, log_id) ||
	    (size_t)header.header_size + header.payload_size > entry.size)
		return ENTRY_MALFORMED;
	memcpy(&header, entry.data, MIN(sizeof(header), header.header_size));
	struct span payload = span_from(entry, header.header_size);
	payload.size = header.payload_size;

	*time = header.seconds * NS_PER_S + header.nanoseconds;
	wire_uint(out, EVENT(LOG_ID), header.log_id);
	wire_int(out, EVENT(PID), header.pid);
	wire_int(out, EVENT(TID), header.tid);
	wire_int(out, EVENT(UID), header.uid);
	wire_uint(out, EVENT(TIMESTAMP), *time);
	return header.log_id == PB__ANDROID_LOG_ID__LID_EVENTS
		       ? encode_binary(payload, config, tags, out)
		       : encode_text(payload, config, out);
}
