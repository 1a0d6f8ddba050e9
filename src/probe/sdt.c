#include "probe/sdt.h"

#include <inttypes.h>

#include "base/bytes.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "probe/definition.h"
#include "probe/probe.h"
#include "wire/message.h"

enum {
	NOTE_TYPE = 3
};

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
		if (type != NOTE_TYPE || body.size < 3 * word)
			continue;
		AUTO_FREE char *texts = xcalloc(body.size + 3, 1);
		memcpy(texts, words + 3 * word, body.size - 3 * word);
		// Prelinking moves the code and not the notes, which record where one section was.
		uint64_t moved =
			base ? base->address - load_uint(words + word, word, elf->big_endian) : 0;
		struct marker marker = { texts, strchr(texts, '\0') + 1, NULL,
					 load_uint(words, word, elf->big_endian) + moved,
					 load_uint(words + 2 * word, word, elf->big_endian) };
		marker.arguments = strchr(marker.name, '\0') + 1;
		marker.semaphore += marker.semaphore ? moved : 0;
		result = visit(context, &marker);
	}
	return result;
}

// From the assembler's name for a register, or a part of one, to the kernel's for the whole.
static char *register_of(const struct machine *machine, const char *name)
{
	name += *name == '%';
	size_t size = strlen(name);
	bool is_x86 = machine && machine->call_pushes_address;
	AUTO_FREE char *whole = NULL;
	if (is_x86 && size && name[0] == 'r' && strspn(name + 1, TEXT_DIGITS))
		whole = xasprintf("%%r%" PRIu64, text_leading_u64(name + 1));
	else if (is_x86 && size == 2 && name[1] == 'l')
		whole = xasprintf("%%%cx", name[0]);
	else if (is_x86)
		whole = xasprintf("%%%.2s", name + (size == 3 && strchr("re", name[0])));
	else
		whole = xasprintf("%%%s%s", *name == 'w' ? "x" : "", name + (*name == 'w'));
	for (unsigned number = 0; number < 32; number++) {
		char *known = machine_register(machine, number);
		if (known && text_equal(known, whole))
			return known;
		free(known);
	}
	return NULL;
}

// "counter", "4+counter" or "counter+4", relative to the instruction pointer.
static char *global_of(const struct target *target, const struct marker *marker, char *text)
{
	char *name = text;
	uint64_t extra = (uint64_t)strtoll(text, &name, 0); // unsigned, since the sum may wrap
	name += name > text && *name == '+';
	char *sign = strpbrk(name, "+-");
	if (sign) {
		extra += (uint64_t)strtoll(sign, NULL, 0);
		*sign = '\0';
	}
	const struct symbol *symbol = symbols_find(&target->symbols, name);
	uint64_t offset;
	if (!symbol || !elf_offset_of(&target->elf, marker->address, &offset))
		return NULL;
	return xasprintf("@+0x%" PRIx64, symbol->address + extra - (marker->address - offset));
}

// NULL if the kernel has no way to say it. Changes the text.
static char *fetch_of(const struct target *target, const struct marker *marker, char *text)
{
	char *end, *open = strpbrk(text, "([");
	if (!open) {
		const char *digits = text + (*text == '$' || *text == '#');
		int64_t value = strtoll(digits, &end, 0);
		return end > digits && !*end ? xasprintf("\\%" PRId64, value)
					     : register_of(target->machine, text);
	}
	// DISTANCE(BASE), or on Arm [BASE, DISTANCE].
	char *base = open + 1, *distance = text, *comma = strchr(base, ',');
	base[strcspn(base, ")]")] = '\0';
	if (comma && *open == '(')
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

static void add_argument(const struct target *target, const struct marker *marker, const char *text,
			 const char *name, Pb__Probe *probe, struct strings *notices)
{
	const char *at = strchr(text, '@');
	long size = at			? strtol(text, NULL, 10)
		    : target->elf.is_64 ? 8
					: 4,
	     bytes = labs(size % 16);
	bool is_real = at && at > text && at[-1] == 'f';
	AUTO_FREE char *operand = xstrdup(at ? at + 1 : text);
	AUTO_FREE char *fetch = bytes && bytes <= 8 && !(bytes & (bytes - 1))
					? fetch_of(target, marker, operand)
					: NULL;
	if (!fetch || probe->n_argument == PROBE_MAX_ARGUMENTS) {
		strings_addf(notices, "%s of %s:%s is left out: a probe cannot read %s", name,
			     marker->provider, marker->name, text);
		return;
	}
	Pb__Probe__Argument *argument = probe_add_argument(probe, name,
							   xasprintf("%s:%c%ld", fetch,
								     is_real	? 'x'
								     : size < 0 ? 's'
										: 'u',
								     8 * bytes));
	if (is_real)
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
		while (at[size] && at[size - 1] == ',') // inside [sp, 12]
			size += 1 + strcspn(at + size + 1, " ");
		AUTO_FREE char *text = xstrndup(at, size);
		AUTO_FREE char *name = xasprintf("arg%u", ++number);
		add_argument(target, marker, text, name, probe, notices);
		at += size;
	}
}
