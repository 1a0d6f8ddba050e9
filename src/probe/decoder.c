#include "probe/decoder.h"

#include <elf.h>

#include "base/bytes.h"
#include "probe/x86.h"

// An instruction is of this form if (word & mask) == value. The first form that fits counts, and
// each table ends with a zeroed form, which fits all.
struct form {
	uint32_t mask, value;
	uint8_t flow, hint;
	bool is_conditional;
	// The place and width of its distance in words, for a jump or for a constant that it loads.
	uint8_t shift, bits;
};

static const struct form arm64_forms[] = {
	{ 0xfffffc1f, 0xd65f0000, FLOW_RETURN, 0, false, 0, 0 },		// ret
	{ 0xfffffbff, 0xd65f0bff, FLOW_UNPROBEABLE_RETURN, 0, false, 0, 0 },	// retaa, retab
	{ 0xfc000000, 0x14000000, FLOW_JUMP, 0, false, 0, 26 },			// b
	{ 0xfc000000, 0x94000000, FLOW_CALL, 0, false, 0, 0 },			// bl
	{ 0xff000000, 0x54000000, FLOW_JUMP, 0, true, 5, 19 },			// b.cond
	{ 0x7e000000, 0x34000000, FLOW_JUMP, 0, true, 5, 19 },			// cbz, cbnz
	{ 0x7e000000, 0x36000000, FLOW_JUMP, 0, true, 5, 14 },			// tbz, tbnz
	{ 0xfefff000, 0xd61f0000, FLOW_INDIRECT, 0, false, 0, 0 },		// br, braa
	{ 0xfefff000, 0xd63f0000, FLOW_CALL, 0, false, 0, 0 },			// blr, blraa
	{ 0xffe0001f, 0xd4200000, FLOW_TRAP, 0, false, 0, 0 },			// brk
	{ 0xffff0000, 0x00000000, FLOW_TRAP, HINT_PADDING, false, 0, 0 },	// udf
	{ 0xffffffff, 0xd503201f, FLOW_NEXT, HINT_PADDING, false, 0, 0 },	// nop
	{ 0x3b000000, 0x18000000, FLOW_NEXT, 0, false, 5, 19 },			// ldr of a constant
	{ 0xff8003ff, 0xd10003ff, FLOW_NEXT, HINT_GROWS_STACK, false, 0, 0 },	// sub sp, sp, N
	{ 0x3bc003e0, 0x298003e0, FLOW_NEXT, HINT_GROWS_STACK, false, 0, 0 },	// stp [sp, N]!
	{ 0xfbe00fe0, 0xf8000fe0, FLOW_NEXT, HINT_GROWS_STACK, false, 0, 0 },	// str [sp, N]!
	{ 0xff8003ff, 0x910003ff, FLOW_NEXT, HINT_SHRINKS_STACK, false, 0, 0 }, // add sp, sp, N
	{ 0x3bc003e0, 0x28c003e0, FLOW_NEXT, HINT_SHRINKS_STACK, false, 0, 0 }, // ldp [sp], N
	{ 0xfbe00fe0, 0xf84007e0, FLOW_NEXT, HINT_SHRINKS_STACK, false, 0, 0 }, // ldr [sp], N
	{ 0xff000000, 0x8b000000, FLOW_NEXT, HINT_ADDS_REGISTERS, false, 0, 0 },
	{ 0 },
};

// The top four bits are the condition, which decode_arm reads.
static const struct form arm_forms[] = {
	{ 0xfe000000, 0xfa000000, FLOW_CALL, 0, false, 0, 0 },	   // blx
	{ 0xf0000000, 0xf0000000, FLOW_NEXT, 0, false, 0, 0 },	   // those without a condition
	{ 0x0fffffff, 0x012fff1e, FLOW_RETURN, 0, false, 0, 0 },   // bx lr
	{ 0x0fffffff, 0x01a0f00e, FLOW_RETURN, 0, false, 0, 0 },   // mov pc, lr
	{ 0x0e108000, 0x08108000, FLOW_RETURN, 0, false, 0, 0 },   // pop {..., pc}
	{ 0x0ffff000, 0x049df000, FLOW_RETURN, 0, false, 0, 0 },   // ldr pc, [sp], N
	{ 0x0f000000, 0x0a000000, FLOW_JUMP, 0, false, 0, 24 },	   // b
	{ 0x0f000000, 0x0b000000, FLOW_CALL, 0, false, 0, 0 },	   // bl
	{ 0x0ffffff0, 0x012fff30, FLOW_CALL, 0, false, 0, 0 },	   // blx
	{ 0x0ffffff0, 0x012fff10, FLOW_INDIRECT, 0, false, 0, 0 }, // bx
	{ 0x0ff0f000, 0x0790f000, FLOW_INDIRECT, HINT_SWITCH, false, 0, 0 },	// ldr pc, [A, B]
	{ 0x0de0f000, 0x0080f000, FLOW_INDIRECT, HINT_SWITCH, false, 0, 0 },	// add pc
	{ 0x0c50f000, 0x0410f000, FLOW_INDIRECT, 0, false, 0, 0 },		// ldr pc
	{ 0x0ffffff0, 0x01a0f000, FLOW_INDIRECT, 0, false, 0, 0 },		// mov pc
	{ 0xfff000f0, 0xe7f000f0, FLOW_TRAP, 0, false, 0, 0 },			// udf
	{ 0x0fff0000, 0x092d0000, FLOW_NEXT, HINT_GROWS_STACK, false, 0, 0 },	// push
	{ 0x0fff0000, 0x08bd0000, FLOW_NEXT, HINT_SHRINKS_STACK, false, 0, 0 }, // pop
	{ 0x0fff0000, 0x049d0000, FLOW_NEXT, HINT_SHRINKS_STACK, false, 0, 0 }, // ldr [sp], N
	{ 0 },
};

// These match an instruction's first four bytes. A branch's second nibble is a mask of conditions.
static const struct form s390_forms[] = {
	{ 0xfff00000, 0x07000000, FLOW_NEXT, HINT_PADDING, false, 0, 0 }, // nopr
	{ 0xff0f0000, 0x07000000, FLOW_NEXT, 0, false, 0, 0 },		  // bcr without a target
	{ 0xffff0000, 0x07fe0000, FLOW_RETURN, 0, false, 0, 0 },	  // br %r14
	{ 0xff0f0000, 0x070e0000, FLOW_RETURN, 0, true, 0, 0 },
	{ 0xfff00000, 0x07f00000, FLOW_INDIRECT, 0, false, 0, 0 }, // br
	{ 0xff000000, 0x07000000, FLOW_INDIRECT, 0, true, 0, 0 },
	{ 0xfff00000, 0x47f00000, FLOW_INDIRECT, HINT_SWITCH, false, 0, 0 }, // b
	{ 0xff000000, 0x0d000000, FLOW_CALL, 0, false, 0, 0 },		     // basr
	{ 0xff0f0000, 0xc0050000, FLOW_CALL, 0, false, 0, 0 },		     // brasl
	{ 0xffff0000, 0xc0040000, FLOW_NEXT, 0, false, 0, 0 },		     // jgnop
	{ 0xffff0000, 0xc0f40000, FLOW_JUMP, 0, false, 0, 0 },		     // jg
	{ 0xff0f0000, 0xc0040000, FLOW_JUMP, 0, true, 0, 0 },
	{ 0xffff0000, 0xa7f40000, FLOW_JUMP, 0, false, 0, 0 }, // j
	{ 0xff0f0000, 0xa7040000, FLOW_JUMP, 0, true, 0, 0 },
	{ 0xff0e0000, 0xa7060000, FLOW_JUMP, 0, true, 0, 0 },			// brct, brctg
	{ 0xff0ff000, 0xeb0ff000, FLOW_NEXT, HINT_SHRINKS_STACK, false, 0, 0 }, // lmg, stmg
	{ 0xffffff00, 0xe3f0ff00, FLOW_NEXT, HINT_GROWS_STACK, false, 0, 0 },	// lay %r15
	{ 0xffff0000, 0xa7fb0000, FLOW_NEXT, HINT_GROWS_STACK, false, 0, 0 },	// aghi %r15
	{ 0 },
};

// A compressed instruction is the low half. decode_riscv reads the distances, whose bits are mixed.
static const struct form riscv_forms[] = {
	{ 0xffffffff, 0x00008067, FLOW_RETURN, 0, false, 0, 0 },   // ret
	{ 0x0000ffff, 0x00008082, FLOW_RETURN, 0, false, 0, 0 },   // c.jr ra
	{ 0x00000fff, 0x00000067, FLOW_INDIRECT, 0, false, 0, 0 }, // jr
	{ 0x0000f07f, 0x00008002, FLOW_INDIRECT, 0, false, 0, 0 }, // c.jr
	{ 0x00000fff, 0x0000006f, FLOW_JUMP, 0, false, 0, 0 },	   // j
	{ 0x0000e003, 0x0000a001, FLOW_JUMP, 0, false, 0, 0 },	   // c.j
	{ 0x0000007f, 0x00000063, FLOW_JUMP, 0, true, 0, 0 },	   // beq and the like
	{ 0x0000c003, 0x0000c001, FLOW_JUMP, 0, true, 0, 0 },	   // c.beqz, c.bnez
	{ 0x0000ffff, 0x00009002, FLOW_TRAP, 0, false, 0, 0 },	   // c.ebreak
	{ 0x0000ffff, 0x00000000, FLOW_TRAP, HINT_PADDING, false, 0, 0 },
	{ 0x00000077, 0x00000067, FLOW_CALL, 0, false, 0, 0 },			 // jal, jalr
	{ 0x0000f07f, 0x00009002, FLOW_CALL, 0, false, 0, 0 },			 // c.jalr
	{ 0x0000f003, 0x00009002, FLOW_NEXT, HINT_ADDS_REGISTERS, false, 0, 0 }, // c.add
	{ 0x00009f83, 0x00000101, FLOW_NEXT, HINT_SHRINKS_STACK, false, 0, 0 },	 // c.addi sp, +N
	{ 0x800fffff, 0x00010113, FLOW_NEXT, HINT_SHRINKS_STACK, false, 0, 0 },	 // addi sp, +N
	{ 0 },
};

static struct instruction match(const struct form *form, uint32_t word, size_t size,
				uint64_t address)
{
	while ((word & form->mask) != form->value)
		form++;
	struct instruction found = { .size = size,
				     .flow = form->flow,
				     .hint = form->hint,
				     .is_conditional = form->is_conditional };
	if (!form->bits)
		return found;
	uint64_t reached = address + 4 * signed_field(word >> form->shift, form->bits);
	if (form->flow == FLOW_JUMP)
		found.target = reached;
	else
		found.data = reached;
	return found;
}

static struct instruction decode_arm64(uint32_t word, uint64_t address)
{
	// The size of a literal load's constant, by the instruction's bit 26 and its top two bits:
	// ldr of a w or an x register, ldrsw and prfm; then ldr of an s, a d or a q register.
	static const uint8_t sizes[2][4] = { { 4, 8, 4, 0 }, { 4, 8, 16, 0 } };
	struct instruction found = match(arm64_forms, word, 4, address);
	if (found.data)
		found.data_size = sizes[word >> 26 & 1][word >> 30];
	return found;
}

// Distances count from 8 bytes after the instruction.
static struct instruction decode_arm(uint32_t word, uint64_t address)
{
	struct instruction found = match(arm_forms, word, 4, address + 8);
	found.is_conditional = word >> 28 < 0xe;
	// A literal load reads a constant that lies among the code.
	uint64_t distance = 0;
	if ((word & 0x0f7f0000) == 0x051f0000) { // ldr
		distance = word & 0xfff;
		found.data_size = 4;
	} else if ((word & 0x0f7f00f0) == 0x014f00d0) { // ldrd
		distance = (word >> 4 & 0xf0) | (word & 0xf);
		found.data_size = 8;
	} else if ((word & 0x0f3f0e00) == 0x0d1f0a00) { // vldr
		distance = 4 * (uint64_t)(word & 0xff);
		found.data_size = word & 0x100 ? 8 : 4;
	}
	if (found.data_size)
		found.data = address + 8 + (word & 1 << 23 ? distance : -distance);
	return found;
}

static struct instruction decode_s390(const uint8_t *bytes, uint64_t address)
{
	// The top two bits give the length.
	static const uint8_t sizes[] = { 2, 4, 4, 6 };
	struct instruction found =
		match(s390_forms, load_u32(bytes, true), sizes[bytes[0] >> 6], address);
	if (found.hint == HINT_SHRINKS_STACK && bytes[5] != 0x04) // it is not lmg
		found.hint = HINT_NONE;
	static const uint8_t compares[] = { 0x44, 0x45, 0x64, 0x65, 0x76,
					    0x77, 0x7c, 0x7d, 0x7e, 0x7f };
	if (bytes[0] == 0xec && memchr(compares, bytes[5], sizeof(compares))) {
		found.flow = FLOW_JUMP; // compare and jump
		found.is_conditional = true;
	}
	found.target = address + 2 * (bytes[0] == 0xc0 ? sign_extend(load_u32(bytes + 2, true), 4)
						       : sign_extend(load_u16(bytes + 2, true), 2));
	return found;
}

// Gathers a distance. `places` has the bit of the word for each of its bits, from bit 1 up.
static uint64_t gather(uint32_t word, const char *places)
{
	uint64_t distance = 0;
	unsigned count = 1;
	for (; *places; places++)
		distance |= (uint64_t)(word >> *places & 1) << count++;
	return signed_field(distance, count);
}

static struct instruction decode_riscv(uint32_t word, uint64_t address)
{
	// Indexed by whether the instruction has 4 bytes, and by whether it is conditional.
	static const char
		places[2][2][21] = {
			{ { 3, 4, 5, 11, 2, 7, 6, 9, 10, 8, 12 }, { 3, 4, 10, 11, 2, 5, 6, 12 } },
			{ { 21, 22, 23, 24, 25, 26, 27, 28, 29, 30,
			    20, 12, 13, 14, 15, 16, 17, 18, 19, 31 },
			  { 8, 9, 10, 11, 25, 26, 27, 28, 29, 30, 7, 31 } },
		};
	bool is_long = (word & 3) == 3;
	struct instruction found = match(riscv_forms, word, is_long ? 4 : 2, address);
	found.target = address + gather(word, places[is_long][found.is_conditional]);
	return found;
}

struct instruction decode_instruction(const struct probe_machine *machine, struct span code,
				      uint64_t address)
{
	uint8_t bytes[8] = { 0 };
	if (!machine || !code.size)
		return (struct instruction){ 0 };
	memcpy(bytes, code.data, MIN(code.size, sizeof(bytes)));
	struct instruction found;
	if (machine_is_x86(machine))
		found = x86_decode(code, machine->word_size == 8, address);
	else if (machine->elf_machine == EM_AARCH64)
		found = decode_arm64(load_u32(bytes, false), address);
	else if (machine->elf_machine == EM_ARM)
		found = decode_arm(load_u32(bytes, false), address);
	else if (machine->elf_machine == EM_S390)
		found = decode_s390(bytes, address);
	else
		found = decode_riscv(load_u32(bytes, false), address);
	return found.size <= code.size ? found : (struct instruction){ 0 };
}

// A stub looks like this, perhaps after an endbr64 or a bti that marks it as a branch target:
//
//   x86-64   jmp *SLOT(%rip)
//   arm64    adrp x16, PAGE; ldr x17, [x16, OFFSET]; ...
uint64_t decode_stub(const struct probe_machine *machine, struct span code, uint64_t address)
{
	for (size_t at = 0; at <= 4 && at + 8 <= code.size; at += 4) {
		const uint8_t *bytes = span_from(code, at).data;
		uint32_t first = load_u32(bytes, false), second = load_u32(bytes + 4, false);
		struct instruction jump =
			decode_instruction(machine, span_from(code, at), address + at);
		if (machine->elf_machine == EM_X86_64 && jump.flow == FLOW_INDIRECT)
			return jump.data;
		if (machine->elf_machine == EM_AARCH64 && (first & 0x9f00001f) == 0x90000010 &&
		    (second & 0xffc003ff) == 0xf9400211)
			return ((address + at) & ~UINT64_C(0xfff)) +
			       (signed_field((first >> 5) << 2 | (first >> 29 & 3), 21) << 12) +
			       8 * (uint64_t)(second >> 10 & 0xfff);
	}
	return 0;
}
