#include "convert/dat/times.h"

#include "ftrace/format/retime.h"
#include "ftrace/translate/translator.h"

enum {
	SHIFT_INTERPOLATES = 1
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
	return rules->cpu_count || rules->tick_multiplier;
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
	return time_scale(time, before->scale, (unsigned)before->scale_bits) + offset;
}

uint64_t time_rules_correct(const void *context, uint32_t cpu, uint64_t time)
{
	const struct time_rules *rules = context;
	if (cpu < rules->cpu_count)
		time = on_host_clock(&rules->cpus[cpu], rules->interpolates, time);
	if (rules->tick_multiplier)
		time = time_scale(time, rules->tick_multiplier, rules->tick_shift % 64);
	return time;
}
