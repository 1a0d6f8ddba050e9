// What a trace.dat file holds besides its pages, and the reading of the parts and options that
// versions 6 and 7 have in common. convert/dat/open.h fills the struct, which owns all that it
// points to unless a comment says otherwise.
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

// The byte range of one CPU's pages. In a cut file it may run past the end.
struct dat_extent {
	uint32_t cpu;
	uint64_t offset, end;
};

// One ftrace buffer: the top-level one, or an instance's.
struct dat_buffer {
	char *name;  // empty for the top level
	char *clock; // NULL if the file does not say
	uint64_t page_size;
	bool is_compressed; // an extent is a count of chunks, and then the chunks
	uint64_t offset;    // of its table of CPUs in version 6, and of its section in version 7
	struct dat_extent *extents;
	size_t extent_count;
};

struct dat_stats {
	char *buffer_name;
	struct ftrace_stats stats;
};

struct dat_file {
	struct conversion *conversion; // borrowed
	const char *path;	       // borrowed
	int fd;			       // borrowed
	uint64_t size;
	struct page_layout layout;
	unpacker *unpack; // NULL if nothing is compressed
	struct event_format *formats;
	struct dat_buffer *buffers;
	struct dat_stats *stats;
	size_t format_count, buffer_count, stats_count;
	struct kallsyms *symbols;			 // may be NULL
	char *printk_formats, *cmdlines, *uname, *clock; // each may be NULL
	struct time_rules times;
	uint64_t time_offset; // two's complement; is added to the times
	uint64_t date_offset; // nanoseconds from the trace clock to the date

	uint32_t parts_read; // bit N is set once the part with id N has been read
	uint64_t cpu_count;  // of version 6
	bool has_latency_text;
};

void dat_file_close(struct dat_file *file);

// Logs damage at an offset of the file, and marks the conversion.
PRINTF_LIKE(3, 4) void dat_damage(struct dat_file *file, uint64_t offset, const char *format, ...);

// The ids of options. A section has the id of the option that points to it.
enum {
	DAT_DONE = 0,
	DAT_DATE = 1,
	DAT_CPU_STATS = 2,
	DAT_BUFFER = 3,
	DAT_CLOCK = 4,
	DAT_UNAME = 5,
	DAT_OFFSET = 7,
	DAT_TIME_SHIFT = 12,
	DAT_TSC2NSEC = 14,
	DAT_HEADER_INFO = 16,
	DAT_FTRACE_FORMATS = 17,
	DAT_EVENT_FORMATS = 18,
	DAT_KALLSYMS = 19,
	DAT_PRINTK = 20,
	DAT_CMDLINES = 21,
	DAT_LATENCY_TEXT = 22,
};

// A cursor from that offset to the end of the file. The caller deinitializes it.
struct cursor dat_cursor(const struct dat_file *file, uint64_t offset);

// Reads one of these parts, unless it has been read before, and logs any damage. `offset` is the
// part's place in the file, for messages.
//
//   DAT_HEADER_INFO     "header_page", u64 size, text, "header_event", u64 size, text
//   DAT_FTRACE_FORMATS  u32 count, { u64 size, format }...
//   DAT_EVENT_FORMATS   u32 count, { group's name, u32 count, { u64 size, format }... }...
//   DAT_KALLSYMS        u32 size, text
//   DAT_PRINTK          u32 size, text
//   DAT_CMDLINES        u64 size, text
void dat_read_part(struct dat_file *file, unsigned part, struct cursor *cursor, uint64_t offset);

// Reads an option that is the same in both versions, and ignores any other. The cursor fails if the
// option is damaged.
void dat_read_option(struct dat_file *file, unsigned id, struct cursor *option);

// Takes ownership of `name`. Past DAT_MAX_BUFFERS it logs damage and returns NULL. The result is
// valid until the next call.
struct dat_buffer *dat_add_buffer(struct dat_file *file, char *name, uint64_t offset);
// Ignores an empty extent, and logs damage for a CPU past Perfetto's limit.
void dat_add_extent(struct dat_file *file, struct dat_buffer *buffer, uint64_t cpu, uint64_t offset,
		    uint64_t size);
