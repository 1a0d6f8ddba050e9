// What a `void *` field becomes in a trace: the id of an interned function name, or else a value
// that tells objects apart.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/map.h"
#include "base/span.h"
#include "symbols/kallsyms.h"

// Far above the ids of one read pass, and below any real address.
#define POINTERS_ID_LIMIT (UINT64_C(1) << 22)

// What all writers of one session share, so that they give a pointer the same value.
struct pointer_policy {
	const struct kallsyms *symbols; // borrowed; NULL to name nothing
	bool keep_addresses;
	uint64_t key[2]; // of the hash
};

// The key is random.
struct pointer_policy pointer_policy_make(const struct kallsyms *symbols, bool keep_addresses);

// Set the policy, and zero the rest.
struct pointers {
	struct pointer_policy policy;
	struct map values;		 // from an address to its value, since the last reset
	uint32_t last_id;		 // of the names interned since the last reset
	bool announced;			 // a packet has told the reader of the last reset
	struct buffer interned;		 // InternedData not yet in the trace
	size_t name_bytes, packet_bytes; // written since the last reset
	struct map places; // from an address to its name in `names`; see pointers_name
	struct buffer names;
};

void pointers_deinit(struct pointers *pointers);

// Forgets all names, so that later packets do not depend on earlier ones.
void pointers_reset(struct pointers *pointers);

// Appends to a TracePacket the names that were interned since the last call.
void pointers_write_interned(struct pointers *pointers, struct buffer *packet);

// To be called after each packet. Resets once the names have served for enough packets: a file can
// only end, and a ring only begin, where they are given afresh.
void pointers_count_packet(struct pointers *pointers, size_t size);

// The function at an address, such as "do_exit+0x14", or NULL data if there is none. The text lasts
// until the next call.
struct span pointers_name(struct pointers *pointers, uint64_t address);

// The slow path of pointers_value, for an address that is not in `values`.
uint64_t pointers_intern(struct pointers *pointers, uint64_t address);

// Addresses reveal where the kernel was loaded, so by default they are hashed with a secret key,
// as in the kernel's own text. Bit 31 keeps the result apart from the ids of names.
static inline uint64_t pointers_unnamed(const struct pointers *pointers, uint64_t address)
{
	const struct pointer_policy *policy = &pointers->policy;
	if (policy->keep_addresses || !address)
		return address;
	return (address ^ policy->key[0]) * policy->key[1] >> 32 | UINT64_C(1) << 31;
}

// Returns the id of the function's name if the address has one, and else pointers_unnamed.
static inline uint64_t pointers_value(struct pointers *pointers, uint64_t address)
{
	if (!pointers->policy.symbols || !address)
		return pointers_unnamed(pointers, address);
	uint64_t value = map_get(&pointers->values, address);
	return value ? value : pointers_intern(pointers, address);
}

// Returns the id of the function's name, or 0 if the address has none.
static inline uint64_t pointers_id(struct pointers *pointers, uint64_t address)
{
	if (!pointers->policy.symbols || address < POINTERS_ID_LIMIT)
		return 0;
	uint64_t id = pointers_value(pointers, address);
	return id < POINTERS_ID_LIMIT ? id : 0;
}
