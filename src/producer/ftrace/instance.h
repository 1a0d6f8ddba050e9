// One tracefs instance in use. Its sessions share the kernel's buffer: each page is read once, and
// handed to the translator of every session that has started.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

#include "ftrace/control/control.h"
#include "ftrace/control/page_reader.h"
#include "ftrace/translate/translator.h"

// A session, as its instance sees it.
struct subscriber {
	struct translator *translator;
	uint32_t drain_period_ms;      // 0 for the default
	uint32_t drain_buffer_percent; // 0 for none
	bool is_exclusive;
	bool wants_syscalls;
	const struct map *syscalls; // which ones; NULL for all

	// Around each read pass. The first gives where to note sightings, or NULL.
	struct ftrace_metadata *(*before_pass)(struct subscriber *subscriber);
	void (*after_pass)(struct subscriber *subscriber);
	void (*on_pages)(struct subscriber *subscriber, uint32_t cpu,
			 const struct page_batch *batch);

	bool started;
	struct subscriber *next;
};

struct cpu_pipe;

struct ftrace_instance {
	char *name;
	bool is_ours; // we made it, and the hub removes it
	struct control control;
	struct subscriber *subscribers;
	struct ftrace_instance *next;

	uv_loop_t *loop;
	struct timer *timer;
	uint32_t period_ms; // 0 if no session asked for one
	uint32_t percent;   // 0 if the pipes are not watched
	bool poll_is_reliable;

	// Only while a session is started.
	struct cpu_pipe *pipes;
	size_t pipe_count;
	uint64_t pipes_tried_ms;
	size_t buffer_pages; // of one CPU
	struct page_batch batch;
};

// Changes nothing in the kernel yet.
int ftrace_instance_create(struct ftrace_instance **out, uv_loop_t *loop, const struct tracefs *top,
			   const char *name, struct failure *err);

// It must have no subscribers. Puts the instance back as it was.
void ftrace_instance_destroy(struct ftrace_instance *instance);

void ftrace_instance_add(struct ftrace_instance *instance, struct subscriber *subscriber);
void ftrace_instance_remove(struct ftrace_instance *instance, struct subscriber *subscriber);

// Lets into the buffer the system calls that any subscriber wants.
void ftrace_instance_update_syscalls(struct ftrace_instance *instance);

int ftrace_instance_start(struct ftrace_instance *instance, struct subscriber *subscriber,
			  struct failure *err);

// Hands the subscriber its last events.
void ftrace_instance_stop(struct ftrace_instance *instance, struct subscriber *subscriber);

// Reads everything that was written before the call.
void ftrace_instance_flush(struct ftrace_instance *instance);
