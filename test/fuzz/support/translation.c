#include "translation.h"

#include "base/cleanup.h"
#include "fuzz.h"
#include "wire/reader.h"

#define COMPACT(name) FTRACE_EVENT_BUNDLE_COMPACT_SCHED_##name

enum option {
	COMPACT_SCHED = 1 << 0,
	COPY_BAD_PAGES = 1 << 1,
	OLD_GENERIC = 1 << 2,
	KEEP_POINTERS = 1 << 3,
	WITHOUT_SYMBOLS = 1 << 4,
	SELF_DESCRIBED = 1 << 5,
	PORTABLE = 1 << 6,
	METADATA = 1 << 7,
};

static size_t column_length(struct span compact, uint32_t number)
{
	struct span rest = wire_get_bytes(compact, number);
	size_t count = 0;
	for (uint64_t value; wire_take_varint(&rest, &value);)
		count++;
	REQUIRE(!rest.size);
	return count;
}

static size_t count_rows(struct span compact, const uint32_t *columns, size_t column_count)
{
	size_t rows = column_length(compact, columns[0]), names = 0;
	FOR_EACH(column, columns, column_count)
		REQUIRE(column_length(compact, *column) == rows);
	FOR_EACH_NUMBERED(name, compact, COMPACT(INTERN_TABLE))
		names++;
	struct span indexes = wire_get_bytes(compact, columns[0]);
	for (uint64_t index; wire_take_varint(&indexes, &index);)
		REQUIRE(index < names);
	return rows;
}

static size_t count_events(struct span bundle)
{
	// The index of the name comes first.
	static const uint32_t switches[] = { COMPACT(SWITCH_NEXT_COMM_INDEX),
					     COMPACT(SWITCH_TIMESTAMP), COMPACT(SWITCH_PREV_STATE),
					     COMPACT(SWITCH_NEXT_PID), COMPACT(SWITCH_NEXT_PRIO) };
	static const uint32_t wakings[] = {
		COMPACT(WAKING_COMM_INDEX), COMPACT(WAKING_TIMESTAMP), COMPACT(WAKING_PID),
		COMPACT(WAKING_TARGET_CPU), COMPACT(WAKING_PRIO),      COMPACT(WAKING_COMMON_FLAGS)
	};
	struct span compact = wire_get_bytes(bundle, FTRACE_EVENT_BUNDLE_COMPACT_SCHED);
	REQUIRE(wire_is_whole(bundle) && wire_is_whole(compact));
	size_t count = count_rows(compact, switches, ARRAY_SIZE(switches)) +
		       count_rows(compact, wakings, ARRAY_SIZE(wakings));
	FOR_EACH_NUMBERED(event, bundle, FTRACE_EVENT_BUNDLE_EVENT) {
		struct span rest = event->bytes;
		struct wire_field time, pid, message;
		REQUIRE(wire_take_field(&rest, &time) && time.number == FTRACE_EVENT_TIMESTAMP);
		REQUIRE(wire_take_field(&rest, &pid) && pid.number == FTRACE_EVENT_PID);
		REQUIRE(wire_take_field(&rest, &message) && wire_is_whole(message.bytes));
		REQUIRE(!rest.size);
		count++;
	}
	return count;
}

static bool take_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	struct translation *translation = (struct translation *)sink;
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	buffer_append_spans(&packet, pieces, count);
	REQUIRE(wire_is_whole(span_of(&packet)));
	size_t events = count_events(wire_get_bytes(span_of(&packet), TRACE_PACKET_FTRACE_EVENTS));
	bool is_refused = translation->refusals & 1;
	translation->refusals >>= 1;
	if (!is_refused)
		translation->events += events;
	return !is_refused;
}

void translation_init(struct translation *translation, struct span *options,
		      struct page_layout layout, const struct kallsyms *symbols)
{
	uint8_t flags = fuzz_take_byte(options), rounds = fuzz_take_byte(options);
	*translation = (struct translation){
		.sink = { .write = take_packet },
		.layout = layout,
		// It takes many pages to fill a bundle, but most runs should be quick.
		.rounds = rounds == 64 ? rounds : 1 + rounds % 3,
		.refusals = fuzz_take_byte(options),
		.wants_metadata = flags & METADATA,
		.encoding = flags & SELF_DESCRIBED ? ENCODING_SELF_DESCRIBED : ENCODING_MESSAGE,
	};
	if (flags & PORTABLE)
		setenv("TRACEFERRY_PORTABLE", "1", true);
	else
		unsetenv("TRACEFERRY_PORTABLE");
	const struct translator_options chosen = {
		.layout = layout,
		.pointers = pointer_policy_make(flags & WITHOUT_SYMBOLS ? NULL : symbols,
						flags & KEEP_POINTERS),
		.compact_sched = flags & COMPACT_SCHED,
		.old_generic = flags & OLD_GENERIC,
		.copy_bad_pages = flags & COPY_BAD_PAGES,
	};
	translation->translator = translator_create(&chosen, &translation->sink);
}

void translation_deinit(struct translation *translation)
{
	translator_destroy(translation->translator);
}

bool translation_add_event(struct translation *translation, const struct event_format *format)
{
	struct failure err;
	return translator_add_event(translation->translator, format,
				    (struct plan_request){ .encoding = translation->encoding },
				    &err) == 0;
}

static uint64_t count_records(const struct page_layout *layout, const uint8_t *page)
{
	struct page_cursor cursor;
	struct page_record record;
	uint64_t count = 0;
	page_open(&cursor, layout, page, &(struct page_loss){ 0 });
	while (page_next(&cursor, layout->big_endian, &record) == PAGE_RECORD)
		count++;
	return count;
}

bool translation_run(struct translation *translation, const uint8_t *page)
{
	struct translator *translator = translation->translator;
	AUTO(ftrace_metadata_deinit) struct ftrace_metadata metadata = { 0 };
	translator_begin_pass(translator, (struct pass_clock){ 0 },
			      translation->wants_metadata ? &metadata : NULL);
	for (uint32_t round = 0; round < translation->rounds; round++) {
		uint32_t cpu = round == 1 ? 1 : 0; // to another CPU and back
		translator_add_page(translator, cpu, page);
	}
	translator_end_pass(translator);
	translator_log_losses(translator);

	struct translator_counts counts = translator_counts(translator);
	REQUIRE(counts.written == translation->events);
	REQUIRE(counts.written + counts.dropped + counts.bad_events + counts.unplanned ==
		translation->rounds * count_records(&translation->layout, page));
	return counts.written;
}
