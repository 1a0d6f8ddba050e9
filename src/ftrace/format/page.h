// Walks the records of one ring-buffer page. No I/O, no allocation; any bytes are safe input.
//
// A page, in the byte order of the kernel that wrote it:
//
//   +-----------+----------+--------+--------+-----+--------------+--------+
//   | timestamp | commit   | record | record | ... | lost events  | unused |
//   | 8 bytes   | one long |        |        |     | one long     |        |
//   +-----------+----------+--------+--------+-----+--------------+--------+
//
//   commit, bits 0-26   the size of the records
//           bit 30      the number of lost events follows the records
//           bit 31      events were lost before this page
//
// A record starts with a 32-bit header: a type of 5 bits, and a delta of 27 bits, which is the time
// since the record before. The type says what follows:
//
//   1-28  short event   | header | data: 4 * type bytes |
//   0     long event    | header | length | data: length - 4 bytes |
//   29    padding       | header | length | unused: length - 4 bytes |
//   30    time extend   | header | high |     adds high << 27 | delta to the time
//   31    timestamp     | header | high |     sets the time's low 59 bits to high << 27 | delta
//
// `length` and `high` have 32 bits. An event's data starts with its 16-bit id, and is laid out as
// the event's format file says.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/bytes.h"
#include "base/macros.h"
#include "trace_numbers.h"

enum {
	PAGE_MAX_SIZE = 16 << 20,
	// Encoders load whole words, so this many readable bytes must follow every page.
	PAGE_SLACK = 32,
};

#define PAGE_COMMIT_LOSS_COUNTED (UINT32_C(1) << 30)
#define PAGE_COMMIT_LOSS (UINT32_C(1) << 31)

// How a kernel lays out its pages. "Page" is a sub-buffer, whatever the CPU's page size.
struct page_layout {
	size_t size;
	size_t long_size; // 4 or 8: the width of the commit word, and of the kernel's `long`
	bool big_endian;
};

struct page_cursor {
	const uint8_t *pos, *end;
	uint64_t timestamp; // of the latest record, in trace-clock units
	int fault;	    // FTRACE_STATUS_*, once the page has proved corrupt
};

struct page_loss {
	bool happened;	// the kernel overwrote events before this page
	uint64_t count; // 0 if the page had no room to say how many
};

struct page_record {
	const uint8_t *data; // points into the page; at least 4 bytes
	size_t size;
};

enum page_step {
	PAGE_RECORD,
	PAGE_END,
	PAGE_CORRUPT
};

static inline size_t page_capacity(const struct page_layout *layout)
{
	return layout->size - sizeof(uint64_t) - layout->long_size;
}

// Returns how many bytes of records the header claims. The number is not checked.
size_t page_data_size(const struct page_layout *layout, const uint8_t *page);

// If the header is impossible, returns false and leaves a cursor with a fault and no records.
bool page_open(struct page_cursor *cursor, const struct page_layout *layout, const uint8_t *page,
	       struct page_loss *loss);

// Takes the mark of a loss off the page.
void page_clear_loss(const struct page_layout *layout, uint8_t *page);
// Moves the records up to that time into a page of their own, `head`. Returns false, and changes
// nothing, if the page has no later record.
bool page_split(const struct page_layout *layout, uint8_t *page, uint64_t time, uint8_t *head);

// Adds to the times of all its records.
void page_shift(const struct page_layout *layout, uint8_t *page, uint64_t offset);

// The slow path of page_next, for all but whole short events. It returns PAGE_RECORD with a NULL
// out->data after padding or a time record.
enum page_step page_next_special(struct page_cursor *cursor, bool big_endian,
				 struct page_record *out);

enum {
	PAGE_TYPE_BITS = 5,
	PAGE_DELTA_BITS = 27,
	PAGE_MAX_SHORT_TYPE = 28
};

static ALWAYS_INLINE bool page_type_is_short(size_t type)
{
	return type - 1 < PAGE_MAX_SHORT_TYPE; // type 0 wraps around
}

// The header is a pair of bit fields, so their order follows the kernel's byte order.
static ALWAYS_INLINE uint32_t page_header_type(uint32_t header, bool big_endian)
{
	return big_endian ? header >> PAGE_DELTA_BITS : header & ((1U << PAGE_TYPE_BITS) - 1);
}

static ALWAYS_INLINE uint32_t page_header_delta(uint32_t header, bool big_endian)
{
	return big_endian ? header & ((1U << PAGE_DELTA_BITS) - 1) : header >> PAGE_TYPE_BITS;
}

// `delta` must fit into PAGE_DELTA_BITS.
static inline uint32_t page_header_make(uint32_t type, uint32_t delta, bool big_endian)
{
	return big_endian ? type << PAGE_DELTA_BITS | delta : delta << PAGE_TYPE_BITS | type;
}

// Returns a record's first 8 bytes with all but its type and its event id masked out. Two short
// records have the same signature if they are of the same event and size.
static ALWAYS_INLINE uint64_t page_record_signature(const uint8_t *header, bool big_endian)
{
	return load_u64(header, false) &
	       (big_endian ? UINT64_C(0xffff000000f8) : UINT64_C(0xffff0000001f));
}

// Consumes padding and time records itself. *out is valid only after PAGE_RECORD.
static ALWAYS_INLINE enum page_step page_next(struct page_cursor *cursor, bool big_endian,
					      struct page_record *out)
{
	while (cursor->pos < cursor->end) {
		uint32_t header = load_u32(cursor->pos, big_endian);
		size_t type = page_header_type(header, big_endian);
		if (LIKELY(page_type_is_short(type) &&
			   4 + 4 * type <= (size_t)(cursor->end - cursor->pos))) {
			*out = (struct page_record){ cursor->pos + 4, 4 * type };
			cursor->pos += 4 + 4 * type;
			cursor->timestamp += page_header_delta(header, big_endian);
			return PAGE_RECORD;
		}
		// The call gets copies, so that the caller's own can stay in registers.
		struct page_cursor moved = *cursor;
		struct page_record record;
		enum page_step step = page_next_special(&moved, big_endian, &record);
		*cursor = moved;
		*out = record;
		if (step != PAGE_RECORD || record.data)
			return step;
	}
	return PAGE_END;
}

// What a FTRACE_STATUS_* means, for the log.
const char *page_fault_text(int fault);
