#include "account/outcome.h"

#include <stdarg.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	MAX_OUTCOMES = 1000,
	MAX_NAME = 300,
	MAX_TEXT = 1000,
	MAX_ENCODED_BYTES = 12 << 10,
};

static const struct {
	const char *key, *prefix; // in JSON; before the name in a message
} kinds[] = {
	[OUTCOME_SETTING] = { "setting", "" },
	[OUTCOME_SOURCE] = { "source", "" },
	[OUTCOME_EVENT] = { "event", "" },
	[OUTCOME_FILTER] = { "filter", "" },
	[OUTCOME_TRIGGER] = { "trigger", "trigger on " },
	[OUTCOME_PROBE] = { "probe", "probe " },
	[OUTCOME_SLICE] = { "slice", "slice " },
	[OUTCOME_COUNTER] = { "counter", "counter " },
	[OUTCOME_LIBRARIES] = { "libraries", "libraries: " },
	[OUTCOME_ATRACE] = { "atrace", "" },
};

static const struct {
	const char *key, *heading;
} results[] = {
	[OUTCOME_FAILED] = { "failed", "not recorded" },
	[OUTCOME_ABSENT] = { "absent", "not recorded" },
	[OUTCOME_IGNORED] = { "ignored", "not honoured" },
	[OUTCOME_LIMITED] = { "limited", "recorded only in part" },
	[OUTCOME_UNKNOWN] = { "unknown", "not known to be recorded" },
};

static void outcome_deinit(struct outcome *outcome)
{
	free(outcome->name);
	free(outcome->text);
}

void outcomes_deinit(struct outcomes *list)
{
	FOR_EACH(outcome, list->items, list->count)
		outcome_deinit(outcome);
	free(list->items);
	*list = (struct outcomes){ 0 };
}

static bool contains(const struct outcomes *list, const struct outcome *wanted)
{
	FOR_EACH(outcome, list->items, list->count)
		if (outcome->kind == wanted->kind && text_equal(outcome->name, wanted->name) &&
		    text_equal(outcome->text, wanted->text))
			return true;
	return false;
}

void outcomes_add(struct outcomes *list, int kind, int result, const char *name, const char *format,
		  ...)
{
	AUTO(buffer_deinit) struct buffer text = { 0 };
	va_list args;
	va_start(args, format);
	buffer_vprintf(&text, format, args);
	va_end(args);
	struct outcome outcome = { kind, result, xstrndup(name, MAX_NAME),
				   xstrndup(buffer_text(&text), MAX_TEXT) };
	// However many events fail, there is room to say that their source has.
	size_t limit = kind == OUTCOME_SOURCE ? 2 * MAX_OUTCOMES : MAX_OUTCOMES;
	if (list->count >= limit || contains(list, &outcome))
		outcome_deinit(&outcome);
	else
		*APPEND(list->items, list->count) = outcome;
}

void outcomes_add_all(struct outcomes *list, const struct outcomes *others)
{
	FOR_EACH(other, others->items, others->count)
		outcomes_add(list, other->kind, other->result, other->name, "%s", other->text);
}

void outcomes_remove(struct outcomes *list, const char *name)
{
	size_t kept = 0;
	FOR_EACH(outcome, list->items, list->count) {
		if (text_equal(outcome->name, name))
			outcome_deinit(outcome);
		else
			list->items[kept++] = *outcome;
	}
	list->count = kept;
}

bool outcome_costs_events(const struct outcome *outcome)
{
	return outcome->result != OUTCOME_ABSENT && outcome->result != OUTCOME_IGNORED;
}

char *outcome_describe(const struct outcome *outcome)
{
	const char *prefix = kinds[outcome->kind].prefix;
	if (!*outcome->text)
		return xasprintf("%s%s", prefix, outcome->name);
	return xasprintf("%s%s (%s)", prefix, outcome->name, outcome->text);
}

char *outcome_explain(const struct outcome *outcome)
{
	AUTO_FREE char *what = outcome_describe(outcome);
	return xasprintf("%s: %s", results[outcome->result].heading, what);
}

void outcomes_log(const struct outcomes *list, const char *subject)
{
	FOR_EACH(outcome, list->items, list->count) {
		AUTO_FREE char *line = outcome_explain(outcome);
		log_warning("%s%s%s", or_empty(subject), subject ? ": " : "", line);
	}
}

void outcomes_write_json(const struct outcomes *list, struct buffer *out)
{
	json_open(out, "outcomes", '[');
	FOR_EACH(outcome, list->items, list->count) {
		json_open(out, NULL, '{');
		json_string(out, "kind", kinds[outcome->kind].key);
		json_string(out, "name", outcome->name);
		json_string(out, "result", results[outcome->result].key);
		json_string(out, "text", outcome->text);
		json_close(out, '}');
	}
	json_close(out, ']');
}

static void encode(const struct outcome *outcome, uint32_t number, struct buffer *out)
{
	size_t begun = wire_begin(out, number);
	wire_int(out, OUTCOME_KIND, outcome->kind);
	wire_int(out, OUTCOME_RESULT, outcome->result);
	wire_string(out, OUTCOME_NAME, outcome->name);
	wire_string(out, OUTCOME_TEXT, outcome->text);
	wire_end(out, begun);
}

enum rank {
	ENDS_A_SESSION,
	COSTS_EVENTS,
	COSTS_NOTHING,
	RANK_COUNT
};

static enum rank rank_of(const struct outcome *outcome)
{
	if (outcome->kind == OUTCOME_SOURCE || outcome->kind == OUTCOME_TRIGGER)
		return ENDS_A_SESSION;
	return outcome_costs_events(outcome) ? COSTS_EVENTS : COSTS_NOTHING;
}

void outcomes_encode(const struct outcomes *list, uint32_t number, struct buffer *out)
{
	size_t end = out->size + MAX_ENCODED_BYTES, left_out = 0;
	struct outcome rest = { OUTCOME_SETTING, OUTCOME_IGNORED, NULL, "too many to list" };
	for (enum rank rank = 0; rank < RANK_COUNT; rank++) {
		FOR_EACH(outcome, list->items, list->count) {
			if (rank_of(outcome) != rank)
				continue;
			if (out->size < end) {
				encode(outcome, number, out);
				continue;
			}
			left_out++;
			if (outcome_costs_events(outcome))
				rest.result = OUTCOME_FAILED;
		}
	}
	if (!left_out)
		return;
	AUTO_FREE char *name = xasprintf("%zu more", left_out);
	rest.name = name;
	encode(&rest, number, out);
}

void outcomes_decode(struct outcomes *list, struct span message, uint32_t number)
{
	FOR_EACH_NUMBERED(field, message, number) {
		uint64_t kind = wire_get_uint(field->bytes, OUTCOME_KIND);
		uint64_t result = wire_get_uint(field->bytes, OUTCOME_RESULT);
		AUTO_FREE char *name = wire_get_string(field->bytes, OUTCOME_NAME);
		AUTO_FREE char *text = wire_get_string(field->bytes, OUTCOME_TEXT);
		outcomes_add(list, kind < ARRAY_SIZE(kinds) ? (int)kind : OUTCOME_SETTING,
			     result < ARRAY_SIZE(results) ? (int)result : OUTCOME_UNKNOWN, name,
			     "%s", text);
	}
}
