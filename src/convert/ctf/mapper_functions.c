// The entries and exits of functions that LTTng-UST records become slices.
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "convert/ctf/mapper.h"
#include "symbols/symbol_names.h"
#include "trace_numbers.h"

enum {
	MAX_CALL_DEPTH = 1 << 14,
	MAX_NAMES = 1 << 20,
};

// The file on this machine counts only if it is the very one that ran.
static const struct symbols *symbols_of(struct mapper *m, const struct loaded_file *file)
{
	if (!file->build_id)
		return NULL;
	uint64_t key =
		hash_bytes(hash_bytes(0, span_of_text(file->build_id)), span_of_text(file->path));
	struct symbols *symbols = map_get_pointer(&m->symbols, key);
	if (symbols)
		return symbols;
	map_set(&m->symbols, key, (uintptr_t)(symbols = xcalloc(1, sizeof(*symbols))));
	AUTO(elf_close) struct elf_file elf;
	AUTO_FREE char *build_id =
		elf_open(&elf, file->path, file->path, &(struct failure){ 0 }) == 0
			? elf_build_id(&elf)
			: NULL;
	if (build_id && text_equal(build_id, file->build_id))
		symbols_add_elf(symbols, &elf);
	return symbols;
}

static char *name_of(struct mapper *m, const struct actor *process, uint64_t address)
{
	// A later file takes the place of an earlier one.
	for (size_t i = process->file_count; i--;) {
		const struct loaded_file *file = &process->files[i];
		if (address - file->base >= file->size)
			continue;
		uint64_t own = address - (file->is_relocated ? file->base : 0);
		const struct symbols *symbols = symbols_of(m, file);
		const struct symbol *symbol = symbols ? symbols_function_at(symbols, own) : NULL;
		const char *slash = strrchr(file->path, '/');
		return symbol ? symbol_title(symbol->name)
			      : xasprintf("%s+0x%" PRIx64, slash ? slash + 1 : file->path, own);
	}
	return xasprintf("0x%" PRIx64, address);
}

static uint64_t name_id_of(struct mapper *m, const struct ctf_event *e, uint64_t address)
{
	const struct actor *process = user_process_of(m, e);
	uint64_t key = hash_mix(hash_mix((uintptr_t)process, process->load_count), address);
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

// An exit also ends the functions that its own called, as after a longjmp or a loss.
static bool write_exit(struct mapper *m, const struct ctf_event *e, uint64_t track)
{
	struct buffer *stack = &e->actor->functions;
	const uint64_t *addresses = (const uint64_t *)stack->data;
	size_t depth = stack->size / sizeof(uint64_t), found = depth;
	// The fast form of an exit has no address.
	uint64_t address = depth ? ctf_number(e->payload, "addr", addresses[depth - 1]) : 0;
	while (found && addresses[found - 1] != address)
		found--;
	if (!found)
		return false;
	for (; depth >= found; depth--)
		mapper_write(m, e, track, TRACK_EVENT_TYPE_SLICE_END, 0);
	stack->size = depth * sizeof(uint64_t);
	return true;
}

bool user_write_function(struct mapper *m, const struct ctf_event *e)
{
	uint64_t track = mapper_track_of(m, e->actor), address;
	if (e->plan->role == CTF_FUNCTION_EXIT)
		return write_exit(m, e, track);
	if (!ctf_integer(ctf_member(e->payload, "addr"), &address) ||
	    e->actor->functions.size == MAX_CALL_DEPTH * sizeof(address))
		return false;
	buffer_append(&e->actor->functions, &address, sizeof(address));
	uint64_t name_id = name_id_of(m, e, address);
	mapper_add_arguments(m, e);
	mapper_write(m, e, track, TRACK_EVENT_TYPE_SLICE_BEGIN, name_id);
	return true;
}
