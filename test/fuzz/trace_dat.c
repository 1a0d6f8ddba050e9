// A trace.dat file, into Perfetto packets or through the event reader.
//
// Input: a byte of options, and the file.
#include "convert/dat/trace_dat.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "reader/reader.h"
#include "support/fuzz.h"
#include "wire/reader.h"

static bool check_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	(void)sink;
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	buffer_append_spans(&packet, pieces, count);
	REQUIRE(wire_is_whole(span_of(&packet)));
	return true;
}

static bool take_event(struct event_consumer *consumer, struct machine *machine,
		       struct event *event)
{
	(void)consumer, (void)machine;
	REQUIRE(event->kind == EVENT_KERNEL || event->kind == EVENT_LOSS);
	return true;
}

bool fuzz_one(struct span input)
{
	uint8_t choices = fuzz_take_byte(&input);
	AUTO_CLOSE int fd = open(fuzz_file(input), O_RDONLY | O_CLOEXEC);
	bool is_read = choices & 1;
	struct convert_options options = { .purpose = is_read ? FOR_ANALYSIS : FOR_PERFETTO,
					   .compact_sched = choices & 2,
					   .old_generic = !is_read && choices & 4 };
	struct event_consumer consumer = { .take = take_event };
	struct packet_sink checker = { .write = check_packet };
	struct event_reader *reader = event_reader_create(&consumer);
	AUTO(conversion_deinit)
	struct conversion conversion = {
		.options = &options,
		.consumer = is_read ? event_reader_input(reader)
				    : (struct packet_consumer){ .sink = &checker },
		.counts_from_boot = choices & 8,
		.is_last_input = true
	};
	struct failure err = { "" };
	REQUIRE(trace_dat_convert(&conversion, fd, "input", &err) == 0 || *err.message);
	REQUIRE(event_reader_finish(reader, &conversion, &err) == 0);
	// Each event that the translator wrote comes out, or is counted.
	REQUIRE(!is_read || event_reader_count(reader) + event_reader_facts(reader)->unreadable ==
				    conversion.events);
	event_reader_destroy(reader);
	return conversion.events;
}
