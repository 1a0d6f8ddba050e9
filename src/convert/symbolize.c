#include "convert/symbolize.h"

#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/log.h"
#include "base/program.h"
#include "base/text.h"
#include "symbols/binary_symbols.h"
#include "symbols/debug_file.h"
#include "symbols/source_lines.h"
#include "symbols/symbol_names.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	MAX_FOLDER_DEPTH = 64,
	MAX_INLINED = 64,
	PACKET_BYTES = 256 << 10,
};

// One file of the device. Two may have the same build id.
struct module {
	uint32_t file, build_id; // texts of the stack table
	char *hex_id;
	struct map addresses;
	bool lacks_names; // some of its frames have none
	char *found;	  // the best file for it so far, or NULL
	int rank;	  // of that file; see rank_of
};

struct modules {
	struct module *items;
	size_t count;
};

static void modules_deinit(struct modules *modules)
{
	FOR_EACH(module, modules->items, modules->count) {
		free(module->hex_id);
		map_deinit(&module->addresses);
		free(module->found);
	}
	free(modules->items);
}

static void list_modules(const struct stack_table *table, struct modules *modules)
{
	AUTO(map_deinit) struct map places = { 0 };
	for (uint32_t number = 1; number <= table->frames.count; number++) {
		struct frame frame = stack_table_frame(table, number);
		uint64_t key = (uint64_t)frame.file << 32 | frame.build_id;
		if (!frame.build_id)
			continue;
		if (!map_get(&places, key)) {
			struct span id = stack_table_text(table, frame.build_id);
			*APPEND(modules->items, modules->count) =
				(struct module){ frame.file, frame.build_id,
						 .hex_id = text_of_hex(id.data, id.size) };
			map_set(&places, key, modules->count);
		}
		struct module *module = &modules->items[map_get(&places, key) - 1];
		map_set(&module->addresses, frame.address, true);
		module->lacks_names |= !frame.function;
	}
}

// A file with DWARF is best, and then one with a full symbol table.
static int rank_of(const struct elf_file *elf)
{
	int rank = elf_section(elf, ".symtab") ? 2 : 1;
	return debug_file_has_dwarf(elf) ? rank + 2 : rank;
}

static void consider_file(struct modules *modules, const char *path)
{
	AUTO(elf_close) struct elf_file elf;
	if (elf_open(&elf, path, path, &(struct failure){ 0 }) < 0)
		return;
	AUTO_FREE char *id = elf_build_id(&elf);
	if (!id)
		return;
	int rank = rank_of(&elf);
	FOR_EACH(module, modules->items, modules->count) {
		if (rank <= module->rank || !text_equal(module->hex_id, id))
			continue;
		free(module->found);
		module->found = xstrdup(path);
		module->rank = rank;
	}
}

// Links to files are followed, as a .build-id folder has them. Links to folders are not.
static void search(struct modules *modules, const char *path, int depth)
{
	struct stat status;
	if ((depth ? lstat(path, &status) : stat(path, &status)) < 0 || !S_ISDIR(status.st_mode)) {
		consider_file(modules, path);
		return;
	}
	AUTO(strings_deinit) struct strings names = { 0 };
	if (depth < MAX_FOLDER_DEPTH)
		file_list_all(AT_FDCWD, path, &names);
	FOR_EACH(name, names.items, names.count) {
		AUTO_FREE char *inner = xasprintf("%s/%s", path, *name);
		search(modules, inner, depth + 1);
	}
}

// The outermost function is named by its symbol, as on the device, and inlined ones by the DWARF.
static void write_address(struct function_names *names, struct debug_info *debug, uint64_t address,
			  struct buffer *out)
{
	struct source_line lines[MAX_INLINED] = { 0 };
	const char *outermost = function_names_at(names, address);
	size_t count = debug ? source_lines_at(debug, address, lines, ARRAY_SIZE(lines)) : 0;
	if (!count && !outermost)
		return;
	count = MAX(count, 1);
	size_t entry = wire_begin(out, MODULE_SYMBOLS_ADDRESS_SYMBOLS);
	wire_uint(out, ADDRESS_SYMBOLS_ADDRESS, address);
	FOR_EACH(line, lines, count) {
		const char *name = or_empty(line->function);
		bool is_go = *name != '_' && strchr(name, '.'); // as in "main.f"
		AUTO_FREE char *short_name =
			symbol_short_name(&(struct symbol){ .name = name, .is_go = is_go });
		size_t begun = wire_begin(out, ADDRESS_SYMBOLS_LINES);
		wire_string(out, LINE_FUNCTION_NAME,
			    outermost && line == lines + count - 1 ? outermost : short_name);
		if (line->file) {
			wire_string(out, LINE_SOURCE_FILE_NAME, line->file);
			wire_uint(out, LINE_LINE_NUMBER, line->line);
		}
		wire_end(out, begun);
	}
	wire_end(out, entry);
}

// This runs in a child process. Without DWARF, or without libdw, there are only names.
static void write_addresses(void *context, struct buffer *out)
{
	const struct module *module = context;
	AUTO(elf_close) struct elf_file elf;
	AUTO(elf_close) struct elf_file debug_elf = { 0 };
	struct failure err;
	if (elf_open(&elf, module->found, module->found, &err) < 0)
		return;
	if (!debug_file_has_dwarf(&elf))
		debug_file_find(&debug_elf, &elf);
	AUTO(function_names_deinit) struct function_names names = { 0 };
	function_names_load(&names, &elf, &debug_elf);
	struct debug_info *debug = NULL;
	if ((debug_elf.path || debug_file_has_dwarf(&elf)) &&
	    debug_info_open(&debug, &elf, debug_elf.path ? &debug_elf : NULL, &err) < 0)
		log_warning("%s gives no lines: %s", module->found, err.message);
	FOR_EACH(slot, module->addresses.slots, module->addresses.capacity)
		if (slot->value)
			write_address(&names, debug, slot->key, out);
	debug_info_close(debug);
}

static void write_module(const struct stack_table *table, struct module *module,
			 struct packet_sink *sink)
{
	AUTO(buffer_deinit) struct buffer addresses = { 0 };
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	AUTO_FREE char *title = xasprintf("the reading of %s", module->found);
	struct failure err;
	if (program_call(title, write_addresses, module, &addresses, &err) < 0) {
		log_warning("%s", err.message);
		return;
	}
	for (struct span rest = span_of(&addresses); rest.size;) {
		size_t begun = wire_begin(&packet, TRACE_PACKET_MODULE_SYMBOLS);
		wire_span(&packet, MODULE_SYMBOLS_PATH, stack_table_text(table, module->file));
		wire_span(&packet, MODULE_SYMBOLS_BUILD_ID,
			  stack_table_text(table, module->build_id));
		for (struct wire_field entry;
		     packet.size < PACKET_BYTES && wire_take_field(&rest, &entry);)
			buffer_append(&packet, entry.whole.data, entry.whole.size);
		wire_end(&packet, begun);
		sink_send(sink, &packet);
	}
}

int symbolize(const struct stack_table *table, const struct strings *folders,
	      struct packet_sink *sink, struct failure *err)
{
	AUTO(modules_deinit) struct modules modules = { 0 };
	list_modules(table, &modules);
	FOR_EACH(folder, folders->items, folders->count) {
		if (access(*folder, R_OK) < 0)
			return fail(err, errno, "cannot read %s", *folder);
		search(&modules, *folder, 0);
	}
	size_t found = 0;
	FOR_EACH(module, modules.items, modules.count) {
		AUTO_FREE char *path = span_to_text(stack_table_text(table, module->file));
		if (module->found)
			write_module(table, module, sink);
		else if (module->lacks_names && !text_after(path, "/["))
			log_warning("no symbols for %s: no file has the build id %s", path,
				    module->hex_id);
		found += module->found != NULL;
	}
	log_info("found symbols for %zu of the stacks' %zu files that have a build id", found,
		 modules.count);
	return 0;
}
