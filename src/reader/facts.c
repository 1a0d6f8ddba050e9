#include "reader/facts.h"

#include <inttypes.h>

#include "base/text.h"

enum {
	MAX_INSTANCES = 4096,
	MAX_INSTANCE_NAME = 1024,
};

static void machine_destroy(struct machine *machine)
{
	free(machine->release);
	free(machine->architecture);
	free(machine->name);
	free(machine->boot_id);
	free(machine->path);
	free(machine->label);
	threads_deinit(&machine->threads);
	value_names_deinit(&machine->names);
	free(machine->syscalls);
	descriptions_deinit(&machine->descriptions);
	map_free_pointers(&machine->tracks);
	free(machine->clocks);
	scope_deinit(&machine->scope);
	sorter_deinit(&machine->sorter);
	free(machine);
}

void trace_facts_deinit(struct trace_facts *facts)
{
	FOR_EACH(machine, facts->machines, facts->machine_count)
		machine_destroy(*machine);
	FOR_EACH(origin, facts->origins, facts->origin_count) {
		free((*origin)->instance);
		free(*origin);
	}
	free(facts->machines);
	free(facts->origins);
	map_deinit(&facts->machines_by_id);
	map_deinit(&facts->origins_by_key);
	string_table_deinit(&facts->instances);
	map_deinit(&facts->prescanned_parts);
	map_deinit(&facts->stream_ends);
	event_types_deinit(&facts->types);
	stack_table_deinit(&facts->stacks);
}

struct machine *facts_machine(struct trace_facts *facts, uint32_t id, struct machine *host)
{
	struct machine *machine = map_get_pointer(&facts->machines_by_id, id);
	if (machine)
		return machine;
	if (facts->machine_count == MACHINES_MAX) {
		facts->unreadable++;
		return NULL;
	}
	machine = xcalloc(1, sizeof(*machine));
	machine->index = (uint32_t)facts->machine_count;
	machine->host = host ? host : machine;
	machine->timeline = machine;
	machine->sorter.is_one_of_many = machine->index > 0;
	map_set(&facts->machines_by_id, id, (uintptr_t)machine);
	*APPEND(facts->machines, facts->machine_count) = machine;
	return machine;
}

int facts_origin(struct trace_facts *facts, struct machine *machine, uint32_t part,
		 struct span instance)
{
	instance.size = MIN(instance.size, MAX_INSTANCE_NAME);
	size_t number = 0;
	if (instance.size) {
		number = string_table_add_up_to(&facts->instances, instance, MAX_INSTANCES);
		if (!number) {
			facts->unreadable++;
			return -1;
		}
	}
	uint64_t key = (uint64_t)part << 32 | machine->index << 16 | number;
	uint64_t place = map_get(&facts->origins_by_key, key);
	if (place)
		return (int)place - 1;
	if (facts->origin_count == ORIGINS_MAX) {
		facts->unreadable++;
		return -1;
	}
	struct origin *origin = xmalloc(sizeof(*origin));
	*origin = (struct origin){ .machine = machine,
				   .part = part,
				   .instance = number ? span_to_text(instance) : NULL,
				   .instance_number = (uint16_t)number,
				   .was_prescanned = map_get(&facts->prescanned_parts, part),
				   .first_time = UINT64_MAX };
	*APPEND(facts->origins, facts->origin_count) = origin;
	map_set(&facts->origins_by_key, key, facts->origin_count);
	return (int)facts->origin_count - 1;
}

const char *facts_label(const struct trace_facts *facts, struct machine *machine)
{
	if (machine->label || facts->machine_count < 2)
		return machine->label;
	bool is_unique = machine->name;
	FOR_EACH(other, facts->machines, facts->machine_count)
		if (is_unique && *other != machine &&
		    text_equal(or_empty((*other)->name), machine->name))
			is_unique = false;
	machine->label =
		is_unique ? xstrdup(machine->name)
			  : xasprintf("%s-%" PRIu32, machine->name ? machine->name : "machine",
				      machine->index + 1);
	return machine->label;
}

const char *machine_syscall_name(struct machine *machine, const struct thread *thread,
				 uint64_t number)
{
	if (!machine->syscalls)
		machine->syscalls = xcalloc(1, sizeof(*machine->syscalls));
	return syscall_name(machine->syscalls, machine->architecture, thread && thread->is_32_bit,
			    number);
}
