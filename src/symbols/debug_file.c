#include "symbols/debug_file.h"

#include <sys/utsname.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/system.h"
#include "base/text.h"
#include "symbols/build_id.h"

bool debug_file_has_dwarf(const struct elf_file *elf)
{
	return elf_section(elf, ".debug_info") || elf_section(elf, ".zdebug_info");
}

static void add_build_id_paths(struct strings *paths, const char *id)
{
	const char *extra_folder = getenv("TRACEFERRY_DEBUG_DIR");
	if (!id)
		return;
	if (extra_folder)
		strings_addf(paths, "%s/.build-id/%.2s/%s.debug", extra_folder, id, id + 2);
	strings_addf(paths, "/usr/lib/debug/.build-id/%.2s/%s.debug", id, id + 2);
}

// Opens the first of the files that has DWARF and that build id, or if `id` is NULL, that CRC.
static void open_matching(struct elf_file *out, const struct strings *paths, const char *id,
			  uint32_t crc)
{
	FOR_EACH(path, paths->items, paths->count) {
		struct failure err;
		if (elf_open(out, *path, *path, &err) == 0 && debug_file_has_dwarf(out)) {
			AUTO_FREE char *found_id = elf_build_id(out);
			if (id ? found_id && text_equal(id, found_id)
			       : build_id_file_crc(out) == crc)
				return;
		}
		elf_close(out);
	}
}

void debug_file_find(struct elf_file *out, const struct elf_file *binary)
{
	const char *path = binary->path, *slash = strrchr(path, '/');
	AUTO_FREE char *folder = slash ? xstrndup(path, (size_t)(slash - path)) : xstrdup(".");
	AUTO_FREE char *id = elf_build_id(binary);
	uint32_t crc = 0;
	AUTO_FREE char *link = elf_debug_link(binary, &crc);
	AUTO(strings_deinit) struct strings paths = { 0 };
	add_build_id_paths(&paths, id);
	if (link && !strchr(link, '/')) {
		strings_addf(&paths, "%s/%s", folder, link);
		strings_addf(&paths, "%s/.debug/%s", folder, link);
		strings_addf(&paths, "/usr/lib/debug%s/%s", folder, link);
	}
	open_matching(out, &paths, id, crc);
}

void debug_file_find_for_kernel(struct elf_file *out, const char *module)
{
	AUTO_FREE char *id = build_id_of_running_kernel(module);
	AUTO(strings_deinit) struct strings paths = { 0 };
	struct utsname system;
	add_build_id_paths(&paths, id);
	if (!module && system_uname(&system)) {
		strings_addf(&paths, "/usr/lib/debug/boot/vmlinux-%s", system.release);
		strings_addf(&paths, "/usr/lib/debug/lib/modules/%s/vmlinux", system.release);
		strings_addf(&paths, "/boot/vmlinux-%s", system.release);
		strings_addf(&paths, "/lib/modules/%s/build/vmlinux", system.release);
	}
	if (id)
		open_matching(out, &paths, id, 0);
}
