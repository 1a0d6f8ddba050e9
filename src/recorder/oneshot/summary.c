#include "recorder/oneshot/summary.h"

#include <stdio.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/units.h"

void summary_show_progress(const struct trace_statistics *statistics, uint64_t elapsed_ms,
			   uint64_t file_bytes, bool is_streaming)
{
	if (!isatty(STDERR_FILENO))
		return;
	const struct service_losses *service = &statistics->service;
	uint64_t lost_events = statistics->kernel_lost + statistics->producer_lost;
	uint64_t lost_chunks = service->overwritten_chunks + service->discarded_chunks;
	AUTO(buffer_deinit) struct buffer line = { 0 };
	buffer_printf(&line, "%s  ", units_time(elapsed_ms).text);
	if (is_streaming)
		buffer_printf(&line, "%s events  %s",
			      units_count(statistics->events + statistics->track_events).text,
			      units_bytes(file_bytes).text);
	else
		buffer_printf(&line, "%s taken in by buffers of %s",
			      units_bytes(service->written_bytes).text,
			      units_bytes(service->buffer_bytes).text);
	if (lost_events)
		buffer_printf(&line, "  %s events LOST", units_count(lost_events).text);
	if (lost_chunks)
		buffer_printf(&line, "  %s chunks LOST", units_count(lost_chunks).text);
	if (is_streaming && !lost_events && !lost_chunks)
		buffer_printf(&line, "  no loss");
	// The escape sequence erases the rest of the old line. The cursor then goes back, so that
	// whatever is printed next covers this line.
	fprintf(stderr, "%s\033[K\r", buffer_text(&line));
}

void summary_clear_progress(void)
{
	if (isatty(STDERR_FILENO))
		fputs("\033[K", stderr);
}

void summary_log_problems(const struct trace_statistics *statistics)
{
	FOR_EACH(why, statistics->refusals.items, statistics->refusals.count)
		log_warning("not recorded: %s", *why);
	FOR_EACH(event, statistics->unknown_events.items, statistics->unknown_events.count)
		log_warning("not recorded: %s (this kernel has none)", *event);
	FOR_EACH(failure, statistics->failures.items, statistics->failures.count)
		log_warning("not honoured: %s", *failure);
}

bool summary_log_losses(const struct trace_statistics *statistics, bool is_streaming)
{
	const struct service_losses *service = &statistics->service;
	const char *buffer_remedy =
		is_streaming ? "raise size_kb in a config, write to a faster disk, or record less"
			     : "raise size_kb, or set write_into_file: true to keep everything";
	const struct {
		uint64_t count;
		const char *what, *remedy;
	} stages[] = {
		{ statistics->kernel_lost, "events in the kernel, whose buffer overflowed",
		  "raise --kernel-buffer-kb, or record fewer events" },
		{ statistics->bad_pages, "pages or events from the kernel that were malformed",
		  "debug_ftrace_abi in a config keeps such pages" },
		{ statistics->unpaired_slices, "beginnings or ends of slices",
		  "a slice may straddle the start, be left by a long jump, or nest deeper than 64 "
		  "in a program" },
		{ statistics->producer_lost,
		  "events in shared memory, which the service did not empty in time",
		  "give it more CPU, or raise shm_size_kb in a config" },
		{ service->abandoned_packets, "packets that a producer gave up",
		  "raise shm_size_kb in a config" },
		{ service->overwritten_chunks,
		  "older chunks in the service's buffer, which overwrote them", buffer_remedy },
		{ service->discarded_chunks, "newer chunks at the service's buffer, which was full",
		  buffer_remedy },
		{ service->malformed, "packets or chunks that a producer got wrong",
		  "report it to its makers" },
	};
	bool has_known_loss = false;
	FOR_EACH(stage, stages, ARRAY_SIZE(stages)) {
		if (!stage->count)
			continue;
		log_warning("lost %s %s; %s", units_count(stage->count).text, stage->what,
			    stage->remedy);
		has_known_loss = true;
	}
	// Gaps are worth a line only if no counter explains them.
	if (statistics->gaps && !has_known_loss)
		log_warning("lost data in %s places before it reached the service; raise "
			    "shm_size_kb in a config, or --kernel-buffer-kb",
			    units_count(statistics->gaps).text);
	if (service->failed_flushes)
		log_warning("a producer missed %s flushes, so its last data may be missing; raise "
			    "flush_timeout_ms in a config",
			    units_count(service->failed_flushes).text);
	return has_known_loss || statistics->gaps || service->failed_flushes;
}
