// An ELF file: its headers, notes, symbols and SDT markers, and the lengths of its instructions.
// The debug file that it names is not looked for.
#include "base/cleanup.h"
#include "probe/probe.h"
#include "probe/sdt.h"
#include "probe/x86.h"
#include "support/fuzz.h"
#include "symbols/symbol_names.h"
#include "wire/message.h"

enum {
	MAX_SYMBOLS = 64, // of those that are looked into
	MAX_CODE = 256,
	X86_LONGEST = 15,
};

static int on_marker(void *context, const struct marker *marker)
{
	AUTO_MESSAGE Pb__Probes *probes = probes_create();
	AUTO(strings_deinit) struct strings notices = { 0 };
	Pb__Probe *probe = probes_add(probes);
	marker_add_arguments(context, marker, probe, &notices);

	struct failure err;
	probe->group = xstrdup("group");
	probe->event = probe_legal_name(marker->name, 48);
	probe->title = xstrdup(marker->provider);
	probe->symbol = xstrdup("symbol");
	REQUIRE(probe_check(probe, &err) == 0);
	return 0;
}

// An x86 instruction's length depends on its own bytes alone.
static void decode_x86(struct span code, bool is_64)
{
	for (size_t size; code.size; code = span_from(code, MAX(size, 1))) {
		size = x86_instruction_size(code, is_64);
		REQUIRE(size <= MIN(code.size, X86_LONGEST));
		REQUIRE(!size ||
			x86_instruction_size((struct span){ code.data, size }, is_64) == size);
	}
}

static void look_into(const struct target *target, const struct symbol *symbol)
{
	AUTO_FREE char *title = symbol_title(symbol->name);
	AUTO_FREE char *plain = symbol_plain_name(title);
	REQUIRE(symbol_matches(symbol, symbol->name) == symbol_is_code(symbol));
	symbol_matches(symbol, plain);
	symbol_matches(symbol, "w*");
	REQUIRE(!symbol_is_code(symbol) || symbols_function_at(&target->symbols, symbol->address));

	uint64_t offset;
	AUTO(buffer_deinit) struct buffer code = { 0 };
	if (!elf_offset_of(&target->elf, symbol->address, &offset) ||
	    !elf_read(&target->elf, offset, MIN(symbol->size, MAX_CODE), &code))
		return;
	machine_instruction_size(target->machine, symbol->is_thumb, span_of(&code));
	decode_x86(span_of(&code), target->elf.is_64);
}

bool fuzz_one(struct span input)
{
	struct failure err;
	AUTO(target_close) struct target target = { 0 };
	if (elf_open(&target.elf, fuzz_file(input), "input", &err) < 0) {
		// Short inputs go to the decoder, which in a whole file few mutations would reach.
		struct span code = { input.data, MIN(input.size, MAX_CODE) };
		decode_x86(code, true);
		decode_x86(code, false);
		return false;
	}
	target.machine = machine_find(target.elf.machine, target.elf.is_64);
	target.build_id = elf_build_id(&target.elf);
	free(elf_debug_link(&target.elf, &(uint32_t){ 0 }));
	symbols_add_elf(&target.symbols, &target.elf);
	FOR_EACH(symbol, target.symbols.items, MIN(target.symbols.count, MAX_SYMBOLS))
		look_into(&target, symbol);
	markers_visit(&target.elf, on_marker, &target);
	return target.symbols.count;
}
