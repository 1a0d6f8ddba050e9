// An ftrace instance and its subscribers, as instance.c and the modules that read it share them.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

#include "ftrace/control/control.h"
#include "ftrace/control/page_reader.h"
#include "ftrace/translate/translator.h"
#include "probe/registry.h"
#include "producer/ftrace/instance_check.h"

// A session, as its instance sees it. The session owns this struct, and sets all but the last group
// of fields.
struct subscriber {
	void *owner;
	struct translator *translator;
	uint32_t drain_period_ms;      // 0 for the default
	uint32_t drain_buffer_percent; // 0 for none
	bool is_exclusive;	       // no other session may share the instance
	bool reads_on_demand;	       // takes effect only if all started subscribers have it
	bool is_leaving;	       // the session has stopped, and is about to remove it
	bool is_streamed;	       // its events should reach the file within about a second
	// Set by before_pass. The session's observers have described every task, so a pass is
	// urgent only after a task is created, renamed or ended.
	bool knows_all_tasks;
	bool wants_markers;
	bool copies_markers; // the kernel is to copy them from the top level
	bool wants_syscalls;
	const struct map *syscalls; // the wanted numbers, as keys; NULL for all

	// These are called for each read pass, while the subscriber is started. before_pass returns
	// where the translator is to collect metadata, or NULL for none.
	struct ftrace_metadata *(*before_pass)(struct subscriber *subscriber);
	void (*after_pass)(struct subscriber *subscriber);
	// `is_behind` means that the CPU has more pages waiting in the kernel.
	void (*on_page)(struct subscriber *subscriber, uint32_t cpu, const uint8_t *page,
			bool is_behind);
	// A good moment for a checkpoint: within a long pass, after each pass, and after each
	// check.
	void (*on_counted)(struct subscriber *subscriber);
	// Before a pass: the kernel has overwritten events up to that time, by design.
	void (*on_overwritten)(struct subscriber *subscriber, uint64_t until);

	struct ftrace_instance *instance; // NULL unless it has been added
	bool started, has_ever_started;
	struct losses losses;	       // of the instance, since the subscriber started
	struct losses losses_at_start; // the instance's own count
	bool is_checked;	       // nothing else is missing up to the last page
	struct subscriber *next;
};

struct cpu_pipe;

struct ftrace_instance {
	char *name; // empty for the top level
	struct control control;
	struct instance_check check;
	unsigned change_count; // of the sessions that are changing its events now
	// The probes that have been defined for the instance. They are removed when it is
	// destroyed.
	struct undo_log definitions;
	// The kernel lets either ftrace or perf use a uprobe, so those for stacks are a second set.
	struct probe_registry probes, sampled_probes;
	bool is_ours; // we created it, so the controller removes it
	uint32_t tag; // makes the names of its kprobes unique
	struct subscriber *subscribers;
	struct ftrace_instance *next;

	uv_loop_t *loop;
	struct timer *backlog_timer; // borrowed; translates the backlogs of all instances
	uint32_t period_ms;	     // 0 if no session asked for one
	uint32_t percent;	     // the watermark; 0 if the pipes are not watched
	bool is_passing_backlog;     // the current pass is of a part of the backlog
	bool poll_is_reliable;	     // the kernel's wake-ups at the watermark never go missing

	// These are valid only while a session is started.
	struct timer *timer;
	struct on_demand *on_demand; // NULL while the instance is read all the time
	bool is_timer_slow;
	struct task_alarm *task_alarm; // NULL until it is needed
	struct watch *guard_watch;
	struct timer *guard_timer;
	uint64_t checked_ms; // on the loop's clock
	struct cpu_pipe *pipes;
	size_t pipe_count;
	uint64_t pipes_tried_ms; // when we last tried to open the missing pipes
	size_t buffer_pages;	 // the size of one CPU's buffer
	struct page_batch batch;
	struct pass_clock pass_clock; // of the latest pass
	// The current pass has all events before this time, except on CPUs that are behind.
	uint64_t pass_until;
	uint64_t read_until; // on the boot clock: earlier passes had all events before this time

	// For a buffer of an earlier boot. See record_sizes.h.
	struct map record_sizes;
	bool has_other_formats;
};

// What to add to the time of a page that the current pass hands out, to put it on the boot clock.
static inline uint64_t ftrace_instance_to_boot(const struct ftrace_instance *instance)
{
	return instance->pass_clock.boot_time - instance->pass_clock.ftrace_time;
}
