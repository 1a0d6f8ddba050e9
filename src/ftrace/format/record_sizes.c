#include "ftrace/format/record_sizes.h"

#include "base/text.h"

enum {
	// A struct is padded to a multiple of 8 bytes, and a machine that aligns records adds 4
	// more.
	MAX_PADDING = 11
};

// A value of the map has the least size in its upper half, and the greatest in its lower one.
void record_sizes_add(struct map *sizes, const struct event_format *format)
{
	uint32_t size = 0;
	// Some of the kernel's own records, such as stacks, are longer or shorter than they
	// declare.
	bool is_ftrace = text_equal(format->group, "ftrace");
	bool has_no_limit = is_ftrace;
	FOR_EACH(field, format->fields, format->field_count) {
		if (!field->dimensions || !is_ftrace)
			size = MAX(size, field->offset + field->size);
		has_no_limit |= field->location != LOCATION_INLINE || !field->size;
	}
	map_set(sizes, format->id,
		(uint64_t)size << 32 | (has_no_limit ? UINT32_MAX : size + MAX_PADDING));
}

bool record_sizes_fit(const struct map *sizes, const struct page_layout *layout,
		      const uint8_t *page)
{
	struct page_cursor cursor;
	page_open(&cursor, layout, page, &(struct page_loss){ 0 });
	for (struct page_record record;
	     page_next(&cursor, layout->big_endian, &record) == PAGE_RECORD;) {
		uint64_t limits = map_get(sizes, load_u16(record.data, layout->big_endian));
		if (limits && (record.size < limits >> 32 || record.size > (uint32_t)limits))
			return false;
	}
	return true;
}
