// Notices when another program changes an instance that we record in, and puts it right again.
//
// No counter of the kernel moves for the events that such a change costs, and inotify tells only
// which file was written. So any write by another program counts as a gap, whatever it wrote.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/string_list.h"
#include "ftrace/control/control.h"

struct guard;

// Notes the instance's present settings as the right ones. The control is borrowed.
struct guard *guard_create(struct control *control);
void guard_destroy(struct guard *guard); // waits; accepts NULL

// Readable when something has happened. Negative if inotify is not available.
int guard_fd(const struct guard *guard);
// False if some change could go unnoticed.
bool guard_is_complete(const struct guard *guard);

// The events are not guarded between these two calls, so that we can change them. Both wait.
void guard_forget_events(struct guard *guard);
void guard_add_events(struct guard *guard);
// Also watches for what keeps markers from the instance; see markers.h. Later calls do nothing.
void guard_add_markers(struct guard *guard, bool are_copied);

// What other programs have done to the instance.
struct interference {
	uint32_t causes;      // a bit for each LOSS_*
	struct strings files; // the first few of those that were written
};

// Returns the interference since the last call, and writes back every changed setting except
// tracing_on. The caller frees result.files.
struct interference guard_repair(struct guard *guard);
// True if a watched file has been touched since the last repair, even harmlessly.
bool guard_has_news(struct guard *guard);
// Forgets what has happened to one file, which the caller has just written itself. Its new value is
// the right one.
void guard_ignore(struct guard *guard, const char *path);
// See markers_obstacle.
char *guard_marker_obstacle(struct guard *guard);
