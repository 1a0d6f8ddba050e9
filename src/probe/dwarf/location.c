#include "probe/dwarf/location.h"

#include <inttypes.h>

#include "base/bytes.h"
#include "base/cleanup.h"

#define THREAD_LOCAL "it is thread-local, and a probe cannot find a thread's storage"

static struct place nowhere(const char *why)
{
	return place_make(NOWHERE, why, 0);
}

static struct place in_register(const struct frame *frame, enum place_kind kind, uint64_t number,
				uint64_t offset)
{
	if (!frame->target->machine)
		return nowhere("no register of this architecture is known");
	AUTO_FREE char *name = machine_register(frame->target->machine, (unsigned)number);
	return name ? place_make(kind, name, (int64_t)offset) : nowhere(IN_REAL_REGISTER);
}

static struct place in_constant(uint64_t value)
{
	AUTO_FREE char *text = xasprintf("\\%" PRId64, (int64_t)value);
	return place_make(IN_VALUE, text, 0);
}

static struct place in_global(const struct frame *frame, uint64_t address)
{
	const struct target *target = frame->target;
	uint64_t offset;
	if (!address && target->elf.type != ET_REL) // the linker has discarded it
		return nowhere(OPTIMISED_AWAY);
	// For a uprobe, the kernel adds N in "@+N" to the probe's address less the probe's file
	// offset. A kprobe names the global's symbol.
	if (!target->is_kernel && elf_offset_of(&target->elf, frame->address, &offset))
		return place_make(IN_GLOBAL, "", (int64_t)(address - (frame->address - offset)));
	FOR_EACH(symbol, target->symbols.items, target->symbols.count)
		if (symbol->type == STT_OBJECT && address - symbol->address < MAX(symbol->size, 1))
			return place_make(IN_GLOBAL, symbol->name,
					  (int64_t)(address - symbol->address));
	return nowhere("it has no symbol");
}

// Go stores an expression as a plain block, which some versions of libdw refuse. A short block has
// the same bytes as the form that they expect.
static Dwarf_Attribute *find_location(Dwarf_Die *die, unsigned name, Dwarf_Attribute *out)
{
	if (!dw.attr_integrate(die, name, out))
		return NULL;
	if (out->form == DW_FORM_block1 && *out->valp < 0x80)
		out->form = DW_FORM_exprloc;
	return out;
}

static struct place evaluate(struct frame *frame, Dwarf_Attribute *attribute, Dwarf_Op *ops,
			     size_t count, int depth);

// The canonical frame address, from the call frame information in .eh_frame or .debug_frame.
static struct place find_cfa(struct frame *frame, int depth)
{
	Dwfl_Module *module = frame->target->debug->module;
	Dwarf_CFI *tables[] = { dwfl.module_eh_cfi(module, &(Dwarf_Addr){ 0 }),
				dwfl.module_dwarf_cfi(module, &(Dwarf_Addr){ 0 }) };
	FOR_EACH(table, tables, ARRAY_SIZE(tables)) {
		AUTO_FREE Dwarf_Frame *state = NULL;
		Dwarf_Op *ops;
		size_t count;
		if (*table && dw.cfi_addrframe(*table, frame->address, &state) == 0 &&
		    dw.frame_cfa(state, &ops, &count) == 0)
			return evaluate(frame, NULL, ops, count, depth + 1);
	}
	return nowhere("it is on the stack, and the binary does not describe its frames");
}

// The address that DW_OP_fbreg counts from. Inlined copies share that of the outermost function.
static struct place find_in_frame(struct frame *frame, uint64_t offset, int depth)
{
	Dwarf_Attribute attribute;
	Dwarf_Op *ops;
	size_t count;
	if (dw.getlocation_addr(
		    find_location(&frame->scopes.items[0], DW_AT_frame_base, &attribute),
		    frame->address, &ops, &count, 1) <= 0)
		return nowhere(OPTIMISED_AWAY);
	struct place place = evaluate(frame, &attribute, ops, count, depth + 1);
	if (place.kind == IN_VALUE) // a register here holds the address
		place.kind = IN_MEMORY;
	place.offset = (int64_t)((uint64_t)place.offset + offset);
	return place;
}

// Evaluates the first operation of an expression, which says where to start from.
static struct place evaluate_first(struct frame *frame, Dwarf_Attribute *attribute, Dwarf_Op *op,
				   int depth)
{
	unsigned atom = op->atom;
	if (atom >= DW_OP_reg0 && atom <= DW_OP_reg31)
		return in_register(frame, IN_VALUE, atom - DW_OP_reg0, 0);
	if (atom == DW_OP_regx)
		return in_register(frame, IN_VALUE, op->number, 0);
	if (atom >= DW_OP_breg0 && atom <= DW_OP_breg31)
		return in_register(frame, IN_MEMORY, atom - DW_OP_breg0, op->number);
	if (atom == DW_OP_bregx)
		return in_register(frame, IN_MEMORY, op->number, op->number2);
	if (atom == DW_OP_call_frame_cfa)
		return find_cfa(frame, depth);
	if (atom == DW_OP_fbreg)
		return find_in_frame(frame, op->number, depth);
	if (atom == DW_OP_addr)
		return in_global(frame, op->number);
	if (atom >= DW_OP_lit0 && atom <= DW_OP_lit31)
		return in_constant(atom - DW_OP_lit0);
	if (atom >= DW_OP_const1u && atom <= DW_OP_consts)
		return in_constant(op->number);

	// libdw gives the operand of the remaining operations as an attribute.
	Dwarf_Attribute operand;
	if (!attribute || dw.getlocation_attr(attribute, op, &operand) != 0)
		return nowhere(OPTIMISED_AWAY);
	if (atom == DW_OP_addrx || atom == DW_OP_GNU_addr_index)
		return in_global(frame, load_uint(operand.valp, frame_word_size(frame),
						  frame->target->elf.big_endian));
	// What a register held at the function's entry can be read only there.
	Dwarf_Op *ops;
	size_t count;
	if (frame->is_entry && (atom == DW_OP_entry_value || atom == DW_OP_GNU_entry_value) &&
	    dw.getlocation(&operand, &ops, &count) == 0)
		return evaluate(frame, &operand, ops, count, depth + 1);
	return nowhere(OPTIMISED_AWAY);
}

// `attribute` is the one that holds the expression, or NULL for call frame information.
static struct place evaluate(struct frame *frame, Dwarf_Attribute *attribute, Dwarf_Op *ops,
			     size_t count, int depth)
{
	if (!count || depth == MAX_DEPTH / 8)
		return nowhere(OPTIMISED_AWAY);
	unsigned last = ops[count - 1].atom;
	if (last == DW_OP_form_tls_address || last == DW_OP_GNU_push_tls_address)
		return nowhere(THREAD_LOCAL);
	struct place place = evaluate_first(frame, attribute, ops, depth);
	for (size_t i = 1; place.kind != NOWHERE && i < count; i++) {
		// DW_OP_stack_value makes the address so far the value. A probe cannot add to a
		// value, so that works only without an offset.
		bool is_value =
			place.kind == IN_VALUE || (place.kind == IN_MEMORY && !place.offset);
		struct failure err;
		if (ops[i].atom == DW_OP_plus_uconst && place.kind != IN_VALUE)
			place.offset = (int64_t)((uint64_t)place.offset + ops[i].number);
		else if (ops[i].atom == DW_OP_stack_value && is_value)
			place.kind = IN_VALUE;
		else if (ops[i].atom != DW_OP_deref || place.kind == IN_VALUE ||
			 place_follow(&place, frame_word_size(frame), &err) < 0)
			place = nowhere(
				"here it would have to be computed, which probes cannot do");
	}
	return place;
}

// The expression may be a series of pieces. Each is some operations and then DW_OP_piece with its
// size:
//
//   DW_OP_reg5 DW_OP_piece(8)   DW_OP_reg4 DW_OP_piece(4)
static struct place evaluate_pieces(struct frame *frame, Dwarf_Attribute *attribute, Dwarf_Op *ops,
				    size_t count)
{
	if (!count || ops[count - 1].atom != DW_OP_piece)
		return evaluate(frame, attribute, ops, count, 0);
	struct place whole = { 0 };
	uint64_t offset = 0;
	for (size_t i = 0, first = 0; i < count; i++) {
		if (ops[i].atom != DW_OP_piece)
			continue;
		place_add_piece(&whole, offset, ops[i].number,
				evaluate(frame, attribute, ops + first, i - first, 0));
		offset += ops[i].number;
		first = i + 1;
	}
	return whole;
}

// True at endbr64, endbr32 or a hint of arm64 such as bti. Clang's locations start only after them.
static bool is_at_branch_target_mark(const struct frame *frame)
{
	AUTO(buffer_deinit) struct buffer code = { 0 };
	if (!frame->is_entry || !target_read(frame->target, frame->address, 4, &code))
		return false;
	uint32_t word = load_u32(code.data, false);
	return frame->target->elf.machine == EM_AARCH64 ? (word & 0xfffff01f) == 0xd503201f
							: (word & 0xfeffffff) == 0xfa1e0ff3;
}

struct place location_of_variable(struct frame *frame, Dwarf_Die *variable)
{
	Dwarf_Attribute attribute;
	Dwarf_Op *ops;
	size_t count;
	Dwarf_Attribute *location = find_location(variable, DW_AT_location, &attribute);
	if (dw.getlocation_addr(location, frame->address, &ops, &count, 1) > 0 ||
	    (is_at_branch_target_mark(frame) &&
	     dw.getlocation_addr(location, frame->address + 4, &ops, &count, 1) > 0))
		return evaluate_pieces(frame, &attribute, ops, count);
	int64_t value;
	if (die_constant(variable, &value))
		return in_constant((uint64_t)value);

	// An extern declaration has no location, but the symbol table may have its definition.
	const char *name = dw.hasattr(variable, DW_AT_declaration) ? dw.diename(variable) : NULL;
	const struct symbol *symbol = name ? symbols_find(&frame->target->symbols, name) : NULL;
	if (symbol)
		return symbol->type == STT_TLS ? nowhere(THREAD_LOCAL)
					       : in_global(frame, symbol->address);
	if (name && frame->target->is_kernel)
		return place_make(IN_GLOBAL, name, 0);
	return nowhere(name ? "it is defined in another binary" : OPTIMISED_AWAY);
}
