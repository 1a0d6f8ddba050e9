#include "probe/dwarf/location.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/bytes.h"
#include "base/cleanup.h"

#define OPTIMISED_AWAY "the compiler has optimised it away here"

static int set_location(struct location *out, enum location_kind kind, const char *base,
			int64_t offset, struct failure *err)
{
	if (strlen(base) >= sizeof(out->base))
		return refuse(err, "it follows too many pointers");
	*out = (struct location){ .kind = kind, .offset = offset };
	memcpy(out->base, base, strlen(base));
	return 0;
}

static int set_register(const struct frame *frame, struct location *out, enum location_kind kind,
			uint64_t number, int64_t offset, struct failure *err)
{
	if (!frame->target->machine)
		return refuse(err, "no register of this architecture is known");
	AUTO_FREE char *name = machine_register(frame->target->machine, (unsigned)number);
	if (!name)
		return refuse(err, "it is in a floating-point or vector register, which probes "
				   "cannot read");
	return set_location(out, kind, name, offset, err);
}

static int set_constant(struct location *out, int64_t value, struct failure *err)
{
	AUTO_FREE char *text = xasprintf("\\%" PRId64, value);
	return set_location(out, IN_VALUE, text, 0, err);
}

static int set_global(const struct frame *frame, struct location *out, uint64_t address,
		      struct failure *err)
{
	const struct target *target = frame->target;
	uint64_t offset;
	// For a uprobe, the kernel adds N in "@+N" to the probe's address less the probe's file
	// offset. A kprobe names the global's symbol.
	if (!target->is_kernel && elf_offset_of(&target->elf, frame->address, &offset))
		return set_location(out, IN_GLOBAL, "",
				    (int64_t)(address - (frame->address - offset)), err);
	FOR_EACH(symbol, target->symbols.items, target->symbols.count)
		if (symbol->type == STT_OBJECT && address - symbol->address < MAX(symbol->size, 1))
			return set_location(out, IN_GLOBAL, symbol->name,
					    (int64_t)(address - symbol->address), err);
	return refuse(err, "it has no symbol");
}

static int evaluate(struct frame *frame, Dwarf_Attribute *attribute, Dwarf_Op *ops, size_t count,
		    int depth, struct location *out, struct failure *err);

// The canonical frame address, from the call frame information in .eh_frame or .debug_frame.
static int find_cfa(struct frame *frame, int depth, struct location *out, struct failure *err)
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
			return evaluate(frame, NULL, ops, count, depth + 1, out, err);
	}
	return refuse(err, "it is on the stack, and the binary does not describe its frames");
}

// The address that DW_OP_fbreg counts from. Inlined copies share that of the outermost function.
static int find_frame_base(struct frame *frame, int depth, struct location *out,
			   struct failure *err)
{
	Dwarf_Attribute attribute;
	Dwarf_Op *ops;
	size_t count;
	if (dw.getlocation_addr(dw.attr(&frame->scopes.items[0], DW_AT_frame_base, &attribute),
				frame->address, &ops, &count, 1) <= 0)
		return refuse(err, OPTIMISED_AWAY);
	int result = evaluate(frame, &attribute, ops, count, depth + 1, out, err);
	out->kind = IN_MEMORY; // a register here holds the address
	return result;
}

// Evaluates the first operation of an expression, which says where to start from.
static int evaluate_first(struct frame *frame, Dwarf_Attribute *attribute, Dwarf_Op *op, int depth,
			  struct location *out, struct failure *err)
{
	unsigned atom = op->atom;
	if (atom >= DW_OP_reg0 && atom <= DW_OP_reg31)
		return set_register(frame, out, IN_VALUE, atom - DW_OP_reg0, 0, err);
	if (atom == DW_OP_regx)
		return set_register(frame, out, IN_VALUE, op->number, 0, err);
	if (atom >= DW_OP_breg0 && atom <= DW_OP_breg31)
		return set_register(frame, out, IN_MEMORY, atom - DW_OP_breg0, (int64_t)op->number,
				    err);
	if (atom == DW_OP_bregx)
		return set_register(frame, out, IN_MEMORY, op->number, (int64_t)op->number2, err);
	if (atom == DW_OP_call_frame_cfa)
		return find_cfa(frame, depth, out, err);
	if (atom == DW_OP_fbreg) {
		int result = find_frame_base(frame, depth, out, err);
		out->offset += (int64_t)op->number;
		return result;
	}
	if (atom == DW_OP_addr)
		return set_global(frame, out, op->number, err);
	if (atom >= DW_OP_lit0 && atom <= DW_OP_lit31)
		return set_constant(out, atom - DW_OP_lit0, err);
	if (atom >= DW_OP_const1u && atom <= DW_OP_consts)
		return set_constant(out, (int64_t)op->number, err);

	// libdw gives the operand of the remaining operations as an attribute.
	Dwarf_Attribute operand;
	if (!attribute || dw.getlocation_attr(attribute, op, &operand) != 0)
		return refuse(err, OPTIMISED_AWAY);
	if (atom == DW_OP_addrx || atom == DW_OP_GNU_addr_index) {
		uint64_t address = load_uint(operand.valp, frame_word_size(frame),
					     frame->target->elf.big_endian);
		return set_global(frame, out, address, err);
	}
	// What a register held at the function's entry can be read only there.
	Dwarf_Op *ops;
	size_t count;
	if (frame->is_entry && (atom == DW_OP_entry_value || atom == DW_OP_GNU_entry_value) &&
	    dw.getlocation(&operand, &ops, &count) == 0)
		return evaluate(frame, &operand, ops, count, depth + 1, out, err);
	return refuse(err, OPTIMISED_AWAY);
}

// `attribute` is the one that holds the expression, or NULL for call frame information.
static int evaluate(struct frame *frame, Dwarf_Attribute *attribute, Dwarf_Op *ops, size_t count,
		    int depth, struct location *out, struct failure *err)
{
	if (!count || depth == MAX_DEPTH)
		return refuse(err, OPTIMISED_AWAY);
	unsigned last = ops[count - 1].atom;
	if (last == DW_OP_form_tls_address || last == DW_OP_GNU_push_tls_address)
		return refuse(err,
			      "it is thread-local, and a probe cannot find a thread's storage");
	if (last == DW_OP_piece && attribute) {
		*out = (struct location){
			.kind = IN_PIECES, .ops = ops, .op_count = count, .attribute = *attribute
		};
		return 0;
	}
	int result = evaluate_first(frame, attribute, ops, depth, out, err);
	for (size_t i = 1; result == 0 && i < count; i++) {
		// DW_OP_stack_value makes the address so far the value. A probe cannot add to a
		// value, so that works only without an offset.
		bool is_value = out->kind == IN_VALUE || (out->kind == IN_MEMORY && !out->offset);
		if (ops[i].atom == DW_OP_plus_uconst && out->kind != IN_VALUE)
			out->offset += (int64_t)ops[i].number;
		else if (ops[i].atom == DW_OP_deref && out->kind != IN_VALUE)
			result = location_dereference(frame, out, err);
		else if (ops[i].atom == DW_OP_stack_value && is_value)
			out->kind = IN_VALUE;
		else
			result = refuse(
				err, "here it would have to be computed, which probes cannot do");
	}
	return result;
}

// False if the variable is no integer constant.
static bool read_constant(Dwarf_Die *variable, int64_t *value)
{
	Dwarf_Attribute attribute;
	if (!dw.attr_integrate(variable, DW_AT_const_value, &attribute))
		return false;
	// GCC writes a negative constant as DW_FORM_sdata, and any other in the fewest bytes. The
	// top bit of those is therefore no sign.
	if (attribute.form == DW_FORM_sdata)
		return dw.formsdata(&attribute, value) == 0;
	return dw.formudata(&attribute, (Dwarf_Word *)value) == 0;
}

int location_of_variable(struct frame *frame, Dwarf_Die *variable, struct location *out,
			 struct failure *err)
{
	Dwarf_Attribute attribute;
	Dwarf_Op *ops;
	size_t count;
	if (dw.getlocation_addr(dw.attr_integrate(variable, DW_AT_location, &attribute),
				frame->address, &ops, &count, 1) > 0)
		return evaluate(frame, &attribute, ops, count, 0, out, err);
	int64_t value;
	if (read_constant(variable, &value))
		return set_constant(out, value, err);

	// An extern declaration has no location, but the symbol table may have its definition.
	const char *name = dw.hasattr(variable, DW_AT_declaration) ? dw.diename(variable) : NULL;
	const struct symbol *symbol = name ? symbols_find(&frame->target->symbols, name) : NULL;
	if (symbol && symbol->type == STT_TLS)
		return refuse(err,
			      "it is thread-local, and a probe cannot find a thread's storage");
	if (symbol)
		return set_global(frame, out, symbol->address, err);
	if (name && frame->target->is_kernel)
		return set_location(out, IN_GLOBAL, name, 0, err);
	return refuse(err, name ? "it is defined in another binary" : OPTIMISED_AWAY);
}

// The expression is a series of pieces. Each is some operations and then DW_OP_piece with its size:
//
//   DW_OP_reg5 DW_OP_piece(8)   DW_OP_reg4 DW_OP_piece(4)
int location_select_piece(struct frame *frame, struct location *location, uint64_t size,
			  struct failure *err)
{
	if (location->kind != IN_PIECES)
		return 0;
	struct location whole = *location;
	uint64_t offset = (uint64_t)whole.offset;
	for (size_t i = 0, first = 0; i < whole.op_count; i++) {
		if (whole.ops[i].atom != DW_OP_piece)
			continue;
		if (offset + size <= whole.ops[i].number) {
			int result = evaluate(frame, &whole.attribute, whole.ops + first, i - first,
					      0, location, err);
			location->offset += (int64_t)offset;
			return result;
		}
		if (offset < whole.ops[i].number)
			break;
		offset -= whole.ops[i].number;
		first = i + 1;
	}
	return refuse(err, "it is spread over several registers");
}

char *location_fetch(const struct location *location)
{
	if (location->kind == IN_VALUE)
		return xstrdup(location->base);
	if (location->kind == IN_MEMORY)
		return xasprintf("%+" PRId64 "(%s)", location->offset, location->base);
	if (*location->base)
		return xasprintf("@%s%+" PRId64, location->base, location->offset);
	return xasprintf("@+0x%" PRIx64, (uint64_t)location->offset);
}

int location_dereference(struct frame *frame, struct location *location, struct failure *err)
{
	int result = location_select_piece(frame, location, frame_word_size(frame), err);
	if (result < 0)
		return result;
	if (location->kind == IN_VALUE && location->offset)
		return refuse(err, "the pointer shares a register with another value");
	AUTO_FREE char *pointer = location_fetch(location);
	return set_location(location, IN_MEMORY, pointer, 0, err);
}
