#include "probe/sdt.h"

#include <inttypes.h>

#include "base/bytes.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "probe/placement.h"
#include "probe/probe.h"
#include "wire/message.h"

enum {
	STAPSDT_NOTE_TYPE = 3,
	MAX_REGISTERS = 32, // for integers, on any architecture
};

static bool is_in_code(const struct elf_file *elf, uint64_t address)
{
	FOR_EACH(section, elf->sections, elf->section_count)
		if (section->flags & SHF_EXECINSTR && address - section->address < section->size)
			return true;
	return false;
}

// The body of a note has three words of the file's class, and three strings:
//
//   | address | address of .stapsdt.base | semaphore | provider\0 | name\0 | arguments\0 |
int markers_visit(const struct elf_file *elf, int (*visit)(void *, const struct marker *),
		  void *context)
{
	AUTO(buffer_deinit) struct buffer notes = { 0 };
	elf_read_section(elf, elf_section(elf, ".note.stapsdt"), &notes);
	const struct elf_section *base = elf_section(elf, ".stapsdt.base");
	size_t word = elf->is_64 ? 8 : 4;
	uint32_t type;
	int result = 0;
	for (struct span rest = span_of(&notes), owner, body;
	     !result && elf_take_note(&rest, elf->big_endian, &type, &owner, &body);) {
		const uint8_t *words = body.data;
		if (type != STAPSDT_NOTE_TYPE || body.size < 3 * word)
			continue;
		// Three NULs follow the copy, so each string ends even in a damaged note.
		AUTO_FREE char *texts = xcalloc(body.size + 3, 1);
		memcpy(texts, words + 3 * word, body.size - 3 * word);
		// Prelinking moves the code but does not update the notes. How far .stapsdt.base is
		// from its recorded address shows by how much.
		uint64_t moved =
			base ? base->address - load_uint(words + word, word, elf->big_endian) : 0;
		struct marker marker = {
			.provider = texts,
			.address = load_uint(words, word, elf->big_endian) + moved,
			.semaphore = load_uint(words + 2 * word, word, elf->big_endian),
		};
		marker.name = strchr(marker.provider, '\0') + 1;
		marker.arguments = strchr(marker.name, '\0') + 1;
		if (marker.semaphore)
			marker.semaphore += moved;
		// The note of a function that the linker has discarded points at no code.
		if (is_in_code(elf, marker.address))
			result = visit(context, &marker);
	}
	return result;
}

// The kernel's spelling of the x86 register that `name` is a part of. The caller frees it. Any
// other name, such as a global's, gives one that is no register's.
static char *whole_x86_register(const char *name)
{
	int size = (int)strlen(name);
	bool is_numbered = name[0] == 'r' && strspn(name + 1, TEXT_DIGITS);
	if (size == 2 && name[1] == 'l') // al
		return xasprintf("%%%cx", name[0]);
	if (size == 3 && !is_numbered && (name[0] == 'r' || name[0] == 'e')) // rax, eax
		return xasprintf("%%%s", name + 1);
	if (size > 2 && strchr(is_numbered ? "dwb" : "l", name[size - 1])) // r8d, sil
		size--;
	return xasprintf("%%%.*s", size, name);
}

// From the assembler's name for a register, or for a part of one, to the kernel's name for the
// whole. The caller frees it. NULL if a probe cannot read that register.
static char *register_of(const struct probe_machine *machine, const char *name)
{
	if (*name == '%')
		name++;
	if (!machine || !*name)
		return NULL;
	// Outside x86, rN, xN and its low half wN have the DWARF number N. The kernel may know the
	// register only by another name, as Arm's r11 by "fp".
	bool is_x86 = machine_is_x86(machine);
	uint64_t given;
	if (!is_x86 && strchr("rxw", *name) && text_to_u64(name + 1, &given))
		return given < MAX_REGISTERS ? machine_register(machine, (unsigned)given) : NULL;
	AUTO_FREE char *whole = is_x86 ? whole_x86_register(name) : xasprintf("%%%s", name);
	for (unsigned number = 0; number < MAX_REGISTERS; number++) {
		AUTO_FREE char *known = machine_register(machine, number);
		if (known && text_equal(known, whole))
			return TAKE_PTR(whole);
	}
	return NULL;
}

// The fetch argument for what stands before "(%rip)": "counter", "4+counter" or "counter+4". NULL
// if the symbol is unknown. Changes the text.
static char *global_of(const struct target *target, const struct marker *marker, char *text)
{
	char *name = text;
	uint64_t extra = (uint64_t)strtoll(text, &name, 0); // unsigned, since the sum may wrap
	if (name > text && *name == '+')
		name++;
	char *sign = strpbrk(name, "+-");
	if (sign) {
		extra += (uint64_t)strtoll(sign, NULL, 0);
		*sign = '\0';
	}
	const struct symbol *symbol = symbols_find(&target->symbols, name);
	uint64_t offset;
	if (!symbol || !elf_offset_of(&target->elf, marker->address, &offset))
		return NULL;
	// The kernel adds N in "@+N" to the probe's address less the probe's file offset.
	return xasprintf("@+0x%" PRIx64, symbol->address + extra - (marker->address - offset));
}

// The fetch argument for an operand, without a type, for the caller to free. NULL if the kernel has
// no way to say it. Changes the text.
static char *fetch_of(const struct target *target, const struct marker *marker, char *text)
{
	char *end, *open = strpbrk(text, "([");
	if (!open) {
		// A constant, as in "$42" or "#42", or else a register.
		const char *digits = *text == '$' || *text == '#' ? text + 1 : text;
		int64_t value = strtoll(digits, &end, 0);
		if (end > digits && !*end)
			return xasprintf("\\%" PRId64, value);
		return register_of(target->machine, text);
	}
	// DISTANCE(BASE), or on Arm [BASE, DISTANCE].
	char *base = open + 1, *distance = text, *comma = strchr(base, ',');
	base[strcspn(base, ")]")] = '\0';
	if (comma && *open == '(') // (BASE,INDEX,SCALE) would take arithmetic
		return NULL;
	*open = '\0';
	if (comma) {
		*comma = '\0';
		distance = comma + 1 + strspn(comma + 1, " #");
	}
	if (text_equal(base, "%rip"))
		return global_of(target, marker, distance);
	int64_t offset = strtoll(distance, &end, 0);
	AUTO_FREE char *name = *end ? NULL : register_of(target->machine, base);
	return name ? xasprintf("%+" PRId64 "(%s)", offset, name) : NULL;
}

// `text` is "[SIZE[f]@]OPERAND". The size is in bytes and negative for a signed value, and 'f'
// marks a floating-point one. Without a size, the value is an unsigned word.
static struct marker_operand read_operand(const struct target *target, const struct marker *marker,
					  char *text)
{
	const char *at = strchr(text, '@');
	long size = target->elf.is_64 ? 8 : 4;
	if (at)
		size = strtol(text, NULL, 10);
	long bytes = labs(size % 16); // the remainder keeps labs from overflowing
	AUTO_FREE char *place = xstrdup(at ? at + 1 : text);
	bool is_number = bytes == 1 || bytes == 2 || bytes == 4 || bytes == 8;
	return (struct marker_operand){ .text = text,
					.fetch = is_number ? fetch_of(target, marker, place) : NULL,
					.bits = 8 * (unsigned)bytes,
					.is_signed = size < 0,
					.is_real = at && at > text && at[-1] == 'f' };
}

struct marker_operands marker_operands_read(const struct target *target,
					    const struct marker *marker)
{
	struct marker_operands operands = { 0 };
	for (const char *at = marker->arguments + strspn(marker->arguments, " ");
	     *at && operands.count < PROBE_MAX_ARGUMENTS; at += strspn(at, " ")) {
		size_t size = strcspn(at, " ");
		while (at[size] && at[size - 1] == ',') // the blank in "[sp, 12]" ends no operand
			size += 1 + strcspn(at + size + 1, " ");
		*APPEND(operands.items, operands.count) =
			read_operand(target, marker, xstrndup(at, size));
		at += size;
	}
	return operands;
}

void marker_operands_deinit(struct marker_operands *operands)
{
	FOR_EACH(operand, operands->items, operands->count) {
		free(operand->text);
		free(operand->fetch);
	}
	free(operands->items);
}

void marker_operand_add(const struct marker_operand *operand, const char *name, Pb__Probe *probe)
{
	char letter = operand->is_signed ? 's' : 'u';
	Pb__Probe__Argument *argument =
		probe_add_argument(probe, name,
				   xasprintf("%s:%c%u", operand->fetch,
					     operand->is_real ? 'x' : letter, operand->bits));
	if (operand->is_real)
		PB_SET(argument, shown, operand->bits == 32 ? SHOWN(FLOAT) : SHOWN(DOUBLE));
}

// The kernel raises a semaphore in the first writable mapping of its page of the file. lld lets the
// segment before the data share that page, and it is still writable while the program is loaded.
static bool is_semaphore_shadowed(const struct elf_file *elf, uint64_t offset)
{
	uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
	FOR_EACH(segment, elf->segments, elf->segment_count) {
		uint64_t end = segment->offset + segment->file_size;
		if (segment->type == PT_LOAD && segment->flags & PF_W && segment->file_size &&
		    end <= offset && (end - 1) / page == offset / page)
			return true;
	}
	return false;
}

Pb__Probe *marker_place(const struct target *target, const struct definition *definition,
			const struct marker *marker, Pb__Probes *probes, struct strings *notices,
			struct failure *err)
{
	const struct site site = { .address = marker->address, .function = marker->name };
	Pb__Probe *probe = probe_place(target, definition, &site, false, probes, err);
	if (!probe)
		return NULL;
	free(probe->title);
	probe->title = xasprintf("%s:%s", marker->provider, marker->name);
	if (!marker->semaphore)
		return probe;
	probe->has_semaphore = elf_offset_of(&target->elf, marker->semaphore, &probe->semaphore);
	if (!probe->has_semaphore) {
		failure_set(err, 0, "the semaphore of %s is not in the file", probe->title);
		return NULL;
	}
	if (is_semaphore_shadowed(&target->elf, probe->semaphore))
		strings_addf(
			notices,
			"%s stays off in a process that starts later, since the kernel raises its "
			"semaphore in the wrong place; link %s with "
			"-Wl,-z,separate-loadable-segments",
			probe->title, target->elf.path);
	return probe;
}
