// Whether a standing session's file is trusted, and the mark that tells this after a restart.
#pragma once

#include "base/span.h"

// An untrusted file is a snapshot that only untrusted users asked for.
enum file_class {
	FILE_TRUSTED,
	FILE_UNTRUSTED,
	FILE_CLASSES
};

// The first packet of an untrusted file, as a Trace. It must not be compressed or filtered. A file
// with a trace_filter gets an empty packet, since the filter need not allow the usual one.
struct span file_class_untrusted_mark(bool is_filtered);
// Reads the start of the file. One that cannot be read counts as trusted.
enum file_class file_class_read(int folder_fd, const char *name);
