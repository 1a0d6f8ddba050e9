// The lengths of x86 instructions, from the opcode maps.
#include "probe/x86.h"

// What follows each opcode. '.' nothing; 'm' an operand byte; '1' to '3' that many bytes; 'z' a
// word of up to 4 bytes; 'v' one of up to 8; 'j' a jump's distance; 'a' an address; 'B' and 'Z' an
// operand byte and then '1' or 'z'; 't' and 'T' those only for TEST; 'p' it is a prefix; '?'
// unknown.
static const char first_map[] = "mmmm1z..mmmm1z.?"
				"mmmm1z..mmmm1z.."
				"mmmm1zp.mmmm1zp."
				"mmmm1zp.mmmm1zp."
				"................"
				"................"
				"..mmppppzZ1B...."
				"1111111111111111"
				"BZBBmmmmmmmmmmmm"
				"..........?....."
				"aaaa....1z......"
				"11111111vvvvvvvv"
				"BB2.mmBZ3.2..1.."
				"mmmm11?.mmmmmmmm"
				"11111111jj?1...."
				"p.pp..tT......mm";
static const char second_map[] = "mmmm?.....?.?m.B"
				 "mmmmmmmmmmmmmmmm"
				 "mmmm????mmmmmmmm"
				 "......?.????????"
				 "mmmmmmmmmmmmmmmm"
				 "mmmmmmmmmmmmmmmm"
				 "mmmmmmmmmmmmmmmm"
				 "BBBBmmm.??mmmmmm"
				 "jjjjjjjjjjjjjjjj"
				 "mmmmmmmmmmmmmmmm"
				 "...mBm??...mBmmm"
				 "mmmmmmmmmmBmmmmm"
				 "mmBmBBBm........"
				 "mmmmmmmmmmmmmmmm"
				 "mmmmmmmmmmmmmmmm"
				 "mmmmmmmmmmmmmmmm";

enum {
	MAX_SIZE = 15
};

static char kind_in_map(unsigned map, uint8_t opcode)
{
	if (map == 1)
		return second_map[opcode];
	return (char)(map == 3 ? 'B' : map == 2 || map == 5 || map == 6 ? 'm' : '?');
}

// Moves past the opcode, which may have an escape or a vector prefix.
static char take_opcode(const uint8_t **at, bool is_64)
{
	const uint8_t *start = *at;
	bool is_vector = (start[0] == 0xc4 || start[0] == 0xc5 || start[0] == 0x62) &&
			 (is_64 || start[1] >= 0xc0);
	if (is_vector) {
		*at += start[0] == 0xc5 ? 3 : start[0] == 0xc4 ? 4 : 5;
		return kind_in_map(start[0] == 0xc5 ? 1 : start[1] & (start[0] == 0xc4 ? 31U : 7U),
				   (*at)[-1]);
	}
	if (start[0] == 0x0f) {
		unsigned map = start[1] == 0x38 ? 2 : start[1] == 0x3a ? 3 : 1;
		*at += map == 1 ? 2 : 3;
		return kind_in_map(map, (*at)[-1]);
	}
	*at += 1;
	return (char)(start[0] == 0x8f && (start[1] & 0x38) ? '?'
							    : first_map[start[0]]); // AMD's XOP
}

static size_t operand_size(const uint8_t *at)
{
	unsigned mode = at[0] >> 6, base = at[0] & 7;
	if (mode == 3)
		return 1;
	bool has_index = base == 4;
	base = has_index ? at[1] & 7U : base;
	return 1U + has_index + (mode == 1 ? 1U : mode == 2 || base == 5 ? 4U : 0U);
}

size_t x86_instruction_size(struct span code, bool is_64)
{
	uint8_t bytes[2 * MAX_SIZE] = { 0 };
	memcpy(bytes, code.data, MIN(code.size, MAX_SIZE));
	const uint8_t *at = bytes;
	bool is_short = false, is_wide = false, has_short_address = false;
	for (; first_map[*at] == 'p' || (is_64 && *at >> 4 == 4); at++) {
		is_short |= *at == 0x66;
		has_short_address |= *at == 0x67;
		is_wide = *at >> 3 == 9;
	}
	char kind = take_opcode(&at, is_64);
	if (kind == '?' || (has_short_address && !is_64))
		return 0;
	if (kind == 't' || kind == 'T')
		kind = (char)(*at & 0x30 ? 'm' : kind == 't' ? 'B' : 'Z');

	size_t size = (size_t)(at - bytes) + (strchr("mBZ", kind) ? operand_size(at) : 0);
	size_t word = is_short && !is_wide ? 2 : 4;
	if (kind == 'B' || strchr("123", kind))
		size += kind == 'B' ? 1 : (size_t)(kind - '0');
	else if (kind == 'a')
		size += is_64 && !has_short_address ? 8 : 4;
	else if (kind != '.' && kind != 'm')
		size += kind == 'v' && is_wide ? 8 : kind == 'j' && is_64 ? 4 : word;
	return size <= MIN(code.size, MAX_SIZE) ? size : 0;
}
