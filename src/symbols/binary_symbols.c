#include "symbols/binary_symbols.h"

#include "symbols/go_symbols.h"
#include "symbols/mini_debug_info.h"
#include "symbols/symbol_names.h"

int binary_symbols_add(struct symbols *symbols, const struct elf_file *elf,
		       const struct elf_file *debug_elf, struct failure *err)
{
	symbols_add_elf(symbols, elf);
	symbols_add_elf(symbols, debug_elf);
	int result = debug_elf->path ? 0 : mini_debug_info_add_symbols(symbols, elf, err);
	go_symbols_add(symbols, elf);
	return result;
}

// Of several names for one function, that with the fewest leading underscores comes first, and then
// the shortest: "free" before "cfree" and "__libc_free".
static int compare_symbols(const void *a, const void *b)
{
	const struct symbol *left = a, *right = b;
	if (left->address != right->address)
		return left->address < right->address ? -1 : 1;
	int order = (int)strspn(left->name, "_") - (int)strspn(right->name, "_");
	if (!order)
		order = (int)strlen(left->name) - (int)strlen(right->name);
	return order ? order : strcmp(left->name, right->name);
}

// Keeps only the functions that have a size, and of those at one address only the best name.
void function_names_load(struct function_names *names, const struct elf_file *elf,
			 const struct elf_file *debug_elf)
{
	struct symbols *symbols = &names->symbols;
	binary_symbols_add(symbols, elf, debug_elf, &(struct failure){ 0 });
	size_t kept = 0;
	FOR_EACH(symbol, symbols->items, symbols->count)
		if (symbol_is_code(symbol) && symbol->size)
			symbols->items[kept++] = *symbol;
	if (kept)
		qsort(symbols->items, kept, sizeof(*symbols->items), compare_symbols);
	symbols->count = 0;
	FOR_EACH(symbol, symbols->items, kept)
		if (!symbols->count ||
		    symbols->items[symbols->count - 1].address != symbol->address)
			symbols->items[symbols->count++] = *symbol;
	symbols->items = xrealloc(symbols->items, (symbols->count + 1) * sizeof(*symbols->items));
	names->short_names = xcalloc(symbols->count + 1, sizeof(*names->short_names));
	names->bytes = symbols->count * (sizeof(*symbols->items) + sizeof(*names->short_names));
	FOR_EACH(pool, symbols->pools, symbols->pool_count)
		names->bytes += pool->size;
}

void function_names_deinit(struct function_names *names)
{
	FOR_EACH(name, names->short_names, names->symbols.count)
		free(*name);
	free(names->short_names);
	symbols_deinit(&names->symbols);
	*names = (struct function_names){ 0 };
}

const char *function_names_at(struct function_names *names, uint64_t address)
{
	const struct symbol *items = names->symbols.items;
	size_t low = 0, high = names->symbols.count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (items[middle].address <= address)
			low = middle + 1;
		else
			high = middle;
	}
	if (!low)
		return NULL;
	size_t index = low - 1; // the last function that starts at or before the address
	if (address - items[index].address >= items[index].size)
		return NULL;
	if (!names->short_names[index])
		names->short_names[index] = symbol_short_name(&items[index]);
	return names->short_names[index];
}
