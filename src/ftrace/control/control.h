// Takes over a tracefs instance, configures it, and gives it back as it was. The calls come in this
// order:
//
//   control_init, control_claim, enabling and filtering events, control_set_tracing, control_deinit
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "account/outcome.h"
#include "base/map.h"
#include "ftrace/control/clock.h"
#include "ftrace/control/tracefs.h"
#include "ftrace/control/undo.h"

struct control_settings {
	bool preserve; // keep the buffer's contents, size, clock, tracer and events
	bool monotonic_raw_clock;
	uint32_t buffer_size_kb; // for each CPU; 0 for the default
	bool buffer_size_is_minimum;
};

// Must not move between control_init and control_deinit.
struct control {
	struct tracefs fs;
	int lock_fd; // see claim.h
	struct page_layout layout;
	struct undo_log undo;
	struct instance_clock clock;
	bool is_trial;	// the instance is never claimed, and events and filters are only tested
	bool preserved; // claimed with `preserve`
	bool read_only; // the buffer is from an earlier boot, and any change would wipe it
	bool was_on;	// tracing_on, before the claim
	bool graph_on;	// function_graph_enable has set the tracer
	bool has_foreign_filters; // another program's filter is on an event that a session records
	bool is_persistent;	  // see tracefs_is_persistent; set before the claim
	bool has_spare;		  // a second buffer, which a write to `snapshot` swaps in
	uint64_t requested_kb;	  // the size that was asked of the kernel for each CPU's buffer
};

// Opens the instance, and changes nothing yet. Call control_deinit even after a failure.
int control_init(struct control *control, const struct tracefs *top, const char *instance_name,
		 struct failure *err);

// Undoes everything. The pipes must be closed: the kernel will not change tracers while they are
// open.
void control_deinit(struct control *control);

// True if the next claim would discard the buffer's unread events. That is not so if another
// program runs a tracer, since the claim would be refused, or if a producer of ours has claimed the
// instance and so is reading it.
bool control_would_clear(const struct tracefs *fs);
// True if the instance is in reserved memory, and has the events of the boot before this one.
bool control_holds_earlier_boot(const struct tracefs *fs);

// Unless the buffer is to be preserved: stops tracing, disables other programs' events, sets the
// clock and the buffer's size, and clears the buffer. Settings that the kernel refuses, but that a
// trace can do without, are added to `problems`. Fails with -EBUSY if a tracer is running, or if
// another traceferry has the instance.
int control_claim(struct control *control, const struct control_settings *settings,
		  struct outcomes *problems, struct failure *err);

// Does nothing to a buffer of an earlier boot, or to a preserved one that was already tracing.
int control_set_tracing(struct control *control, bool on, struct failure *err);

// Adds a reference to `refs`; the event stays enabled while it has one. The names go into a path
// unchecked, so they must be those of a loaded format.
int control_enable_event(struct control *control, const char *group, const char *name,
			 struct undo_refs *refs, struct failure *err);

// `event` is GROUP/NAME. The filter stays until control_deinit.
int control_filter_event(struct control *control, const char *event, const char *filter,
			 struct failure *err);

// Lets only the system calls that are keys of `numbers` into the buffer; NULL lets all in.
void control_filter_syscalls(struct control *control, const struct map *numbers);

// These two return the text that would put a file back as it is now, for the caller to free. The
// first returns NULL if the file cannot be read, and the second "0" for no filter.
char *control_value(const struct control *control, const char *path);
char *control_current_filter(const struct control *control, const char *path);
// False if an enabled event is known to have no filter, which saves reading it.
bool control_may_have_filter(const struct control *control, const char *path);
// The size of one CPU's buffer, as the kernel reports it.
uint64_t control_buffer_kb(const struct control *control);

// Switches off all top-level tracing, whoever started it, and frees its buffer.
int control_hard_reset(const struct tracefs *top, struct failure *err);

// The size of each CPU's buffer in a session that sets none.
uint32_t control_default_buffer_kb(void);
