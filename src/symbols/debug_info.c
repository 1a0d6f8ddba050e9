#include "symbols/debug_info.h"

#include <fcntl.h>

#include "base/bytes.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "symbols/libdw.h"

enum {
	COMPRESSED_BY_ZSTD = 2,
	// Versions of libdw.
	FIRST_WITH_ZSTD = 189,
	FIRST_WITH_DWP = 191,
};

// libdw's find_debuginfo callback. It offers only the file that the caller has checked, and that
// only once, so libdw never downloads one.
static int give_debug_file(Dwfl_Module *module, void **context, const char *name, Dwarf_Addr base,
			   const char *file, const char *link, GElf_Word sum, char **path)
{
	(void)module, (void)name, (void)base, (void)file, (void)link, (void)sum;
	const struct elf_file *elf = TAKE_PTR(((struct debug_info *)*context)->debug_elf);
	if (!elf)
		return -1;
	*path = xstrdup(elf->path);
	return fcntl(elf->fd, F_DUPFD_CLOEXEC, 0);
}

// Such as 188 for elfutils 0.188.
static uint64_t libdw_version(void)
{
	return text_leading_u64(text_after(dwfl.version(NULL), "0."));
}

// An older libdw skips what it cannot decompress. A compressed section starts with its method.
static int check_compression(const struct elf_file *elf, struct failure *err)
{
	AUTO(buffer_deinit) struct buffer method = { 0 };
	if (libdw_version() >= FIRST_WITH_ZSTD)
		return 0;
	FOR_EACH(section, elf->sections, elf->section_count)
		if (section->flags & SHF_COMPRESSED && elf_read(elf, section->offset, 4, &method) &&
		    load_u32(method.data, elf->big_endian) == COMPRESSED_BY_ZSTD)
			return refuse(
				err,
				"the DWARF of %s is compressed with zstd, which needs libdw 0.%d, "
				"and this is %s",
				elf->path, FIRST_WITH_ZSTD, dwfl.version(NULL));
	return 0;
}

int debug_info_open(struct debug_info **out, const struct elf_file *elf,
		    const struct elf_file *debug_elf, struct failure *err)
{
	static Dwfl_Callbacks callbacks = { .find_debuginfo = give_debug_file };
	if (libdw_load(err) < 0 || check_compression(debug_elf ? debug_elf : elf, err) < 0)
		return -ENOSYS;
	callbacks.section_address = dwfl.offline_section_address;
	struct debug_info *debug = xmalloc(sizeof(*debug));
	*debug = (struct debug_info){ .session = dwfl.begin(&callbacks),
				      .elf = elf,
				      .debug_elf = debug_elf };
	int fd = fcntl(elf->fd, F_DUPFD_CLOEXEC, 0);
	// The sections of a relocatable file, such as a kernel module, have no addresses yet.
	if (elf->type == ET_REL)
		debug->module = dwfl.report_offline(debug->session, "", elf->path, fd);
	else
		debug->module = dwfl.report_elf(debug->session, "", elf->path, fd, 0, true);
	if (debug->module) {
		void **context;
		dwfl.module_info(debug->module, &context, NULL, NULL, NULL, NULL, NULL, NULL);
		*context = debug;
		dwfl.report_end(debug->session, NULL, NULL);
		debug->dwarf = dwfl.module_getdwarf(debug->module, &(Dwarf_Addr){ 0 });
	} else {
		close_fd(&fd); // libdw owns the descriptor only if it accepts the file
	}
	if (!debug->dwarf) {
		failure_set(err, 0, "cannot read the DWARF of %s: %s", elf->path, dwfl.errmsg(-1));
		debug_info_close(debug);
		return -EINVAL;
	}
	*out = debug;
	return 0;
}

void debug_info_close(struct debug_info *debug)
{
	if (debug)
		dwfl.end(debug->session);
	free(debug);
}

void debug_info_explain_gaps(struct debug_info *debug, struct failure *err)
{
	Dwarf_Die skeleton, unit;
	for (Dwarf_CU *cursor = NULL; debug_next_unit(debug, &cursor, &skeleton, &unit);) {
		Dwarf_Attribute attribute;
		if (unit.addr != skeleton.addr || (!dw.attr(&unit, DW_AT_dwo_name, &attribute) &&
						   !dw.attr(&unit, DW_AT_GNU_dwo_name, &attribute)))
			continue;
		AUTO_FREE char *package = xasprintf("%s.dwp", debug->elf->path);
		AUTO_FREE char *before = xstrdup(err->message);
		if (file_exists(AT_FDCWD, package) && libdw_version() < FIRST_WITH_DWP)
			failure_set(err, 0, "%s; reading %s needs libdw 0.%d, and this is %s",
				    before, package, FIRST_WITH_DWP, dwfl.version(NULL));
		else
			failure_set(
				err, 0,
				"%s; a part of the DWARF is in %s, which is missing or of another "
				"build",
				before, or_empty(dw.formstring(&attribute)));
		return;
	}
}

void debug_info_add_symbols(struct debug_info *debug, struct symbols *symbols)
{
	for (int i = 1, count = dwfl.module_getsymtab(debug->module); i < count; i++) {
		GElf_Sym entry;
		GElf_Addr address;
		const char *name = dwfl.module_getsym_info(debug->module, i, &entry, &address, NULL,
							   NULL, NULL);
		if (name && *name && entry.st_shndx != SHN_UNDEF)
			*APPEND(symbols->items, symbols->count) =
				(struct symbol){ .name = name,
						 .address = address,
						 .size = entry.st_size,
						 .type = GELF_ST_TYPE(entry.st_info) };
	}
}
