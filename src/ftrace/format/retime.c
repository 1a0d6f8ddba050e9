#include "ftrace/format/retime.h"

#include <string.h>

// 32-bit compilers have no integer of 128 bits.
uint64_t time_scale(uint64_t value, uint64_t multiplier, unsigned shift)
{
	uint64_t value_low = (uint32_t)value, multiplier_low = (uint32_t)multiplier;
	uint64_t first = (value >> 32) * multiplier_low + (value_low * multiplier_low >> 32);
	uint64_t second = value_low * (multiplier >> 32) + (uint32_t)first;
	uint64_t high = (value >> 32) * (multiplier >> 32) + (first >> 32) + (second >> 32);
	return shift ? high << (64 - shift) | value * multiplier >> shift : value * multiplier;
}

// The record takes no more room than it did in its first page.
static uint8_t *put_record(uint8_t *out, struct page_record record, uint32_t delta, bool big_endian)
{
	bool is_short = record.size % 4 == 0 && record.size / 4 <= PAGE_MAX_SHORT_TYPE;
	uint32_t type = is_short ? (uint32_t)(record.size / 4) : 0;
	out = store_uint(out, page_header_make(type, delta, big_endian), 4, big_endian);
	if (!is_short)
		out = store_uint(out, record.size + 4, 4, big_endian);
	return mempcpy(out, record.data, record.size);
}

static void read_record(struct retimer *r)
{
	if (page_next(&r->cursor, r->layout->big_endian, &r->record) != PAGE_RECORD)
		r->record.data = NULL;
}

void retimer_open(struct retimer *r, const uint8_t *page)
{
	page_open(&r->cursor, r->layout, page, &r->loss);
	read_record(r);
}

bool retimer_next(struct retimer *r, uint8_t *out)
{
	if (!r->record.data && !r->loss.happened)
		return false;
	const struct page_layout *layout = r->layout;
	uint64_t time = r->correct(r->context, r->cpu, r->cursor.timestamp);
	uint8_t *commit = store_uint(out, time, 8, layout->big_endian);
	uint8_t *data = commit + layout->long_size, *end = data;
	for (; r->record.data; read_record(r)) {
		uint64_t next = r->correct(r->context, r->cpu, r->cursor.timestamp);
		if ((next - time) >> PAGE_DELTA_BITS)
			break;
		end = put_record(end, r->record, (uint32_t)(next - time), layout->big_endian);
		time = next;
	}
	uint32_t flags = r->loss.happened ? PAGE_COMMIT_LOSS : 0;
	if (r->loss.count) {
		flags |= PAGE_COMMIT_LOSS_COUNTED;
		store_uint(end, r->loss.count, layout->long_size, layout->big_endian);
	}
	store_uint(commit, (uint64_t)(end - data) | flags, layout->long_size, layout->big_endian);
	r->loss = (struct page_loss){ 0 };
	return true;
}
