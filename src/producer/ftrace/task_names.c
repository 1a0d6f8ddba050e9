// Creations and renames arrive during a read pass, in no order, and are collected in `changes`.
// task_names_end_pass then does the rest:
//
//   1. It marks the tasks that the pass's events mention as shown, and passes on what was held back
//      for them.
//   2. It applies the changes in the order of time. A change of a task that the trace has not shown
//      is held back in that task's slot.
//
// Ids are reused. Where a new task takes the id of one that the trace has shown, TASK_HAS_ENDED is
// passed on first, so that a reader keeps the two apart.
#include "producer/ftrace/task_names.h"

#include <sched.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/procfs.h"
#include "base/text.h"
#include "ftrace/translate/field_encoders.h"
#include "perf/process_events.h"

enum {
	MAX_TID = 1 << 22, // the kernel's
	// The kernel hands out ids in order, so tables by the low bits hold the newest tasks.
	SLOTS = 4096,
	KTHREADD = 2, // its children get their own names, without a rename
};

// What the events have said of a task.
struct task {
	struct task_update latest; // its tid is 0 in a slot that was never used
	bool is_held_back;	   // `latest` has not been passed on
	bool was_born;		   // its creation was seen
	uint32_t gaps;		   // task_names.gaps when its name was last known to be right
	uint64_t birth_in_trace;   // the time of its latest task_newtask that was written
};

struct task_change {
	struct task_update update;
	uint32_t name_from;   // for a new task without a name in `update`: whose name it has
	bool reuses_shown_id; // a new task has the id of one that the trace has shown
};

// The ends of the passes that first and last mentioned a task, on the boot clock.
struct mentions {
	uint32_t tid;
	uint64_t first, last;
};

struct watched_event {
	struct event_filter filter;
	struct task_names *owner;
	bool is_requested;
	struct field_access name;
	struct number_step tid, common_pid, clone_flags;
	uint32_t min_size;
};

// The struct is large, but only the parts in use are touched.
struct task_names {
	struct page_layout layout;
	bool has_calls;
	struct watched_event birth, rename;
	struct process_events *perf; // NULL unless task_names_use_perf has succeeded
	bool perf_has_births, perf_has_renames;
	uint32_t gaps; // how often perf may have missed a rename
	uint64_t to_boot, pass_start;
	struct task_change *changes; // not yet applied
	size_t change_count;
	struct buffer scratch;
	char *saved_text; // lines of "TID NAME"; NULL but for a pass over old events
	struct map saved; // from a tid to its name in that text
	struct task tasks[SLOTS];
	struct mentions mentions[SLOTS];
	// A bit for each id: whether the trace has shown its task, and whether TASK_MAKES_CALLS has
	// been sent since that last changed.
	uint8_t is_shown[MAX_TID / 8], has_calls_update[MAX_TID / 8];
};

static bool has_bit(const uint8_t *bits, uint32_t tid)
{
	return bits[tid / 8] >> tid % 8 & 1;
}

static void set_bit(uint8_t *bits, uint32_t tid, bool value)
{
	if (has_bit(bits, tid) != value)
		bits[tid / 8] ^= (uint8_t)(1 << tid % 8);
}

struct task_names *task_names_create(const struct page_layout *layout, bool has_calls)
{
	struct task_names *names = xcalloc(1, sizeof(*names));
	names->layout = *layout;
	names->has_calls = has_calls;
	return names;
}

void task_names_destroy(struct task_names *names)
{
	if (!names)
		return;
	process_events_destroy(names->perf);
	free(names->changes);
	free(names->saved_text);
	map_deinit(&names->saved);
	buffer_deinit(&names->scratch);
	free(names);
}

// NULL if the slot has another task.
static struct task *find_task(struct task_names *names, uint32_t tid)
{
	struct task *task = &names->tasks[tid % SLOTS];
	return task->latest.tid == tid ? task : NULL;
}

static struct task *take_slot(struct task_names *names, uint32_t tid)
{
	struct task *task = &names->tasks[tid % SLOTS];
	if (task->latest.tid != tid)
		*task = (struct task){ .latest.tid = tid };
	return task;
}

// A new task's own events can be read before its creation is, from another CPU or instance. So a
// mention is of an earlier task only if its pass had ended by then.
static bool was_shown_before(const struct task_names *names, uint32_t tid, uint64_t time)
{
	const struct mentions *mentions = &names->mentions[tid % SLOTS];
	return has_bit(names->is_shown, tid) && (mentions->tid != tid || mentions->first < time);
}

static void add_change(struct task_names *names, struct task_update update, uint32_t name_from)
{
	bool is_new = update.kind == TASK_IS_NEW;
	if (is_new && update.is_in_trace) {
		struct task *task = take_slot(names, update.tid);
		task->birth_in_trace = update.time;
		task->is_held_back = false;
	}
	*APPEND(names->changes, names->change_count) =
		(struct task_change){ update, name_from,
				      is_new && was_shown_before(names, update.tid, update.time) };
}

static void take_perf_record(void *context, uint32_t cpu, uint64_t time, struct span record)
{
	(void)cpu;
	struct task_names *names = context;
	struct process_event event = { 0 };
	enum process_event_kind kind = process_event_decode(record.data, &event);
	struct task_update update = { .time = time, .kind = TASK_IS_RENAMED, .tid = event.tid };
	names->gaps += kind == PROCESS_EVENT_LOST;
	if (!event.tid || event.tid >= MAX_TID)
		return;
	if (event.name && names->perf_has_renames) {
		strncpy(update.name, event.name, sizeof(update.name) - 1);
		add_change(names, update, 0);
	} else if ((kind == PROCESS_EVENT_FORK || kind == PROCESS_EVENT_NEW_THREAD) &&
		   names->perf_has_births) {
		update.kind = TASK_IS_NEW;
		update.sibling = event.pid;
		add_change(names, update, event.parent_tid == KTHREADD ? 0 : event.parent_tid);
	}
}

bool task_names_use_perf(struct task_names *names, const uint32_t *tids, size_t tid_count,
			 bool for_births, bool for_renames)
{
	const struct process_events_options options = { .topic = PROCESS_EVENTS_NAMES,
							.tids = tids,
							.tid_count = tid_count,
							.on_record = take_perf_record,
							.context = names };
	names->perf_has_births = for_births;
	names->perf_has_renames = for_renames;
	return process_events_create(&names->perf, &options, &(struct failure){ 0 }) == 0;
}

static void read_name(struct task_names *names, const struct field_access *field,
		      struct page_record record, struct task_update *change)
{
	field_read_text(field, record, &names->layout, &names->scratch);
	memcpy(change->name, names->scratch.data,
	       MIN(names->scratch.size, sizeof(change->name) - 1));
}

static bool take_record(const struct event_filter *filter, struct page_record record, uint64_t time)
{
	const struct watched_event *event = (const struct watched_event *)filter;
	struct task_names *names = event->owner;
	bool big_endian = names->layout.big_endian;
	if (record.size < event->min_size)
		return event->is_requested;
	uint64_t tid = number_load(&event->tid, record.data, big_endian);
	if (!tid || tid >= MAX_TID)
		return event->is_requested;
	struct task_update change = { .time = time + names->to_boot,
				      .kind = TASK_IS_RENAMED,
				      .tid = (uint32_t)tid,
				      .is_in_trace = event->is_requested };
	read_name(names, &event->name, record, &change);
	if (event == &names->birth) {
		bool is_thread =
			number_load(&event->clone_flags, record.data, big_endian) & CLONE_THREAD;
		change.kind = TASK_IS_NEW;
		change.sibling = is_thread ? (uint32_t)number_load(&event->common_pid, record.data,
								   big_endian)
					   : change.tid;
	}
	add_change(names, change, 0);
	return event->is_requested;
}

static bool find_field(const struct event_format *format, const char *name, unsigned trait,
		       struct watched_event *event, struct field_access *out)
{
	const struct field_format *field = format_field(format, name);
	if (!field)
		return false;
	*out = field_classify(format, field, &event->owner->layout);
	event->min_size = MAX(event->min_size, out->offset + out->size);
	return field_has_trait(out, trait) && !field_has_trait(out, POINTED);
}

static bool find_number(const struct event_format *format, const char *name,
			struct watched_event *event, struct number_step *out)
{
	struct field_access access;
	if (!find_field(format, name, PLAIN, event, &access))
		return false;
	*out = number_step_of(&access);
	return true;
}

const struct event_filter *task_names_filter(struct task_names *names,
					     const struct event_format *format, bool is_requested)
{
	bool is_birth = format_is(format, "task", "task_newtask");
	if (!is_birth && !format_is(format, "task", "task_rename"))
		return NULL;
	struct watched_event *event = is_birth ? &names->birth : &names->rename;
	*event = (struct watched_event){ .filter = { take_record },
					 .owner = names,
					 .is_requested = is_requested };
	if (!find_number(format, "common_pid", event, &event->common_pid) ||
	    !find_field(format, is_birth ? "comm" : "newcomm", QUOTED, event, &event->name))
		return NULL;
	bool has_pid = find_number(format, "pid", event, &event->tid);
	if (is_birth &&
	    (!has_pid || !find_number(format, "clone_flags", event, &event->clone_flags)))
		return NULL;
	// Some kernels leave the id out of task_rename, and mean the running task.
	if (!has_pid)
		event->tid = event->common_pid;
	return &event->filter;
}

void task_names_expect_old_events(struct task_names *names, const struct tracefs *top)
{
	names->gaps++;
	free(names->saved_text);
	map_clear(&names->saved);
	char *cursor = names->saved_text = file_text(top->fd, "saved_cmdlines");
	for (char *line; cursor && (line = text_next_line(&cursor));) {
		const char *name = strchr(line, ' ');
		if (name && !text_equal(name, " <...>"))
			map_set(&names->saved, text_leading_u64(line), (uintptr_t)(name + 1));
	}
}

void task_names_begin_pass(struct task_names *names, uint64_t to_boot)
{
	names->to_boot = to_boot;
	names->pass_start = clock_boot_ns();
}

static void add_update(struct ftrace_metadata *metadata, struct task_update update)
{
	*APPEND(metadata->updates, metadata->update_count) = update;
}

static bool is_task(const struct metadata_item *item)
{
	return item->kind == METADATA_TASK && item->id && item->id < MAX_TID;
}

// Gives a task its name from /proc, unless its name is known, or /proc has a later one. Returns
// the task if it has a name.
static struct task *look_up(struct task_names *names, uint32_t tid, uint64_t time)
{
	struct task *task = find_task(names, tid);
	if (task && task->latest.name[0] && task->gaps == names->gaps)
		return task;
	FOR_EACH(change, names->changes, names->change_count)
		if (change->update.tid == tid && change->update.time >= time)
			return NULL;
	AUTO_FREE char *name = procfs_text(tid, "comm");
	if (!name && map_get(&names->saved, tid))
		name = xstrdup(map_get_pointer(&names->saved, tid));
	if (!name)
		return NULL;
	task = take_slot(names, tid);
	task->gaps = names->gaps;
	name[strcspn(name, "\n")] = '\0';
	strncpy(task->latest.name, name, sizeof(task->latest.name) - 1);
	// /proc adds to a worker's name what it is working on.
	if (names->gaps && !task->is_held_back && !text_after(name, "kworker/")) {
		task->latest.kind = TASK_IS_RENAMED;
		task->latest.is_in_trace = false;
		task->is_held_back = true;
	}
	return task;
}

// Marks a task as shown in the trace, and passes on its update if one was held back.
static void note_mention(struct task_names *names, uint32_t tid, uint64_t now, uint64_t read_until,
			 struct ftrace_metadata *metadata)
{
	struct mentions *mentions = &names->mentions[tid % SLOTS];
	if (!has_bit(names->is_shown, tid))
		*mentions = (struct mentions){ tid, now, now };
	else if (mentions->tid == tid)
		mentions->last = now;
	else if (!mentions->tid || mentions->last < read_until)
		*mentions = (struct mentions){ tid, 0, now };
	set_bit(names->is_shown, tid, true);

	if (names->gaps)
		look_up(names, tid, read_until);
	struct task *task = find_task(names, tid);
	if (!task || !task->is_held_back)
		return;
	// An importer drops what is older than the data that it has already sorted.
	task->latest.time = MAX(task->latest.time, read_until);
	task->is_held_back = false;
	add_update(metadata, task->latest);
}

// Ends an earlier task of the same id, and fills in the new task's process and name. False if the
// trace already has this creation as an event.
static bool prepare_birth(struct task_names *names, struct task_change *birth,
			  struct ftrace_metadata *metadata)
{
	struct task_update *update = &birth->update;
	const struct task *old = find_task(names, update->tid);
	if (!update->is_in_trace) {
		// The kernel tells perf first, but the two clocks may differ a little.
		if (old && old->birth_in_trace + NS_PER_MS / 10 >= update->time)
			return false;
		if (birth->reuses_shown_id ||
		    (old && old->was_born && has_bit(names->is_shown, update->tid)))
			add_update(metadata, (struct task_update){ .time = update->time,
								   .kind = TASK_HAS_ENDED,
								   .tid = update->tid });
	}
	const struct mentions *mentions = &names->mentions[update->tid % SLOTS];
	if (mentions->tid != update->tid || mentions->last < update->time)
		set_bit(names->is_shown, update->tid, false);
	// The thread that created it may be gone too, so refer to that thread's own sibling.
	const struct task *creator = find_task(names, update->sibling);
	if (update->sibling != update->tid && creator && creator->latest.sibling)
		update->sibling = creator->latest.sibling;
	creator = birth->name_from ? look_up(names, birth->name_from, update->time) : NULL;
	if (creator)
		memcpy(update->name, creator->latest.name, sizeof(update->name));
	return true;
}

static void apply_change(struct task_names *names, struct task_update change,
			 struct ftrace_metadata *metadata)
{
	set_bit(names->has_calls_update, change.tid, false);
	struct task *task = take_slot(names, change.tid);
	struct task_update before = task->latest;
	task->latest = change;
	task->gaps = names->gaps;
	task->was_born |= change.kind == TASK_IS_NEW;
	if (change.kind == TASK_IS_RENAMED) {
		task->latest.sibling = before.sibling;
		if (task->is_held_back && before.kind == TASK_IS_NEW)
			task->latest.kind = TASK_IS_NEW;
	}
	task->is_held_back = !change.is_in_trace && !has_bit(names->is_shown, change.tid);
	if (task->is_held_back)
		change.kind = TASK_IS_STALE;
	add_update(metadata, change);
}

static void add_calls_update(struct task_names *names, uint32_t tid, uint64_t read_until,
			     struct ftrace_metadata *metadata)
{
	if (has_bit(names->has_calls_update, tid))
		return;
	set_bit(names->has_calls_update, tid, true);
	const struct task *task = find_task(names, tid);
	add_update(metadata,
		   (struct task_update){ .time = MAX(read_until, task ? task->latest.time : 0),
					 .kind = TASK_MAKES_CALLS,
					 .tid = tid });
}

static int by_time(const void *a, const void *b)
{
	const struct task_update *left = &((const struct task_change *)a)->update;
	const struct task_update *right = &((const struct task_change *)b)->update;
	if (left->time != right->time)
		return left->time < right->time ? -1 : 1;
	return (int)left->kind - (int)right->kind;
}

// Changes from after the start of the pass wait for the next pass, which may bring earlier events.
static void apply_changes(struct task_names *names, struct ftrace_metadata *metadata)
{
	if (!names->change_count)
		return;
	qsort(names->changes, names->change_count, sizeof(*names->changes), by_time);
	struct task_change *later = NULL;
	size_t later_count = 0;
	FOR_EACH(change, names->changes, names->change_count)
		if (change->update.time > names->pass_start)
			*APPEND(later, later_count) = *change;
		else if (change->update.kind != TASK_IS_NEW ||
			 prepare_birth(names, change, metadata))
			apply_change(names, change->update, metadata);
	free(names->changes);
	names->changes = later;
	names->change_count = later_count;
}

void task_names_end_pass(struct task_names *names, struct ftrace_metadata *metadata,
			 uint64_t read_until)
{
	if (names->perf) {
		uint64_t gaps = process_events_gaps(names->perf);
		process_events_drain(names->perf);
		names->gaps += process_events_gaps(names->perf) > gaps;
	}
	uint64_t now = clock_boot_ns();
	FOR_EACH(item, metadata->items, metadata->count)
		if (is_task(item))
			note_mention(names, (uint32_t)item->id, now, read_until, metadata);
	apply_changes(names, metadata);
	if (names->has_calls) {
		FOR_EACH(item, metadata->items, metadata->count)
			if (is_task(item))
				add_calls_update(names, (uint32_t)item->id, read_until, metadata);
	}
	free(TAKE_PTR(names->saved_text));
	map_deinit(&names->saved);
}
