#include "recorder/oneshot/summary.h"

#include <stdio.h>
#include <unistd.h>

#include "account/running.h"
#include "base/cleanup.h"
#include "base/json.h"
#include "base/log.h"
#include "base/units.h"

enum {
	JSON_VERSION = 1
};

bool summary_has_progress(void)
{
	return isatty(STDERR_FILENO);
}

void summary_show_progress(const struct summary_figures *figures, struct span stats)
{
	const struct account *account = figures->account;
	AUTO(buffer_deinit) struct buffer line = { 0 };
	AUTO(verdict_deinit) struct verdict verdict;
	buffer_printf(&line, "%s  ", units_time(figures->elapsed_ms).text);
	if (stats.data) {
		struct service_counters service = service_counters_read(stats);
		verdict = running_judge(&(struct running_session){ .stats = stats });
		buffer_printf(&line, "%s taken in by buffers of %s",
			      units_bytes(service.written_bytes).text,
			      units_bytes(service.buffer_bytes).text);
	} else {
		verdict = account_judge_so_far(account);
		buffer_printf(&line, "%s  %s", units_of(account_events(account), "event").text,
			      units_bytes(figures->file_bytes).text);
	}

	struct loss_count lost = losses_total(&verdict.losses);
	if (lost.items.events)
		buffer_printf(&line, "  %s LOST", units_of(lost.items.events, "event").text);
	else if (verdict_kind(&verdict) == VERDICT_LOST)
		buffer_printf(&line, "  data LOST");
	else if (!stats.data)
		buffer_printf(&line, "  no loss so far");
	// The escape sequence erases the rest of the old line. The cursor then goes back, so that
	// whatever is printed next covers this line.
	fprintf(stderr, "%s\033[K\r", buffer_text(&line));
}

void summary_clear_progress(void)
{
	if (summary_has_progress())
		fputs("\033[K", stderr);
}

void summary_log_outcomes(const struct outcomes *outcomes, struct outcomes *told)
{
	size_t before = told->count;
	outcomes_add_all(told, outcomes);
	if (told->count > before)
		outcomes_log(&(struct outcomes){ told->items + before, told->count - before },
			     NULL);
}

void summary_log(const struct summary_figures *figures, const struct verdict *verdict,
		 const char *file_name)
{
	const struct account *account = figures->account;
	struct verdict without_outcomes = *verdict;
	without_outcomes.outcomes = (struct outcomes){ 0 };
	verdict_log(&without_outcomes, NULL);

	AUTO(buffer_deinit) struct buffer events = { 0 };
	buffer_printf(&events, "%s", units_of(account->kernel_events, "kernel event").text);
	if (account->track_events)
		buffer_printf(&events, ", %s",
			      units_of(account->track_events, "timeline event").text);
	if (account->samples)
		buffer_printf(&events, ", %s", units_of(account->samples, "sample").text);
	AUTO_FREE char *headline = verdict_headline(verdict);
	log_info("recorded %s and %s in %s; %s", buffer_text(&events),
		 units_of(account->other_packets, "other packet").text,
		 units_time(figures->elapsed_ms).text, headline);
	log_info("wrote %s to %s; open it at https://ui.perfetto.dev",
		 units_bytes(figures->file_bytes).text, file_name);
}

void summary_append_json(const struct summary_figures *figures, const struct verdict *verdict,
			 const char *path, struct buffer *out)
{
	json_open(out, NULL, '{');
	json_uint(out, "version", JSON_VERSION);
	json_string(out, "path", path);
	json_uint(out, "bytes", figures->file_bytes);
	json_uint(out, "elapsed_ms", figures->elapsed_ms);
	json_uint(out, "events", account_events(figures->account));
	json_open(out, "loss", '{');
	verdict_write_json(verdict, out);
	json_close(out, '}');
	json_close(out, '}');
	buffer_append(out, "\n", 1);
}
