#include "probe/read_back.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "probe/install.h"
#include "probe/resolve.h"
#include "probe/sdt.h"

struct marker_search {
	const struct elf_file *elf;
	uint64_t offset;
	struct buffer *out;
};

static int on_marker(void *context, const struct marker *marker)
{
	const struct marker_search *search = context;
	uint64_t offset;
	if (!elf_offset_of(search->elf, marker->address, &offset) || offset != search->offset)
		return 0;
	buffer_printf(search->out, "%s:%s", marker->provider, marker->name);
	return 1;
}

// Writes "FUNCTION[+OFFSET]". False if no function covers the address.
static bool write_function(const struct target *target, uint64_t address, struct buffer *out)
{
	const struct symbol *function = symbols_function_at(&target->symbols, address);
	if (function)
		buffer_printf(out, "%s", function->name);
	if (function && address > function->address)
		buffer_printf(out, "+%" PRIu64, address - function->address);
	return function;
}

// Writes the marker or the function at that file offset. False if there is neither.
static bool write_user_location(struct resolver *resolver, const char *binary, uint64_t offset,
				struct buffer *out)
{
	struct failure err;
	// Such a path meant a descriptor of the process that defined the probe, not one of ours.
	if (text_after(binary, "/proc/self/") ||
	    resolver_open(resolver, (struct target_name){ .binary = binary },
			  (struct target_needs){ 0 }, &err) < 0)
		return false;
	const struct elf_file *elf = &resolver->target.elf;
	if (markers_visit(elf, on_marker, &(struct marker_search){ elf, offset, out }))
		return true;
	uint64_t address;
	return elf_address_of(elf, offset, &address) &&
	       write_function(&resolver->target, address, out);
}

// The kernel's "SYMBOL+OFFSET" is kept, except that a distance from _text becomes a function.
static void write_kernel_location(struct resolver *resolver, const char *place, struct buffer *out)
{
	const char *distance = text_after(place, "_text+");
	const struct symbol *text = NULL;
	struct failure err;
	if (distance && resolver_open(resolver, (struct target_name){ 0 },
				      (struct target_needs){ 0 }, &err) == 0)
		text = symbols_find(&resolver->target.symbols, "_text");
	if (!text || !text->address ||
	    !write_function(&resolver->target, text->address + text_leading_u64(distance), out))
		buffer_printf(out, "%s", place);
}

// The lines of the two files look like this, with 'r' in place of 'p' for a return probe:
//
//   p:GROUP/EVENT PATH:0xOFFSET ARGUMENTS              uprobe_events
//   p:GROUP/EVENT [MODULE:]SYMBOL[+OFFSET] ARGUMENTS   kprobe_events
static void read_line(struct resolver *resolver, const char *line, bool is_user,
		      void (*visit)(void *, const struct existing_probe *), void *context)
{
	AUTO_FREE char *copy = xstrdup(line);
	char *arguments = copy;
	char *head = text_next_word(&arguments);
	char *place = text_next_word(&arguments);
	if (!place || !strchr(head, ':'))
		return;
	char *colon = strrchr(place, ':');
	if (is_user && !colon)
		return;
	if (colon)
		*colon = '\0';

	struct existing_probe probe = { .event = strchr(head, ':') + 1, .line = line };
	const char *slash = strchr(probe.event, '/');
	AUTO(buffer_deinit) struct buffer definition = { 0 };
	buffer_printf(&definition, "%.*s:%s=", (int)strcspn(probe.event, "/"), probe.event,
		      slash ? slash + 1 : "");
	if (is_user) {
		probe.binary = place = probe_path_as_given(place);
		uint64_t offset = strtoull(colon + 1, NULL, 0);
		if (!write_user_location(resolver, place, offset, &definition))
			buffer_printf(&definition, "0x%" PRIx64, offset);
	} else {
		probe.module = colon ? place : NULL;
		write_kernel_location(resolver, colon ? colon + 1 : place, &definition);
	}
	if (*head == 'r')
		buffer_printf(&definition, "%%return");
	if (*arguments)
		buffer_printf(&definition, " %s", arguments);
	probe.definition = buffer_text(&definition);
	visit(context, &probe);
}

void read_back_list(const char *list, bool is_user,
		    void (*visit)(void *, const struct existing_probe *), void *context)
{
	AUTO(resolver_deinit) struct resolver resolver = { 0 };
	AUTO_FREE char *copy = xstrdup(list);
	for (char *cursor = copy, *line; (line = text_next_line(&cursor));)
		read_line(&resolver, line, is_user, visit, context);
}

void read_back_probes(const struct tracefs *top,
		      void (*visit)(void *, const struct existing_probe *), void *context)
{
	for (int is_user = 0; is_user < 2; is_user++) {
		AUTO_FREE char *list =
			file_text(top->fd, is_user ? "uprobe_events" : "kprobe_events");
		if (list)
			read_back_list(list, is_user, visit, context);
	}
}
