#include "probe/values/place.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"

struct place place_make(enum place_kind kind, const char *base, int64_t offset)
{
	struct place place = { .kind = kind, .offset = offset };
	if (strlen(base) >= sizeof(place.base))
		return place_make(NOWHERE, "it follows too many pointers", 0);
	memcpy(place.base, base, strlen(base));
	return place;
}

void place_add_piece(struct place *whole, uint64_t offset, uint64_t size, struct place piece)
{
	whole->kind = IN_PIECES;
	*APPEND(whole->pieces, whole->piece_count) = (struct piece){ offset, size, piece };
}

int place_select(struct place *place, uint64_t size, struct failure *err)
{
	if (place->kind != IN_PIECES)
		return place->kind == NOWHERE ? refuse(err, "%s", place->base) : 0;
	uint64_t offset = (uint64_t)place->offset;
	FOR_EACH(piece, place->pieces, place->piece_count) {
		if (offset < piece->offset || offset >= piece->offset + piece->size)
			continue;
		if (offset + size > piece->offset + piece->size)
			return refuse(err, "it is spread over several registers");
		*place = piece->place;
		place->offset += (int64_t)(offset - piece->offset);
		return place_select(place, size, err);
	}
	return refuse(err, OPTIMISED_AWAY);
}

char *place_fetch(const struct place *place)
{
	if (place->kind == IN_VALUE)
		return xstrdup(place->base);
	if (place->kind == IN_MEMORY)
		return xasprintf("%+" PRId64 "(%s)", place->offset, place->base);
	if (*place->base)
		return xasprintf("@%s%+" PRId64, place->base, place->offset);
	return xasprintf("@+0x%" PRIx64, (uint64_t)place->offset);
}

int place_follow(struct place *place, unsigned word_size, struct failure *err)
{
	if (place_select(place, word_size, err) < 0)
		return -EINVAL;
	if (place->kind == IN_VALUE && place->offset)
		return refuse(err, "the pointer shares a register with another value");
	AUTO_FREE char *pointer = place_fetch(place);
	*place = place_make(IN_MEMORY, pointer, 0);
	return place_select(place, 0, err);
}
