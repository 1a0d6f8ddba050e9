#include "symbols/debug_file.h"

#include <inttypes.h>
#include <sys/utsname.h>

#include "base/bytes.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/system.h"
#include "base/text.h"

enum {
	CRC_READ_SIZE = 1 << 16
};

bool debug_file_has_dwarf(const struct elf_file *elf)
{
	return elf_section(elf, ".debug_info") || elf_section(elf, ".zdebug_info");
}

// The CRC-32 of the whole file, as .gnu_debuglink holds it. A build need not have zlib.
static uint32_t file_crc(const struct elf_file *elf)
{
	uint32_t table[256], crc = UINT32_MAX;
	for (uint32_t byte = 0; byte < 256; byte++) {
		table[byte] = byte;
		for (int bit = 0; bit < 8; bit++)
			table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xedb88320 : 0);
	}
	AUTO(buffer_deinit) struct buffer part = { 0 };
	for (uint64_t at = 0;
	     at < elf->size && elf_read(elf, at, MIN(elf->size - at, CRC_READ_SIZE), &part);
	     at += CRC_READ_SIZE)
		FOR_EACH(byte, part.data, part.size)
			crc = crc >> 8 ^ table[(crc ^ *byte) & 0xff];
	return ~crc;
}

char *build_id_or_checksum(const struct elf_file *elf)
{
	char *id = elf_build_id(elf);
	return id ? id : xasprintf("crc-%08" PRIx32 "-%" PRIu64, file_crc(elf), elf->size);
}

char *build_id_of_running_kernel(const char *module)
{
	AUTO_FREE char *path = module ? xasprintf("/sys/module/%s/notes/.note.gnu.build-id", module)
				      : xstrdup("/sys/kernel/notes");
	AUTO(buffer_deinit) struct buffer notes = { 0 };
	file_read(AT_FDCWD, path, &notes);
	return elf_build_id_in_notes(span_of(&notes), HOST_IS_BIG_ENDIAN);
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
			if (id ? found_id && text_equal(id, found_id) : file_crc(out) == crc)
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
