// Reads all of a trace.dat file, of version 6 or 7, except the pages themselves.
#pragma once

#include "convert/dat/times.h"
#include "ftrace/control/stats.h"
#include "ftrace/format/format.h"
#include "reader/conversion.h"
#include "symbols/kallsyms.h"
#include "wire/unpack/unpack.h"

#define DAT_MAGIC "\x17\x08\x44tracing"

enum {
	DAT_MAX_BUFFERS = 256,
	DAT_MIN_PAGE_SIZE = 64,
};

// Where one CPU's pages are. They may run past the end of a file that was cut.
struct dat_extent {
	uint32_t cpu;
	uint64_t offset, end;
};

struct dat_buffer {
	char *name;  // empty for the top level
	char *clock; // NULL if the file does not say
	uint64_t page_size;
	bool is_packed; // an extent is a count of chunks, and then the chunks
	uint64_t offset;
	struct dat_extent *extents;
	size_t extent_count;
};

struct dat_stats {
	char *buffer_name;
	struct ftrace_stats stats;
};

struct dat_file {
	struct conversion *conversion;
	const char *path;
	int fd; // borrowed
	uint64_t size;
	struct page_layout layout;
	unpacker *unpack; // NULL if nothing is compressed
	struct event_format *formats;
	struct dat_buffer *buffers;
	struct dat_stats *stats;
	size_t format_count, buffer_count, stats_count;
	struct kallsyms *symbols;	       // may be NULL
	char *strings, *names, *uname, *clock; // each may be NULL
	struct time_rules times;
	uint64_t date_offset;

	uint32_t parts_read; // a bit for each DAT_* of a section
	uint64_t cpu_count;  // of version 6
	bool has_latency_text;
};

// Fails if there is nothing to go on with; lesser damage is logged. dat_file_close must follow.
int dat_file_open(struct dat_file *file, struct conversion *conversion, int fd, const char *path,
		  struct failure *err);
void dat_file_close(struct dat_file *file);

PRINTF_LIKE(3, 4) void dat_damage(struct dat_file *file, uint64_t offset, const char *format, ...);

// The rest is for the files of this folder. Options and sections share their numbers.
enum {
	DAT_DONE = 0,
	DAT_DATE = 1,
	DAT_CPU_STATS = 2,
	DAT_BUFFER = 3,
	DAT_CLOCK = 4,
	DAT_UNAME = 5,
	DAT_OFFSET = 7,
	DAT_TIME_SHIFT = 12,
	DAT_TICKS = 14,
	DAT_HEADER_INFO = 16,
	DAT_FTRACE_FORMATS = 17,
	DAT_EVENT_FORMATS = 18,
	DAT_KALLSYMS = 19,
	DAT_PRINTK = 20,
	DAT_NAMES = 21,
	DAT_LATENCY_TEXT = 22,
};

struct cursor dat_cursor(const struct dat_file *file, uint64_t offset);
// One of the parts from DAT_HEADER_INFO to DAT_NAMES. `offset` is for messages.
void dat_read_part(struct dat_file *file, unsigned part, struct cursor *cursor, uint64_t offset);
// The options that both versions have alike. Others are passed over.
void dat_read_option(struct dat_file *file, unsigned id, struct cursor *option);
// The one in brackets in the text of trace_clock, for the caller to free, or NULL.
char *dat_chosen_clock(const char *text);
// Takes the name over. NULL, with a message, past the limit.
struct dat_buffer *dat_add_buffer(struct dat_file *file, char *name, uint64_t offset);
void dat_add_extent(struct dat_file *file, struct dat_buffer *buffer, uint64_t cpu, uint64_t offset,
		    uint64_t size);
int dat_read_version_6(struct dat_file *file, struct cursor *cursor, struct failure *err);
int dat_read_version_7(struct dat_file *file, struct cursor *cursor, struct failure *err);
