#include "ftrace/format/page.h"

enum {
	TYPE_LONG_EVENT = 0,
	TYPE_PADDING = 29,
	TYPE_TIME_EXTEND = 30,
	TYPE_TIMESTAMP = 31
};

#define COMMIT_SIZE_MASK ((UINT32_C(1) << 27) - 1)
#define TIMESTAMP_SPAN (UINT64_C(1) << 59)

// 64-bit kernels sign-extend the loss flag, so only the low half means anything.
static uint32_t commit_word(const struct page_layout *layout, const uint8_t *page)
{
	return (uint32_t)load_uint(page + sizeof(uint64_t), layout->long_size, layout->big_endian);
}

size_t page_data_size(const struct page_layout *layout, const uint8_t *page)
{
	return commit_word(layout, page) & COMMIT_SIZE_MASK;
}

bool page_open(struct page_cursor *cursor, const struct page_layout *layout, const uint8_t *page,
	       struct page_loss *loss)
{
	uint32_t commit = commit_word(layout, page);
	size_t size = commit & COMMIT_SIZE_MASK;
	const uint8_t *data = page + sizeof(uint64_t) + layout->long_size;
	*cursor = (struct page_cursor){ data, data, load_u64(page, layout->big_endian), 0 };
	*loss = (struct page_loss){ 0 };
	bool is_zeroed = !commit && !cursor->timestamp;
	if (size > page_capacity(layout) || is_zeroed) {
		cursor->fault = FTRACE_STATUS_ABI_INVALID_PAGE_HEADER;
		return false;
	}

	cursor->end += size;
	loss->happened = commit & PAGE_COMMIT_LOSS;
	if (loss->happened && (commit & PAGE_COMMIT_LOSS_COUNTED) &&
	    size + layout->long_size <= page_capacity(layout))
		loss->count = load_uint(cursor->end, layout->long_size, layout->big_endian);
	return true;
}

static void set_commit_word(const struct page_layout *layout, uint8_t *page, size_t word)
{
	store_uint(page + sizeof(uint64_t), word, layout->long_size, layout->big_endian);
}

void page_clear_loss(const struct page_layout *layout, uint8_t *page)
{
	set_commit_word(layout, page, page_data_size(layout, page));
}

bool page_split(const struct page_layout *layout, uint8_t *page, uint64_t time, uint8_t *head)
{
	struct page_cursor cursor, rest;
	struct page_record record;
	struct page_loss loss;
	page_open(&cursor, layout, page, &loss);
	uint8_t *data = page + (layout->size - page_capacity(layout));
	do {
		rest = cursor;
		if (page_next(&cursor, layout->big_endian, &record) != PAGE_RECORD)
			return false;
	} while (cursor.timestamp <= time);
	memcpy(head, page, (size_t)(rest.pos - page));
	set_commit_word(layout, head,
			(size_t)(rest.pos - data) | (loss.happened ? PAGE_COMMIT_LOSS : 0));
	store_uint(page, rest.timestamp, sizeof(uint64_t), layout->big_endian);
	set_commit_word(layout, page, (size_t)(rest.end - rest.pos));
	memmove(data, rest.pos, (size_t)(rest.end - rest.pos));
	return true;
}

// Deltas stay as they are. Only the page's own time and its timestamp records are absolute.
void page_shift(const struct page_layout *layout, uint8_t *page, uint64_t offset)
{
	bool big_endian = layout->big_endian;
	struct page_cursor cursor;
	if (!page_open(&cursor, layout, page, &(struct page_loss){ 0 }))
		return;
	store_uint(page, cursor.timestamp + offset, sizeof(uint64_t), big_endian);
	while (cursor.end - cursor.pos >= 8) {
		uint8_t *at = page + (cursor.pos - page);
		uint32_t header = load_u32(at, big_endian);
		uint32_t type = page_header_type(header, big_endian);
		if (page_type_is_short(type))
			cursor.pos += MIN(4 + 4 * type, (size_t)(cursor.end - cursor.pos));
		else if (page_next_special(&cursor, big_endian, &(struct page_record){ 0 }) !=
			 PAGE_RECORD)
			return;
		if (type != TYPE_TIMESTAMP)
			continue;
		uint64_t time = cursor.timestamp + offset;
		uint32_t low = time & ((1U << PAGE_DELTA_BITS) - 1);
		store_uint(at, page_header_make(type, low, big_endian), 4, big_endian);
		store_uint(at + 4, time >> PAGE_DELTA_BITS, 4, big_endian);
	}
}

static enum page_step corrupt(struct page_cursor *cursor, int fault)
{
	cursor->fault = fault;
	cursor->pos = cursor->end;
	return PAGE_CORRUPT;
}

// A timestamp record holds 59 bits. A clock that counts from the epoch needs more, which come from
// the time of the record before.
static uint64_t absolute_time(uint64_t running, uint64_t low_bits)
{
	uint64_t high_bits = running & ~(TIMESTAMP_SPAN - 1);
	uint64_t time = high_bits | low_bits;
	bool wrapped = time < running && running - time > TIMESTAMP_SPAN / 2;
	return high_bits && wrapped ? time + TIMESTAMP_SPAN : time;
}

static int fault_of_cut_record(uint32_t type)
{
	switch (type) {
	case TYPE_LONG_EVENT:
		return FTRACE_STATUS_ABI_SHORT_DATA_LENGTH;
	case TYPE_PADDING:
		return FTRACE_STATUS_ABI_SHORT_PADDING_LENGTH;
	case TYPE_TIME_EXTEND:
		return FTRACE_STATUS_ABI_SHORT_TIME_EXTEND;
	default:
		return FTRACE_STATUS_ABI_SHORT_TIME_STAMP;
	}
}

// Some Android kernels, mostly 4.19, commit more than they wrote, and the rest is zeros. No event
// is missing there. Zeros with anything after them are damage.
static bool has_only_zeros_left(const struct page_cursor *cursor)
{
	for (const uint8_t *byte = cursor->pos; byte < cursor->end; byte++)
		if (*byte)
			return false;
	return true;
}

enum page_step page_next_special(struct page_cursor *cursor, bool big_endian,
				 struct page_record *out)
{
	*out = (struct page_record){ 0 };
	if (has_only_zeros_left(cursor)) {
		cursor->pos = cursor->end;
		return PAGE_END;
	}
	size_t left = (size_t)(cursor->end - cursor->pos);
	if (left < 4)
		return corrupt(cursor, FTRACE_STATUS_ABI_SHORT_EVENT_HEADER);
	uint32_t header = load_u32(cursor->pos, big_endian);
	uint32_t type = page_header_type(header, big_endian);
	uint64_t delta = page_header_delta(header, big_endian);
	if (page_type_is_short(type)) // page_next has taken those that fit
		return corrupt(cursor, FTRACE_STATUS_ABI_END_OVERFLOW);
	if (type == TYPE_PADDING && !delta)
		return corrupt(cursor, FTRACE_STATUS_ABI_NULL_PADDING);
	if (left < 8)
		return corrupt(cursor, fault_of_cut_record(type));

	uint64_t word = load_u32(cursor->pos + 4, big_endian);
	if (type >= TYPE_TIME_EXTEND) {
		uint64_t time = word << PAGE_DELTA_BITS | delta;
		cursor->timestamp = type == TYPE_TIMESTAMP ? absolute_time(cursor->timestamp, time)
							   : cursor->timestamp + time;
		cursor->pos += 8;
		return PAGE_RECORD;
	}

	// In padding and long events, the word is a length that includes its own 4 bytes.
	if (type == TYPE_PADDING && word < 4)
		return corrupt(cursor, FTRACE_STATUS_ABI_INVALID_PADDING_LENGTH);
	if (type == TYPE_LONG_EVENT && word < 8)
		return corrupt(cursor, word ? FTRACE_STATUS_ABI_INVALID_DATA_LENGTH
					    : FTRACE_STATUS_ABI_ZERO_DATA_LENGTH);
	if (word > left - 4)
		return corrupt(cursor, FTRACE_STATUS_ABI_END_OVERFLOW);
	if (type == TYPE_LONG_EVENT)
		*out = (struct page_record){ cursor->pos + 8, (size_t)word - 4 };
	// Padding is a discarded event. It keeps its delta, and later deltas build on it.
	cursor->timestamp += delta;
	cursor->pos += 4 + word;
	return PAGE_RECORD;
}

const char *page_fault_text(int fault)
{
	switch (fault) {
	case FTRACE_STATUS_UNEXPECTED_READ_ERROR:
		return "it could not be read";
	case FTRACE_STATUS_PARTIAL_PAGE_READ:
		return "it is cut short";
	case FTRACE_STATUS_ABI_INVALID_PAGE_HEADER:
		return "its header is impossible";
	case FTRACE_STATUS_ABI_ZERO_DATA_LENGTH:
	case FTRACE_STATUS_ABI_NULL_PADDING:
		return "its records stop before its data ends";
	case FTRACE_STATUS_ABI_INVALID_PADDING_LENGTH:
	case FTRACE_STATUS_ABI_INVALID_DATA_LENGTH:
		return "a record has an impossible length";
	case FTRACE_STATUS_INVALID_EVENT:
		return "an event is shorter than its format";
	default:
		return "a record runs past the end of its data";
	}
}
