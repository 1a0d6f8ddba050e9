#include "producer/ftrace/instance_check.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "base/log.h"

void instance_check_begin(struct instance_check *check, struct control *control)
{
	struct interference earlier = guard_repair(check->guard);
	strings_deinit(&earlier.files);
	counters_init(&check->counters, &control->fs, control->layout.long_size);
	check->losses = (struct losses){ 0 };
}

void instance_check_end(struct instance_check *check)
{
	counters_deinit(&check->counters);
	free(TAKE_PTR(check->marker_obstacle));
}

static bool is_paused(const struct control *control)
{
	uint64_t on;
	return !control->read_only && file_number(control->fs.fd, &on, "tracing_on") && !on;
}

// Switches tracing on again if it is off. The guard is not enough to find that out, because a
// `traceoff` trigger writes to no file.
static void resume(struct instance_check *check, const struct control *control,
		   struct interference *found)
{
	bool was_paused = is_paused(control);
	if (was_paused) {
		file_write(control->fs.fd, "tracing_on", O_TRUNC, "1");
		guard_ignore(check->guard, "tracing_on");
		found->causes |= 1U << LOSS_PAUSE;
		if (!strings_contain(&found->files, "tracing_on"))
			strings_add(&found->files, "tracing_on");
	}
	losses_set_ongoing(&check->losses, LOSS_PAUSE, was_paused && is_paused(control));
}

static uint64_t count_interference(const struct losses *losses)
{
	const struct loss_count *by = losses->by;
	return by[LOSS_PAUSE].gaps + by[LOSS_RESIZE].gaps + by[LOSS_CLEAR].gaps +
	       by[LOSS_SETTING].gaps + by[LOSS_OTHER_READER].items.events;
}

static void check_markers(struct instance_check *check)
{
	free(check->marker_obstacle);
	check->marker_obstacle = guard_marker_obstacle(check->guard);
	losses_set_ongoing(&check->losses, LOSS_HIDDEN_MARKERS, check->marker_obstacle != NULL);
}

bool instance_check_run(struct instance_check *check, struct control *control, bool is_tracing)
{
	uint32_t was_ongoing = check->losses.ongoing;
	uint64_t interference = count_interference(&check->losses);
	struct interference found = { 0 };
	if (guard_has_news(check->guard))
		found = guard_repair(check->guard);
	if (is_tracing) {
		resume(check, control, &found);
		check_markers(check);
	}
	// A gap that goes on for a while is counted once, as it begins.
	for (int cause = 0; cause < LOSS_CAUSES; cause++)
		if (found.causes & ~(was_ongoing | check->losses.ongoing) & 1U << cause)
			check->losses.by[cause].gaps++;
	if (found.files.count) {
		AUTO_FREE char *files = strings_join(&found.files, ", ");
		log_peer_warning(
			"another program has disturbed the recording in %s, by its %s; the "
			"trace has a gap there",
			control->fs.path, files);
	}
	strings_deinit(&found.files);

	bool was_cleared = found.causes & 1U << LOSS_CLEAR;
	check->is_current =
		counters_update(&check->counters, &control->fs, was_cleared, &check->losses) &&
		guard_is_complete(check->guard);
	return count_interference(&check->losses) != interference;
}
