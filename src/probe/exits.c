// A probe on a byte that starts no instruction corrupts the program. So the code is followed from
// the entry along every jump, which also leads into the parts that the compiler has moved away, and
// into the functions that it tail-calls. Only the cases of a switch and the handlers of exceptions
// are not reached in that way. They are the gaps that remain, which must decode without a conflict.
#include "probe/exits.h"

#include <inttypes.h>

#include "base/bytes.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "probe/decoder.h"
#include "probe/imports.h"
#include "symbols/frame_table.h"
#include "symbols/symbol_names.h"

enum {
	MAX_REGIONS = 32,
	TABLE_ENTRIES = 4, // of a jump table, that are read to see where it leads
	MAX_CATCH_CALLS = 16,
};

// What each byte of a region is known to be.
enum {
	UNSEEN,
	FIRST_BYTE,
	LATER_BYTE,
	DATA
};

// A function, or a part of one.
struct region {
	uint64_t start;
	struct buffer code;
	uint8_t *marks; // one for each byte of the code
	bool is_shared; // it is another function, which the probed one jumps to
	bool has_calls;
	bool has_switch; // an indirect jump stays in the region, and so can lead to its gaps
	bool has_frame_at_switch, has_computed_goto;
};

// A place from which code is yet to be followed.
struct branch {
	struct region *region;
	size_t offset;
	bool has_frame; // something is on the stack, so that no tail call can come
};

struct walk {
	struct target *target;
	const struct symbol *function;
	bool follows_calls; // a tail call is followed into its function
	bool has_conditional_return;
	struct region regions[MAX_REGIONS];
	size_t region_count;
	struct branch *branches;
	size_t branch_count;
	struct exits *exits;
	struct failure *err;
};

void exits_deinit(struct exits *exits)
{
	free(exits->items);
	*exits = (struct exits){ 0 };
}

static void add_exit(struct exits *exits, uint64_t address, Pb__Probe__Exit__Kind kind,
		     bool is_shared)
{
	FOR_EACH(known, exits->items, exits->count)
		if (known->address == address)
			return;
	if (exits->count < PROBE_MAX_EXITS)
		*APPEND(exits->items, exits->count) =
			(struct function_exit){ address, kind, is_shared };
}

static bool holds(const struct region *region, uint64_t address)
{
	return address - region->start < region->code.size;
}

// The region that has the address, which is read if it is new. NULL if its bounds are not known.
static struct region *region_at(struct walk *walk, uint64_t address)
{
	FOR_EACH(region, walk->regions, walk->region_count)
		if (holds(region, address))
			return region;
	const struct target *target = walk->target;
	const struct symbol *symbol = walk->region_count
					      ? symbols_function_at(&target->symbols, address)
					      : walk->function;
	uint64_t start = symbol ? symbol->address : 0, size = symbol ? symbol->size : 0;
	if (walk->region_count == MAX_REGIONS || (symbol && symbol->is_thumb) ||
	    (!size && !frame_table_find(&target->elf, address, &start, &size)))
		return NULL;
	struct region *region = &walk->regions[walk->region_count];
	if (!target_read(target, start, size, &region->code))
		return NULL;
	const char *suffix = symbol ? text_after(symbol->name, walk->function->name) : NULL;
	region->start = start;
	region->marks = xcalloc(region->code.size, 1);
	// The first region is the function itself, and NAME.cold is a part of it.
	region->is_shared = walk->region_count > 0 && !(suffix && text_after(suffix, ".cold"));
	walk->region_count++;
	return region;
}

static void add_branch(struct walk *walk, struct region *region, uint64_t address, bool has_frame)
{
	*APPEND(walk->branches, walk->branch_count) =
		(struct branch){ region, (size_t)(address - region->start), has_frame };
}

// Adds an exit at `address`, for a tail call into another file. `name` is the called function's, or
// NULL if that is not known.
static void add_foreign_call(struct walk *walk, const char *name, uint64_t address, bool is_shared)
{
	bool is_harmless = name && import_is_harmless(walk->target, name);
	add_exit(walk->exits, address,
		 is_harmless ? EXIT_KIND(HARMLESS_CALL) : EXIT_KIND(TAIL_CALL), is_shared);
}

// To avoid a fault of the Cortex-A53, the linker moves an instruction away, and jumps there and
// back.
static bool is_detour(const struct walk *walk, uint64_t address, uint64_t target)
{
	AUTO(buffer_deinit) struct buffer code = { 0 };
	if (walk->target->elf.machine != EM_AARCH64 ||
	    !target_read(walk->target, target + 4, 4, &code))
		return false;
	struct instruction back =
		decode_instruction(walk->target->machine, span_of(&code), target + 4);
	return back.flow == FLOW_JUMP && !back.is_conditional && back.target == address + 4;
}

// A jump to a fixed target becomes a branch to follow, or an exit if the target cannot be followed.
static int take_jump(struct walk *walk, struct branch at, struct instruction jump)
{
	uint64_t address = at.region->start + at.offset;
	if (!holds(at.region, jump.target) && is_detour(walk, address, jump.target))
		jump.target = address + 4;
	const char *name;
	if (!holds(at.region, jump.target) && import_of_stub(walk->target, jump.target, &name)) {
		// A probe on a conditional jump fires even if it is not taken.
		if (jump.is_conditional)
			add_foreign_call(walk, name, jump.target, true);
		else
			add_foreign_call(walk, name, address, at.region->is_shared);
		return 0;
	}
	bool is_known = false;
	FOR_EACH(region, walk->regions, walk->region_count)
		is_known |= holds(region, jump.target);
	bool follows = is_known || walk->follows_calls || jump.is_conditional || at.has_frame;
	struct region *region = follows ? region_at(walk, jump.target) : NULL;
	if (!region && jump.is_conditional)
		return refuse(walk->err, "it jumps to 0x%" PRIx64 ", where no function is known",
			      jump.target);
	if (!region) {
		add_exit(walk->exits, address, EXIT_KIND(TAIL_CALL), at.region->is_shared);
		return 0;
	}
	if (region->is_shared && !at.region->is_shared && !jump.is_conditional && !at.has_frame)
		add_exit(walk->exits, address, EXIT_KIND(FOLLOWED_CALL), false);
	walk->exits->loops |= jump.target == walk->function->address;
	add_branch(walk, region, jump.target, at.has_frame);
	return 0;
}

// True if one of the first addresses in the table is in the region, and is not its entry.
static bool is_own_table(const struct walk *walk, const struct region *region, uint64_t table)
{
	size_t word = walk->target->machine->word_size;
	AUTO(buffer_deinit) struct buffer entry = { 0 };
	for (size_t i = 0; i < TABLE_ENTRIES; i++)
		if (target_read(walk->target, table + i * word, word, &entry) &&
		    holds(region, load_uint(entry.data, word, false) - 1))
			return true;
	return false;
}

// An indirect jump is either that of a switch or a tail call. `before` is the hint of the
// instruction before it.
static void take_indirect(struct walk *walk, struct branch at, struct instruction jump,
			  enum hint before)
{
	uint64_t address = at.region->start + at.offset;
	if (at.has_frame || before == HINT_ADDS_REGISTERS || jump.hint == HINT_SWITCH ||
	    walk->function->is_go || at.region->has_computed_goto ||
	    (jump.hint == HINT_TABLE && is_own_table(walk, at.region, jump.data))) {
		at.region->has_switch = true;
		at.region->has_frame_at_switch |= at.has_frame;
	} else if (jump.is_conditional) {
		walk->has_conditional_return = at.region->has_calls = true;
	} else {
		add_foreign_call(walk, import_of_slot(walk->target, jump.data), address,
				 at.region->is_shared);
	}
}

static int take_flow(struct walk *walk, struct branch at, struct instruction instruction,
		     enum hint before)
{
	// On Arm the kernel checks an instruction's condition before it fires a probe.
	if (walk->target->machine->elf_machine == EM_ARM && instruction.flow != FLOW_JUMP)
		instruction.is_conditional = false;
	if (instruction.flow == FLOW_JUMP)
		return take_jump(walk, at, instruction);
	if (instruction.flow == FLOW_UNPROBEABLE_RETURN)
		return refuse(walk->err, "the kernel cannot probe its return instruction");
	if (instruction.flow == FLOW_CALL)
		at.region->has_calls = true;
	else if (instruction.flow == FLOW_INDIRECT)
		take_indirect(walk, at, instruction, before);
	else if (instruction.flow == FLOW_RETURN && instruction.is_conditional)
		walk->has_conditional_return = true;
	else if (instruction.flow == FLOW_RETURN)
		add_exit(walk->exits, at.region->start + at.offset, EXIT_KIND(RETURN),
			 at.region->is_shared);
	return 0;
}

static struct instruction decode_at(const struct walk *walk, const struct region *region,
				    size_t offset)
{
	return decode_instruction(walk->target->machine, span_from(span_of(&region->code), offset),
				  region->start + offset);
}

// Marks the instruction's bytes, and those of a constant that it loads. False if the instruction is
// unknown, or overlaps another.
static bool mark(struct region *region, size_t offset, struct instruction instruction)
{
	for (size_t i = 0; i < instruction.size; i++) {
		if (region->marks[offset + i] != UNSEEN)
			return false;
		region->marks[offset + i] = i ? LATER_BYTE : FIRST_BYTE;
	}
	for (size_t i = 0; i < instruction.data_size; i++)
		if (holds(region, instruction.data + i))
			region->marks[instruction.data + i - region->start] = DATA;
	return instruction.size;
}

// Decodes from the branch on, until the code ends, jumps away, or meets code that has been seen.
static int follow(struct walk *walk, struct branch at)
{
	for (enum hint before = HINT_NONE; at.offset < at.region->code.size;) {
		if (at.region->marks[at.offset] == FIRST_BYTE ||
		    at.region->marks[at.offset] == DATA)
			break;
		struct instruction instruction = decode_at(walk, at.region, at.offset);
		if (!mark(at.region, at.offset, instruction))
			return refuse(walk->err,
				      "the bytes at 0x%" PRIx64 " are no instruction that is known",
				      at.region->start + at.offset);
		if (take_flow(walk, at, instruction, before) < 0)
			return -EINVAL;
		if (instruction.flow > FLOW_CALL && !instruction.is_conditional)
			break;
		if (instruction.flow == FLOW_CALL || instruction.hint == HINT_GROWS_STACK)
			at.has_frame = true;
		else if (instruction.hint == HINT_SHRINKS_STACK)
			at.has_frame = false;
		before = instruction.hint;
		at.offset += instruction.size;
	}
	return 0;
}

// The first byte from `offset` on that has not been reached and is no padding, or else the size.
static size_t find_gap(const struct walk *walk, const struct region *region, size_t offset)
{
	while (offset < region->code.size) {
		if (region->marks[offset] != UNSEEN) {
			offset++;
			continue;
		}
		struct instruction instruction = decode_at(walk, region, offset);
		if (instruction.hint != HINT_PADDING)
			break;
		offset += instruction.size;
	}
	return offset;
}

// If code is left over, and nothing else can lead there, then what looked like a tail call through
// a pointer is a computed goto. Removes those exits, and returns whether there were any.
static bool take_back_tail_calls(struct walk *walk, struct region *region)
{
	struct exits *exits = walk->exits;
	size_t kept = 0, before = exits->count;
	FOR_EACH(exit, exits->items, exits->count)
		if (exit->kind != EXIT_KIND(TAIL_CALL) || !holds(region, exit->address) ||
		    decode_at(walk, region, (size_t)(exit->address - region->start)).flow !=
			    FLOW_INDIRECT)
			exits->items[kept++] = *exit;
	exits->count = kept;
	return kept < before;
}

// Makes a branch of the region's next gap, if control can get there. `*from` is where to search.
static void open_gap(struct walk *walk, struct region *region, size_t *from)
{
	*from = find_gap(walk, region, *from);
	if (*from >= region->code.size)
		return;
	bool has_handlers =
		region->has_calls &&
		(walk->function->is_go || elf_section(&walk->target->elf, ".gcc_except_table"));
	if (!region->has_switch && !has_handlers && !region->has_calls)
		region->has_switch = region->has_computed_goto = take_back_tail_calls(walk, region);
	if (region->has_switch || has_handlers)
		add_branch(walk, region, region->start + *from,
			   !region->has_switch || region->has_frame_at_switch);
}

static int follow_all(struct walk *walk)
{
	size_t searched[MAX_REGIONS] = { 0 };
	while (walk->branch_count) {
		if (follow(walk, walk->branches[--walk->branch_count]) < 0)
			return -EINVAL;
		for (size_t i = 0; i < walk->region_count && !walk->branch_count; i++)
			open_gap(walk, &walk->regions[i], &searched[i]);
	}
	// A constant after a call that never returns may have been taken for code.
	FOR_EACH(region, walk->regions, walk->region_count) {
		walk->exits->has_calls |= region->has_calls;
		FOR_EACH(exit, walk->exits->items, walk->exits->count)
			if (holds(region, exit->address) &&
			    region->marks[exit->address - region->start] != FIRST_BYTE)
				return refuse(walk->err, "it has data among its code");
	}
	if (walk->exits->count == PROBE_MAX_EXITS)
		return refuse(walk->err, "it has %d exits or more", PROBE_MAX_EXITS);
	return 0;
}

// Drops the exits. Succeeds if the function calls nothing, so that the kernel's return probe is
// safe.
static int check_conditional_return(struct walk *walk)
{
	bool is_leaf = !walk->exits->has_calls && !walk->function->is_go;
	FOR_EACH(exit, walk->exits->items, walk->exits->count)
		is_leaf &= exit->kind == EXIT_KIND(RETURN);
	exits_deinit(walk->exits);
	return is_leaf ? 0
		       : refuse(walk->err, "it returns on a condition, which a probe cannot check");
}

static int find(struct target *target, const struct symbol *function, bool follows_calls,
		struct exits *exits, struct failure *err)
{
	AUTO_FREE struct walk *walk = xcalloc(1, sizeof(*walk));
	walk->target = target;
	walk->function = function;
	walk->follows_calls = follows_calls;
	walk->exits = exits;
	walk->err = err;
	exits_deinit(exits);
	struct region *own = region_at(walk, function->address);
	if (own)
		add_branch(walk, own, function->address, false);
	int result = own ? follow_all(walk) : refuse(err, "the file does not say where it ends");
	if (result == 0 && walk->has_conditional_return)
		result = check_conditional_return(walk);
	else if (result == 0 && !exits->count)
		result = refuse(err, "it never returns");
	FOR_EACH(region, walk->regions, MAX_REGIONS) {
		buffer_deinit(&region->code);
		free(region->marks);
	}
	free(walk->branches);
	return result;
}

int exits_find(struct target *target, const struct symbol *function, struct exits *exits,
	       struct failure *err)
{
	if (!target->machine)
		return refuse(err, "the instructions of this architecture are not known");
	// If the trouble is in a function that this one tail-calls, the jump there can still be
	// probed.
	if (find(target, function, true, exits, err) == 0)
		return 0;
	return find(target, function, false, exits, err);
}

static bool starts_instruction(const struct target *target, uint64_t address)
{
	uint64_t start, size;
	AUTO(buffer_deinit) struct buffer code = { 0 };
	if (!frame_table_find(&target->elf, address, &start, &size) ||
	    !target_read(target, start, address - start, &code))
		return false;
	struct span rest = span_of(&code);
	for (size_t step = 1; rest.size && step; rest = span_from(rest, step))
		step = decode_instruction(target->machine, rest, 0).size;
	return !rest.size;
}

// Code built with -fno-plt has no stub that all its handlers pass. Each call takes a probe, so a
// program with many gets those that are nearest to the function.
static void add_catch_calls(struct target *target, const char *name, uint64_t near,
			    struct exits *exits)
{
	size_t first = 0, end;
	const uint64_t *calls = import_calls_of(target, name, &end);
	while (end - first > MAX_CATCH_CALLS) {
		if (calls[first] / 2 + calls[end - 1] / 2 < near)
			first++;
		else
			end--;
	}
	for (size_t i = first; i < end; i++)
		if (starts_instruction(target, calls[i]))
			add_exit(exits, calls[i], EXIT_KIND(CATCH), true);
}

// The function that catches calls one of these helpers. The helper's stack pointer is thus that of
// the outermost call that the exception has left.
void exits_add_catch(struct target *target, const struct symbol *function, struct exits *exits)
{
	const char *name = function->is_go ? "runtime.deferreturn" : "__cxa_begin_catch";
	if (!exits->has_calls)
		return;
	uint64_t stub = import_stub_of(target, name);
	if (stub)
		add_exit(exits, stub, EXIT_KIND(CATCH), true);
	else if (!function->is_go)
		add_catch_calls(target, name, function->address, exits);
	FOR_EACH(symbol, target->symbols.items, target->symbols.count)
		if (!symbol->is_thumb && (text_equal(symbol->name, name) ||
					  text_ends_with(symbol->name, "__rust_panic_cleanup") ||
					  (strstr(symbol->name, "7cleanup") &&
					   symbol_matches(symbol, "std::panicking::*::cleanup"))))
			add_exit(exits, symbol->address, EXIT_KIND(CATCH), true);
}
