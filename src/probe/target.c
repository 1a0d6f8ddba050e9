#include "probe/target.h"

#include <inttypes.h>
#include <sys/utsname.h>

#include "base/bytes.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "symbols/mappings.h"

enum {
	SUM_STEP = 1 << 16
};

// The CRC-32 of debug links.
static uint32_t sum_file(const struct elf_file *elf)
{
	uint32_t table[256], sum = UINT32_MAX;
	for (uint32_t byte = 0; byte < 256; byte++) {
		table[byte] = byte;
		for (int bit = 0; bit < 8; bit++)
			table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xedb88320 : 0);
	}
	AUTO(buffer_deinit) struct buffer part = { 0 };
	for (uint64_t at = 0;
	     at < elf->size && elf_read(elf, at, MIN(elf->size - at, SUM_STEP), &part);
	     at += SUM_STEP)
		FOR_EACH(byte, part.data, part.size)
			sum = sum >> 8 ^ table[(sum ^ *byte) & 0xff];
	return ~sum;
}

char *target_identity(const struct elf_file *elf)
{
	char *id = elf_build_id(elf);
	return id ? id : xasprintf("crc-%08" PRIx32 "-%" PRIu64, sum_file(elf), elf->size);
}

char *target_running_build_id(const char *module)
{
	AUTO_FREE char *path = module ? xasprintf("/sys/module/%s/notes/.note.gnu.build-id", module)
				      : xstrdup("/sys/kernel/notes");
	AUTO(buffer_deinit) struct buffer notes = { 0 };
	file_read(AT_FDCWD, path, &notes);
	return elf_build_id_in_notes(span_of(&notes), HOST_IS_BIG_ENDIAN);
}

static void add_build_id_paths(struct strings *paths, const char *id)
{
	const char *own = getenv("TRACEFERRY_DEBUG_DIR");
	if (id && own)
		strings_addf(paths, "%s/.build-id/%.2s/%s.debug", own, id, id + 2);
	if (id)
		strings_addf(paths, "/usr/lib/debug/.build-id/%.2s/%s.debug", id, id + 2);
}

// Opens the first that is of that build, or without an id has that sum.
static void open_matching(struct elf_file *out, const struct strings *paths, const char *id,
			  uint32_t sum)
{
	FOR_EACH(path, paths->items, paths->count) {
		struct failure err;
		if (elf_open(out, *path, *path, &err) == 0 &&
		    (elf_section(out, ".debug_info") || elf_section(out, ".zdebug_info"))) {
			AUTO_FREE char *its_id = elf_build_id(out);
			if (id ? its_id && text_equal(id, its_id) : sum_file(out) == sum)
				return;
		}
		elf_close(out);
	}
}

static void find_debug_file(struct target *target)
{
	const char *path = target->elf.path, *slash = strrchr(path, '/');
	AUTO_FREE char *folder = slash ? xstrndup(path, (size_t)(slash - path)) : xstrdup(".");
	AUTO_FREE char *id = elf_build_id(&target->elf);
	uint32_t sum = 0;
	AUTO_FREE char *link = elf_debug_link(&target->elf, &sum);
	AUTO(strings_deinit) struct strings paths = { 0 };
	add_build_id_paths(&paths, id);
	if (link && !strchr(link, '/')) {
		strings_addf(&paths, "%s/%s", folder, link);
		strings_addf(&paths, "%s/.debug/%s", folder, link);
		strings_addf(&paths, "/usr/lib/debug%s/%s", folder, link);
	}
	open_matching(&target->debug_elf, &paths, id, sum);
}

static void find_kernel_file(struct target *target)
{
	AUTO_FREE char *id = target_running_build_id(target->module);
	AUTO(strings_deinit) struct strings paths = { 0 };
	struct utsname system;
	add_build_id_paths(&paths, id);
	if (!target->module && uname(&system) == 0) {
		strings_addf(&paths, "/usr/lib/debug/boot/vmlinux-%s", system.release);
		strings_addf(&paths, "/usr/lib/debug/lib/modules/%s/vmlinux", system.release);
		strings_addf(&paths, "/boot/vmlinux-%s", system.release);
		strings_addf(&paths, "/lib/modules/%s/build/vmlinux", system.release);
	}
	if (id)
		open_matching(&target->elf, &paths, id, 0);
}

static char *module_name(const char *text)
{
	const char *slash = strrchr(text, '/');
	char *name = xstrndup(slash ? slash + 1 : text, strcspn(slash ? slash + 1 : text, "."));
	for (char *dash; (dash = strchr(name, '-'));)
		*dash = '_';
	return name;
}

static int open_file(struct target *target, struct target_name name, bool for_dwarf,
		     struct failure *err)
{
	if (name.binary) {
		AUTO_FREE char *path = binary_find(name.binary);
		int result = path ? elf_open(&target->elf, path, path, err)
				  : refuse(err,
					   "no program or library is called %s, here or in any "
					   "running process",
					   name.binary);
		return result == 0 && target->elf.type != ET_EXEC && target->elf.type != ET_DYN
			       ? refuse(err, "%s is neither a program nor a shared library", path)
			       : result;
	}
	const char *path =
		name.module ? (strpbrk(name.module, "/.") ? name.module : NULL) : name.vmlinux;
	if (!path && for_dwarf)
		find_kernel_file(target);
	return path ? elf_open(&target->elf, path, path, err) : 0;
}

int target_open(struct target *target, struct target_name name, bool for_dwarf, struct failure *err)
{
	*target = (struct target){ .is_kernel = !name.binary };
	target->module = name.module && !name.binary ? module_name(name.module) : NULL;
	int result = open_file(target, name, for_dwarf, err);
	if (result < 0)
		return result;
	if (!target->elf.path) {
		target->machine = machine_of_this_program();
		return symbols_add_kallsyms(&target->symbols, target->module, err);
	}
	target->machine = machine_find(target->elf.machine, target->elf.is_64);
	target->build_id =
		target->is_kernel ? elf_build_id(&target->elf) : target_identity(&target->elf);
	if (!elf_section(&target->elf, ".debug_info"))
		find_debug_file(target);

	// A module's sections all start at 0, until libdw has laid them out.
	if (target->elf.type == ET_REL && target_debug(target)) {
		debug_info_add_symbols(target->debug, &target->symbols);
		return 0;
	}
	symbols_add_elf(&target->symbols, &target->elf);
	symbols_add_elf(&target->symbols, &target->debug_elf);
	return 0;
}

void target_close(struct target *target)
{
	debug_info_close(target->debug);
	symbols_deinit(&target->symbols);
	elf_close(&target->elf);
	elf_close(&target->debug_elf);
	free(target->module);
	free(target->build_id);
	*target = (struct target){ 0 };
}

const char *target_title(const struct target *target)
{
	return target->elf.path ? target->elf.path : target->module ? target->module : "the kernel";
}

struct debug_info *target_debug(struct target *target)
{
	if (target->has_tried_debug)
		return target->debug;
	target->has_tried_debug = true;
	if (!target->elf.path)
		failure_set(&target->why_no_debug, 0,
			    "no file with this kernel's DWARF was found; name it with -k VMLINUX "
			    "or -m MODULE.ko");
	else if (!target->debug_elf.path && !elf_section(&target->elf, ".debug_info") &&
		 !elf_section(&target->elf, ".zdebug_info"))
		failure_set(&target->why_no_debug, 0,
			    "%s has no DWARF, and no debug file of the same build was found; build "
			    "it with -g, or use $arg1 and the like",
			    target->elf.path);
	else
		debug_info_open(&target->debug, &target->elf,
				target->debug_elf.path ? &target->debug_elf : NULL,
				&target->why_no_debug);
	return target->debug;
}
