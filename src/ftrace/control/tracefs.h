// One tracefs instance, or a capture folder that mirrors one. Paths are relative to it.
#pragma once

#include <stdbool.h>

#include "base/failure.h"
#include "base/file.h"
#include "ftrace/format/format.h"
#include "ftrace/format/page.h"
#include "ftrace/format/printk_formats.h"

struct tracefs {
	int fd;
	char *path;
	const struct tracefs *top; // borrowed; NULL for the top level itself
};

// Opens the mounted tracefs, or `path` if that is not NULL.
int tracefs_open(struct tracefs *fs, const char *path, struct failure *err);

// Opens any folder, whether or not it can trace.
int tracefs_open_folder(struct tracefs *fs, const char *path, struct failure *err);

// Opens an instance that exists. An empty name is the top level.
int tracefs_open_instance(struct tracefs *fs, const struct tracefs *top, const char *name,
			  struct failure *err);

void tracefs_close(struct tracefs *fs); // accepts a failed open

// True if it is the kernel's, and we are inside a pid namespace: its pids are then not ours.
bool tracefs_has_foreign_pids(const struct tracefs *fs);

// Sets the kernel's filter of an event that has none. A refusal has the kernel's explanation.
int tracefs_set_filter(const struct tracefs *fs, const char *event, const char *filter,
		       struct failure *err);

// True if the name is safe both as one part of a path and as one word of a tracefs command.
bool tracefs_is_safe_name(const char *name);

// `mode` is O_TRUNC or O_APPEND. Truncating a list, such as set_event, empties it.
int tracefs_write(const struct tracefs *fs, const char *path, int mode, const char *text,
		  struct failure *err);

// The layout of this instance's pages, in the host's byte order. Falls back on what the running
// kernel implies, and logs that, if the files that tell are hidden.
int tracefs_page_layout(const struct tracefs *fs, struct page_layout *layout, struct failure *err);

// -ENOENT if there is no such event.
int tracefs_load_format(const struct tracefs *fs, const struct page_layout *layout,
			const char *group, const char *name, struct event_format *format,
			struct failure *err);

void tracefs_load_strings(const struct tracefs *fs, struct printk_formats *strings);

// Every CPU that has a folder, online or not.
struct numbers tracefs_cpus(const struct tracefs *fs);
