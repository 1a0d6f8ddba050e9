#include "symbols/kallsyms.h"

#include <string.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/span.h"
#include "base/text.h"
#include "symbols/kallsyms_table.h"
#include "wire/varint.h"

#define RUNNING_PATH "/proc/kallsyms"

enum {
	BLOCK_SYMBOLS = 16,
	MAX_FUNCTION_SIZE = 1 << 20,
	// The file gives no sizes, and what follows a module's last function is not code.
	MAX_LAST_FUNCTION_SIZE = 16 << 10,
	READ_SIZE = 32 << 10
};

struct unsorted_symbol {
	uint64_t address;
	size_t name;	 // offset into loader.unsorted_names, which also keeps the file's order
	uint32_t module; // counts the changes of the last column
	uint8_t owner;	 // enum kallsyms_owner
};

struct loader {
	struct kallsyms *symbols;
	struct unsorted_symbol *unsorted;
	size_t unsorted_count;
	struct buffer unsorted_names;
	struct buffer module_name; // of the latest line that had one
	uint32_t module;
};

static void table_add(struct table *table, uint64_t address, const char *name, size_t size)
{
	bool follows_function = table->count && table->last.name[0];
	// Of aliases, the kernel's own text shows the first name too.
	if (follows_function ? address == table->last.address : !size)
		return;
	if (table->count++ % BLOCK_SYMBOLS == 0) {
		*APPEND(table->blocks, table->block_count) =
			(struct block){ address, table->packed.size };
		table->last.address = address;
		table->last.name[0] = '\0';
	}
	size_t shared = 0;
	while (shared < size && name[shared] == table->last.name[shared])
		shared++;
	uint8_t *out = buffer_reserve(&table->packed, 3 * (size_t)VARINT_MAX_SIZE + size);
	out = varint_put(out, address - table->last.address);
	out = varint_put_small(out, shared);
	out = varint_put_small(out, size - shared);
	memcpy(out, name + shared, size - shared);
	table->packed.size = (size_t)(out - table->packed.data) + size - shared;

	table->last.address = address;
	memcpy(table->last.name, name, size);
	table->last.name[size] = '\0';
}

static bool table_find(const struct table *table, uint64_t address, struct kernel_symbol *out)
{
	size_t low = 0;
	for (size_t high = table->block_count; low < high;) {
		size_t middle = low + (high - low) / 2;
		if (table->blocks[middle].address <= address)
			low = middle + 1;
		else
			high = middle;
	}
	if (!low)
		return false;

	const uint8_t *pos = table->packed.data + table->blocks[low - 1].offset;
	const uint8_t *end =
		table->packed.data +
		(low < table->block_count ? table->blocks[low].offset : table->packed.size);
	out->address = table->blocks[low - 1].address;
	while (pos < end) {
		uint64_t next = out->address + varint_take_trusted(&pos);
		if (next > address)
			break;
		size_t shared = (size_t)varint_take_trusted(&pos);
		size_t rest = (size_t)varint_take_trusted(&pos);
		out->address = next;
		memcpy(out->name + shared, pos, rest);
		out->name[shared + rest] = '\0';
		pos += rest;
	}
	return address - out->address <= MAX_FUNCTION_SIZE;
}

// Returns the length of a function's name without what Clang's control-flow integrity adds to it,
// or 0 for a symbol that marks the end of code.
static size_t function_name_size(const char *name, size_t size)
{
	if (name[0] == '_' && (text_equal(name, "_etext") || text_equal(name, "_einittext")))
		return 0;
	const char *suffix = strrchr(name, '.');
	if (suffix && (text_equal(suffix, ".cfi") || text_equal(suffix, ".cfi_jt")))
		size = (size_t)(suffix - name);
	return MIN(size, KALLSYMS_MAX_NAME);
}

// `module` is "[NAME]", or empty.
static void set_aside(struct loader *loader, uint64_t address, struct span name, const char *module)
{
	if (!text_equal(module, buffer_text(&loader->module_name))) {
		loader->module++;
		loader->module_name.size = 0;
		buffer_append(&loader->module_name, module, strlen(module));
	}
	bool is_generated = text_equal(module, "[bpf]") || text_after(module, "[__builtin__");
	*APPEND(loader->unsorted, loader->unsorted_count) =
		(struct unsorted_symbol){ address, loader->unsorted_names.size,
					  *module ? loader->module : 0,
					  is_generated ? KALLSYMS_GENERATED : KALLSYMS_MODULE };
	buffer_append(&loader->unsorted_names, name.data, name.size);
	buffer_append(&loader->unsorted_names, "", 1);
}

// A line is "ADDRESS TYPE NAME", and for a module's symbols a tab and "[MODULE]". Functions have
// the type t or T, or W if they are weak. An address of 0 is one that the kernel hides.
static void add_line(struct loader *loader, char *line)
{
	uint64_t address = 0;
	// A hex digit's value is its low 4 bits, plus 9 for a letter; only letters have bit 6.
	for (; *line > ' '; line++)
		address = address << 4 | (uint64_t)(((*line & 15) + 9 * (*line >> 6)) & 15);
	if (!address || line[0] != ' ' || !line[1] || line[2] != ' ')
		return;
	bool is_function = (line[1] | 0x20) == 't' || line[1] == 'W';
	struct table *own = &loader->symbols->tables[KALLSYMS_KERNEL];
	char *name = line + 3;
	size_t size = strcspn(name, TEXT_SPACE);
	if (!size || name[0] == '$') // Arm's mapping symbols
		return;
	char *module = name + size + strspn(name + size, TEXT_SPACE);
	if (*module)
		text_trim(module);
	name[size] = '\0';
	if (name[0] == '_' && text_equal(name, "_stext"))
		loader->symbols->text_start = address;
	size = is_function ? function_name_size(name, size) : 0;
	loader->symbols->function_count += size > 0;

	if (!*module && address >= own->last.address)
		table_add(own, address, name, size);
	else if (size || *module)
		set_aside(loader, address, (struct span){ name, size }, module);
}

// Reads in pieces, so that the file's several megabytes are never in memory at once.
static int add_file(struct loader *loader, int fd)
{
	AUTO_FREE char *text = xmalloc(READ_SIZE + 1);
	for (size_t kept = 0, total = 0; total <= FILE_MAX_SIZE;) {
		ssize_t size = read(fd, text + kept, READ_SIZE - kept);
		if (size < 0 && errno == EINTR)
			continue;
		if (size < 0)
			return -errno;
		total += (size_t)size;
		char *line = text, *end = text + kept + size;
		*end = '\0';
		for (char *newline; (newline = memchr(line, '\n', (size_t)(end - line)));) {
			*newline = '\0';
			add_line(loader, line);
			line = newline + 1;
		}
		if (size == 0) {
			add_line(loader, line);
			return 0;
		}
		// Keep the unfinished line, unless it fills the buffer and so is no symbol.
		kept = (size_t)(end - line);
		if (kept == READ_SIZE)
			kept = 0;
		memmove(text, line, kept);
	}
	return -EFBIG;
}

static int compare_unsorted(const void *a, const void *b)
{
	const struct unsorted_symbol *left = a, *right = b;
	if (left->address != right->address)
		return left->address < right->address ? -1 : 1;
	return left->name < right->name ? -1 : 1;
}

static void add_unsorted(struct loader *loader)
{
	if (loader->unsorted_count)
		qsort(loader->unsorted, loader->unsorted_count, sizeof(struct unsorted_symbol),
		      compare_unsorted);
	struct kallsyms *symbols = loader->symbols;
	for (size_t i = 0; i < loader->unsorted_count; i++) {
		const struct unsorted_symbol *symbol = &loader->unsorted[i];
		const struct unsorted_symbol *next =
			i + 1 < loader->unsorted_count ? symbol + 1 : NULL;
		const char *name = (const char *)loader->unsorted_names.data + symbol->name;
		struct table *table = &symbols->tables[symbol->owner];
		table_add(table, symbol->address, name, strlen(name));
		uint64_t end = symbol->address + MAX_LAST_FUNCTION_SIZE;
		if (symbol->module && end > symbol->address &&
		    (!next || (next->module != symbol->module && next->address > end)))
			table_add(table, end, "", 0);
	}
	free(loader->unsorted);
	buffer_deinit(&loader->unsorted_names);
	buffer_deinit(&loader->module_name);

	symbols->lowest = UINT64_MAX;
	FOR_EACH(table, symbols->tables, KALLSYMS_OWNERS)
		if (table->count)
			symbols->lowest = MIN(symbols->lowest, table->blocks->address);
}

int kallsyms_load(struct kallsyms **out, int dir_fd, const char *path, struct failure *err)
{
	AUTO_CLOSE int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (fd < 0)
		return fail(err, errno, "cannot open %s", path);
	return kallsyms_read(out, fd, path, err);
}

int kallsyms_read(struct kallsyms **out, int fd, const char *path, struct failure *err)
{
	struct loader loader = { .symbols = xcalloc(1, sizeof(struct kallsyms)) };
	int result = add_file(&loader, fd);
	add_unsorted(&loader);
	if (result == 0 && kallsyms_count(loader.symbols)) {
		*out = loader.symbols;
		return 0;
	}
	kallsyms_destroy(loader.symbols);
	if (result < 0)
		return fail(err, -result, "cannot read %s", path);
	return fail(err, EPERM, "%s shows no addresses", path);
}

struct kallsyms *kallsyms_parse(char *text)
{
	struct loader loader = { .symbols = xcalloc(1, sizeof(struct kallsyms)) };
	for (char *line; (line = text_next_line(&text));)
		add_line(&loader, line);
	add_unsorted(&loader);
	if (!kallsyms_count(loader.symbols))
		kallsyms_destroy(TAKE_PTR(loader.symbols));
	return loader.symbols;
}

// The kernel decides at the opening whether the file shows addresses. Level 1 is safe: it still
// hides them from all without CAP_SYSLOG.
int kallsyms_open_running(struct failure *err)
{
	uint64_t level;
	bool is_lowered = file_number(AT_FDCWD, &level, KPTR_RESTRICT) && level == 2 &&
			  file_write(AT_FDCWD, KPTR_RESTRICT, O_TRUNC, "1") == 0;
	int fd = open(RUNNING_PATH, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (fd < 0)
		fd = fail(err, errno, "cannot open " RUNNING_PATH);
	if (is_lowered)
		file_write(AT_FDCWD, KPTR_RESTRICT, O_TRUNC, "2");
	return fd;
}

int kallsyms_load_running(struct kallsyms **out, struct failure *err)
{
	AUTO_CLOSE int fd = kallsyms_open_running(err);
	return fd < 0 ? fd : kallsyms_read(out, fd, RUNNING_PATH, err);
}

void kallsyms_empty(struct kallsyms *symbols)
{
	FOR_EACH(table, symbols->tables, ARRAY_SIZE(symbols->tables)) {
		if (!symbols->mapping.size) {
			buffer_deinit(&table->packed);
			free(table->blocks);
		}
		*table = (struct table){ 0 };
	}
	if (symbols->mapping.size)
		munmap((void *)symbols->mapping.data, symbols->mapping.size);
	symbols->mapping = NO_BYTES;
}

void kallsyms_destroy(struct kallsyms *symbols)
{
	if (symbols)
		kallsyms_empty(symbols);
	free(symbols);
}

void kallsyms_keep_current(struct kallsyms *symbols, kallsyms_refresher *refresh, void *context)
{
	symbols->refresh = refresh;
	symbols->context = context;
	// On some architectures modules are loaded below the kernel, within reach of a call.
	uint64_t reach = symbols->lowest > UINT32_MAX ? UINT64_C(4) << 30 : 32 << 20;
	symbols->lowest -= MIN(symbols->lowest, reach);
}

void kallsyms_replace(struct kallsyms *symbols, struct kallsyms *newer)
{
	struct kallsyms old = *symbols;
	*symbols = *newer;
	kallsyms_keep_current(symbols, old.refresh, old.context);
	*newer = old;
	kallsyms_destroy(newer);
}

// Returns the owner of the function, or KALLSYMS_OWNERS if there is none.
static enum kallsyms_owner find_function(const struct kallsyms *symbols, uint64_t address,
					 struct kernel_symbol *out)
{
	enum kallsyms_owner found = KALLSYMS_OWNERS;
	for (enum kallsyms_owner owner = 0; owner < KALLSYMS_OWNERS; owner++) {
		struct kernel_symbol other;
		if (found == KALLSYMS_OWNERS) {
			if (table_find(&symbols->tables[owner], address, out))
				found = owner;
		} else if (table_find(&symbols->tables[owner], address, &other) &&
			   other.address > out->address) {
			*out = other;
			found = owner;
		}
	}
	return found != KALLSYMS_OWNERS && out->name[0] ? found : KALLSYMS_OWNERS;
}

// No code comes or goes there, although the address may be that of data.
static bool is_inside_kernel(const struct kallsyms *symbols, uint64_t address)
{
	return symbols->text_start && address >= symbols->text_start &&
	       address < symbols->tables[KALLSYMS_KERNEL].last.address;
}

bool kallsyms_find(const struct kallsyms *symbols, uint64_t address, struct kernel_symbol *out)
{
	enum kallsyms_owner owner = find_function(symbols, address, out);
	if (owner != KALLSYMS_KERNEL && symbols->refresh && kallsyms_may_cover(symbols, address) &&
	    !is_inside_kernel(symbols, address) && symbols->refresh(symbols->context, owner))
		owner = find_function(symbols, address, out);
	return owner != KALLSYMS_OWNERS;
}

bool kallsyms_may_cover(const struct kallsyms *symbols, uint64_t address)
{
	return address >= symbols->lowest;
}

uint64_t kallsyms_text_start(const struct kallsyms *symbols)
{
	return symbols->text_start;
}

size_t kallsyms_count(const struct kallsyms *symbols)
{
	return symbols->function_count;
}

size_t kallsyms_bytes(const struct kallsyms *symbols)
{
	size_t bytes = 0;
	FOR_EACH(table, symbols->tables, ARRAY_SIZE(symbols->tables))
		bytes += table->packed.size + table->block_count * sizeof(struct block);
	return bytes;
}
