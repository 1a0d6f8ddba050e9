#include "ftrace/translate/pointers.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/random.h"
#include "trace_numbers.h"
#include "wire/writer.h"

// Far above the ids of one read pass, and below any real address.
#define ID_LIMIT (UINT64_C(1) << 22)

void pointers_init(struct pointers *pointers, const struct kallsyms *symbols, bool keep_addresses)
{
	*pointers = (struct pointers){ .symbols = symbols, .keep_addresses = keep_addresses };
	random_fill(pointers->key, sizeof(pointers->key));
	pointers->key[1] |= 1; // an even multiplier would lose bits of the address
}

void pointers_deinit(struct pointers *pointers)
{
	map_deinit(&pointers->values);
	buffer_deinit(&pointers->interned);
}

void pointers_reset(struct pointers *pointers)
{
	map_clear(&pointers->values);
	pointers->last_id = 0;
	pointers->announced = false;
	pointers->interned.size = 0;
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
	wire_bytes(packet, TRACE_PACKET_INTERNED_DATA, pointers->interned.data,
		   pointers->interned.size);
	pointers->interned.size = 0;
}

uint64_t pointers_intern(struct pointers *pointers, uint64_t address)
{
	struct kernel_symbol symbol;
	uint64_t value = pointers_unnamed(pointers, address);
	bool may_be_code = kallsyms_may_cover(pointers->symbols, address);
	if (!may_be_code && value >= ID_LIMIT)
		return value;

	bool named = may_be_code && kallsyms_find(pointers->symbols, address, &symbol);
	if (!named && value < ID_LIMIT) {
		// A reader would take so small a value for an id, so it gets its digits as a name.
		snprintf(symbol.name, sizeof(symbol.name), "0x%" PRIx64, address);
		named = true;
	}
	if (named) {
		value = ++pointers->last_id;
		size_t entry = wire_begin(&pointers->interned, INTERNED_DATA_KERNEL_SYMBOLS);
		wire_uint(&pointers->interned, INTERNED_STRING_IID, value);
		wire_string(&pointers->interned, INTERNED_STRING_STR, symbol.name);
		wire_end(&pointers->interned, entry);
	}
	map_set(&pointers->values, address, value);
	return value;
}
