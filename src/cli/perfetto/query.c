#include "cli/perfetto/query.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "cli/cli.h"
#include "trace_numbers.h"
#include "wire/reader.h"

#define STATE(name) TRACING_SERVICE_STATE_##name

enum {
	SHORT_CATEGORIES = 40,
	// A TrackEventDescriptor has its categories, and they their names, under the same numbers
	// as an FtraceDescriptor.
	CATEGORY = FTRACE_DESCRIPTOR_ATRACE_CATEGORIES,
	CATEGORY_NAME = FTRACE_DESCRIPTOR_ATRACE_CATEGORY_NAME,
};

static int get_int(struct span message, uint32_t number)
{
	return (int32_t)wire_get_uint(message, number);
}

static void print_producer(struct span producer)
{
	AUTO_FREE char *name = wire_get_string(producer, STATE(PRODUCER_NAME));
	AUTO_FREE char *sdk = wire_get_string(producer, STATE(PRODUCER_SDK_VERSION));
	cli_print("%-6d %-8d %-8d %-6s %-42s %s", get_int(producer, STATE(PRODUCER_ID)),
		  get_int(producer, STATE(PRODUCER_PID)), get_int(producer, STATE(PRODUCER_UID)),
		  "", name, sdk);
}

static void print_source(struct span state, struct span source, bool is_long)
{
	AUTO(buffer_deinit) struct buffer owner = { 0 };
	int id = get_int(source, STATE(DATA_SOURCE_PRODUCER_ID));
	FOR_EACH_NUMBERED(producer, state, STATE(PRODUCERS)) {
		if (get_int(producer->bytes, STATE(PRODUCER_ID)) != id)
			continue;
		AUTO_FREE char *name = wire_get_string(producer->bytes, STATE(PRODUCER_NAME));
		buffer_printf(&owner, "%s (%d)", name, id);
	}
	struct span descriptor = wire_get_bytes(source, STATE(DATA_SOURCE_DS_DESCRIPTOR));
	struct span list =
		wire_get_bytes(descriptor, DATA_SOURCE_DESCRIPTOR_TRACK_EVENT_DESCRIPTOR);
	if (!list.size)
		list = wire_get_bytes(descriptor, DATA_SOURCE_DESCRIPTOR_FTRACE_DESCRIPTOR);
	AUTO(buffer_deinit) struct buffer categories = { 0 };
	FOR_EACH_NUMBERED(category, list, CATEGORY) {
		AUTO_FREE char *name = wire_get_string(category->bytes, CATEGORY_NAME);
		buffer_printf(&categories, "%s%s", categories.size ? "," : "", name);
	}
	if (!is_long && categories.size > SHORT_CATEGORIES) {
		categories.size = SHORT_CATEGORIES;
		buffer_printf(&categories, "... (use --long to expand)");
	}
	AUTO_FREE char *name = wire_get_string(descriptor, DATA_SOURCE_DESCRIPTOR_NAME);
	cli_print("%-40s %-28s %s", name, buffer_text(&owner), buffer_text(&categories));
}

static void print_session(struct span session)
{
#define FIELD(name) STATE(TRACING_SESSION_##name)
	uint64_t buffers = 0, size_kb = 0;
	FOR_EACH_NUMBERED(buffer, session, FIELD(BUFFER_SIZE_KB)) {
		buffers++;
		size_kb += buffer->value;
	}
	int second = (int)(wire_get_uint(session, FIELD(START_REALTIME_NS)) / NS_PER_S % 86400);
	AUTO_FREE char *state = wire_get_string(session, FIELD(STATE));
	AUTO_FREE char *name = wire_get_string(session, FIELD(UNIQUE_SESSION_NAME));
	cli_print("%-7" PRIu64 " %-7d %-10s (%" PRIu64 ") %-8" PRIu64 " %-9" PRIu64
		  " %-4d %02d:%02d:%02d %s",
		  wire_get_uint(session, FIELD(ID)), get_int(session, FIELD(CONSUMER_UID)), state,
		  buffers, size_kb, wire_get_uint(session, FIELD(DURATION_MS)) / 1000,
		  get_int(session, FIELD(NUM_DATA_SOURCES)), second / 3600, second / 60 % 60,
		  second % 60, name);
#undef FIELD
}

void perfetto_query_print(struct span state, bool is_long)
{
	AUTO_FREE char *version = wire_get_string(state, STATE(TRACING_SERVICE_VERSION));
	int unlisted = get_int(state, STATE(NUM_SESSIONS));
	puts("For scripts, use --query-raw.\n");
	cli_print("Service: %s", version);
	cli_print("Tracing sessions: %d (started: %d)", unlisted,
		  get_int(state, STATE(NUM_SESSIONS_STARTED)));

	puts("\n\nPRODUCER PROCESSES CONNECTED:\n\n"
	     "ID     PID      UID      FLAGS  NAME                                       SDK\n"
	     "==     ===      ===      =====  ====                                       ===");
	FOR_EACH_NUMBERED(producer, state, STATE(PRODUCERS))
		print_producer(producer->bytes);

	puts("\n\nDATA SOURCES REGISTERED:\n\n"
	     "NAME                                     PRODUCER                     DETAILS\n"
	     "===                                      ========                     ========");
	FOR_EACH_NUMBERED(source, state, STATE(DATA_SOURCES))
		print_source(state, source->bytes, is_long);

	puts("\n\nTRACING SESSIONS:\n\n"
	     "ID      UID     STATE      BUF (#) KB   DUR (s)   #DS  STARTED  NAME\n"
	     "===     ===     =====      ==========   =======   ===  =======  ====");
	FOR_EACH_NUMBERED(session, state, STATE(TRACING_SESSIONS)) {
		print_session(session->bytes);
		unlisted--;
	}
	if (unlisted > 0 && getuid() != 0)
		puts("\nOnly root sees the sessions of other users.");
}
