// One tracefs instance in use. Its sessions share the kernel's buffer: each page is read once, and
// handed to the translator of every session that has started.
//
// A read pass takes pages from each CPU in turn. A timer starts the passes, and so does the
// kernel's wake-up when a buffer fills to its watermark, buffer_percent.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

#include "ftrace/control/control.h"
#include "ftrace/control/page_reader.h"
#include "ftrace/translate/translator.h"

// A session, as its instance sees it. The session owns this struct, and sets all but the last two
// fields.
struct subscriber {
	struct translator *translator;
	uint32_t drain_period_ms;      // 0 for the default
	uint32_t drain_buffer_percent; // 0 for none
	bool is_exclusive;	       // no other session may share the instance
	bool wants_syscalls;
	const struct map *syscalls; // the wanted numbers, as keys; NULL for all

	// These are called for each read pass, while the subscriber is started. before_pass returns
	// where the translator is to collect metadata, or NULL for none.
	struct ftrace_metadata *(*before_pass)(struct subscriber *subscriber);
	void (*after_pass)(struct subscriber *subscriber);
	void (*on_pages)(struct subscriber *subscriber, uint32_t cpu,
			 const struct page_batch *batch);

	bool started;
	struct subscriber *next;
};

struct cpu_pipe;

struct ftrace_instance {
	char *name;   // empty for the top level
	bool is_ours; // we created it, so the controller removes it
	struct control control;
	struct subscriber *subscribers;
	struct ftrace_instance *next;

	uv_loop_t *loop;
	struct timer *timer;
	uint32_t period_ms;    // 0 if no session asked for one
	uint32_t percent;      // the watermark; 0 if the pipes are not watched
	bool poll_is_reliable; // the kernel's wake-ups at the watermark never go missing

	// These are valid only while a session is started.
	struct cpu_pipe *pipes;
	size_t pipe_count;
	uint64_t pipes_tried_ms; // when we last tried to open the missing pipes
	size_t buffer_pages;	 // the size of one CPU's buffer
	struct page_batch batch;
};

// Opens an instance that exists, and changes nothing in the kernel. `top` is borrowed.
int ftrace_instance_create(struct ftrace_instance **out, uv_loop_t *loop, const struct tracefs *top,
			   const char *name, struct failure *err);

// Restores the instance's settings. The instance must have no subscribers.
void ftrace_instance_destroy(struct ftrace_instance *instance);

// A subscriber that has started must be stopped before it is removed.
void ftrace_instance_add(struct ftrace_instance *instance, struct subscriber *subscriber);
void ftrace_instance_remove(struct ftrace_instance *instance, struct subscriber *subscriber);

// Sets the kernel's filter to the system calls that any subscriber wants.
void ftrace_instance_update_syscalls(struct ftrace_instance *instance);

// The first subscriber to start opens the pipes and switches tracing on. Only that can fail.
int ftrace_instance_start(struct ftrace_instance *instance, struct subscriber *subscriber,
			  struct failure *err);

// Hands the subscriber its last events. The last subscriber to stop switches tracing off.
void ftrace_instance_stop(struct ftrace_instance *instance, struct subscriber *subscriber);

// Reads everything that was written before the call.
void ftrace_instance_flush(struct ftrace_instance *instance);
