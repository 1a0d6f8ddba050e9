#include "analysis/process_table.h"

#include "base/cleanup.h"
#include "reader/threads.h"

void process_table_deinit(struct process_table *table)
{
	FOR_EACH(row, table->items, table->count)
		strings_deinit(&row->cmdline);
	free(table->items);
	map_deinit(&table->by_thread);
}

static struct process_row *row_of(struct process_table *table, const struct thread *thread)
{
	uint64_t key = thread->index + UINT64_C(1);
	if (!map_get(&table->by_thread, key)) {
		*APPEND(table->items, table->count) = (struct process_row){
			thread->tid, PROCESS_UNKNOWN, PROCESS_UNKNOWN, PROCESS_UNKNOWN, { 0 }
		};
		map_set(&table->by_thread, key, table->count);
	}
	return &table->items[map_get(&table->by_thread, key) - 1];
}

static void read_entry(struct process_row *row, const struct event *entry)
{
	FOR_EACH(field, entry->values, entry->field_count) {
		if (span_equal(field->name, span_of_text("ppid")))
			row->ppid = field->number;
		if (span_equal(field->name, span_of_text("uid")))
			row->uid = field->number;
		if (field->kind != VALUE_LIST)
			continue;
		strings_deinit(&row->cmdline);
		FOR_EACH(word, entry->values + field->first, field->count)
			*APPEND(row->cmdline.items, row->cmdline.count) = span_to_text(word->text);
	}
}

void process_table_add(struct process_table *table, const struct event *sample)
{
	if (!sample->thread)
		return;
	if (span_equal(sample->name, span_of_text(PROCESS_ENTRY))) {
		read_entry(row_of(table, sample->thread), sample);
	} else if (span_equal(sample->name, span_of_text("process.vm_rss_kb"))) {
		struct process_row *row = row_of(table, sample->thread);
		if (row->peak_rss_kb == PROCESS_UNKNOWN ||
		    sample->values->number > row->peak_rss_kb)
			row->peak_rss_kb = sample->values->number;
	}
}

static int compare(const void *a, const void *b)
{
	const struct process_row *left = a, *right = b;
	// PROCESS_UNKNOWN wraps around to 0, and so comes last.
	uint64_t first = left->peak_rss_kb + 1, second = right->peak_rss_kb + 1;
	if (first != second)
		return first > second ? -1 : 1;
	return (left->pid > right->pid) - (left->pid < right->pid);
}

void process_table_sort(struct process_table *table)
{
	if (table->count)
		qsort(table->items, table->count, sizeof(*table->items), compare);
}
