#include "convert/ctf/mapper_functions.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "symbols/symbol_names.h"
#include "trace_numbers.h"

enum {
	MAX_CALL_DEPTH = 1 << 14,
	MAX_NAMES = 1 << 20,
};

void functions_plan(struct event_plan *plan)
{
	const char *event = text_after(plan->name, "lttng_ust_cyg_profile:");
	if (!event)
		event = text_after(plan->name, "lttng_ust_cyg_profile_fast:");
	if (event && text_equal(event, "func_entry"))
		plan->role = CTF_FUNCTION_ENTRY;
	else if (event && text_equal(event, "func_exit"))
		plan->role = CTF_FUNCTION_EXIT;
}

// The file at that path on this machine is used only if its build id is that of the one that ran.
// Otherwise the result is NULL or an empty table.
static const struct symbols *symbols_of(struct mapper *m, const struct loaded_file *file)
{
	if (!file->build_id)
		return NULL;
	AUTO_FREE char *key = xasprintf("%s %s", file->build_id, file->path);
	size_t number = string_table_add(&m->symbol_files, span_of_text(key));
	struct symbols *symbols = map_get_pointer(&m->symbols, number);
	if (symbols)
		return symbols;
	symbols = xcalloc(1, sizeof(*symbols));
	map_set(&m->symbols, number, (uintptr_t)symbols);

	AUTO(elf_close) struct elf_file elf;
	if (elf_open(&elf, file->path, file->path, &(struct failure){ 0 }) < 0)
		return symbols;
	AUTO_FREE char *build_id = elf_build_id(&elf);
	if (build_id && text_equal(build_id, file->build_id))
		symbols_add_elf(symbols, &elf);
	return symbols;
}

static char *name_of(struct mapper *m, const struct track_owner *process, uint64_t address)
{
	// Unloaded files stay in the list, so the latest one that covers the address counts.
	for (size_t i = process->file_count; i--;) {
		const struct loaded_file *file = &process->files[i];
		if (address - file->base >= file->size)
			continue;
		uint64_t in_file = address - (file->is_relocated ? file->base : 0);
		const struct symbols *symbols = symbols_of(m, file);
		const struct symbol *symbol =
			symbols ? symbols_function_at(symbols, in_file) : NULL;
		const char *slash = strrchr(file->path, '/');
		if (symbol)
			return symbol_title(symbol->name);
		return xasprintf("%s+0x%" PRIx64, slash ? slash + 1 : file->path, in_file);
	}
	return xasprintf("0x%" PRIx64, address);
}

// The cache is keyed by a hash of process and address, to keep one lookup per call. The key also
// has files_version, since a load or a build id can change the name at an address.
static uint64_t name_id_of(struct mapper *m, const struct ctf_event *e, uint64_t address)
{
	const struct track_owner *process = mapper_process_of(m, e);
	uint64_t key = hash_mix(hash_mix((uintptr_t)process, process->files_version), address);
	uint64_t id = map_get(&m->function_names, key);
	if (id)
		return id;
	if (m->function_names.count == MAX_NAMES)
		map_clear(&m->function_names);
	AUTO_FREE char *name = name_of(m, process, address);
	id = intern_text(&m->interner, INTERNED_DATA_EVENT_NAMES, name);
	map_set(&m->function_names, key, id);
	return id;
}

// An exit also ends the open slices above its function's, whose exits a longjmp skipped or the
// tracer lost. Returns false if the function has no open slice.
static bool write_exit(struct mapper *m, const struct ctf_event *e, uint64_t track)
{
	struct buffer *stack = &e->owner->call_stack;
	const uint64_t *addresses = (const uint64_t *)stack->data;
	size_t depth = stack->size / sizeof(uint64_t);
	if (!depth)
		return false;
	// The fast form of an exit has no address, and ends the innermost function.
	uint64_t address = ctf_number(e->payload, "addr", addresses[depth - 1]);
	size_t found = depth;
	while (found && addresses[found - 1] != address)
		found--;
	if (!found)
		return false;
	for (; depth >= found; depth--)
		mapper_write(m, e, track, TRACK_EVENT_TYPE_SLICE_END, 0);
	stack->size = depth * sizeof(uint64_t);
	return true;
}

bool functions_write(struct mapper *m, const struct ctf_event *e)
{
	uint64_t track = mapper_track_of(m, e->owner);
	if (e->plan->role == CTF_FUNCTION_EXIT)
		return write_exit(m, e, track);
	uint64_t address;
	if (!ctf_integer(ctf_member(e->payload, "addr"), &address) ||
	    e->owner->call_stack.size == MAX_CALL_DEPTH * sizeof(address))
		return false;
	buffer_append(&e->owner->call_stack, &address, sizeof(address));
	uint64_t name_id = name_id_of(m, e, address);
	mapper_add_arguments(m, e);
	mapper_write(m, e, track, TRACK_EVENT_TYPE_SLICE_BEGIN, name_id);
	return true;
}
