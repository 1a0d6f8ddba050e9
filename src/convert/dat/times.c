#include "convert/dat/times.h"

#include "ftrace/translate/translator.h"

enum {
	SHIFT_INTERPOLATES = 1,

	// Values of type_len in the header of a ring-buffer record.
	TYPE_LONG_EVENT = 0,
	TYPE_TIME_EXTEND = 30,
	TYPE_TIMESTAMP = 31,
};

void time_rules_deinit(struct time_rules *rules)
{
	FOR_EACH(cpu, rules->cpus, rules->cpu_count)
		free(cpu->items);
	free(rules->cpus);
	rules->cpus = NULL;
	rules->cpu_count = 0;
}

static int compare_samples(const void *a, const void *b)
{
	const struct time_sample *left = a, *right = b;
	return (left->time > right->time) - (left->time < right->time);
}

static void read_samples(struct time_samples *samples, struct cursor *option)
{
	for (uint64_t left = cursor_number(option, 4); left && !option->has_failed; left--)
		APPEND(samples->items, samples->count)->time = cursor_number(option, 8);
	FOR_EACH(sample, samples->items, samples->count)
		sample->offset = cursor_number(option, 8);
	FOR_EACH(sample, samples->items, samples->count)
		sample->scale = cursor_number(option, 8);
}

// Also drops samples with a repeated time, so that interpolation never divides by zero.
static void sort_samples(struct time_samples *samples)
{
	if (!samples->count)
		return;
	qsort(samples->items, samples->count, sizeof(*samples->items), compare_samples);
	size_t kept = 1;
	FOR_EACH(sample, samples->items, samples->count)
		if (sample->time != samples->items[kept - 1].time)
			samples->items[kept++] = *sample;
	samples->count = kept;
}

void time_rules_read_shift(struct time_rules *rules, struct cursor *option)
{
	struct time_rules read = *rules;
	read.cpus = NULL;
	read.cpu_count = 0;
	cursor_number(option, 8); // the host's trace id
	read.interpolates = cursor_number(option, 4) & SHIFT_INTERPOLATES;
	uint64_t count = cursor_number(option, 4);
	if (count > TRANSLATOR_MAX_CPUS)
		option->has_failed = true;
	while (read.cpu_count < count && !option->has_failed)
		read_samples(APPEND(read.cpus, read.cpu_count), option);
	bool has_scale_bits = cursor_left(option);
	FOR_EACH(cpu, read.cpus, read.cpu_count) {
		FOR_EACH(sample, cpu->items, cpu->count)
			sample->scale_bits = has_scale_bits ? cursor_number(option, 8) % 64 : 0;
		sort_samples(cpu);
	}
	if (option->has_failed) {
		time_rules_deinit(&read);
		return;
	}
	time_rules_deinit(rules);
	*rules = read;
}

bool time_rules_change_times(const struct time_rules *rules)
{
	return rules->cpu_count || rules->tick_multiplier || rules->offset;
}

// a * b >> shift, with a product of 128 bits, which 32-bit compilers lack.
static uint64_t scale(uint64_t a, uint64_t b, unsigned shift)
{
	uint64_t a_low = (uint32_t)a, b_low = (uint32_t)b;
	uint64_t first = (a >> 32) * b_low + (a_low * b_low >> 32);
	uint64_t second = a_low * (b >> 32) + (uint32_t)first;
	uint64_t high = (a >> 32) * (b >> 32) + (first >> 32) + (second >> 32);
	return shift ? high << (64 - shift) | a * b >> shift : a * b;
}

static uint64_t on_host_clock(const struct time_samples *samples, bool interpolates, uint64_t time)
{
	if (samples->count < 2)
		return time + (samples->count ? samples->items->offset : 0);
	// Finds the two samples around the time; outside their range, the nearest two.
	size_t low = 0;
	for (size_t high = samples->count - 1; high - low > 1;) {
		size_t middle = low + (high - low) / 2;
		if (samples->items[middle].time <= time)
			low = middle;
		else
			high = middle;
	}
	const struct time_sample *before = &samples->items[low];
	const struct time_sample *after = before + 1;
	uint64_t offset = before->offset;
	uint64_t span = after->time - before->time;
	if (interpolates && span <= INT64_MAX) {
		uint64_t drift = (time - before->time) * (after->offset - before->offset);
		offset += (uint64_t)((int64_t)(drift + span / 2) / (int64_t)span);
	}
	return scale(time, before->scale, (unsigned)before->scale_bits) + offset;
}

uint64_t time_rules_correct(const struct time_rules *rules, uint32_t cpu, uint64_t time)
{
	if (cpu < rules->cpu_count)
		time = on_host_clock(&rules->cpus[cpu], rules->interpolates, time);
	if (rules->tick_multiplier)
		time = scale(time, rules->tick_multiplier, rules->tick_shift % 64);
	time += rules->offset;
	return time > INT64_MAX ? 0 : time; // Perfetto has no time before zero
}

// The smallest record takes 8 bytes, and so does the time record that may come before each.
struct page_layout retimed_layout(const struct page_layout *layout)
{
	return (struct page_layout){ 2 * layout->size + 16, layout->long_size, layout->big_endian };
}

static uint8_t *put_uint(uint8_t *out, uint64_t value, size_t size, bool big_endian)
{
	for (size_t i = 0; i < size; i++)
		out[big_endian ? size - 1 - i : i] = (uint8_t)(value >> 8 * i);
	return out + size;
}

// A record's header is a 32-bit word of two bit fields, whose order follows the byte order:
//
//   little-endian  time_delta:27 | type_len:5
//   big-endian     type_len:5 | time_delta:27    (the most significant bits are on the left)
static uint8_t *put_header(uint8_t *out, uint32_t type, uint64_t time, bool big_endian)
{
	uint32_t low = (uint32_t)time & ((1U << PAGE_DELTA_BITS) - 1);
	return put_uint(out,
			big_endian ? type << PAGE_DELTA_BITS | low : low << PAGE_TYPE_BITS | type,
			4, big_endian);
}

// `before` is the previous record's time. A delta that is too large for the header goes in a time
// extend record, and a time that goes back in an absolute timestamp record.
static uint8_t *put_record(uint8_t *out, struct page_record record, uint64_t before, uint64_t time,
			   bool big_endian)
{
	uint64_t delta = time - before;
	if (delta >> PAGE_DELTA_BITS) {
		uint64_t value = time < before ? time : delta;
		out = put_header(out, time < before ? TYPE_TIMESTAMP : TYPE_TIME_EXTEND, value,
				 big_endian);
		out = put_uint(out, value >> PAGE_DELTA_BITS, 4, big_endian);
		delta = 0;
	}
	if (record.size % 4 == 0 && record.size / 4 <= PAGE_MAX_SHORT_TYPE) {
		out = put_header(out, (uint32_t)(record.size / 4), delta, big_endian);
	} else {
		out = put_header(out, TYPE_LONG_EVENT, delta, big_endian);
		out = put_uint(out, record.size + 4, 4, big_endian);
	}
	return mempcpy(out, record.data, record.size);
}

int retime_page(const struct time_rules *rules, uint32_t cpu, const struct page_layout *layout,
		const uint8_t *page, uint8_t *out)
{
	bool big_endian = layout->big_endian;
	struct page_cursor cursor;
	struct page_loss loss;
	page_open(&cursor, layout, page, &loss);
	// A page with neither a time nor records would pass for damaged.
	uint64_t time = MAX(time_rules_correct(rules, cpu, cursor.timestamp), 1);
	uint8_t *commit = put_uint(out, time, 8, big_endian);
	uint8_t *data = commit + layout->long_size, *end = data;
	for (struct page_record record; page_next(&cursor, big_endian, &record) == PAGE_RECORD;) {
		uint64_t next = time_rules_correct(rules, cpu, cursor.timestamp);
		end = put_record(end, record, time, next, big_endian);
		time = next;
	}
	// Bits 31 and 30 of the commit field say that events were lost, and that their count
	// follows the data.
	put_uint(commit, (uint64_t)(end - data) | (loss.happened ? UINT32_C(3) << 30 : 0),
		 layout->long_size, big_endian);
	put_uint(end, loss.count, layout->long_size, big_endian);
	return cursor.fault;
}
