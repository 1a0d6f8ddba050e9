// Takes over a tracefs instance, configures it, and gives it back as it was.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/map.h"
#include "ftrace/control/tracefs.h"
#include "ftrace/control/undo.h"
#include "ftrace/translate/translator.h"

struct control_settings {
	bool preserve; // keep the buffer's contents, size, clock, tracer and events
	bool monotonic_raw_clock;
	uint32_t buffer_size_kb; // for each CPU; 0 for the default
	bool buffer_size_is_minimum;
};

// Must not move between control_init and control_deinit.
struct control {
	struct tracefs fs;
	int lock_fd; // a shared flock on the folder says that we have claimed it
	struct page_layout layout;
	struct undo_log undo;
	int clock; // FTRACE_CLOCK_*
	bool preserved;
	bool read_only; // the buffer is from an earlier boot, and any change would wipe it
	bool was_on;
	bool graph_on;
	uint64_t requested_kb;
};

// Opens the instance. Nothing is changed yet.
int control_init(struct control *control, const struct tracefs *top, const char *instance_name,
		 struct failure *err);

// Undoes everything. The pipes must be closed: the kernel will not change tracers while they are
// open.
void control_deinit(struct control *control);

// False if a claim would be refused because another program runs a tracer, or if a producer of ours
// has claimed the instance, and so is reading it.
bool control_would_clear(const struct tracefs *fs);

// Stops tracing and clears the buffer, unless it is to be preserved. Settings that the kernel
// refuses, but that a trace can do without, are added to `problems`.
int control_claim(struct control *control, const struct control_settings *settings,
		  struct strings *problems, struct failure *err);

int control_set_tracing(struct control *control, bool on, struct failure *err);

// The event stays enabled while anyone holds it. The names must be those of a loaded format.
int control_enable_event(struct control *control, const char *group, const char *name,
			 struct undo_refs *holds, struct failure *err);

// `event` is GROUP/NAME. The filter stays until control_deinit.
int control_filter_event(struct control *control, const char *event, const char *filter,
			 struct failure *err);
// Lets only these system calls into the buffer; NULL lets all in.
void control_filter_syscalls(struct control *control, const struct map *numbers);

// The size of one CPU's buffer, as the kernel reports it.
uint64_t control_buffer_kb(const struct control *control);

struct pass_clock control_read_clock(const struct control *control);

// Switches off all top-level tracing, whoever started it, and frees its buffer.
int control_hard_reset(const struct tracefs *top, struct failure *err);
