// What a trace has for naming the values of a machine's events: print formats, and files' paths.
#pragma once

#include "base/string_table.h"

// A zeroed struct is empty.
struct value_names {
	struct string_table keys, texts;
	struct map texts_by_key; // by their numbers
	size_t bytes;
	size_t format_count;
};

void value_names_deinit(struct value_names *names);

// These take a PrintFormat and an InodeFileMap. What would pass 64 MiB is left out.
void value_names_add_format(struct value_names *names, struct span format);
void value_names_add_files(struct value_names *names, struct span map);

// These return NULL data if there is none. The result lasts until the next addition.
struct span value_names_format(const struct value_names *names, const char *group,
			       const char *event);
struct span value_names_path(const struct value_names *names, uint64_t device, uint64_t inode);

// The value of an event's dev_t field, as stat() would give it.
uint64_t print_format_device(struct span format, uint64_t value);
