// Reads the headers, sections and notes of an ELF file of any class and byte order. Any bytes are
// safe input, and the file may shrink meanwhile: it is read, never mapped.
#pragma once

#include <elf.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/failure.h"
#include "base/span.h"

struct elf_section {
	uint32_t name; // an offset into the file's section_names
	uint32_t type, link;
	uint64_t flags, address, offset, size;
};

struct elf_segment {
	uint32_t type, flags;
	uint64_t offset, address, file_size, memory_size;
};

struct elf_file {
	int fd;
	char *path; // NULL if the file is not open
	uint64_t size;
	bool is_64, big_endian;
	uint16_t type, machine;
	uint64_t entry;
	struct elf_section *sections;
	struct elf_segment *segments;
	size_t section_count, segment_count;
	struct buffer section_names;
};

// Opens the file at `where`. `path` is its name in messages and in the struct. Returns -EINVAL if
// it is not a regular file in the ELF format. Whatever the outcome, elf_close must follow.
int elf_open(struct elf_file *elf, const char *where, const char *path, struct failure *err);
void elf_close(struct elf_file *elf); // accepts a zeroed struct

// Both replace the buffer's contents, and put a NUL after them. False if the file lacks those
// bytes.
bool elf_read(const struct elf_file *elf, uint64_t offset, uint64_t size, struct buffer *out);
bool elf_read_section(const struct elf_file *elf, const struct elf_section *section,
		      struct buffer *out);
const struct elf_section *elf_section(const struct elf_file *elf, const char *name); // or NULL
// Converts a virtual address to a file offset. False if no loaded segment has it in the file.
bool elf_offset_of(const struct elf_file *elf, uint64_t address, uint64_t *offset);
bool elf_address_of(const struct elf_file *elf, uint64_t offset, uint64_t *address); // the reverse
// What a loader has added to a file's addresses, if it has mapped `size` bytes from that offset at
// `start`. If that overlaps none of the segments, addresses are taken to equal offsets.
uint64_t elf_load_bias(const struct elf_segment *segments, size_t count, uint64_t start,
		       uint64_t size, uint64_t offset);

// Takes a note off the front of `rest`. False at the end, or if the note is cut short. `owner`
// includes its NUL.
//
//   | u32 owner size | u32 body size | u32 type | owner, padded to 4 | body, padded to 4 |
bool elf_take_note(struct span *rest, bool big_endian, uint32_t *type, struct span *owner,
		   struct span *body);

// Each gives the GNU build id in hex, for the caller to free, or NULL if there is none.
char *elf_build_id(const struct elf_file *elf);
char *elf_build_id_in_notes(struct span notes, bool big_endian);
// The debug file's name from .gnu_debuglink, for the caller to free, and that file's CRC-32. NULL
// if there is no link.
char *elf_debug_link(const struct elf_file *elf, uint32_t *crc);
