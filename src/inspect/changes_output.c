#include "inspect/changes_output.h"

#include <math.h>
#include <stdio.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/text.h"
#include "inspect/colour.h"
#include "inspect/figures.h"

enum {
	JSON_VERSION = 1
};

static const struct {
	const char *key, *title;
} measures[] = {
	[MEASURE_CPU_TIME] = { "cpu_time", "CPU time by thread" },
	[MEASURE_MEAN_LATENCY] = { "mean_latency", "Mean wake-up latency" },
	[MEASURE_WORST_LATENCY] = { "worst_latency", "Worst wake-up latency" },
	[MEASURE_SLICE] = { "slice", "Mean duration of slices" },
	[MEASURE_EVENTS] = { "events", "Events" },
	[MEASURE_FUNCTION] = { "function", "Functions, by their own samples" },
};
static const char *const sides[] = { "before", "after" };

static struct phrase value_of(const struct trace_change *change, int side)
{
	struct phrase phrase = { "-" };
	double value = MIN(change->values[side], 0x1p63);
	if (!change->is_in[side])
		return phrase;
	if (change->is_time)
		phrase = figure_duration((uint64_t)value, false);
	else if (value >= 100)
		phrase = units_count((uint64_t)(value + 0.5));
	else
		snprintf(phrase.text, sizeof(phrase.text), "%.3g", value);
	size_t size = strlen(phrase.text);
	snprintf(phrase.text + size, sizeof(phrase.text) - size, "%s", change->is_rate ? "/s" : "");
	return phrase;
}

static char *growth_of(const struct trace_change *change)
{
	if (!change->is_in[1])
		return xstrdup("gone");
	double growth = change_growth(change);
	return isinf(growth) ? xstrdup("new") : xasprintf("%+.1f%%", growth);
}

static void write_row(const struct changes_view *view, const struct trace_change *change,
		      struct buffer *out)
{
	AUTO_FREE char *percent = growth_of(change);
	enum colour colour = change_growth(change) > 0 ? COLOUR_RED : COLOUR_GREEN;
	colour_append_line(out, change->is_solid ? colour : COLOUR_NONE, "%13s %12s %10s %c %s",
			   value_of(change, 0).text, value_of(change, 1).text, percent,
			   change_fails(change, view->limit_percent) ? '!' : ' ', change->name);
}

void changes_write_text(const struct changes_view *view, struct buffer *out)
{
	const struct changes *all = view->changes;
	for (int side = 0; side < 2; side++) {
		AUTO_FREE char *headline = verdict_headline(view->verdicts[side]);
		text_append_line(out, "%-9s %s; %s", side ? "After" : "Before",
				 figure_duration(all->durations[side], false).text, headline);
	}
	for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
		if (all->has[measure][0] != all->has[measure][1])
			buffer_printf(out, "Left out  %s: only the trace %s has any\n",
				      measures[measure].title, sides[all->has[measure][1]]);
	size_t place = 0, hidden = 0; // in the present measure
	FOR_EACH(change, all->items, all->count) {
		if (!place++) {
			buffer_printf(out, "\n");
			colour_append_line(out, COLOUR_BOLD, "%s", measures[change->measure].title);
			buffer_printf(out, "       before        after     change   name\n");
		}
		if (place <= view->top || change_fails(change, view->limit_percent))
			write_row(view, change, out);
		else
			hidden++;
		if (change + 1 < all->items + all->count && change[1].measure == change->measure)
			continue;
		if (hidden)
			buffer_printf(out, "  and %s more\n", units_count(hidden).text);
		place = hidden = 0;
	}
	if (!all->count)
		buffer_printf(out, "\nNothing has changed.\n");
}

static void write_real(struct buffer *out, const char *key, double value, bool is_known)
{
	json_key(out, key);
	if (is_known && isfinite(value))
		buffer_printf(out, "%.3f", value);
	else
		buffer_printf(out, "null");
}

void changes_write_json(const struct changes_view *view, struct buffer *out)
{
	const struct changes *all = view->changes;
	json_open(out, NULL, '{');
	json_uint(out, "version", JSON_VERSION);
	for (int side = 0; side < 2; side++) {
		json_open(out, sides[side], '{');
		json_uint(out, "duration", all->durations[side]);
		json_open(out, "loss", '{');
		verdict_write_json(view->verdicts[side], out);
		json_close(out, '}');
		json_close(out, '}');
	}
	json_open(out, "changes", '[');
	size_t place = 0;
	FOR_EACH(change, all->items, all->count) {
		place = change > all->items && change[-1].measure == change->measure ? place + 1
										     : 0;
		if (place >= view->top && !change_fails(change, view->limit_percent))
			continue;
		json_open(out, NULL, '{');
		json_string(out, "measure", measures[change->measure].key);
		json_string(out, "name", change->name);
		json_string(out, "unit", change->is_time ? "ns" : "count");
		json_bool(out, "per_second", change->is_rate);
		for (int side = 0; side < 2; side++)
			write_real(out, sides[side], change->values[side], change->is_in[side]);
		write_real(out, "percent", change_growth(change), true);
		json_bool(out, "fails", change_fails(change, view->limit_percent));
		json_close(out, '}');
	}
	json_close(out, ']');
	json_close(out, '}');
	buffer_append(out, "\n", 1);
}
