// A Perfetto trace, into lines, a summary, an explanation and CTF's encoding.
//
// Input: the trace.
#include "analysis/summary.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "convert/ctf/encoding.h"
#include "convert/ctf/metadata.h"
#include "inspect/explanation_json.h"
#include "inspect/explanation_text.h"
#include "inspect/field_names.h"
#include "inspect/lines.h"
#include "inspect/summary_json.h"
#include "inspect/summary_text.h"
#include "reader/perfetto_file.h"
#include "support/fuzz.h"

struct checker {
	struct event_consumer consumer;
	struct summary summary;
	struct delays delays;
	struct field_names names;
	struct buffer text;
};

// Empties the text, and gives the number of its lines.
static size_t take_printable(struct buffer *text)
{
	size_t lines = 0;
	for (size_t at = 0, size; at < text->size; at += MAX(size, 1)) {
		size = text_printable_size((const char *)text->data + at, text->size - at);
		REQUIRE(size || text->data[at] == '\n');
		lines += !size;
	}
	text->size = 0;
	return lines;
}

static bool take_event(struct event_consumer *consumer, struct machine *machine,
		       struct event *event)
{
	struct checker *checker = (struct checker *)consumer;
	checker->summary.consumer.take(&checker->summary.consumer, machine, event);
	checker->delays.consumer.take(&checker->delays.consumer, machine, event);
	line_of_json(&checker->text, event);

	REQUIRE(take_printable(&checker->text) == 1);

	struct ctf_fields fields = { event->values, event->values, event->field_count };
	struct ctf_shape shape = ctf_measure(&fields, 0);
	AUTO_FREE uint8_t *out = xmalloc(shape.bytes + sizeof(uint64_t));
	REQUIRE(ctf_put_fields(out, fields) <= out + shape.bytes);
	AUTO_FREE char *name = span_to_text(event->name);
	ctf_declare_event(&checker->text, name, 0, CTF_CPU_STREAM, fields);
	take_printable(&checker->text);
	field_names_apply(&checker->names, machine, event);
	line_of_text(&checker->text, event, true);
	REQUIRE(take_printable(&checker->text) == 1 || event->stack);
	return true;
}

static void take_gap(struct event_consumer *consumer, struct machine *machine,
		     const struct gap *gap)
{
	struct event_consumer *summary = &((struct checker *)consumer)->summary.consumer;
	summary->take_gap(summary, machine, gap);
	struct event_consumer *delays = &((struct checker *)consumer)->delays.consumer;
	delays->take_gap(delays, machine, gap);
}

static void read_all(int fd, struct event_reader *reader)
{
	AUTO(conversion_deinit)
	struct conversion conversion = { .options = &(
						 struct convert_options){ .purpose = FOR_LISTING },
					 .consumer = event_reader_input(reader),
					 .is_last_input = true };
	struct failure err;
	// Only joined traces can be refused.
	REQUIRE(perfetto_file_convert(&conversion, fd, "input", &err) == 0 ||
		conversion.has_several_parts);
	REQUIRE(event_reader_finish(reader, &conversion, &err) == 0 ||
		conversion.has_several_parts);
}

// Explains the thread that has run the longest. The parts must add up to its window.
static void explain(int fd, struct checker *checker, const struct trace_facts *facts)
{
	const struct time_rows *rows = &checker->summary.machines[0]->threads;
	AUTO_FREE char *tid = xasprintf("%u", rows->count ? (unsigned)rows->items->id : 1);
	struct delay_window window = { 0 };
	struct failure err;
	if (delays_choose(&checker->delays, facts, tid, &window, &err) < 0)
		return;
	AUTO(window_history_deinit) struct window_history history;
	window_history_init(&history, &window);
	struct event_reader *reader = event_reader_create(&history.consumer);
	read_all(fd, reader);
	if (window_history_finish(&history, &err) == 0) {
		AUTO(explanation_deinit) struct explanation e;
		explanation_make(&e, &history);
		uint64_t total = 0;
		FOR_EACH(part, e.parts + 1, e.part_count - 1)
			total += part->first_child ? 0 : part->time;
		REQUIRE(total == window.to - window.from || e.is_cut);
		explanation_write_text(&e, 3, &checker->text);
		explanation_write_json(&e, &checker->text);
		take_printable(&checker->text);
	}
	event_reader_destroy(reader);
	free(window.name);
}

static bool read_perfetto(int fd)
{
	struct checker checker = { .consumer = { .take = take_event, .take_gap = take_gap } };
	summary_init(&checker.summary, 3);
	checker.consumer.account = &checker.summary.account;
	struct event_reader *reader = event_reader_create(&checker.consumer);
	struct event_filter filter = { 0 };
	delays_init(&checker.delays, &filter, NULL);
	read_all(fd, reader);
	summary_finish(&checker.summary, false);
	summary_write_text(&checker.summary, 3, &checker.text);
	summary_write_json(&checker.summary, SIZE_MAX, &checker.text);
	take_printable(&checker.text);

	bool has_events = event_reader_count(reader);
	explain(fd, &checker, event_reader_facts(reader));
	delays_deinit(&checker.delays);
	field_names_deinit(&checker.names);
	summary_deinit(&checker.summary);
	buffer_deinit(&checker.text);
	event_reader_destroy(reader);
	return has_events;
}

bool fuzz_one(struct span input)
{
	AUTO_CLOSE int fd = open(fuzz_file(input), O_RDONLY | O_CLOEXEC);
	return read_perfetto(fd);
}
