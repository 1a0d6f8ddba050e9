#include "probe/values/results.h"

#include "base/cleanup.h"
#include "probe/values/strings.h"

#define IN_REAL_RESULT "it comes back in a floating-point register, which probes cannot read"

// Go gives each integer and pointer in a result the next register. False if the result is on the
// stack instead, since it has an array or there are too few.
static bool assign_go(const struct probe_machine *machine, struct type type, uint64_t offset,
		      int depth, unsigned *used, struct place *place)
{
	type = type_bare(type);
	if (depth == MAX_DEPTH / 4 || (type.kind == TYPE_ARRAY && type.size > 1))
		return false;
	if (!type_size(type))
		return true;
	if (type.kind == TYPE_ARRAY)
		return assign_go(machine, type_inner(&type), offset, depth + 1, used, place);
	if (type.kind == TYPE_STRUCT) {
		AUTO(type_members_deinit) struct type_members members = type_members(&type);
		FOR_EACH(member, members.items, members.count)
			if (!assign_go(machine, member->type, offset + member->number / 8,
				       depth + 1, used, place))
				return false;
		return true;
	}
	if (type.kind == TYPE_REAL || type.kind == TYPE_OTHER) {
		place_add_piece(place, offset, type.size, place_make(NOWHERE, IN_REAL_RESULT, 0));
		return true;
	}
	AUTO_FREE char *name = machine_go_argument(machine, ++*used);
	if (name)
		place_add_piece(place, offset, type.size, place_make(IN_VALUE, name, 0));
	return name;
}

static void place_go_result(const struct probe_machine *machine, struct variable *result,
			    unsigned *used)
{
	unsigned before = *used;
	result->place = (struct place){ .kind = IN_PIECES };
	if (assign_go(machine, result->type, 0, 0, used, &result->place))
		return;
	*used = before;
	free(result->place.pieces);
	result->place = place_make(NOWHERE, "it is too large to come back in registers", 0);
}

// Of structures, only strings are read. A view comes back in two registers. A string that owns its
// text is in the caller's memory, and on x86-64 its address comes back.
static struct place place_of_result(const struct probe_machine *machine, struct type type)
{
	if (type.kind == TYPE_REAL)
		return place_make(NOWHERE, IN_REAL_RESULT, 0);
	struct place place = place_make(IN_VALUE, "$retval", 0);
	if (!type_has_members(&type))
		return place;
	bool is_string = machine && machine->second_result && strings_is_type(&type);
	bool is_view = is_string && (*type.name == '&' || strstr(type.name, "_view<"));
	if (is_view) {
		AUTO_FREE char *second = machine_register(machine, machine->second_result);
		struct place both = { 0 };
		place_add_piece(&both, 0, 8, place);
		place_add_piece(&both, 8, 8, place_make(IN_VALUE, second, 0));
		return both;
	}
	if (is_string && machine->elf_machine == EM_X86_64)
		return place_make(IN_MEMORY, "$retval", 0);
	return place_make(
		NOWHERE,
		"the function returns a structure; $retval:x64 reads the register as it is", 0);
}

void results_place(const struct target *target, bool is_go, struct variable_scope *scope)
{
	unsigned used = 0;
	FOR_EACH(variable, scope->variables, scope->count) {
		if (variable->role != VARIABLE_RESULT || variable->place.kind == NOWHERE)
			continue;
		if (is_go)
			place_go_result(target->machine, variable, &used);
		else
			variable->place =
				place_of_result(target->machine, type_bare(variable->type));
	}
}
