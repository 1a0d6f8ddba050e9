#include "analysis/counters.h"

#include <errno.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "reader/threads.h"

enum {
	MAX_NAME = 255
};

static void set_name(struct buffer *name, struct span text, const struct thread *process,
		     uint64_t pid)
{
	name->size = 0;
	buffer_append(name, text.data, MIN(text.size, MAX_NAME));
	if (pid != NO_TID)
		buffer_printf(name, " (%s%s%" PRIu64 ")", thread_label(process),
			      *thread_label(process) ? " " : "", pid);
}

// Takes the text up to the next bar, and the bar, off the front of a marker.
static struct span take_part(struct span *marker)
{
	const char *start = marker->data;
	const char *bar = marker->size ? memchr(start, '|', marker->size) : NULL;
	struct span part = { start, bar ? (size_t)(bar - start) : marker->size };
	*marker = span_from(*marker, part.size + (bar != NULL));
	return part;
}

// The parts of C|PID|NAME|VALUE.
struct counter_marker {
	struct span kind, pid, name, value;
};

static struct counter_marker split_marker(struct span text)
{
	struct counter_marker parts;
	parts.kind = take_part(&text);
	parts.pid = take_part(&text);
	parts.name = take_part(&text);
	parts.value = take_part(&text);
	return parts;
}

static bool parse_marker(const struct event *event, struct buffer *name, struct value *value)
{
	const struct value *marker = event_operand(event, OPERAND_MARKER, true);
	if (!marker)
		return false;
	struct counter_marker parts = split_marker(marker->text);
	if (!span_equal(parts.kind, span_of_text("C")))
		return false;
	AUTO_FREE char *owner = span_to_text(parts.pid);
	AUTO_FREE char *number = span_to_text(parts.value);
	number[strcspn(number, "\n")] = '\0';
	uint64_t pid;
	if (!*number || !text_to_u64(owner, &pid))
		return false;
	char *end;
	errno = 0;
	*value = (struct value){ .kind = VALUE_SIGNED,
				 .number = (uint64_t)strtoll(number, &end, 10) };
	if (*end || errno)
		*value = (struct value){ .kind = VALUE_REAL, .real = strtod(number, &end) };
	const struct thread *process = event->thread;
	if (process && process->tid != pid)
		process = process->pid == pid ? process->leader : NULL;
	set_name(name, parts.name, process, pid);
	return !*end;
}

struct span counter_plain_name(const struct event *event)
{
	const struct value *marker =
		event->type ? event_operand(event, OPERAND_MARKER, true) : NULL;
	return marker ? split_marker(marker->text).name : event->name;
}

bool counter_of(const struct event *event, struct buffer *name, struct value *value)
{
	if (event_role_of(event) == ROLE_PRINT)
		return parse_marker(event, name, value);
	if (event->kind != EVENT_COUNTER)
		return false;
	// A track event may have arguments beside its value.
	FOR_EACH(field, event->values, event->field_count) {
		if ((field->kind == VALUE_SIGNED || field->kind == VALUE_REAL) &&
		    span_equal(field->name, span_of_text("value"))) {
			*value = *field;
			set_name(name, event->name, event->thread, event->tid);
			return true;
		}
	}
	return false;
}

void counter_rows_deinit(struct counter_rows *rows)
{
	FOR_EACH(row, rows->items, rows->count)
		free(row->name);
	free(rows->items);
	string_table_deinit(&rows->names);
	buffer_deinit(&rows->name);
}

static double real_of(const struct value *value)
{
	return value->kind == VALUE_REAL ? value->real : (double)(int64_t)value->number;
}

static bool is_below(const struct value *a, const struct value *b)
{
	if (a->kind == VALUE_SIGNED && b->kind == VALUE_SIGNED)
		return (int64_t)a->number < (int64_t)b->number;
	return real_of(a) < real_of(b);
}

void counter_rows_add(struct counter_rows *rows, const struct event *event)
{
	struct value value;
	if (!counter_of(event, &rows->name, &value))
		return;
	size_t number = string_table_find(&rows->names, span_of(&rows->name));
	if (!number && rows->count == COUNTERS_MAX) {
		rows->is_full = true;
		return;
	}
	if (!number) {
		number = string_table_add(&rows->names, span_of(&rows->name));
		*APPEND(rows->items, rows->count) =
			(struct counter_row){ .name = span_to_text(span_of(&rows->name)),
					      .first = value,
					      .min = value,
					      .max = value };
	}
	struct counter_row *row = &rows->items[number - 1];
	row->count++;
	row->sum += real_of(&value);
	row->last = value;
	if (is_below(&value, &row->min))
		row->min = value;
	if (is_below(&row->max, &value))
		row->max = value;
}

static int compare(const void *a, const void *b)
{
	const struct counter_row *left = a, *right = b;
	int order = !!text_after(left->name, "process.") - !!text_after(right->name, "process.");
	return order ? order : strcmp(left->name, right->name);
}

void counter_rows_sort(struct counter_rows *rows)
{
	if (rows->count)
		qsort(rows->items, rows->count, sizeof(*rows->items), compare);
}
