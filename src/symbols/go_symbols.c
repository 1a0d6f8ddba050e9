#include "symbols/go_symbols.h"

#include "symbols/go_table.h"

static void add_from_table(struct symbols *symbols, const struct elf_file *elf)
{
	struct go_table table = { 0 };
	go_table_read(&table, elf);
	*APPEND(symbols->pools, symbols->pool_count) = table.bytes;
	struct go_function function;
	for (size_t i = 0; i < table.count; i++)
		if (go_table_function(&table, i, &function))
			*APPEND(symbols->items, symbols->count) =
				(struct symbol){ .name = function.name,
						 .address = function.address,
						 .size = function.size,
						 .type = STT_FUNC,
						 .is_go = strchr(function.name, '.') };
}

void go_symbols_add(struct symbols *symbols, const struct elf_file *elf)
{
	if (!elf_section(elf, ".go.buildinfo"))
		return;
	// Code outside these two symbols has been linked in from C.
	const struct symbol *start = symbols_find(symbols, "runtime.text");
	const struct symbol *end = symbols_find(symbols, "runtime.etext");
	if (!start || !end) {
		add_from_table(symbols, elf);
		return;
	}
	FOR_EACH(symbol, symbols->items, symbols->count)
		symbol->is_go = symbol->address >= start->address &&
				symbol->address < end->address && strchr(symbol->name, '.');
}
