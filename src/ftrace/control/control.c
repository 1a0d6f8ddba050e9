#include "ftrace/control/control.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/system.h"
#include "base/text.h"
#include "ftrace/control/claim.h"
#include "ftrace/control/filter.h"
#include "ftrace/control/stats.h"
#include "ftrace/format/trace_clock.h"

enum {
	// The default size of a CPU's buffer is the large one from LARGE_MEMORY_KB of memory on.
	SMALL_DEFAULT_KB = 2 << 10,
	LARGE_DEFAULT_KB = 8 << 10,
	LARGE_MEMORY_KB = 7 << 20,
};

int control_init(struct control *control, const struct tracefs *top, const char *instance_name,
		 struct failure *err)
{
	*control = (struct control){ .lock_fd = -1 };
	int result = tracefs_open_instance(&control->fs, top, instance_name, err);
	return result < 0 ? result : tracefs_page_layout(&control->fs, &control->layout, err);
}

void control_deinit(struct control *control)
{
	undo_all(&control->undo, NULL);
	close_fd(&control->lock_fd);
	tracefs_close(&control->fs);
}

int control_enable_event(struct control *control, const char *group, const char *name,
			 struct undo_refs *refs, struct failure *err)
{
	// The tracers and trace_marker write the ftrace group's events, which have no enable file.
	if (control->read_only || control->is_trial || text_equal(group, "ftrace"))
		return 0;

	// There are two ways, because some Android builds allow set_event but not the event's file.
	AUTO_FREE char *path = xasprintf("events/%s/%s/enable", group, name);
	AUTO_FREE char *removal = xasprintf("!%s:%s\n", group, name);
	const char *addition = removal + 1;
	struct change by_file = { &control->fs, path, O_TRUNC, "1", "0" };
	struct change by_list = { &control->fs, "set_event", O_APPEND, addition, removal };
	if (undo_share(&control->undo, &by_file, refs) ||
	    undo_share(&control->undo, &by_list, refs))
		return 0;

	if (control->preserved) {
		AUTO_FREE char *state = file_text(control->fs.fd, "%s", path);
		if (state && state[0] == '1')
			return 0; // the event was enabled before the claim, and stays so after it
	}
	int result = undo_apply(&control->undo, &by_file, refs, err);
	struct failure ignored;
	if (result < 0 && undo_apply(&control->undo, &by_list, refs, &ignored) == 0)
		return 0;
	return result;
}

// This goes through set_event. A step on the event's own file would make control_enable_event
// believe that the event is already enabled.
static void suspend_event(struct control *control, const char *group, const char *name)
{
	AUTO_FREE char *removal = xasprintf("!%s:%s\n", group, name);
	const char *addition = removal + 1;
	struct change change = { &control->fs, "set_event", O_APPEND, removal, addition };
	struct failure err;
	if (undo_apply(&control->undo, &change, NULL, &err) < 0)
		log_warning("%s", err.message);
}

// Disables the events that others have enabled, until control_deinit.
static void suspend_foreign_events(struct control *control)
{
	AUTO_FREE char *list = file_text(control->fs.fd, "set_event");
	for (char *cursor = list, *group; list && (group = text_next_word(&cursor));) {
		char *name = strchr(group, ':');
		if (!name)
			continue;
		*name++ = '\0';
		if (!tracefs_is_safe_name(group) || !tracefs_is_safe_name(name))
			continue;
		// set_event also lists an event that only feeds a trigger. Its state is "0*".
		AUTO_FREE char *state =
			file_text(control->fs.fd, "events/%s/%s/enable", group, name);
		if (!state || state[0] != '0')
			suspend_event(control, group, name);
	}
}

static void clear_buffer(struct control *control, const struct numbers *cpus)
{
	struct failure err;
	if (undo_set(&control->undo, &control->fs, "trace", "", "", &err) < 0)
		log_warning("cannot clear the buffer: %s", err.message);
	// Truncating `trace` skips offline CPUs. Clearing one CPU takes an RCU grace period, so
	// only those that still have entries are cleared.
	FOR_EACH(cpu, cpus->items, cpus->count) {
		struct cpu_stats stats;
		AUTO_FREE char *path = xasprintf("per_cpu/cpu%" PRIu32 "/trace", *cpu);
		if (cpu_stats_read(&control->fs, *cpu, &stats) && stats.entries)
			tracefs_write(&control->fs, path, O_TRUNC, "", &err);
	}
}

// The caller frees the name.
static char *current_clock(const char *clocks)
{
	char *name = trace_clock_selected(clocks);
	return name ? name : xstrdup("local");
}

static bool offers_clock(const char *clocks, const char *name)
{
	size_t size = strlen(name);
	for (const char *at = clocks; (at = strstr(at, name)); at += size)
		if ((at == clocks || strchr(" [", at[-1])) && strchr(" ]\n", at[size]))
			return true;
	return false;
}

enum preferred_clock {
	FROM_MONO_RAW,
	FROM_BOOT,
	FROM_GLOBAL,
	FROM_LOCAL
};

// Sets the first clock that the kernel offers. Returns the name of the clock that it has then.
static const char *choose_clock(struct control *control, enum preferred_clock first,
				const char *clocks, const char *current, struct outcomes *problems)
{
	static const char *const preferred[] = { "mono_raw", "boot", "global", "local" };
	for (size_t i = first; i < ARRAY_SIZE(preferred); i++) {
		struct failure err;
		if (text_equal(preferred[i], current))
			break;
		if (!offers_clock(clocks, preferred[i]))
			continue;
		if (undo_set(&control->undo, &control->fs, "trace_clock", preferred[i], current,
			     &err) == 0)
			return preferred[i];
		outcomes_add(problems, OUTCOME_SETTING, OUTCOME_IGNORED, "trace_clock", "%s",
			     err.message);
		break;
	}
	return current;
}

static void set_up_clock(struct control *control, const struct control_settings *settings,
			 struct outcomes *problems)
{
	AUTO_FREE char *clocks = file_text(control->fs.fd, "trace_clock");
	AUTO_FREE char *current = current_clock(clocks);
	const char *name = current;
	enum preferred_clock first = settings->monotonic_raw_clock ? FROM_MONO_RAW : FROM_BOOT;
	// At the next boot the kernel would restore any clock but `local`, and so clear the first
	// CPU's events.
	if (control->is_persistent)
		first = FROM_LOCAL;
	if (!settings->preserve && clocks)
		name = choose_clock(control, first, clocks, current, problems);
	instance_clock_init(&control->clock, &control->fs, name, control->read_only);
	if (control->clock.id == FTRACE_CLOCK_UNKNOWN)
		outcomes_add(problems, OUTCOME_SETTING, OUTCOME_IGNORED, "times",
			     "the %.40s clock has no known rate, so events have only an order, and "
			     "Perfetto will not open the trace",
			     name);
}

// Until the buffer's first use, the file reads "7 (expanded: 1408)". There is no way back to that
// state, and the next user expects the second figure, so this returns that one. Returns 0 if the
// CPUs differ or the file is unreadable.
static uint64_t read_buffer_kb(const struct control *control, const char *path)
{
	AUTO_FREE char *text = file_text(control->fs.fd, "%s", path);
	const char *expanded = text ? strchr(text, ':') : NULL;
	return text_leading_u64(expanded ? expanded + 1 : text);
}

uint64_t control_buffer_kb(const struct control *control)
{
	uint64_t size_kb = read_buffer_kb(control, "buffer_size_kb");
	return size_kb ? size_kb : read_buffer_kb(control, "per_cpu/cpu0/buffer_size_kb");
}

static int resize(struct control *control, const char *path, uint64_t old_kb, struct failure *err)
{
	AUTO_FREE char *text = xasprintf("%" PRIu64, control->requested_kb);
	AUTO_FREE char *undo_text = xasprintf("%" PRIu64, old_kb);
	return undo_set(&control->undo, &control->fs, path, text, undo_text, err);
}

static int resize_buffers(struct control *control, const struct numbers *cpus, struct failure *err)
{
	uint64_t old_kb = read_buffer_kb(control, "buffer_size_kb");
	if (old_kb)
		return resize(control, "buffer_size_kb", old_kb, err);
	// The CPUs have different sizes, and each must get its own back.
	FOR_EACH(cpu, cpus->items, cpus->count) {
		AUTO_FREE char *path = xasprintf("per_cpu/cpu%" PRIu32 "/buffer_size_kb", *cpu);
		old_kb = read_buffer_kb(control, path);
		int result = old_kb ? resize(control, path, old_kb, err) : 0;
		if (result < 0)
			return result;
	}
	return 0;
}

uint32_t control_default_buffer_kb(void)
{
	uint64_t memory_kb =
		(uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / 1024;
	return memory_kb >= LARGE_MEMORY_KB ? LARGE_DEFAULT_KB : SMALL_DEFAULT_KB;
}

static void choose_buffer_size(struct control *control, const struct control_settings *settings,
			       const struct numbers *cpus, struct outcomes *problems)
{
	uint64_t page_kb = (uint64_t)sysconf(_SC_PAGESIZE) / 1024;
	uint64_t memory_kb = (uint64_t)sysconf(_SC_PHYS_PAGES) * page_kb;
	uint64_t default_kb = control_default_buffer_kb();
	uint64_t size_kb = settings->buffer_size_kb;
	if (!size_kb || (settings->buffer_size_is_minimum && size_kb < default_kb))
		size_kb = default_kb;

	// The kernel would try to allocate any size, and wake the OOM killer.
	uint64_t limit_kb = memory_kb / 2 / system_online_cpu_count();
	if (size_kb > limit_kb) {
		outcomes_add(problems, OUTCOME_SETTING, OUTCOME_IGNORED, "buffer_size_kb",
			     "cut to %" PRIu64 ": the buffers may take half of the memory at most",
			     limit_kb);
		size_kb = limit_kb;
	}
	control->requested_kb = MAX(size_kb / page_kb, 1) * page_kb;
	struct failure err;
	if (resize_buffers(control, cpus, &err) < 0)
		outcomes_add(problems, OUTCOME_SETTING, OUTCOME_IGNORED, "buffer_size_kb", "%s",
			     err.message);
}

// Returns the name of the tracer, which the caller frees, or NULL for none. This is the test for
// whether another program is tracing, because tracing_on is 1 even on a fresh kernel.
static char *running_tracer(const struct tracefs *fs)
{
	AUTO_FREE char *tracer = file_text(fs->fd, "current_tracer");
	return tracer && !text_equal(text_trim(tracer), "nop") ? TAKE_PTR(tracer) : NULL;
}

// Only a buffer in reserved memory has last_boot_info. From Linux 6.15 the file starts with
// "# Current" once this boot has written to the buffer. Older kernels always show two deltas there.
// They empty the buffer when its first event is enabled, so unread events are from an earlier boot
// if nothing is enabled.
bool control_holds_earlier_boot(const struct tracefs *fs)
{
	AUTO_FREE char *info = file_text(fs->fd, "last_boot_info");
	if (!info || !text_after(info, "text delta"))
		return info && *info && !text_after(info, "# Current");
	AUTO_FREE char *events = file_text(fs->fd, "set_event");
	AUTO_FREE char *tracer = running_tracer(fs);
	return !tracer && !(events && *text_trim(events)) && ftrace_unread_events(fs);
}

bool control_would_clear(const struct tracefs *fs)
{
	AUTO_FREE char *tracer = running_tracer(fs);
	return !tracer && !claim_is_taken(fs);
}

int control_claim(struct control *control, const struct control_settings *settings,
		  struct outcomes *problems, struct failure *err)
{
	if (control->lock_fd < 0 && claim_take(&control->fs, &control->lock_fd, err) < 0)
		return -EBUSY;
	uint64_t on = 0;
	control->was_on = file_number(control->fs.fd, &on, "tracing_on") && on;
	control->preserved = settings->preserve;
	if (settings->preserve) {
		control->read_only = control_holds_earlier_boot(&control->fs);
		set_up_clock(control, settings, problems);
		return 0;
	}

	AUTO_FREE char *tracer = running_tracer(&control->fs);
	if (tracer)
		return fail(err, EBUSY, "another program runs the %.40s tracer in %s", tracer,
			    control->fs.path);
	int result = undo_set(&control->undo, &control->fs, "tracing_on", "0", NULL, err);
	if (result < 0)
		return result;

	uint64_t unread = ftrace_unread_events(&control->fs);
	if (unread)
		log_warning("clearing %" PRIu64 " unread events from %s", unread, control->fs.path);

	AUTO(numbers_deinit) struct numbers cpus = tracefs_cpus(&control->fs);
	suspend_foreign_events(control);
	set_up_clock(control, settings, problems);
	if (!control->is_persistent)
		choose_buffer_size(control, settings, &cpus, problems);
	clear_buffer(control, &cpus);
	return 0;
}

int control_set_tracing(struct control *control, bool on, struct failure *err)
{
	if (control->read_only || (control->preserved && control->was_on))
		return 0;
	return undo_set(&control->undo, &control->fs, "tracing_on", on ? "1" : "0", NULL, err);
}

char *control_value(const struct control *control, const char *path)
{
	if (text_equal(path, "buffer_size_kb"))
		return xasprintf("%" PRIu64, read_buffer_kb(control, path));
	AUTO_FREE char *text = file_text(control->fs.fd, "%s", path);
	if (text && text_equal(path, "trace_clock"))
		return current_clock(text);
	return TAKE_PTR(text);
}

bool control_may_have_filter(const struct control *control, const char *path)
{
	return control->preserved || control->has_foreign_filters ||
	       undo_has_file(&control->undo, path);
}

char *control_current_filter(const struct control *control, const char *path)
{
	AUTO_FREE char *old = file_text(control->fs.fd, "%s", path);
	if (!old || text_after(old, "none") || strstr(old, "parse_error"))
		return xstrdup("0");
	return TAKE_PTR(old);
}

int control_filter_event(struct control *control, const char *event, const char *filter,
			 struct failure *err)
{
	if (control->read_only)
		return refuse(err, "the buffer is from another boot, so it is too late to filter");
	if (control->is_trial)
		return filter_test(control->fs.top ? control->fs.top : &control->fs, event, filter,
				   err);
	AUTO_FREE char *path = xasprintf("events/%s/filter", event);
	AUTO_FREE char *old = control_current_filter(control, path);
	int result = undo_set(&control->undo, &control->fs, path, "0", old, err);
	return result < 0 ? result : filter_set(&control->fs, event, filter, err);
}

void control_filter_syscalls(struct control *control, const struct map *numbers)
{
	static const char *const paths[] = { "events/raw_syscalls/sys_enter/filter",
					     "events/raw_syscalls/sys_exit/filter" };
	AUTO(buffer_deinit) struct buffer filter = { 0 };
	if (numbers && !control->read_only && !control->is_trial)
		FOR_EACH(slot, numbers->slots, numbers->capacity)
			if (slot->value)
				buffer_printf(&filter, "%sid==%" PRIu64, filter.size ? "||" : "",
					      slot->key);

	FOR_EACH(path, paths, ARRAY_SIZE(paths)) {
		if (!filter.size) {
			undo_file(&control->undo, *path);
			continue;
		}
		AUTO_FREE char *old = control_current_filter(control, *path);
		struct failure err;
		int result = undo_set(&control->undo, &control->fs, *path, buffer_text(&filter),
				      old, &err);
		// Without the kernel's filter, each session's own filter still applies.
		if (result < 0)
			undo_file(&control->undo, *path);
	}
}

int control_hard_reset(const struct tracefs *top, struct failure *err)
{
	static const char *const optional[][2] = {
		{ "events/enable", "0" },
		{ "events/raw_syscalls/sys_enter/filter", "0" },
		{ "events/raw_syscalls/sys_exit/filter", "0" },
		{ "current_tracer", "nop" },
	};
	int result = tracefs_write(top, "tracing_on", O_TRUNC, "0", err);
	if (result < 0)
		return result;
	FOR_EACH(setting, optional, ARRAY_SIZE(optional))
		file_write(top->fd, (*setting)[0], O_TRUNC, (*setting)[1]);
	result = tracefs_write(top, "buffer_size_kb", O_TRUNC, "4", err);
	return result < 0 ? result : tracefs_write(top, "trace", O_TRUNC, "", err);
}
