#include "account/verdict.h"

#include <stdarg.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "wire/reader.h"
#include "wire/writer.h"

#define STOP_THE_OTHER "stop that program"

static const struct cause {
	const char *key; // in JSON
	const char *how; // follows an amount
	const char *remedy;
} causes[LOSS_CAUSES] = {
	[LOSS_UNKNOWN] = { "unknown", "for no known cause", NULL },
	[LOSS_KERNEL_BUFFER] = { "kernel_buffer", "in the kernel, whose buffer overflowed",
				 "raise -b, kernel_buffer_kb or buffer_size_kb, or record less" },
	[LOSS_OTHER_READER] = { "other_reader", "to another reader of the kernel's buffer",
				STOP_THE_OTHER },
	[LOSS_MALFORMED] = { "malformed", "in pages or packets that were malformed",
			     "debug_ftrace_abi in a config keeps such pages" },
	[LOSS_MISSED_PROBE] = { "missed_probe", "in probes that the kernel had to skip",
				"probe a function that fewer threads are in at once" },
	[LOSS_PERF_RING] = { "perf_ring",
			     "in a perf ring of samples or library loads, which overflowed",
			     "record fewer processes, as with --only-command, or sample less "
			     "often" },
	[LOSS_SHARED_MEMORY] = { "shared_memory",
				 "in shared memory, which the service did not empty in time",
				 "give it more CPU, or raise shm_size_kb in a config" },
	[LOSS_SERVICE_BUFFER] = { "service_buffer", "in the service's buffer, which was full",
				  "raise size_kb or buffer_kb, stream to a faster disk, or record "
				  "less" },
	[LOSS_DISK] = { "disk", "because the disk did not take them", "free or repair it" },
	[LOSS_QUOTA] = { "quota", "for want of room in the file",
			 "raise quota_kb or max_file_size_bytes, or free the disk" },
	[LOSS_PAUSE] = { "pause", "because another program paused the kernel's buffer",
			 STOP_THE_OTHER },
	[LOSS_RESIZE] = { "resize", "because another program resized the kernel's buffer",
			  STOP_THE_OTHER },
	[LOSS_CLEAR] = { "clear", "because another program cleared the kernel's buffer",
			 STOP_THE_OTHER },
	[LOSS_SETTING] = { "setting", "because another program changed what the kernel records",
			   STOP_THE_OTHER },
	[LOSS_HIDDEN_MARKERS] = { "hidden_markers", "because another program's setting hid markers",
				  "put that setting back" },
	[LOSS_LINK] = { "link", "because the link to the service's machine broke", NULL },
	[LOSS_CUT] = { "cut", "at the end of the file, which a crash or a power cut has cut short",
		       NULL },
	[LOSS_MISSING_FILE] = { "missing_file", "between two of the files", NULL },
	[LOSS_NOT_RUNNING] = { "not_running", "while the producer or the session was not running",
			       NULL },
	[LOSS_BUDGET] = { "budget", "because the day's budget for writing was spent",
			  "raise write_kb_per_day, or record less" },
	[LOSS_RATE_LIMIT] = { "rate_limit", "to a limit on the rate of samples",
			      "sample fewer processes, or less often" },
	[LOSS_CUT_STACK] = { "cut_stack", "that could not be unwound to the end",
			     "raise --stack-kb for deep stacks, or build with unwind tables" },
	[LOSS_SAMPLER] = { "sampler", "while a CPU came online, or the sampler was not running",
			   NULL },
};

void verdict_deinit(struct verdict *verdict)
{
	strings_deinit(&verdict->doubts);
	outcomes_deinit(&verdict->outcomes);
	*verdict = (struct verdict){ 0 };
}

static bool is_any(struct loss_count count)
{
	return count.items.events || count.items.packets || count.gaps;
}

static bool has_costly_outcome(const struct verdict *verdict)
{
	FOR_EACH(outcome, verdict->outcomes.items, verdict->outcomes.count)
		if (outcome_costs_events(outcome))
			return true;
	return false;
}

enum verdict_kind verdict_kind(const struct verdict *verdict)
{
	if (is_any(losses_total(&verdict->losses)))
		return VERDICT_LOST;
	if (!verdict->is_proved || verdict->doubts.count || has_costly_outcome(verdict))
		return VERDICT_UNVERIFIED;
	return VERDICT_WHOLE;
}

void verdict_add_doubt(struct verdict *verdict, const char *format, ...)
{
	AUTO(buffer_deinit) struct buffer text = { 0 };
	va_list args;
	va_start(args, format);
	buffer_vprintf(&text, format, args);
	va_end(args);
	if (verdict->doubts.count < VERDICT_MAX_DOUBTS &&
	    !strings_contain(&verdict->doubts, buffer_text(&text)))
		strings_add(&verdict->doubts, buffer_text(&text));
}

// Such as "12 events, and 1 gap of unknown size". Packets are named only if no event went with
// them. `cut_stacks` are among the gaps.
static char *describe_amount(struct loss_count count, uint64_t cut_stacks)
{
	AUTO(buffer_deinit) struct buffer text = { 0 };
	count.gaps -= cut_stacks;
	if (count.items.events)
		buffer_printf(&text, "%s", units_of(count.items.events, "event").text);
	else if (count.items.packets)
		buffer_printf(&text, "%s without events",
			      units_of(count.items.packets, "packet").text);
	if (count.gaps)
		buffer_printf(&text, "%s%s of unknown size", text.size ? ", and " : "",
			      units_of(count.gaps, "gap").text);
	if (cut_stacks)
		buffer_printf(&text, "%sthe outer frames of %s", text.size ? ", and " : "",
			      units_of(cut_stacks, "stack").text);
	return xstrdup(buffer_text(&text));
}

static char *describe_cause(const struct losses *losses, int cause)
{
	return describe_amount(losses->by[cause],
			       cause == LOSS_CUT_STACK ? losses->by[cause].gaps : 0);
}

static char *describe_total(const struct losses *losses)
{
	return describe_amount(losses_total(losses), losses->by[LOSS_CUT_STACK].gaps);
}

static const char unverified[] = "unverified: no loss was reported";

char *verdict_headline(const struct verdict *verdict)
{
	enum verdict_kind kind = verdict_kind(verdict);
	if (kind != VERDICT_LOST)
		return xstrdup(kind == VERDICT_WHOLE ? "nothing was lost" : unverified);
	AUTO_FREE char *amount = describe_total(&verdict->losses);
	return xasprintf("lost %s", amount);
}

void losses_log(const struct losses *losses, const char *subject)
{
	for (int at = 0; at < LOSS_CAUSES; at++) {
		if (!is_any(losses->by[at]))
			continue;
		const struct cause *cause = &causes[at];
		AUTO_FREE char *amount = describe_cause(losses, at);
		log_warning("%s%slost %s %s%s%s", or_empty(subject), subject ? " has " : "", amount,
			    cause->how, cause->remedy ? "; " : "", or_empty(cause->remedy));
	}
}

// Both ends of a history are rounded to milliseconds.
static bool is_short(const struct history *history)
{
	return history->length + 2 * NS_PER_MS < history->wanted;
}

static char *describe_history(const struct history *history)
{
	struct phrase length = units_time(history->length / NS_PER_MS);
	if (!is_short(history))
		return xstrdup(length.text);
	return xasprintf("only %s of the %s that were asked for", length.text,
			 units_time(history->wanted / NS_PER_MS).text);
}

void verdict_log_history(const struct verdict *verdict, const char *subject)
{
	AUTO_FREE char *text = describe_history(&verdict->history);
	if (is_short(&verdict->history))
		log_info("%s reaches back %s: the session is younger, or its buffer too small",
			 subject, text);
}

void verdict_log(const struct verdict *verdict, const char *subject)
{
	outcomes_log(&verdict->outcomes, subject);
	losses_log(&verdict->losses, subject);
	FOR_EACH(doubt, verdict->doubts.items, verdict->doubts.count)
		log_warning("%s%snot verified: %s", or_empty(subject), subject ? ": " : "", *doubt);
}

void verdict_write_text(const struct verdict *verdict, const char *indent, struct buffer *out)
{
	enum verdict_kind kind = verdict_kind(verdict);
	AUTO_FREE char *total = describe_total(&verdict->losses);
	if (kind == VERDICT_LOST)
		text_append_line(out, "%s", total);
	else
		text_append_line(out, "%s", kind == VERDICT_WHOLE ? "nothing (whole)" : unverified);

	for (int at = 0; at < LOSS_CAUSES; at++) {
		AUTO_FREE char *amount = describe_cause(&verdict->losses, at);
		if (*amount)
			text_append_line(out, "%s%s %s", indent, amount, causes[at].how);
	}
	AUTO_FREE char *history = describe_history(&verdict->history);
	if (verdict->history.since)
		text_append_line(out, "%sthe buffer reaches back %s", indent, history);
	FOR_EACH(doubt, verdict->doubts.items, verdict->doubts.count)
		text_append_line(out, "%snot verified: %s", indent, *doubt);
	FOR_EACH(outcome, verdict->outcomes.items, verdict->outcomes.count) {
		AUTO_FREE char *line = outcome_explain(outcome);
		text_append_line(out, "%s%s", indent, line);
	}
}

static void write_count_json(struct loss_count count, struct buffer *out)
{
	json_uint(out, "events", count.items.events);
	json_uint(out, "packets", count.items.packets);
	json_uint(out, "uncounted_gaps", count.gaps);
}

void verdict_write_json(const struct verdict *verdict, struct buffer *out)
{
	static const char *const names[] = {
		[VERDICT_UNVERIFIED] = "unverified",
		[VERDICT_LOST] = "lost",
		[VERDICT_WHOLE] = "whole",
	};
	struct loss_count total = losses_total(&verdict->losses);
	json_string(out, "verdict", names[verdict_kind(verdict)]);
	write_count_json(total, out);
	json_uint(out, "gaps", MAX(verdict->marks, total.gaps));

	json_open(out, "causes", '{');
	for (int at = 0; at < LOSS_CAUSES; at++) {
		if (!is_any(verdict->losses.by[at]))
			continue;
		json_open(out, causes[at].key, '{');
		write_count_json(verdict->losses.by[at], out);
		json_close(out, '}');
	}
	json_close(out, '}');

	if (verdict->history.since) {
		json_uint(out, "complete_since", verdict->history.since);
		json_uint(out, "history_ms", verdict->history.length / NS_PER_MS);
		json_bool(out, "is_history_short", is_short(&verdict->history));
	}
	json_strings(out, "doubts", &verdict->doubts);
	outcomes_write_json(&verdict->outcomes, out);
}

void verdict_encode(const struct verdict *verdict, uint32_t number, struct buffer *out)
{
	size_t begun = wire_begin(out, number);
	wire_uint(out, VERDICT_IS_PROVED, verdict->is_proved);
	losses_encode(&verdict->losses, VERDICT_LOSS, out);
	FOR_EACH(doubt, verdict->doubts.items, verdict->doubts.count)
		wire_string(out, VERDICT_DOUBT, *doubt);
	outcomes_encode(&verdict->outcomes, VERDICT_OUTCOME, out);
	wire_uint(out, VERDICT_KERNEL_EVENTS, verdict->kernel_events);
	wire_uint(out, VERDICT_IS_STALLED, verdict->is_stalled);
	wire_uint(out, VERDICT_MARKS, verdict->marks);
	wire_uint(out, VERDICT_COMPLETE_SINCE, verdict->history.since);
	wire_uint(out, VERDICT_HISTORY, verdict->history.length);
	wire_uint(out, VERDICT_WANTED_HISTORY, verdict->history.wanted);
	wire_end(out, begun);
}

struct verdict verdict_decode(struct span message, uint32_t number)
{
	struct span fields = wire_get_bytes(message, number);
	struct verdict verdict = {
		.is_proved = wire_get_uint(fields, VERDICT_IS_PROVED),
		.is_stalled = wire_get_uint(fields, VERDICT_IS_STALLED),
		.losses = losses_decode(fields, VERDICT_LOSS),
		.kernel_events = wire_get_uint(fields, VERDICT_KERNEL_EVENTS),
		.marks = wire_get_uint(fields, VERDICT_MARKS),
		.history = { wire_get_uint(fields, VERDICT_COMPLETE_SINCE),
			     wire_get_uint(fields, VERDICT_HISTORY),
			     wire_get_uint(fields, VERDICT_WANTED_HISTORY) },
	};
	FOR_EACH_NUMBERED(doubt, fields, VERDICT_DOUBT) {
		AUTO_FREE char *text = span_to_text(doubt->bytes);
		verdict_add_doubt(&verdict, "%s", text);
	}
	outcomes_decode(&verdict.outcomes, fields, VERDICT_OUTCOME);
	return verdict;
}
