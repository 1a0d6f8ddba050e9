#include "recorder/persistent/earlier_boot.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "ipc/machine_info.h"
#include "output/quota.h"
#include "output/trace_file.h"
#include "recorder/persistent/saved_ring.h"
#include "recorder/snapshot_cause.h"
#include "wire/buffer_sink.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	EVENTS_SEQUENCE_ID = SERVICE_SEQUENCE_ID + 1,
	HEADER_BYTES = 16 << 10, // an allowance for the file's identity
};

struct earlier_boot {
	struct saved_ring ring;
	uint64_t wanted_ns;
	struct snapshot_cause cause;
};

static void add_service_packet(struct buffer *trace, uint32_t field, struct span message)
{
	size_t begun = wire_begin(trace, TRACE_PACKET);
	wire_uint(trace, TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID, SERVICE_SEQUENCE_ID);
	wire_span(trace, field, message);
	wire_end(trace, begun);
}

void earlier_boot_describe(const struct trace_config *config, struct buffer *out)
{
	const Pb__TraceConfig__BuiltinDataSource *builtins = trace_config_builtins(config);
	AUTO(buffer_deinit) struct buffer message = { 0 };
	size_t begun = wire_begin(out, ARMED_BOOT_PREAMBLE);
	machine_info_write_clocks(&message, CLOCK_SNAPSHOT_CLOCKS);
	add_service_packet(out, TRACE_PACKET_CLOCK_SNAPSHOT, span_of(&message));
	if (!builtins->disable_trace_config)
		add_service_packet(out, TRACE_PACKET_TRACE_CONFIG, span_of(&config->bytes));
	message.size = 0;
	machine_info_write(&message);
	if (!builtins->disable_system_info)
		add_service_packet(out, TRACE_PACKET_SYSTEM_INFO, span_of(&message));
	wire_end(out, begun);

	begun = wire_begin(out, ARMED_BOOT_IDENTITY);
	if (!builtins->disable_system_info)
		identity_write_system(out);
	wire_end(out, begun);
}

bool earlier_boot_wants_symbols(const struct standing_plan *plan)
{
	return wire_get_uint(
		wire_get_bytes(plan->persistent_source, DATA_SOURCE_CONFIG_FTRACE_CONFIG),
		FTRACE_CONFIG_SYMBOLIZE_KSYMS);
}

// Writes the last `length` nanoseconds before the reset.
static void write_trace(struct earlier_boot *boot, uint64_t length, struct output_chain *chain)
{
	output_chain_write(chain, wire_get_bytes(boot->ring.saved, ARMED_BOOT_PREAMBLE));
	uint64_t unplanned = saved_ring_write(&boot->ring, length, &chain->sink);
	if (chain->fd != OUTPUT_ONLY_MEASURES && unplanned)
		log_warning("%s of the earlier boot are left out, for want of their formats",
			    units_of(unplanned, "event").text);

	AUTO(buffer_deinit) struct buffer stats = { 0 };
	AUTO(buffer_deinit) struct buffer trace = { 0 };
	wire_uint(&stats, TRACE_STATS_COMPLETE_SINCE, boot->ring.end - length);
	wire_uint(&stats, TRACE_STATS_HISTORY, length);
	wire_uint(&stats, TRACE_STATS_WANTED_HISTORY, boot->wanted_ns);
	add_service_packet(&trace, TRACE_PACKET_TRACE_STATS, span_of(&stats));
	snapshot_causes_write(&boot->cause, 1, &trace);
	output_chain_write(chain, span_of(&trace));
}

// Shortens *length until the file fits. Returns its size, which may still be too large.
static uint64_t choose_length(struct earlier_boot *boot, struct trace_folder *folder,
			      uint64_t *length)
{
	trace_folder_rescan(folder);
	for (;; *length = saved_ring_shorten(*length)) {
		AUTO(output_chain_deinit) struct output_chain meter;
		output_chain_init(&meter, OUTPUT_ONLY_MEASURES, &folder->encoding);
		write_trace(boot, *length, &meter);
		uint64_t size = meter.size + HEADER_BYTES;
		if (!*length || (size <= budget_left(&folder->share, URGENCY_FULL) &&
				 quota_has_room(folder, size, FILE_TRUSTED)))
			return size;
	}
}

// The file's identity is that of the earlier boot, at the time of its last event.
static int create_file(const struct earlier_boot *boot, struct trace_folder *folder,
		       struct trace_file **file, struct failure *err)
{
	AUTO(buffer_deinit) struct buffer system = { 0 };
	struct span identity = wire_get_bytes(boot->ring.saved, ARMED_BOOT_IDENTITY);
	buffer_append(&system, identity.data, identity.size);
	wire_uint(&system, IDENTITY_WALL_TIME_NS,
		  wire_get_uint(boot->ring.saved, ARMED_BOOT_WALL_TIME_NS) + boot->cause.time_ns -
			  wire_get_uint(boot->ring.saved, ARMED_BOOT_BOOT_TIME_NS));
	wire_uint(&system, IDENTITY_BOOT_TIME_NS, boot->cause.time_ns);
	folder->identity.system = span_of(&system);
	int result = trace_file_create(file, folder, FILE_TRUSTED, boot->cause.name, err);
	folder->identity.system = NO_BYTES;
	return result;
}

static int write_file(struct earlier_boot *boot, struct trace_folder *folder, struct failure *err)
{
	uint64_t length = boot->ring.end - boot->ring.complete_since;
	if (boot->wanted_ns)
		length = MIN(length, boot->wanted_ns);
	uint64_t size = choose_length(boot, folder, &length);
	if (size > budget_left(&folder->share, URGENCY_FULL)) {
		folder->identity.withheld_snapshots++;
		log_error("%s: the trace of a reset is withheld, since today's budget for writing "
			  "has no room for it",
			  folder->session);
		return 0;
	}
	if (!quota_has_room(folder, size, FILE_TRUSTED))
		return refuse(err, "no room for the trace of a reset in %s", folder->path);
	trace_files_prepay(folder, size);
	quota_make_room(folder, size, FILE_TRUSTED);
	struct trace_file *file;
	if (create_file(boot, folder, &file, err) < 0) {
		trace_files_settle(folder);
		return -EIO;
	}
	write_trace(boot, length, &file->chain);
	if (file->chain.error) {
		int result = fail(err, -file->chain.error, "cannot write %s", file->path);
		trace_file_discard(file);
		return result;
	}
	AUTO_FREE char *path = NULL;
	int result = trace_file_finish(file, &path, err);
	if (path)
		log_warning("%s: the earlier boot ended in a reset; its last %s are in %s",
			    folder->session, units_time(length / NS_PER_MS).text, path);
	return result;
}

static void describe_reset(struct earlier_boot *boot, const char *session)
{
	struct snapshot_cause *cause = &boot->cause;
	*cause = (struct snapshot_cause){ .name = xasprintf("%s: reset", session),
					  .producer = xstrdup("traceferry"),
					  .time_ns = boot->ring.end };
	wire_string(&cause->details, TRIGGER_CAUSE_KIND, "reset");
	wire_uint(&cause->details, TRIGGER_CAUSE_TIME, cause->time_ns);
	wire_string(&cause->details, TRIGGER_CAUSE_TEXT,
		    "the kernel stopped while it was recording, as by a panic or a watchdog");
}

static void earlier_boot_deinit(struct earlier_boot *boot)
{
	saved_ring_close(&boot->ring);
	snapshot_cause_deinit(&boot->cause);
}

int earlier_boot_write(const struct standing_plan *plan, struct span saved,
		       const struct kallsyms *symbols, struct trace_folder *folder,
		       struct failure *err)
{
	const Pb__StandingSession__FlightRecorder *recorder = plan->message->flight_recorder;
	AUTO(earlier_boot_deinit)
	struct earlier_boot boot = { .wanted_ns = recorder ? recorder->seconds * NS_PER_S : 0 };
	if (!saved_ring_open(&boot.ring, saved, plan->persistent_source, symbols,
			     EVENTS_SEQUENCE_ID))
		return refuse(err, "the saved state of the earlier boot in %s is damaged",
			      folder->path);
	describe_reset(&boot, plan->message->name);
	return write_file(&boot, folder, err);
}
