#include "filter/trace_filter.h"

#include "base/alloc.h"
#include "filter/bytecode.h"
#include "filter/redaction.h"
#include "wire/message.h"
#include "wire/varint.h"

enum {
	MAX_DEPTH = 256,
	// Most fields are no longer than this, and are copied by one move of this size.
	SHORT_COPY = 16,
};

struct trace_filter {
	size_t references;
	struct buffer message;
	struct bytecode code;
	struct redaction redaction;
};

// The filtering of one packet.
struct run {
	const struct trace_filter *filter;
	const uint8_t *packet_end;
};

// NULL if the varint does not end before `end`.
static ALWAYS_INLINE const uint8_t *take_varint(const uint8_t *in, const uint8_t *end,
						uint64_t *value)
{
	if (in < end && *in < 0x80) {
		*value = *in;
		return in + 1;
	}
	size_t size = varint_decode(in, (size_t)(end - in), value);
	return size ? in + size : NULL;
}

// Moves past a field's value, and gives the size of a delimited one. NULL if it is malformed.
static ALWAYS_INLINE const uint8_t *skip_value(const uint8_t *in, const uint8_t *end, uint64_t tag,
					       uint64_t *size)
{
	switch (tag & 7) {
	case WIRE_VARINT:
		return take_varint(in, end, size);
	case WIRE_DELIMITED:
		in = take_varint(in, end, size);
		break;
	case WIRE_FIXED32:
		*size = sizeof(uint32_t);
		break;
	case WIRE_FIXED64:
		*size = sizeof(uint64_t);
		break;
	default:
		return NULL;
	}
	return in && *size <= (size_t)(end - in) ? in + *size : NULL;
}

static ALWAYS_INLINE uint8_t *copy(const struct run *run, uint8_t *out, const uint8_t *in,
				   const uint8_t *end)
{
	// The output is never ahead of the input, so it has room for what the packet has left.
	if (end - in <= SHORT_COPY && run->packet_end - in >= SHORT_COPY)
		memcpy(out, in, SHORT_COPY);
	else
		memcpy(out, in, (size_t)(end - in));
	return out + (end - in);
}

// Writes the length as a varint that fills the room up to the body.
static ALWAYS_INLINE void put_length(uint8_t *room, const uint8_t *body, size_t length)
{
	for (; room + 1 < body; length >>= 7)
		*room++ = (uint8_t)(length | 0x80);
	*room = (uint8_t)length;
}

// Copies the fields that may pass, for a message of that type. Returns the end of the output, or
// NULL if the message is malformed or too deep.
static uint8_t *filter_message(const struct run *run, uint32_t type, const uint8_t *in,
			       const uint8_t *end, uint8_t *out, unsigned depth)
{
	const struct message_rules *rules = &run->filter->code.types[type];
	while (in < end) {
		const uint8_t *field = in;
		uint64_t tag, size;
		const uint8_t *value = take_varint(in, end, &tag);
		in = value && tag >> 3 ? skip_value(value, end, tag, &size) : NULL;
		if (!in)
			return NULL;
		uint32_t action = bytecode_action(rules, tag >> 3);
		if (action == FIELD_KEEP)
			out = copy(run, out, field, in);
		if (action <= FIELD_KEEP || (tag & 7) != WIRE_DELIMITED)
			continue;

		if ((action & FIELD_ACTION_MASK) == FIELD_REDACT) {
			out = copy(run, out, field, in);
			if (size)
				redaction_apply(&run->filter->redaction, out - size, (size_t)size,
						action >> FIELD_ACTION_BITS);
			continue;
		}
		if (depth == MAX_DEPTH)
			return NULL;
		// The new length is not known yet. It gets as many bytes as the old one needs.
		uint8_t *length = copy(run, out, field, value), *body = length + 1;
		for (uint64_t rest = size >> 7; rest; rest >>= 7)
			body++;
		out = filter_message(run, action >> FIELD_ACTION_BITS, in - size, in, body,
				     depth + 1);
		if (!out)
			return NULL;
		put_length(length, body, (size_t)(out - body));
	}
	return out;
}

bool trace_filter_packet(const struct trace_filter *filter, struct span packet, struct buffer *out)
{
	if (!packet.size)
		return true;
	const struct run run = { filter, (const uint8_t *)packet.data + packet.size };
	uint8_t *start = buffer_reserve(out, packet.size);
	uint8_t *end = filter_message(&run, filter->code.packet_type, packet.data, run.packet_end,
				      start, 0);
	if (end)
		out->size += (size_t)(end - start);
	return end != NULL;
}

static int load(struct trace_filter *filter, struct span bytes, struct failure *err)
{
	AUTO_MESSAGE Pb__TraceConfig__TraceFilter *message = (void *)protobuf_c_message_unpack(
		&pb__trace_config__trace_filter__descriptor, NULL, bytes.size, bytes.data);
	if (!message)
		return refuse(err, "it is malformed");
	struct span code =
		message_span(message->bytecode_v2.len ? message->bytecode_v2 : message->bytecode);
	struct span overlay = message_span(message->bytecode_overlay_v54);
	if (bytecode_init(&filter->code, code, overlay, err) < 0)
		return -EINVAL;
	return redaction_init(&filter->redaction, message, err);
}

int trace_filter_create(struct trace_filter **out, struct span message, struct failure *err)
{
	struct trace_filter *filter = xcalloc(1, sizeof(*filter));
	filter->references = 1;
	buffer_append(&filter->message, message.data, message.size);
	if (load(filter, message, err) < 0) {
		failure_add_context(err, "trace_filter");
		trace_filter_release(filter);
		return -EINVAL;
	}
	*out = filter;
	return 0;
}

struct trace_filter *trace_filter_share(struct trace_filter *filter)
{
	if (filter)
		filter->references++;
	return filter;
}

void trace_filter_release(struct trace_filter *filter)
{
	if (!filter || --filter->references)
		return;
	buffer_deinit(&filter->message);
	bytecode_deinit(&filter->code);
	redaction_deinit(&filter->redaction);
	free(filter);
}

struct span trace_filter_message(const struct trace_filter *filter)
{
	return span_of(&filter->message);
}
