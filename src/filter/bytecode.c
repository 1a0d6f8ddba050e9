#include "filter/bytecode.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "trace_numbers.h"
#include "wire/reader.h"

enum opcode {
	OP_END_OF_MESSAGE,
	OP_FIELD,
	OP_RANGE,   // the argument is the number of fields
	OP_MESSAGE, // the argument is its type
	OP_STRING,
	OP_TYPED_STRING, // the argument is its semantic type
};

enum {
	OPCODE_BITS = 3,
	OPCODE_MASK = (1 << OPCODE_BITS) - 1,
	SEMANTIC_TYPE_MASK = 0xffff,
	LOW_LIMIT = 128,	 // lower field numbers are looked up in an array
	OVERLAY_ENTRY_WORDS = 3, // a message's type, a field with its opcode, and an argument
};

struct field_range {
	uint64_t first, end;
	uint32_t action;
};

struct words {
	uint32_t *items;
	size_t count;
};

static void words_deinit(struct words *words)
{
	free(words->items);
}

// The low half of the 64-bit FNV-1a hash of the words in little-endian order.
static uint32_t checksum(const struct words *words)
{
	uint64_t hash = UINT64_C(0xcbf29ce484222325);
	FOR_EACH(word, words->items, words->count)
		for (unsigned shift = 0; shift < 32; shift += 8)
			hash = (hash ^ (uint8_t)(*word >> shift)) * UINT64_C(0x100000001b3);
	return (uint32_t)hash;
}

// Leaves out the checksum.
static int decode(struct span bytes, struct words *words, struct failure *err)
{
	while (bytes.size) {
		uint64_t word;
		if (!wire_take_varint(&bytes, &word) || word > UINT32_MAX)
			return refuse(err, "word %zu is malformed", words->count);
		*APPEND(words->items, words->count) = (uint32_t)word;
	}
	if (!words->count)
		return refuse(err, "it is empty");
	uint32_t given = words->items[--words->count];
	return given == checksum(words) ? 0 : refuse(err, "its checksum is wrong");
}

// FIELD_DROP if the opcode allows no field.
static uint32_t action_of(uint32_t opcode, uint32_t argument)
{
	switch (opcode) {
	case OP_FIELD:
	case OP_RANGE:
		return FIELD_KEEP;
	case OP_MESSAGE:
		return FIELD_FILTER | MIN(argument, UINT32_MAX >> FIELD_ACTION_BITS)
					      << FIELD_ACTION_BITS;
	case OP_STRING:
		return FIELD_REDACT;
	case OP_TYPED_STRING:
		return FIELD_REDACT | (argument & SEMANTIC_TYPE_MASK) << FIELD_ACTION_BITS;
	default:
		return FIELD_DROP;
	}
}

// The index of the first high range that ends after `number`.
static size_t find_range(const struct message_rules *rules, uint64_t number)
{
	size_t low = 0;
	for (size_t high = rules->high_count; low < high;) {
		size_t middle = low + (high - low) / 2;
		if (rules->high[middle].end <= number)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

uint32_t bytecode_high_action(const struct message_rules *rules, uint64_t number)
{
	size_t at = find_range(rules, number);
	bool is_found = at < rules->high_count && rules->high[at].first <= number;
	return is_found ? rules->high[at].action : FIELD_DROP;
}

// A later rule for a single field replaces an earlier one. False if high ranges overlap otherwise.
static bool add_rule(struct message_rules *rules, struct field_range range)
{
	for (; range.first < MIN(range.end, LOW_LIMIT); range.first++) {
		while (rules->low_count <= range.first)
			*APPEND(rules->low, rules->low_count) = FIELD_DROP;
		rules->low[range.first] = range.action;
	}
	if (range.first == range.end)
		return true;
	size_t at = find_range(rules, range.first), later = rules->high_count - at;
	if (later && rules->high[at].first < range.end) {
		if (rules->high[at].first != range.first || rules->high[at].end != range.end)
			return false;
	} else {
		*APPEND(rules->high, rules->high_count) = range;
		memmove(rules->high + at + 1, rules->high + at, later * sizeof(range));
	}
	rules->high[at] = range;
	return true;
}

static int read_base(struct bytecode *code, struct span bytes, struct failure *err)
{
	AUTO(words_deinit) struct words words = { 0 };
	if (decode(bytes, &words, err) < 0)
		return -EINVAL;
	struct message_rules *open = NULL;
	uint32_t last_type = 0;
	for (size_t i = 0; i < words.count; i++) {
		uint32_t opcode = words.items[i] & OPCODE_MASK, argument = 0;
		uint64_t number = words.items[i] >> OPCODE_BITS;
		if (!open)
			open = APPEND(code->types, code->type_count);
		if (opcode == OP_END_OF_MESSAGE) {
			open = NULL;
			continue;
		}
		if (opcode == OP_RANGE || opcode == OP_MESSAGE || opcode == OP_TYPED_STRING)
			argument = ++i < words.count ? words.items[i] : 0;
		if (opcode == OP_MESSAGE)
			last_type = MAX(last_type, argument);
		struct field_range range = { number, number + (opcode == OP_RANGE ? argument : 1),
					     action_of(opcode, argument) };
		if (!number || !range.action)
			return refuse(err, "word %zu has no valid field and opcode", i);
		if (!add_rule(open, range))
			return refuse(err, "the fields of word %zu overlap earlier ones", i);
	}
	if (open)
		return refuse(err, "it ends inside a message");
	if (last_type >= code->type_count)
		return refuse(err, "it has no message %" PRIu32, last_type);
	return 0;
}

static int read_overlay(struct bytecode *code, struct span bytes, struct failure *err)
{
	AUTO(words_deinit) struct words words = { 0 };
	if (decode(bytes, &words, err) < 0)
		return -EINVAL;
	if (words.count % OVERLAY_ENTRY_WORDS)
		return refuse(err, "it ends inside an entry");
	uint64_t previous = 0;
	for (size_t i = 0; i < words.count / OVERLAY_ENTRY_WORDS; i++) {
		const uint32_t *entry = words.items + i * OVERLAY_ENTRY_WORDS;
		uint32_t type = entry[0], opcode = entry[1] & OPCODE_MASK;
		uint64_t number = entry[1] >> OPCODE_BITS, place = (uint64_t)type << 32 | number;
		struct field_range range = { number, number + 1, action_of(opcode, entry[2]) };
		if (!number || !range.action || opcode == OP_RANGE || opcode == OP_MESSAGE)
			return refuse(err, "entry %zu has no valid field and opcode", i);
		if (type >= code->type_count)
			return refuse(err, "the bytecode has no message %" PRIu32, type);
		if (place <= previous)
			return refuse(err, "entry %zu is out of order", i);
		if (!add_rule(&code->types[type], range))
			return refuse(err, "the field of entry %zu lies inside a range", i);
		previous = place;
	}
	return 0;
}

int bytecode_init(struct bytecode *code, struct span base, struct span overlay, struct failure *err)
{
	*code = (struct bytecode){ 0 };
	if (read_base(code, base, err) < 0) {
		failure_add_context(err, "the bytecode is invalid");
		return -EINVAL;
	}
	if (overlay.size && read_overlay(code, overlay, err) < 0) {
		failure_add_context(err, "bytecode_overlay_v54 is invalid");
		return -EINVAL;
	}
	uint32_t packet = bytecode_action(code->types, TRACE_PACKET);
	if ((packet & FIELD_ACTION_MASK) != FIELD_FILTER)
		return refuse(err, "the bytecode must be for Trace, with a message in its field 1");
	code->packet_type = packet >> FIELD_ACTION_BITS;
	return 0;
}

void bytecode_deinit(struct bytecode *code)
{
	FOR_EACH(rules, code->types, code->type_count) {
		free(rules->low);
		free(rules->high);
	}
	free(code->types);
}
