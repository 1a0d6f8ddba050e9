// Version 7 of trace.dat is a row of sections, which a chain of option sections points to:
//
//   the common header   see open.h
//   compression         two strings: "none", "zlib" or "zstd", and that library's version
//   u64                 the offset of the first option section
//   sections            u16 id, u16 flags, u32 id of a description, u64 size, data
//
// The data of a compressed section is a chunk: u32 compressed size, u32 plain size, bytes.
//
// An option section has id 0, and holds { u16 id, u32 size, data }... These options point onward:
//
//   DAT_DONE             u64 offset of the next option section, or 0; it ends the section
//   DAT_HEADER_INFO ...  u64 offset of the section with that part, which has the same id
//   DAT_BUFFER           u64 offset of the section with the pages, name, clock, u32 page size,
//                        u32 count, and then { u32 cpu, u64 offset, u64 size }...
//
// Each CPU's data starts on a page boundary. It is plain pages, or a u32 count and that many
// chunks.
#pragma once

#include "convert/dat/dat_file.h"

// The cursor stands after the common header. If the options are damaged or missing, as in a cut
// file, the sections are read in their order instead. Fails if the header is cut short, or if this
// build cannot decompress the file.
int dat_read_version_7(struct dat_file *file, struct cursor *cursor, struct failure *err);
