#include "symbols/elf_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/bytes.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "symbols/elf_fields.h"

enum {
	MAX_READ = 256 << 20,
	MAX_NOTES = 1 << 20,
	MAX_SECTION_NAMES = 1 << 20,
	MAX_SEARCHED = 64, // sections or segments, in the search for a build id
	NOTE_HEADER_SIZE = 12,
	MAX_BUILD_ID = 64,
};

bool elf_read(const struct elf_file *elf, uint64_t offset, uint64_t size, struct buffer *out)
{
	out->size = 0;
	if (offset > elf->size || size > elf->size - offset || size > MAX_READ)
		return false;
	if (pread(elf->fd, buffer_reserve(out, (size_t)size + 1), (size_t)size, (off_t)offset) !=
	    (ssize_t)size)
		return false;
	out->size = (size_t)size;
	buffer_text(out);
	return true;
}

bool elf_read_section(const struct elf_file *elf, const struct elf_section *section,
		      struct buffer *out)
{
	return section && section->type != SHT_NOBITS &&
	       elf_read(elf, section->offset, section->size, out);
}

static void read_segments(struct elf_file *elf, const uint8_t *header)
{
	AUTO(buffer_deinit) struct buffer table = { 0 };
	size_t step = ELF_SIZE(Phdr);
	elf_read(elf, ELF_GET(header, Ehdr, e_phoff), ELF_GET(header, Ehdr, e_phnum) * step,
		 &table);
	for (size_t at = 0; at < table.size; at += step) {
		const uint8_t *entry = table.data + at;
		*APPEND(elf->segments, elf->segment_count) = (struct elf_segment){
			(uint32_t)ELF_GET(entry, Phdr, p_type),
			(uint32_t)ELF_GET(entry, Phdr, p_flags),
			ELF_GET(entry, Phdr, p_offset),
			ELF_GET(entry, Phdr, p_vaddr),
			ELF_GET(entry, Phdr, p_filesz),
			ELF_GET(entry, Phdr, p_memsz),
		};
	}
}

static void read_sections(struct elf_file *elf, const uint8_t *header)
{
	AUTO(buffer_deinit) struct buffer table = { 0 };
	size_t step = ELF_SIZE(Shdr);
	elf_read(elf, ELF_GET(header, Ehdr, e_shoff), ELF_GET(header, Ehdr, e_shnum) * step,
		 &table);
	for (size_t at = 0; at < table.size; at += step) {
		const uint8_t *entry = table.data + at;
		*APPEND(elf->sections, elf->section_count) = (struct elf_section){
			(uint32_t)ELF_GET(entry, Shdr, sh_name),
			(uint32_t)ELF_GET(entry, Shdr, sh_type),
			(uint32_t)ELF_GET(entry, Shdr, sh_link),
			ELF_GET(entry, Shdr, sh_flags),
			ELF_GET(entry, Shdr, sh_addr),
			ELF_GET(entry, Shdr, sh_offset),
			ELF_GET(entry, Shdr, sh_size),
		};
	}
	uint64_t names = ELF_GET(header, Ehdr, e_shstrndx);
	if (names < elf->section_count && elf->sections[names].size <= MAX_SECTION_NAMES)
		elf_read_section(elf, &elf->sections[names], &elf->section_names);
}

int elf_open(struct elf_file *elf, const char *where, const char *path, struct failure *err)
{
	*elf = (struct elf_file){ .fd = -1, .path = xstrdup(path) };
	// Opening a device can have side effects, so the type is checked first.
	struct stat status;
	if (stat(where, &status) == 0 && !S_ISREG(status.st_mode))
		return refuse(err, "%s is not a regular file", path);
	elf->fd = open(where, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (elf->fd < 0 || fstat(elf->fd, &status) < 0)
		return fail(err, errno, "cannot open %s", path);
	elf->size = S_ISREG(status.st_mode) ? (uint64_t)status.st_size : 0;

	AUTO(buffer_deinit) struct buffer header = { 0 };
	if (!elf_read(elf, 0, sizeof(Elf64_Ehdr), &header) ||
	    memcmp(header.data, ELFMAG, SELFMAG) != 0)
		return refuse(err, "%s is not an ELF file", path);
	elf->is_64 = header.data[EI_CLASS] == ELFCLASS64;
	elf->big_endian = header.data[EI_DATA] == ELFDATA2MSB;
	elf->type = (uint16_t)ELF_GET(header.data, Ehdr, e_type);
	elf->machine = (uint16_t)ELF_GET(header.data, Ehdr, e_machine);
	elf->entry = ELF_GET(header.data, Ehdr, e_entry);
	read_segments(elf, header.data);
	read_sections(elf, header.data);
	return 0;
}

void elf_close(struct elf_file *elf)
{
	if (elf->path)
		close_fd(&elf->fd);
	free(elf->path);
	free(elf->sections);
	free(elf->segments);
	buffer_deinit(&elf->section_names);
	*elf = (struct elf_file){ 0 };
}

const struct elf_section *elf_section(const struct elf_file *elf, const char *name)
{
	FOR_EACH(section, elf->sections, elf->section_count)
		if (section->name < elf->section_names.size &&
		    text_equal((const char *)elf->section_names.data + section->name, name))
			return section;
	return NULL;
}

bool elf_offset_of(const struct elf_file *elf, uint64_t address, uint64_t *offset)
{
	FOR_EACH(segment, elf->segments, elf->segment_count) {
		if (segment->type == PT_LOAD && address - segment->address < segment->file_size) {
			*offset = address - segment->address + segment->offset;
			return true;
		}
	}
	return false;
}

bool elf_address_of(const struct elf_file *elf, uint64_t offset, uint64_t *address)
{
	FOR_EACH(segment, elf->segments, elf->segment_count) {
		if (segment->type == PT_LOAD && offset - segment->offset < segment->file_size) {
			*address = offset - segment->offset + segment->address;
			return true;
		}
	}
	return false;
}

uint64_t elf_load_bias(const struct elf_segment *segments, size_t count, uint64_t start,
		       uint64_t size, uint64_t offset)
{
	FOR_EACH(segment, segments, count)
		if (segment->offset < offset + size &&
		    offset < segment->offset + segment->file_size)
			return start - offset - (segment->address - segment->offset);
	return start - offset;
}

bool elf_take_note(struct span *rest, bool big_endian, uint32_t *type, struct span *owner,
		   struct span *body)
{
	const uint8_t *start = rest->data;
	if (rest->size < NOTE_HEADER_SIZE)
		return false;
	uint64_t owner_size = load_u32(start, big_endian),
		 body_size = load_u32(start + 4, big_endian);
	uint64_t body_at = NOTE_HEADER_SIZE + (owner_size + 3) / 4 * 4;
	if (body_at + body_size > rest->size)
		return false;
	*type = load_u32(start + 8, big_endian);
	*owner = (struct span){ start + NOTE_HEADER_SIZE, (size_t)owner_size };
	*body = (struct span){ start + body_at, (size_t)body_size };
	*rest = span_from(*rest, (size_t)MIN(body_at + (body_size + 3) / 4 * 4, rest->size));
	return true;
}

char *elf_build_id_in_notes(struct span notes, bool big_endian)
{
	uint32_t type;
	for (struct span owner, body; elf_take_note(&notes, big_endian, &type, &owner, &body);) {
		if (type != NT_GNU_BUILD_ID || !span_equal(owner, (struct span){ "GNU", 4 }) ||
		    !body.size || body.size > MAX_BUILD_ID)
			continue;
		return text_of_hex(body.data, body.size);
	}
	return NULL;
}

char *elf_build_id(const struct elf_file *elf)
{
	AUTO(buffer_deinit) struct buffer notes = { 0 };
	char *id = NULL;
	FOR_EACH(section, elf->sections, MIN(elf->section_count, MAX_SEARCHED))
		if (!id && section->type == SHT_NOTE && section->size <= MAX_NOTES &&
		    elf_read_section(elf, section, &notes))
			id = elf_build_id_in_notes(span_of(&notes), elf->big_endian);
	// A file without section headers still has its notes in a segment.
	FOR_EACH(segment, elf->segments, MIN(elf->segment_count, MAX_SEARCHED))
		if (!id && segment->type == PT_NOTE &&
		    elf_read(elf, segment->offset, MIN(segment->file_size, MAX_NOTES), &notes))
			id = elf_build_id_in_notes(span_of(&notes), elf->big_endian);
	return id;
}

// The section holds the name with its NUL, padded to 4 bytes, and then the CRC.
char *elf_debug_link(const struct elf_file *elf, uint32_t *crc)
{
	AUTO(buffer_deinit) struct buffer link = { 0 };
	const struct elf_section *section = elf_section(elf, ".gnu_debuglink");
	if (!section || section->size < 8 || section->size > 4096 ||
	    !elf_read_section(elf, section, &link))
		return NULL;
	*crc = load_u32(link.data + link.size - 4, elf->big_endian);
	return xstrndup((const char *)link.data, link.size - 4);
}
