#include "ftrace/translate/pointers.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/random.h"
#include "trace_numbers.h"
#include "wire/writer.h"

// So names that are given again take no more than a thousandth of a trace.
enum {
	BYTES_PER_NAME_BYTE = 1000
};

struct pointer_policy pointer_policy_make(const struct kallsyms *symbols, bool keep_addresses)
{
	struct pointer_policy policy = { .symbols = symbols, .keep_addresses = keep_addresses };
	random_fill(policy.key, sizeof(policy.key));
	policy.key[1] |= 1; // an even multiplier would lose bits of the address
	return policy;
}

void pointers_deinit(struct pointers *pointers)
{
	map_deinit(&pointers->values);
	buffer_deinit(&pointers->interned);
	map_deinit(&pointers->places);
	buffer_deinit(&pointers->names);
}

void pointers_reset(struct pointers *pointers)
{
	map_clear(&pointers->values);
	pointers->last_id = 0;
	pointers->announced = false;
	pointers->name_bytes = pointers->packet_bytes = 0;
	pointers->interned.size = 0;
	map_clear(&pointers->places);
	pointers->names.size = 0;
}

// A place is (offset + 1) << 32 | size, and the size is 0 for an address without a name.
struct span pointers_name(struct pointers *pointers, uint64_t address)
{
	const struct kallsyms *symbols = pointers->policy.symbols;
	if (!symbols || !kallsyms_may_cover(symbols, address))
		return NO_BYTES;
	struct buffer *names = &pointers->names;
	uint64_t place = map_get(&pointers->places, address);
	if (!place) {
		size_t start = names->size;
		struct kernel_symbol symbol;
		if (kallsyms_find(symbols, address, &symbol)) {
			buffer_append(names, symbol.name, strlen(symbol.name));
			if (address != symbol.address)
				buffer_printf(names, "+0x%" PRIx64, address - symbol.address);
		}
		place = (uint64_t)(start + 1) << 32 | (names->size - start);
		map_set(&pointers->places, address, place);
	}
	if (!(uint32_t)place)
		return NO_BYTES;
	return (struct span){ names->data + (place >> 32) - 1, (uint32_t)place };
}

void pointers_write_interned(struct pointers *pointers, struct buffer *packet)
{
	if (!pointers->interned.size)
		return;
	// The reset is announced in the first packet that has names; earlier ones do not need it.
	if (!pointers->announced)
		wire_uint(packet, TRACE_PACKET_SEQUENCE_FLAGS,
			  TRACE_PACKET_SEQ_INCREMENTAL_STATE_CLEARED);
	pointers->announced = true;
	pointers->name_bytes += pointers->interned.size;
	wire_bytes(packet, TRACE_PACKET_INTERNED_DATA, pointers->interned.data,
		   pointers->interned.size);
	pointers->interned.size = 0;
}

void pointers_count_packet(struct pointers *pointers, size_t size)
{
	pointers->packet_bytes += size;
	if (pointers->announced &&
	    pointers->packet_bytes > pointers->name_bytes * BYTES_PER_NAME_BYTE)
		pointers_reset(pointers);
}

uint64_t pointers_intern(struct pointers *pointers, uint64_t address)
{
	struct kernel_symbol symbol;
	uint64_t value = pointers_unnamed(pointers, address);
	bool may_be_code = kallsyms_may_cover(pointers->policy.symbols, address);
	if (!may_be_code && value >= POINTERS_ID_LIMIT)
		return value;

	bool named = may_be_code && kallsyms_find(pointers->policy.symbols, address, &symbol);
	if (!named && value < POINTERS_ID_LIMIT) {
		// A reader would take so small a value for an id, so it gets its digits as a name.
		snprintf(symbol.name, sizeof(symbol.name), "0x%" PRIx64, address);
		symbol.address = address;
		named = true;
	}
	if (named) {
		value = ++pointers->last_id;
		size_t entry = wire_begin(&pointers->interned, INTERNED_DATA_KERNEL_SYMBOLS);
		wire_uint(&pointers->interned, INTERNED_STRING_IID, value);
		wire_string(&pointers->interned, INTERNED_STRING_STR, symbol.name);
		if (address != symbol.address)
			wire_uint(&pointers->interned, INTERNED_STRING_OFFSET,
				  address - symbol.address);
		wire_end(&pointers->interned, entry);
	}
	map_set(&pointers->values, address, value);
	return value;
}
