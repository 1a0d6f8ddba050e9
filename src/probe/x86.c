// An x86 instruction has at most 15 bytes. All of its parts but the opcode are optional:
//
//   +-----------------+-----+--------+--------+-------+-----+--------------+-------------+
//   | legacy prefixes | REX | escape | opcode | ModRM | SIB | displacement | immediate   |
//   | 66, 67, F3, ... | 4x  | 0F ... |        |       |     | 1 or 4 bytes | 1 to 8      |
//   +-----------------+-----+--------+--------+-------+-----+--------------+-------------+
//                     \_ or a VEX or _/
//                        EVEX prefix
//
//   REX    | 0 1 0 0 | W | R | X | B |   only in 64-bit mode; W selects 64-bit operands,
//                                        and B adds 8 to the register that rm names
//   ModRM  | mod:2 | reg:3   | rm:3   |
//   SIB    | scale:2 | index:3 | base:3 |
//
// The escape, or a field of the VEX or EVEX prefix, selects an opcode map. The map says whether a
// ModRM byte and an immediate follow the opcode. The ModRM byte says whether a SIB byte and a
// displacement follow. For example, mov qword [rsp+8], 42 is:
//
//   48      C7      44                      24    08             2A 00 00 00
//   REX.W   opcode  ModRM: mod 1, rm 4      SIB   displacement   immediate
#include "probe/x86.h"

#include "base/bytes.h"

// What follows an opcode. Each value is the character that stands for it in the maps below.
enum form {
	NOTHING = '.',
	MODRM = 'm',
	IMM_1 = '1', // an immediate of so many bytes
	IMM_2 = '2',
	IMM_3 = '3',
	IMM_WORD = 'z', // 4 bytes, or 2 with the operand-size prefix
	IMM_FULL = 'v', // the same, but 8 bytes with REX.W
	JUMP = 'j',	// like IMM_WORD, but always 4 bytes in 64-bit mode
	ADDRESS = 'a',	// an absolute address
	MODRM_IMM_1 = 'B',
	MODRM_IMM_WORD = 'Z',
	TEST_IMM_1 = 't',    // MODRM_IMM_1 if ModRM's reg selects TEST; otherwise MODRM
	TEST_IMM_WORD = 'T', // likewise for MODRM_IMM_WORD
	PREFIX = 'p',	     // not an opcode, but a legacy prefix
	UNKNOWN = '?',
};

// The row is the opcode's high hex digit, and the column its low one.
static const char one_byte_map[] = "mmmm1z..mmmm1z.?"  // 0x
				   "mmmm1z..mmmm1z.."  // 1x
				   "mmmm1zp.mmmm1zp."  // 2x
				   "mmmm1zp.mmmm1zp."  // 3x
				   "................"  // 4x
				   "................"  // 5x
				   "..mmppppzZ1B...."  // 6x
				   "1111111111111111"  // 7x
				   "BZBBmmmmmmmmmmmm"  // 8x
				   "..........?....."  // 9x
				   "aaaa....1z......"  // Ax
				   "11111111vvvvvvvv"  // Bx
				   "BB2.mmBZ3.2..1.."  // Cx
				   "mmmm11?.mmmmmmmm"  // Dx
				   "11111111jj?1...."  // Ex
				   "p.pp..tT......mm"; // Fx
// The opcodes after the escape 0F.
static const char two_byte_map[] = "mmmm?.....?.?m.B"  // 0x
				   "mmmmmmmmmmmmmmmm"  // 1x
				   "mmmm????mmmmmmmm"  // 2x
				   "......?.????????"  // 3x
				   "mmmmmmmmmmmmmmmm"  // 4x
				   "mmmmmmmmmmmmmmmm"  // 5x
				   "mmmmmmmmmmmmmmmm"  // 6x
				   "BBBBmmm.??mmmmmm"  // 7x
				   "jjjjjjjjjjjjjjjj"  // 8x
				   "mmmmmmmmmmmmmmmm"  // 9x
				   "...mBm??...mBmmm"  // Ax
				   "mmmmmmmmmmBmmmmm"  // Bx
				   "mmBmBBBm........"  // Cx
				   "mmmmmmmmmmmmmmmm"  // Dx
				   "mmmmmmmmmmmmmmmm"  // Ex
				   "mmmmmmmmmmmmmmmm"; // Fx

// The opcode maps, as VEX and EVEX prefixes number them. Only EVEX reaches maps 5 and 6.
enum {
	MAP_0F = 1,
	MAP_0F38 = 2,
	MAP_0F3A = 3,
	MAP_5 = 5,
	MAP_6 = 6,
};

enum {
	MAX_SIZE = 15,

	OPERAND_SIZE_PREFIX = 0x66,
	ADDRESS_SIZE_PREFIX = 0x67,
	NO_TRACK_PREFIX = 0x3e,
	REX_W = 0x08,
	REX_B = 0x01,
	ESCAPE = 0x0f,
	VEX2 = 0xc5, // the first byte of a prefix of 2 bytes
	VEX3 = 0xc4, // of 3 bytes
	EVEX = 0x62, // of 4 bytes
	POP_OR_XOP = 0x8f,
};

struct prefixes {
	bool operand_size, address_size, rex_w, rex_b;
	bool no_track; // lets an indirect jump land anywhere, and is given only to a switch's
};

static unsigned modrm_mod(uint8_t modrm)
{
	return modrm >> 6;
}

static unsigned modrm_reg(uint8_t modrm)
{
	return modrm >> 3 & 7;
}

static bool is_rex(uint8_t byte)
{
	return byte >> 4 == 4;
}

// Moves past the legacy and REX prefixes.
static struct prefixes read_prefixes(const uint8_t **at, bool is_64)
{
	struct prefixes prefixes = { 0 };
	for (; one_byte_map[**at] == PREFIX || (is_64 && is_rex(**at)); (*at)++) {
		prefixes.operand_size |= **at == OPERAND_SIZE_PREFIX;
		prefixes.address_size |= **at == ADDRESS_SIZE_PREFIX;
		prefixes.no_track |= **at == NO_TRACK_PREFIX;
		// The CPU ignores a REX prefix that is not the last.
		prefixes.rex_w = is_rex(**at) && (**at & REX_W);
		prefixes.rex_b = is_rex(**at) && (**at & REX_B);
	}
	return prefixes;
}

static enum form form_in_map(unsigned map, uint8_t opcode)
{
	switch (map) {
	case MAP_0F:
		return (enum form)two_byte_map[opcode];
	case MAP_0F3A:
		return MODRM_IMM_1;
	case MAP_0F38:
	case MAP_5:
	case MAP_6:
		return MODRM;
	default:
		return UNKNOWN;
	}
}

// Moves past the opcode, and past the escape or the VEX or EVEX prefix before it.
static enum form read_opcode(const uint8_t **at, bool is_64)
{
	const uint8_t first = (*at)[0], second = (*at)[1];
	// In 32-bit mode the first bytes of VEX and EVEX are also LDS, LES and BOUND. Those take a
	// memory operand, so their ModRM never has a mod of 3.
	bool may_be_vector = is_64 || modrm_mod(second) == 3;
	unsigned map;
	if (first == VEX2 && may_be_vector) {
		map = MAP_0F;
		*at += 2;
	} else if (first == VEX3 && may_be_vector) {
		map = second & 0x1f;
		*at += 3;
	} else if (first == EVEX && may_be_vector) {
		map = second & 0x07;
		*at += 4;
	} else if (first == ESCAPE && (second == 0x38 || second == 0x3a)) {
		map = second == 0x38 ? MAP_0F38 : MAP_0F3A;
		*at += 2;
	} else if (first == ESCAPE) {
		map = MAP_0F;
		*at += 1;
	} else {
		*at += 1;
		// POP has a reg of 0. Anything else is AMD's XOP prefix, which is not decoded.
		if (first == POP_OR_XOP && modrm_reg(second) != 0)
			return UNKNOWN;
		return (enum form)one_byte_map[first];
	}
	return form_in_map(map, *(*at)++);
}

// The size of the ModRM byte at `at`, with its SIB byte and its displacement.
static size_t modrm_size(const uint8_t *at)
{
	unsigned mod = modrm_mod(at[0]), base = at[0] & 7;
	if (mod == 3) // the operand is a register
		return 1;
	size_t size = 1;
	if (base == 4) { // a SIB byte follows, and names the base
		base = at[1] & 7;
		size++;
	}
	if (mod == 1)
		return size + 1;
	// With a mod of 0, base 5 is no register, but an absolute or RIP-relative displacement.
	if (mod == 2 || base == 5)
		return size + 4;
	return size;
}

static size_t immediate_size(enum form form, struct prefixes prefixes, bool is_64)
{
	size_t word = prefixes.operand_size && !prefixes.rex_w ? 2 : 4;
	switch (form) {
	case IMM_1:
	case MODRM_IMM_1:
		return 1;
	case IMM_2:
		return 2;
	case IMM_3:
		return 3;
	case IMM_WORD:
	case MODRM_IMM_WORD:
		return word;
	case IMM_FULL:
		return prefixes.rex_w ? 8 : word;
	case JUMP:
		return is_64 ? 4 : word;
	case ADDRESS:
		return is_64 && !prefixes.address_size ? 8 : 4;
	default:
		return 0;
	}
}

// `op` is the opcode FF, whose ModRM's reg extends it.
static void describe_group(const uint8_t *op, bool is_64, uint64_t next, struct instruction *out)
{
	unsigned extension = modrm_reg(op[1]);
	if (extension == 2 || extension == 3)
		out->flow = FLOW_CALL;
	else if (extension == 6)
		out->hint = HINT_GROWS_STACK;
	else if (extension == 4 || extension == 5)
		out->flow = FLOW_INDIRECT;
	if ((op[1] == 0x25 || op[1] == 0x15) && is_64) { // jmp or call *DISTANCE(%rip)
		out->data = next + sign_extend(load_u32(op + 2, false), 4);
	} else if (op[1] == 0x24 && (op[2] & 7) == 5) { // jmp *TABLE(,INDEX,SCALE)
		out->data = load_u32(op + 3, false);
		out->hint = HINT_TABLE;
	}
}

static enum hint hint_of(const uint8_t *op, struct prefixes prefixes)
{
	if (*op == 0x90 || *op == 0xcc || (*op == ESCAPE && op[1] == 0x1f))
		return HINT_PADDING;
	if (*op >> 3 == 0x50 >> 3) // push
		return HINT_GROWS_STACK;
	if (*op >> 3 == 0x58 >> 3 || *op == 0xc9) // pop, leave
		return HINT_SHRINKS_STACK;
	// A constant is subtracted from rsp, or added to it. GCC adds -128, which fits in one byte.
	bool subtracts = op[1] == 0xec, adds = op[1] == 0xc4;
	if ((*op == 0x81 || *op == 0x83) && (subtracts || adds) && !prefixes.rex_b) {
		bool is_negative = op[*op == 0x83 ? 2 : 5] & 0x80;
		return subtracts != is_negative ? HINT_GROWS_STACK : HINT_SHRINKS_STACK;
	}
	return *op == 0x01 || *op == 0x03 ? HINT_ADDS_REGISTERS : HINT_NONE;
}

// `op` is the instruction after its prefixes, and `next` the address of the one that follows.
static void describe(const uint8_t *op, bool is_64, uint64_t next, struct instruction *out)
{

	if (*op >> 4 == 7 || *op >> 2 == 0xe0 >> 2 || *op == 0xeb) { // jcc, loop, jmp
		out->flow = FLOW_JUMP;
		out->is_conditional = *op != 0xeb;
		out->target = next + sign_extend(op[1], 1);
	} else if (*op == 0xe9 || (*op == ESCAPE && op[1] >> 4 == 8)) {
		out->flow = FLOW_JUMP;
		out->is_conditional = *op == ESCAPE;
		out->target = next + sign_extend(load_u32(op + 1 + out->is_conditional, false), 4);
	} else if (*op == 0xe8) {
		out->flow = FLOW_CALL;
	} else if (*op == 0xc3 || *op == 0xc2) {
		out->flow = FLOW_RETURN;
	} else if (*op == 0xcc || *op == 0xf4 || (*op == ESCAPE && op[1] == 0x0b)) {
		out->flow = FLOW_TRAP; // int3, hlt, ud2
	} else if (*op == 0xff) {
		describe_group(op, is_64, next, out);
	}
}

struct instruction x86_decode(struct span code, bool is_64, uint64_t address)
{
	// Decoding a copy that is padded with zeros needs no check of bounds until the end.
	uint8_t bytes[2 * MAX_SIZE] = { 0 };
	size_t available = MIN(code.size, MAX_SIZE);
	memcpy(bytes, code.data, available);

	const uint8_t *at = bytes;
	struct prefixes prefixes = read_prefixes(&at, is_64);
	const uint8_t *opcode = at;
	enum form form = read_opcode(&at, is_64);
	// In 32-bit mode the address-size prefix selects 16-bit addressing, which is not decoded.
	if (form == UNKNOWN || (prefixes.address_size && !is_64))
		return (struct instruction){ 0 };
	// ModRM's reg extends these opcodes. 0 and 1 are TEST; NOT, NEG, MUL and DIV follow.
	if (form == TEST_IMM_1)
		form = modrm_reg(*at) <= 1 ? MODRM_IMM_1 : MODRM;
	else if (form == TEST_IMM_WORD)
		form = modrm_reg(*at) <= 1 ? MODRM_IMM_WORD : MODRM;

	size_t size = (size_t)(at - bytes) + immediate_size(form, prefixes, is_64);
	if (form == MODRM || form == MODRM_IMM_1 || form == MODRM_IMM_WORD)
		size += modrm_size(at);
	struct instruction found = { .size = size <= available ? size : 0 };
	if (!found.size)
		return found;
	found.hint = hint_of(opcode, prefixes);
	describe(opcode, is_64, address + size, &found);
	if (found.flow == FLOW_INDIRECT && prefixes.no_track)
		found.hint = HINT_SWITCH;
	return found;
}
