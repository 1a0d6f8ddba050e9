// The parsers of a device's data and of a trace_filter. The first byte chooses one.
#include "base/cleanup.h"
#include "filter/trace_filter.h"
#include "producer/device/packages.h"
#include "producer/logs/android_entry.h"
#include "support/fuzz.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	FILTER,
	LOG,
	PACKAGES,
	PARSERS
};

// Puts the checksum after the words, which a fuzzer could not guess.
static void seal(struct span words, struct buffer *out)
{
	uint64_t hash = UINT64_C(0xcbf29ce484222325);
	for (uint64_t word; wire_take_varint(&words, &word);) {
		wire_varint(out, word);
		for (unsigned shift = 0; shift < 32; shift += 8)
			hash = (hash ^ (uint8_t)(word >> shift)) * UINT64_C(0x100000001b3);
	}
	wire_varint(out, (uint32_t)hash);
}

static bool try_filter(struct span settings, struct span packet)
{
	AUTO(buffer_deinit) struct buffer message = { 0 };
	FOR_EACH_FIELD(field, settings) {
		if (field->number != TRACE_CONFIG_TRACE_FILTER_BYTECODE &&
		    field->number != TRACE_CONFIG_TRACE_FILTER_BYTECODE_OVERLAY_V54) {
			buffer_append(&message, field->whole.data, field->whole.size);
			continue;
		}
		size_t begun = wire_begin(&message, field->number);
		seal(field->bytes, &message);
		wire_end(&message, begun);
	}
	struct trace_filter *filter;
	struct failure err = { "" };
	if (trace_filter_create(&filter, span_of(&message), &err) < 0) {
		REQUIRE(*err.message);
		return false;
	}
	AUTO(buffer_deinit) struct buffer out = { 0 };
	bool has_passed = trace_filter_packet(filter, packet, &out);
	REQUIRE(out.size <= (has_passed ? packet.size : 0));
	trace_filter_release(filter);
	return has_passed;
}

static bool try_log(struct span tag_file, struct span entry)
{
	static const Pb__AndroidLogConfig config = PB__ANDROID_LOG_CONFIG__INIT;
	AUTO_FREE char *text = span_to_text(tag_file);
	AUTO(event_tags_deinit) struct event_tags tags = { 0 };
	event_tags_parse(&tags, text);
	AUTO(buffer_deinit) struct buffer out = { 0 };
	uint64_t time;
	bool is_written = android_entry_encode(entry, &config, &tags, &out, &time) == ENTRY_WRITTEN;
	REQUIRE(!is_written || wire_is_whole(span_of(&out)));
	return is_written;
}

static bool try_packages(struct span file)
{
	AUTO_FREE char *text = span_to_text(file);
	AUTO(buffer_deinit) struct buffer out = { 0 };
	bool is_whole = packages_encode(text, NULL, &out);
	REQUIRE(wire_is_whole(span_of(&out)));
	return is_whole;
}

// | parser | size of the first part, as a varint | first part | second part |
bool fuzz_one(struct span input)
{
	uint64_t parser, size;
	if (!wire_take_varint(&input, &parser) || !wire_take_varint(&input, &size) ||
	    size > input.size)
		return false;
	struct span first = { input.data, (size_t)size }, second = span_from(input, (size_t)size);
	if (parser % PARSERS == FILTER)
		return try_filter(first, second);
	return parser % PARSERS == LOG ? try_log(first, second) : try_packages(first);
}
