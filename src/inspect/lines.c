// This runs for every event of a trace, so it writes straight into the buffer and avoids printf.
#include "inspect/lines.h"

#include <math.h>
#include <stdio.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"
#include "ftrace/translate/field_encoders.h"
#include "reader/stack_table.h"
#include "reader/threads.h"

enum {
	SPARE_BYTES = 64, // enough for a number and the punctuation around it
	NAME_WIDTH = 16,
	ID_WIDTH = 5,
	TICKS_WIDTH = 15,
};

// By enum event_kind.
static const char *const kind_names[] = { "kernel", "begin", "end", "instant", "counter", "loss" };

// Returns where `size` bytes, and SPARE_BYTES more, can be written. `commit` must follow.
static ALWAYS_INLINE uint8_t *reserve(struct buffer *out, size_t size)
{
	if (LIKELY(out->capacity - out->size >= size + SPARE_BYTES))
		return out->data + out->size;
	return buffer_reserve(out, size + SPARE_BYTES);
}

static ALWAYS_INLINE void commit(struct buffer *out, const uint8_t *end)
{
	out->size = (size_t)(end - out->data);
}

static ALWAYS_INLINE void add(struct buffer *out, const char *text)
{
	commit(out, mempcpy(reserve(out, strlen(text)), text, strlen(text)));
}

static void add_number(struct buffer *out, uint64_t number, bool is_signed)
{
	commit(out, put_decimal(reserve(out, 0), number, is_signed));
}

// Aligns the number to the right of a column of that width.
static void add_padded(struct buffer *out, uint64_t number, size_t width, char padding)
{
	uint8_t *at = reserve(out, width);
	for (uint64_t limit = 10; --width; limit *= 10)
		if (number < limit)
			*at++ = (uint8_t)padding;
	commit(out, put_decimal(at, number, false));
}

enum text_style {
	BARE,	     // in a line of text
	QUOTED_TEXT, // inside a list or a struct in a line of text
	JSON
};

// Writes the first character of `rest`, which is not plain ASCII, and takes it off.
static NO_INLINE uint8_t *put_special(uint8_t *at, struct span *rest, bool is_quoted)
{
	const uint8_t *next = rest->data;
	size_t size = text_printable_size(rest->data, rest->size);
	if (*next == '\\' || (*next == '"' && is_quoted))
		*at++ = '\\';
	if (size)
		at = mempcpy(at, next, size);
	else
		at += sprintf((char *)at, "\\x%02x", *next);
	*rest = span_from(*rest, MAX(size, 1));
	return at;
}

// Writes text for a terminal: control characters and invalid UTF-8 become \xNN.
static uint8_t *put_printable(uint8_t *at, struct span text, bool is_quoted)
{
	for (size_t i = 0; i < text.size;) {
		uint8_t byte = ((const uint8_t *)text.data)[i];
		if (LIKELY(byte >= ' ' && byte < 0x7f && byte != '\\' && byte != '"')) {
			*at++ = byte;
			i++;
			continue;
		}
		struct span rest = span_from(text, i);
		at = put_special(at, &rest, is_quoted);
		i = text.size - rest.size;
	}
	return at;
}

static void add_text(struct buffer *out, struct span text, enum text_style style)
{
	// No escape of the other styles is longer than JSON's.
	uint8_t *at = reserve(out, JSON_MAX_ESCAPE_SIZE * text.size);
	if (style != BARE)
		*at++ = '"';
	if (style == JSON)
		at = json_escape(at, text);
	else
		at = put_printable(at, text, style == QUOTED_TEXT);
	if (style != BARE)
		*at++ = '"';
	commit(out, at);
}

static const char *name_of_non_finite(double real)
{
	if (isnan(real))
		return "nan";
	return real < 0 ? "-inf" : "inf";
}

// Uses the fewest digits, from 15 up, that parse back to the same number. JSON has no infinity or
// NaN, so those are strings there.
static void add_real(struct buffer *out, double real, bool is_json)
{
	if (!isfinite(real)) {
		add_text(out, span_of_text(name_of_non_finite(real)), is_json ? JSON : BARE);
		return;
	}
	char text[32];
	for (int digits = 15; digits <= 17; digits++) {
		snprintf(text, sizeof(text), "%.*g", digits, real);
		if (strtod(text, NULL) == real)
			break;
	}
	add(out, text);
	if (!strpbrk(text, ".e"))
		add(out, ".0");
}

static void add_members(struct buffer *out, const struct event *event, const struct value *first,
			size_t count, bool has_names, enum text_style style);

static ALWAYS_INLINE void add_value(struct buffer *out, const struct event *event,
				    const struct value *value, enum text_style style)
{
	bool is_json = style == JSON, is_list = value->kind == VALUE_LIST;
	switch (value->kind) {
	case VALUE_TEXT:
		add_text(out, value->text, style);
		break;
	case VALUE_BOOL:
		add(out, value->number ? "true" : "false");
		break;
	case VALUE_REAL:
		add_real(out, value->real, is_json);
		break;
	case VALUE_LIST:
	case VALUE_STRUCT:
		add(out, is_json && is_list ? "[" : "{");
		add_members(out, event, event->values + value->first, value->count, !is_list,
			    is_json ? JSON : QUOTED_TEXT);
		add(out, is_json && is_list ? "]" : "}");
		break;
	default:
		// Many fields hold a kernel address as a plain integer. Its top byte is 0xff.
		if (!is_json && (value->kind == VALUE_ADDRESS ||
				 (value->kind == VALUE_UNSIGNED && value->number >> 56 == 0xff)))
			commit(out, put_hex(reserve(out, 0), value->number));
		else
			add_number(out, value->number, value->kind == VALUE_SIGNED);
	}
}

static void add_members(struct buffer *out, const struct event *event, const struct value *first,
			size_t count, bool has_names, enum text_style style)
{
	bool is_first = true;
	FOR_EACH(value, first, count) {
		if (!value->kind)
			continue;
		if (style == BARE)
			add(out, " ");
		else if (!is_first)
			add(out, ",");
		is_first = false;
		if (has_names && value->has_plain_name && style != JSON) {
			uint8_t *at = mempcpy(reserve(out, value->name.size), value->name.data,
					      value->name.size);
			*at = '=';
			commit(out, at + 1);
		} else if (has_names) {
			add_text(out, value->name, style == JSON ? JSON : BARE);
			add(out, style == JSON ? ":" : "=");
		}
		struct value shown = *value;
		// The text of a marker ends with a newline, which is not worth an escape in the
		// line.
		if (style == BARE && value->kind == VALUE_TEXT && value->text.size &&
		    ((const char *)value->text.data)[value->text.size - 1] == '\n')
			shown.text.size--;
		add_value(out, event, &shown, style);
	}
}

// Fills up a column of which `taken` characters are in use.
static void add_spaces(struct buffer *out, size_t width, size_t taken)
{
	uint8_t *at = reserve(out, width);
	memset(at, ' ', width);
	commit(out, at + width - MIN(width, taken));
}

static void add_task(struct buffer *out, const struct event *event)
{
	const struct thread *thread = event->thread;
	struct span name = span_of_text("<...>");
	if (!event->tid)
		name = span_of_text("<idle>");
	else if (thread && thread->name.size)
		name = (struct span){ thread->name.text, thread->name.size };
	else if (event->is_sample && *thread_label(thread))
		name = span_of_text(thread_label(thread));
	else if (event->tid == NO_TID && event->track)
		name = span_of_text(event->track);
	add_spaces(out, NAME_WIDTH, name.size);
	add_text(out, name, BARE);
	add(out, "-");
	size_t start = out->size;
	if (event->tid == NO_TID)
		add(out, "?");
	else
		add_number(out, event->tid, false);
	add_spaces(out, ID_WIDTH, out->size - start);
}

// A line for each frame, the innermost first, as in "=> parse (app+0x11d3) parse.c:12".
static NO_INLINE void add_stack_lines(struct buffer *out, const struct sampled_stack *stack)
{
	const struct stack_table *table = stack->table;
	for (uint32_t at = stack->number; at; at = stack_table_node(table, at).caller) {
		struct frame frame = stack_table_frame(table, stack_table_node(table, at).frame);
		add(out, "\t=> ");
		add_text(out,
			 frame.function ? stack_table_text(table, frame.function)
					: span_of_text("?"),
			 BARE);
		if (frame.file) {
			add(out, frame.is_inlined ? " (inlined, " : " (");
			add_text(out, stack_table_file_name(table, frame), BARE);
			if (!stack_table_is_in_kernel(table, frame)) {
				add(out, "+");
				commit(out, put_hex(reserve(out, 0), frame.address));
			}
			add(out, ")");
		}
		if (frame.source) {
			add(out, " ");
			add_text(out, stack_table_text(table, frame.source), BARE);
			add(out, ":");
			add_number(out, frame.line, false);
		}
		add(out, "\n");
	}
}

// The kernel's letters, with a dot for no interrupt, and a space if that is not known.
static void add_context(struct buffer *out, uint8_t context)
{
	char text[] = "  ";
	if (context & CONTEXT_NMI)
		*text = context & CONTEXT_HARDIRQ ? 'Z' : 'z';
	else if (context & CONTEXT_HARDIRQ)
		*text = context & CONTEXT_SOFTIRQ ? 'H' : 'h';
	else if (context)
		*text = context & CONTEXT_SOFTIRQ ? 's' : '.';
	commit(out, mempcpy(reserve(out, 0), text, sizeof(text) - 1));
}

void line_of_text(struct buffer *out, const struct event *event, bool shows_context)
{
	if (UNLIKELY(event->machine)) {
		add_text(out, span_of_text(event->machine), BARE);
		add(out, ": ");
	}
	if (event->instance) {
		add_text(out, span_of_text(event->instance), BARE);
		add(out, ": ");
	}
	add_task(out, event);
	add(out, " [");
	if (event->cpu == NO_CPU)
		add(out, "---");
	else
		add_padded(out, event->cpu, 3, '0');
	add(out, "] ");
	if (shows_context)
		add_context(out, event->context);
	if (UNLIKELY(event->counts_ticks)) {
		add_padded(out, event->time, TICKS_WIDTH, ' ');
	} else {
		add_padded(out, event->time / NS_PER_S, 5, ' ');
		add(out, ".");
		add_padded(out, event->time % NS_PER_S, 9, '0');
	}
	add(out, ": ");
	if (event->kind == EVENT_LOSS) {
		add(out, "[");
		if (event->lost)
			add_number(out, event->lost, false);
		add(out, event->lost ? " events lost]\n" : "events lost]\n");
		return;
	}
	if (event->kind != EVENT_KERNEL && event->kind != EVENT_INSTANT) {
		add(out, kind_names[event->kind]);
		add(out, " ");
	}
	add_text(out, event->name, BARE);
	add(out, ":");
	add_members(out, event, event->values, event->field_count, true, BARE);
	add(out, "\n");
	if (UNLIKELY(event->stack))
		add_stack_lines(out, event->stack);
}

static ALWAYS_INLINE void add_json_number(struct buffer *out, const char *key, uint64_t number)
{
	add(out, key);
	add_number(out, number, false);
}

// Adds nothing if the text is NULL or empty.
static ALWAYS_INLINE void add_json_text(struct buffer *out, const char *key, const char *text)
{
	if (!text || !*text)
		return;
	add(out, key);
	add_text(out, span_of_text(text), JSON);
}

static void add_frame_text(struct buffer *out, const char *key, struct span text)
{
	if (!text.size)
		return;
	add(out, key);
	add_text(out, text, JSON);
}

static NO_INLINE void add_json_stack(struct buffer *out, const struct sampled_stack *stack)
{
	const struct stack_table *table = stack->table;
	add(out, ",\"stack\":[");
	for (uint32_t at = stack->number; at; at = stack_table_node(table, at).caller) {
		struct frame frame = stack_table_frame(table, stack_table_node(table, at).frame);
		struct span build_id = stack_table_text(table, frame.build_id);
		AUTO_FREE char *hex = text_of_hex(build_id.data, build_id.size);
		add_json_number(out, at == stack->number ? "{\"address\":" : ",{\"address\":",
				frame.address);
		add_frame_text(out, ",\"function\":", stack_table_text(table, frame.function));
		add_frame_text(out, ",\"file\":", stack_table_text(table, frame.file));
		add_json_text(out, ",\"build_id\":", hex);
		add_frame_text(out, ",\"source\":", stack_table_text(table, frame.source));
		if (frame.source)
			add_json_number(out, ",\"line\":", frame.line);
		add(out, frame.is_inlined ? ",\"inlined\":true}" : "}");
	}
	add(out, "]");
}

void line_of_json(struct buffer *out, const struct event *event)
{
	add_json_number(out, "{\"version\":", LINES_JSON_VERSION);
	if (UNLIKELY(event->counts_ticks))
		add_json_number(out, ",\"ticks\":", event->time);
	else
		add_json_number(out, ",\"time\":", event->time);
	add_json_text(out, ",\"kind\":", kind_names[event->kind]);
	add_json_text(out, ",\"machine\":", event->machine);
	add_json_text(out, ",\"instance\":", event->instance);
	if (event->cpu != NO_CPU)
		add_json_number(out, ",\"cpu\":", event->cpu);
	if (event->tid != NO_TID)
		add_json_number(out, ",\"tid\":", event->tid);
	if (event->thread && event->thread->pid)
		add_json_number(out, ",\"pid\":", event->thread->pid);
	if (event->thread)
		add_json_text(out, ",\"comm\":",
			      event->is_sample ? thread_label(event->thread)
					       : event->thread->name.text);
	if (event->kind == EVENT_LOSS) {
		if (event->lost)
			add_json_number(out, ",\"count\":", event->lost);
		add(out, "}\n");
		return;
	}
	add_json_text(out, ",\"track\":", event->track);
	add_json_text(out, ",\"group\":", event->type ? event->type->group : NULL);
	add(out, ",\"name\":");
	add_text(out, event->name, JSON);
	if (event->has_duration)
		add_json_number(out, ",\"duration\":", event->duration);
	if (UNLIKELY(event->stack))
		add_json_stack(out, event->stack);
	add(out, ",\"fields\":{");
	add_members(out, event, event->values, event->field_count, true, JSON);
	add(out, "}}\n");
}

void line_add_number(struct buffer *out, const struct value *value, bool is_json)
{
	if (value->kind == VALUE_REAL)
		add_real(out, value->real, is_json);
	else
		add_number(out, value->number, true);
}
