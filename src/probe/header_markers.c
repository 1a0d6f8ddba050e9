#include "probe/header_markers.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "probe/sdt.h"
#include "symbols/binary_path.h"
#include "symbols/build_id.h"
#include "symbols/dependencies.h"
#include "wire/message.h"

enum {
	FORMAT_VERSION = 1,
	TYPE_BITS = 3,
	TYPE_MASK = 7,
	MAX_VALUES = 9,
};

// By the number that the header gives a type.
static const struct {
	const char *name;
	Pb__Probe__Argument__Shown shown;
} types[TYPE_MASK + 1] = {
	[1] = { "s64", SHOWN(AS_FETCHED) }, [2] = { "u64", SHOWN(AS_FETCHED) },
	[3] = { "x64", SHOWN(DOUBLE) },	    [4] = { "string", SHOWN(AS_FETCHED) },
	[5] = { "u64", SHOWN(BOOL) },	    [6] = { "x64", SHOWN(POINTER) },
};

struct search {
	struct target target;
	Pb__Probes *probes;
	struct strings *notices;
	struct failure *err;
};

static int is_ours(void *context, const struct marker *marker)
{
	(void)context;
	return text_equal(marker->provider, HEADER_PROVIDER);
}

static bool has_markers(const char *path)
{
	AUTO(elf_close) struct elf_file elf;
	return elf_open(&elf, path, path, &(struct failure){ 0 }) == 0 &&
	       markers_visit(&elf, is_ours, NULL);
}

bool header_markers_select(const struct strings *candidates, struct strings *paths)
{
	bool has_any = false;
	FOR_EACH(path, candidates->items, candidates->count) {
		if (!has_markers(*path))
			continue;
		has_any = true;
		if (!strings_contain(paths, *path))
			strings_add(paths, *path);
	}
	return has_any;
}

int header_markers_find(const char *name, struct strings *paths, struct failure *err)
{
	AUTO(strings_deinit) struct strings candidates = { 0 };
	AUTO_FREE char *binary = binary_find(name);
	if (binary) {
		dependencies_add(binary, &candidates);
		dependencies_add_mapped(binary, &candidates);
	}
	if (!candidates.count)
		return refuse(err, "no program or library is called %s", name);
	if (header_markers_select(&candidates, paths))
		return 0;
	failure_set(err, 0, "neither %s nor its libraries have markers of traceferry.h", binary);
	return -ENODATA;
}

static void add(Pb__Probe *probe, const char *name, const struct marker_operand *operand,
		const char *type, Pb__Probe__Argument__Shown shown)
{
	bool is_string = text_equal(type, "string");
	Pb__Probe__Argument *argument =
		probe_add_argument(probe, name,
				   xasprintf("%s%s%s:%s", is_string ? "+0(" : "", operand->fetch,
					     is_string ? ")" : "", type));
	PB_SET(argument, shown, shown);
}

// False if the operands are not of this format.
static bool add_arguments(const struct marker_operands *operands, Pb__Probe *probe)
{
	const struct marker_operand *items = operands->items;
	size_t count = operands->count;
	FOR_EACH(operand, items, count)
		if (!operand->fetch)
			return false;
	uint64_t codes = count ? text_leading_u64(text_after(items[count - 1].fetch, "\\")) : 0;
	bool is_scope_end = text_equal(probe->title, "scope_end");
	if ((codes & TYPE_MASK) != FORMAT_VERSION || count < (is_scope_end ? 2 : 3) ||
	    count > MAX_VALUES + 3)
		return false;
	if (text_after(probe->title, "scope_"))
		add(probe, HEADER_SCOPE, items, items->bits == 32 ? "x32" : "x64", SHOWN(HIDDEN));
	if (is_scope_end)
		return true;
	add(probe, HEADER_NAME, items, "string", SHOWN(HIDDEN));
	for (size_t i = 1; i + 2 < count; i++) {
		size_t code = codes >> TYPE_BITS * i & TYPE_MASK;
		AUTO_FREE char *name = xasprintf("value%zu", i);
		if (!types[code].name)
			return false;
		add(probe, name, &items[i], types[code].name, types[code].shown);
	}
	if (count > 3)
		add(probe, HEADER_KEYS, &items[count - 2], "string", SHOWN(HIDDEN));
	return true;
}

static int on_marker(void *context, const struct marker *marker)
{
	struct search *search = context;
	if (!is_ours(NULL, marker))
		return 0;
	if (search->probes->n_probe == HEADER_MAX_SITES)
		return refuse(search->err, "a session can have %d markers", HEADER_MAX_SITES);
	// These probes need no unique names, and there can be more than PROBES_MAX. So each is made
	// in a list of its own, and then moved.
	AUTO_MESSAGE Pb__Probes *one = probes_create();
	Pb__Probe *probe = marker_place(&search->target, &(struct definition){ 0 }, marker, one,
					search->notices, search->err);
	if (!probe)
		return -EINVAL;
	free(probe->title);
	probe->title = xstrdup(marker->name);
	AUTO(marker_operands_deinit)
	struct marker_operands operands = marker_operands_read(&search->target, marker);
	if (!add_arguments(&operands, probe))
		return refuse(search->err,
			      "%s has a marker that is damaged, or of a later traceferry.h",
			      search->target.elf.path);
	*APPEND(search->probes->probe, search->probes->n_probe) = probe;
	one->n_probe = 0;
	return probe_check(probe, search->err);
}

// Neither symbols nor DWARF are read.
int header_markers_add(const char *path, Pb__Probes *probes, struct strings *notices,
		       struct failure *err)
{
	struct search search = { .probes = probes, .notices = notices, .err = err };
	struct target *target = &search.target;
	size_t before = probes->n_probe;
	int result = elf_open(&target->elf, path, path, err);
	if (result == 0) {
		target->machine = machine_find(target->elf.machine, target->elf.is_64);
		target->build_id = build_id_or_checksum(&target->elf);
		result = markers_visit(&target->elf, on_marker, &search);
	}
	if (result < 0)
		probes_truncate(probes, before);
	target_close(target);
	return result;
}
