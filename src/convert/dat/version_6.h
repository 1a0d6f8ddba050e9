// Version 6 of trace.dat has its parts one after the other:
//
//   the common header      see open.h
//   six parts              DAT_HEADER_INFO to DAT_CMDLINES; see dat_read_part
//   u32 number of CPUs
//   "options  "            optional; then { u16 id, u32 size, data }... until an id of 0
//   "latency  "            and then text; or else the top-level buffer's table of CPUs
//
// A table of CPUs is:
//
//   "flyrecord"
//   { u64 offset, u64 size }   for each CPU: where its pages are
//   u64 size, text             trace_clock, if the file has a DAT_CLOCK option
//
// Each instance has a DAT_BUFFER option: the u64 offset of its own table, and its name.
#pragma once

#include "convert/dat/dat_file.h"

// The cursor stands after the common header. Fails if the damage comes before the first table.
int dat_read_version_6(struct dat_file *file, struct cursor *cursor, struct failure *err);
