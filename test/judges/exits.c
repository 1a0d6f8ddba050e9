// For each function of a binary, prints its exits as a line of JSON.
#include <inttypes.h>
#include <stdio.h>

#include "base/cleanup.h"
#include "probe/exits.h"

static void print_function(struct target *target, const struct symbol *symbol)
{
	AUTO(exits_deinit) struct exits exits = { 0 };
	struct failure err;
	printf("{\"name\": \"%s\", \"start\": %" PRIu64 ", \"size\": %" PRIu64 ", ", symbol->name,
	       symbol->address, symbol->size);
	if (exits_find(target, symbol, &exits, &err) < 0) {
		printf("\"refused\": \"%s\"}\n", err.message);
		return;
	}
	printf("\"exits\": [");
	FOR_EACH(exit, exits.items, exits.count)
		printf("%s[%" PRIu64 ", \"%s\", %d]", exit == exits.items ? "" : ", ",
		       exit->address, exit->kind == EXIT_KIND(RETURN) ? "return" : "jump",
		       exit->is_shared);
	printf("]}\n");
}

int main(int argc, char **argv)
{
	AUTO(target_close) struct target target = { 0 };
	struct failure err;
	if (argc != 2 || target_open(&target, (struct target_name){ .binary = argv[1] },
				     (struct target_needs){ 0 }, &err) < 0)
		return 1;
	FOR_EACH(symbol, target.symbols.items, target.symbols.count)
		if (symbol->type == STT_FUNC && !strstr(symbol->name, ".cold"))
			print_function(&target, symbol);
	return 0;
}
