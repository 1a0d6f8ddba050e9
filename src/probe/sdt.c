#include "probe/sdt.h"

#include <inttypes.h>

#include "base/bytes.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "probe/definition.h"
#include "probe/probe.h"
#include "wire/message.h"

enum {
	STAPSDT_NOTE_TYPE = 3
};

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
		result = visit(context, &marker);
	}
	return result;
}

// The kernel's spelling of the x86 register that `name` is a part of. The caller frees it.
static char *whole_x86_register(const char *name)
{
	size_t size = strlen(name);
	if (name[0] == 'r' && strspn(name + 1, TEXT_DIGITS)) // r8, r8d, r8b
		return xasprintf("%%r%" PRIu64, text_leading_u64(name + 1));
	if (size == 2 && name[1] == 'l') // al
		return xasprintf("%%%cx", name[0]);
	if (size == 3 && (name[0] == 'r' || name[0] == 'e')) // rax, eax
		name++;
	return xasprintf("%%%.2s", name); // ax, sil
}

// From the assembler's name for a register, or for a part of one, to the kernel's name for the
// whole. The caller frees it. NULL if a probe cannot read that register.
static char *register_of(const struct machine *machine, const char *name)
{
	if (*name == '%')
		name++;
	AUTO_FREE char *whole = NULL;
	if (machine && (machine->elf_machine == EM_X86_64 || machine->elf_machine == EM_386))
		whole = whole_x86_register(name);
	else if (*name == 'w') // on arm64, w0 is the low half of x0
		whole = xasprintf("%%x%s", name + 1);
	else
		whole = xasprintf("%%%s", name);
	for (unsigned number = 0; number < 32; number++) {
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
static void add_argument(const struct target *target, const struct marker *marker, const char *text,
			 const char *name, Pb__Probe *probe, struct strings *notices)
{
	const char *at = strchr(text, '@');
	long size = target->elf.is_64 ? 8 : 4;
	if (at)
		size = strtol(text, NULL, 10);
	long bytes = labs(size % 16); // the remainder keeps labs from overflowing
	bool is_float = at && at > text && at[-1] == 'f';
	AUTO_FREE char *operand = xstrdup(at ? at + 1 : text);
	AUTO_FREE char *fetch = NULL;
	if (bytes == 1 || bytes == 2 || bytes == 4 || bytes == 8)
		fetch = fetch_of(target, marker, operand);
	if (!fetch || probe->n_argument == PROBE_MAX_ARGUMENTS) {
		strings_addf(notices, "%s of %s:%s is left out: a probe cannot read %s", name,
			     marker->provider, marker->name, text);
		return;
	}
	char letter = 'u';
	if (is_float)
		letter = 'x';
	else if (size < 0)
		letter = 's';
	Pb__Probe__Argument *argument =
		probe_add_argument(probe, name, xasprintf("%s:%c%ld", fetch, letter, 8 * bytes));
	if (is_float)
		PB_SET(argument, shown,
		       bytes == 4 ? PB__PROBE__ARGUMENT__SHOWN__FLOAT
				  : PB__PROBE__ARGUMENT__SHOWN__DOUBLE);
}

void marker_add_arguments(const struct target *target, const struct marker *marker,
			  Pb__Probe *probe, struct strings *notices)
{
	unsigned number = 0;
	for (const char *at = marker->arguments + strspn(marker->arguments, " "); *at;
	     at += strspn(at, " ")) {
		size_t size = strcspn(at, " ");
		while (at[size] && at[size - 1] == ',') // the blank in "[sp, 12]" ends no operand
			size += 1 + strcspn(at + size + 1, " ");
		AUTO_FREE char *text = xstrndup(at, size);
		AUTO_FREE char *name = xasprintf("arg%u", ++number);
		add_argument(target, marker, text, name, probe, notices);
		at += size;
	}
}
