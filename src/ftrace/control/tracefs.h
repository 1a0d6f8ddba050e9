// Opens, reads and writes one tracefs instance, or a capture folder that mirrors one. Paths are
// relative to that folder. A write here is not undone: undo.h is for changes that must be.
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

// True if the folder is a real tracefs and this process is in a pid namespace. The pids in its
// events are then not those that this process sees.
bool tracefs_has_foreign_pids(const struct tracefs *fs);

// True if the name is safe both as one part of a path and as one word of a tracefs command.
bool tracefs_is_safe_name(const char *name);

// `mode` is O_TRUNC or O_APPEND. Truncating a list, such as set_event, empties it. In a job,
// a write is a wait (base/worker.h), and so is the reading of a format.
int tracefs_write(const struct tracefs *fs, const char *path, int mode, const char *text,
		  struct failure *err);

// Reads the layout of this instance's pages, and assumes the host's byte order. If header_page is
// unreadable, logs a warning and assumes the running kernel's page size and word size.
int tracefs_page_layout(const struct tracefs *fs, struct page_layout *layout, struct failure *err);

// Fails with -ENOENT if there is no such event. After success, the caller calls format_deinit.
int tracefs_load_format(const struct tracefs *fs, const struct page_layout *layout,
			const char *group, const char *name, struct event_format *format,
			struct failure *err);

// Adds the contents of printk_formats, if that file can be read.
void tracefs_load_strings(const struct tracefs *fs, struct printk_formats *strings);

// Returns every CPU that has a folder in per_cpu, online or not. If that cannot be listed, the CPUs
// come from sysfs. The caller calls numbers_deinit.
struct numbers tracefs_cpus(const struct tracefs *fs);

// True if that instance of `top`, which may be NULL, is in memory that outlasts a reboot.
bool tracefs_is_persistent(const struct tracefs *top, const char *instance);
// False for plain files that stand in for tracefs.
bool tracefs_is_live(const struct tracefs *fs);
// True for a folder with a copy of a kernel's formats, in which nothing can be recorded.
bool tracefs_is_saved(const struct tracefs *fs);
