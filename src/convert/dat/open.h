// Opens a trace.dat file of version 6 or 7. Both start with the same header:
//
//   magic       10 bytes, DAT_MAGIC
//   version     string: "6" or "7"
//   byte order  u8: 0 little-endian, 1 big-endian; it applies to all numbers that follow
//   long size   u8: 4 or 8
//   page size   u32
//
// A string ends with a NUL. version_6.h and version_7.h show what follows.
#pragma once

#include "convert/dat/dat_file.h"

// Reads everything except the pages. Fails if there is nothing to go on with; lesser damage is
// logged. The descriptor and the path are borrowed. Call dat_file_close also after a failure.
int dat_file_open(struct dat_file *file, struct conversion *conversion, int fd, const char *path,
		  struct failure *err);
