// An ELF file: its headers, notes, symbols and SDT markers, and the exits of its functions. The
// debug file that it names is not looked for. Its unwinding rules are indexed, but libunwind does
// not run. Any other input is tried as code, as a name, as BTF and as a JIT's map.
#include "base/cleanup.h"
#include "base/file.h"
#include "probe/exits.h"
#include "probe/sdt.h"
#include "probe/x86.h"
#include "stacks/jit_names.h"
#include "support/fuzz.h"
#include "symbols/binary_symbols.h"
#include "symbols/frame_table.h"
#include "symbols/go_symbols.h"
#include "symbols/go_table.h"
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
	Pb__Probe *probe = probes_add(probes);
	AUTO(marker_operands_deinit)
	struct marker_operands operands = marker_operands_read(context, marker);
	FOR_EACH(operand, operands.items, operands.count)
		if (operand->fetch)
			marker_operand_add(operand, "arg", probe);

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
		size = x86_decode(code, is_64, 0).size;
		REQUIRE(size <= MIN(code.size, X86_LONGEST));
		REQUIRE(!size ||
			x86_decode((struct span){ code.data, size }, is_64, 0).size == size);
	}
}

static void read_as_btf(struct span input)
{
	struct btf *btf;
	if (btf_open(&btf, fuzz_file(input), NULL, &(struct failure){ 0 }) < 0)
		return;
	AUTO(symbols_deinit) struct symbols symbols = { 0 };
	btf_add_symbols(btf, &symbols);
	FOR_EACH(symbol, symbols.items, MIN(symbols.count, MAX_SYMBOLS)) {
		struct type function;
		REQUIRE(btf_find_function(btf, symbol->name, &function));
		AUTO(type_members_deinit) struct type_members parameters = type_members(&function);
		AUTO(buffer_deinit) struct buffer text = { 0 };
		FOR_EACH(parameter, parameters.items, parameters.count) {
			struct type inner = type_bare(type_inner(&parameter->type));
			free(type_members(&inner).items);
			type_size(parameter->type);
			type_spell(parameter->type, &text);
		}
	}
	btf_close(btf);
}

static void look_at_name(const struct symbol *symbol)
{
	AUTO_FREE char *title = symbol_title(symbol->name);
	AUTO_FREE char *plain = symbol_plain_name(title);
	REQUIRE(symbol_matches(symbol, symbol->name) == symbol_is_code(symbol));
	free(symbol_short_name(symbol));
	symbol_matches(symbol, plain);
	symbol_matches(symbol, "w*");
}

static void look_into(struct target *target, const struct symbol *symbol)
{
	look_at_name(symbol);
	REQUIRE(!symbol_is_code(symbol) || symbols_function_at(&target->symbols, symbol->address));

	uint64_t offset;
	AUTO(buffer_deinit) struct buffer code = { 0 };
	if (!elf_offset_of(&target->elf, symbol->address, &offset) ||
	    !elf_read(&target->elf, offset, MIN(symbol->size, MAX_CODE), &code))
		return;
	AUTO(exits_deinit) struct exits exits = { 0 };
	if (exits_find(target, symbol, &exits, &(struct failure){ 0 }) == 0)
		exits_add_catch(target, symbol, &exits);
	decode_x86(span_of(&code), target->elf.is_64);
}

static void read_as_map(struct span input)
{
	struct jit_names *names = jit_names_create(open(fuzz_file(input), O_RDONLY | O_CLOEXEC));
	jit_names_update(names);
	for (uint64_t address = 0; address < MAX_CODE; address++) {
		const char *name = jit_names_at(names, address);
		REQUIRE(!name || strlen(name) <= JIT_MAX_NAME);
	}
	jit_names_destroy(names);
}

static void read_for_stacks(const struct target *target)
{
	AUTO(function_names_deinit) struct function_names names = { 0 };
	AUTO(frame_table_deinit) struct frame_table frames = { 0 };
	AUTO(go_table_deinit) struct go_table go = { 0 };
	function_names_load(&names, &target->elf, &target->debug_elf);
	frame_table_read(&frames, &target->elf);
	go_table_read(&go, &target->elf);
	FOR_EACH(symbol, target->symbols.items, MIN(target->symbols.count, MAX_SYMBOLS)) {
		REQUIRE(function_names_at(&names, symbol->address) || !symbol_is_code(symbol) ||
			!symbol->size);
		frame_table_search(&frames, symbol->address, &(struct frame_row){ 0 });
		go_table_frame(&go, symbol->address + 1, &(struct go_frame){ 0 });
	}
}

bool fuzz_one(struct span input)
{
	struct failure err;
	AUTO(target_close) struct target target = { 0 };
	if (elf_open(&target.elf, fuzz_file(input), "input", &err) < 0) {
		// Short inputs go to the decoders, which in a whole file few mutations would reach.
		struct span code = { input.data, MIN(input.size, MAX_CODE) };
		decode_x86(code, true);
		decode_x86(code, false);
		AUTO_FREE char *name = span_to_text(code);
		look_at_name(
			&(struct symbol){ .name = name, .type = STT_FUNC, .is_go = *name != '_' });
		read_as_btf(input);
		read_as_map(input);
		return false;
	}
	target.machine = machine_find(target.elf.machine, target.elf.is_64);
	target.build_id = elf_build_id(&target.elf);
	free(elf_debug_link(&target.elf, &(uint32_t){ 0 }));
	symbols_add_elf(&target.symbols, &target.elf);
	go_symbols_add(&target.symbols, &target.elf);
	FOR_EACH(symbol, target.symbols.items, MIN(target.symbols.count, MAX_SYMBOLS))
		look_into(&target, symbol);
	read_for_stacks(&target);
	markers_visit(&target.elf, on_marker, &target);
	return target.symbols.count;
}
