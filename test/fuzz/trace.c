// A Perfetto trace, into lines, a summary and CTF's encoding.
//
// Input: the trace.
#include "analysis/summary.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "convert/ctf/encoding.h"
#include "convert/ctf/metadata.h"
#include "inspect/lines.h"
#include "inspect/summary_json.h"
#include "inspect/summary_text.h"
#include "reader/perfetto_file.h"
#include "support/fuzz.h"

struct checker {
	struct event_consumer consumer;
	struct summary summary;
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
	line_of_text(&checker->text, event);
	line_of_json(&checker->text, event);
	REQUIRE(take_printable(&checker->text) == 2);
	checker->summary.consumer.take(&checker->summary.consumer, machine, event);

	struct ctf_fields fields = { event->values, event->values, event->field_count };
	struct ctf_shape shape = ctf_measure(&fields, 0);
	AUTO_FREE uint8_t *out = xmalloc(shape.bytes + sizeof(uint64_t));
	REQUIRE(ctf_put_fields(out, fields) <= out + shape.bytes);
	AUTO_FREE char *name = span_to_text(event->name);
	ctf_declare_event(&checker->text, name, 0, CTF_CPU_STREAM, fields);
	take_printable(&checker->text);
	return true;
}

static void take_gap(struct event_consumer *consumer, struct machine *machine,
		     const struct gap *gap)
{
	struct event_consumer *summary = &((struct checker *)consumer)->summary.consumer;
	summary->take_gap(summary, machine, gap);
}

static bool read_perfetto(int fd)
{
	struct checker checker = { .consumer = { .take = take_event, .take_gap = take_gap } };
	summary_init(&checker.summary, 3);
	checker.consumer.account = &checker.summary.account;
	struct event_reader *reader = event_reader_create(&checker.consumer);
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
	summary_finish(&checker.summary, false);
	summary_write_text(&checker.summary, 3, &checker.text);
	summary_write_json(&checker.summary, SIZE_MAX, &checker.text);
	take_printable(&checker.text);

	bool has_events = event_reader_count(reader);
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
