#include "ftrace/control/selection.h"

#include <fnmatch.h>
#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/nearest.h"
#include "base/text.h"
#include "ftrace/translate/known_events.h"

// The kernel events of each atrace category. A word with a slash is a pattern. Any other is a
// group, and stands for those of its events that have a Perfetto message.
static const struct {
	const char *name, *events;
} categories[] = {
	{ "binder_driver", "binder/binder_transaction binder/binder_transaction_received "
			   "binder/binder_transaction_alloc_buf binder/binder_set_priority" },
	{ "binder_lock", "binder/binder_lock binder/binder_locked binder/binder_unlock" },
	{ "camera", "lwis" },
	{ "disk", "f2fs/f2fs_sync_file_enter f2fs/f2fs_sync_file_exit f2fs/f2fs_write_begin "
		  "f2fs/f2fs_write_end f2fs/f2fs_iostat f2fs/f2fs_iostat_latency "
		  "ext4/ext4_da_write_begin ext4/ext4_da_write_end ext4/ext4_sync_file_enter "
		  "ext4/ext4_sync_file_exit block/block_bio_queue block/block_bio_complete "
		  "ufs/ufshcd_command" },
	{ "freq",
	  "power/cpu_frequency power/cpu_frequency_limits power/gpu_frequency "
	  "power/suspend_resume power/clock_set_rate power/clock_enable power/clock_disable "
	  "clk/clk_set_rate clk/clk_enable clk/clk_disable cpuhp/cpuhp_enter "
	  "cpuhp/cpuhp_exit cpuhp/cpuhp_pause msm_bus/bus_*" },
	{ "gfx", "mdss mali sde dpu g2d panel sde/sde_perf_set_* sde/sde_encoder_underrun "
		 "sde/sde_cmd_release_bw dpu/disp_dpu_*underrun dpu/disp_frame_*_timeout "
		 "dpu/disp_frame_*_missing g2d/g2d_perf_update_qos g2d/g2d_slice_instant "
		 "g2d/g2d_counter panel/gram_collision panel/panel_settings_*" },
	{ "i2c", "i2c" },
	{ "idle", "power/cpu_idle" },
	{ "ion", "kmem/ion_alloc_buffer_start" },
	{ "irq", "irq irq/tasklet_* ipi" },
	{ "irqoff", "preemptirq/irq_enable preemptirq/irq_disable" },
	{ "load", "cpufreq_interactive" },
	{ "membus", "memory_bus" },
	{ "memory", "kmem/rss_stat kmem/ion_heap_grow kmem/ion_heap_shrink ion/ion_stat "
		    "mm_event/mm_event_record dmabuf_heap/dma_heap_stat gpu_mem/gpu_mem_total" },
	{ "memreclaim",
	  "vmscan/mm_vmscan_direct_reclaim_* vmscan/mm_vmscan_memcg_reclaim_* "
	  "vmscan/mm_vmscan_kswapd_wake vmscan/mm_vmscan_kswapd_sleep lowmemorykiller" },
	{ "mmc", "mmc" },
	{ "pagecache", "filemap filemap/filemap_set_wb_err filemap/file_check_and_advance_wb_err" },
	{ "preemptoff", "preemptirq/preempt_enable preemptirq/preempt_disable" },
	{ "regulators", "regulator" },
	{ "sched",
	  "sched/sched_switch sched/sched_waking sched/sched_blocked_reason "
	  "sched/sched_cpu_hotplug sched/sched_pi_setprio sched/sched_process_exit "
	  "task/task_rename task/task_newtask oom/oom_score_adj_update cgroup systrace scm" },
	{ "sync", "sync fence/fence_* dma_fence" },
	{ "thermal", "thermal/thermal_temperature thermal/cdev_update" },
	{ "workq", "workqueue" },
};

// Returns the pattern's group, which is "*" for a bare name, and points *name into the pattern. The
// caller frees the group.
static char *split(const char *pattern, const char **name)
{
	size_t size = strcspn(pattern, "/:");
	*name = pattern[size] ? pattern + size + 1 : pattern;
	return pattern[size] ? xstrndup(pattern, size) : xstrdup("*");
}

bool selection_matches(const char *pattern, const char *group, const char *name)
{
	const char *name_pattern;
	AUTO_FREE char *group_pattern = split(pattern, &name_pattern);
	return fnmatch(group_pattern, group, 0) == 0 && fnmatch(name_pattern, name, 0) == 0;
}

// Returns the names in `folder` that a pattern's group or name could stand for. They become parts
// of paths, so unsafe ones are left out.
static struct strings candidates(const struct tracefs *fs, const char *folder, const char *part)
{
	struct strings listed = { 0 }, safe = { 0 };
	if (tracefs_is_safe_name(part))
		strings_add(&safe, part);
	else if (strpbrk(part, "*?["))
		file_list(fs->fd, folder, &listed);
	FOR_EACH(entry, listed.items, listed.count)
		if (tracefs_is_safe_name(*entry) && fnmatch(part, *entry, 0) == 0)
			strings_add(&safe, *entry);
	strings_deinit(&listed);
	return safe;
}

static void add_if_present(const struct tracefs *fs, const char *group, const char *name,
			   struct strings *events)
{
	AUTO_FREE char *path = xasprintf("events/%s/%s/format", group, name);
	// An event that we may not see is added, so that loading it reports why. print has a
	// built-in layout, and an instance may have the ftrace group only at the top level.
	if (file_exists(fs->fd, path) || errno == EACCES ||
	    text_equal(path, "events/ftrace/print/format") ||
	    (fs->top && text_equal(group, "ftrace") && file_exists(fs->top->fd, path)))
		strings_addf(events, "%s/%s", group, name);
}

// A bare name that several groups have means the one that Perfetto knows, as it does upstream.
static bool add_known_by_name(const struct tracefs *fs, const char *name, struct strings *events)
{
	size_t count, before = events->count;
	const struct known_event *known = known_events(&count);
	for (size_t i = 0; i < count && events->count == before; i++)
		if (text_equal(known[i].name, name))
			add_if_present(fs, known[i].group, name, events);
	return events->count > before;
}

bool selection_add_pattern(const struct tracefs *fs, const char *pattern, struct strings *events)
{
	if (add_known_by_name(fs, pattern, events))
		return true;
	size_t before = events->count;
	const char *name_pattern;
	AUTO_FREE char *group_pattern = split(pattern, &name_pattern);
	AUTO(strings_deinit) struct strings groups = candidates(fs, "events", group_pattern);
	FOR_EACH(group, groups.items, groups.count) {
		AUTO_FREE char *folder = xasprintf("events/%s", *group);
		AUTO(strings_deinit) struct strings names = candidates(fs, folder, name_pattern);
		FOR_EACH(name, names.items, names.count)
			add_if_present(fs, *group, *name, events);
	}
	return events->count > before;
}

static void add_known_of_group(const struct tracefs *fs, const char *group, struct strings *events)
{
	size_t count;
	const struct known_event *all = known_events(&count);
	FOR_EACH(known, all, count)
		if (text_equal(known->group, group))
			add_if_present(fs, group, known->name, events);
}

// In an Android vendor's file, a line names a category, and the indented lines below it its events.
static bool add_vendor_category(const struct tracefs *fs, const char *category,
				struct strings *events)
{
	AUTO_FREE char *text = file_text(AT_FDCWD, "/vendor/etc/atrace/atrace_categories.txt");
	bool is_wanted = false, is_known = false;
	for (char *cursor = text, *line; text && (line = text_next_line(&cursor));) {
		const char *word = text_trim(line);
		if (*word && word == line)
			is_wanted = text_equal(word, category);
		else if (*word && is_wanted)
			selection_add_pattern(fs, word, events);
		is_known |= is_wanted;
	}
	return is_known;
}

bool selection_add_category(const struct tracefs *fs, const char *category, struct strings *events)
{
	bool is_known = add_vendor_category(fs, category, events);
	FOR_EACH(entry, categories, ARRAY_SIZE(categories)) {
		if (!text_equal(entry->name, category))
			continue;
		is_known = true;
		AUTO_FREE char *list = xstrdup(entry->events);
		for (char *cursor = list, *word; (word = text_next_word(&cursor));) {
			if (strchr(word, '/'))
				selection_add_pattern(fs, word, events);
			else
				add_known_of_group(fs, word, events);
		}
	}
	return is_known;
}

// Returns the FILTER of "if FILTER", or NULL if the text is anything else.
static const char *filter_after_if(const char *text)
{
	const char *filter = text_after(text, "if");
	if (!filter || !*filter || !strchr(TEXT_SPACE "(!", *filter))
		return NULL;
	filter += strspn(filter, TEXT_SPACE);
	return *filter ? filter : NULL;
}

char *selection_split_filter(const char *text, const char **filter)
{
	text += strspn(text, TEXT_SPACE);
	size_t size = strcspn(text, TEXT_SPACE);
	const char *rest = text + size + strspn(text + size, TEXT_SPACE);
	*filter = filter_after_if(rest);
	// Words that are no filter stay in the pattern, which then matches nothing.
	if (*rest && !*filter)
		return xstrdup(text);
	return xstrndup(text, size);
}

// The event or group that was most likely meant, or NULL. The caller frees it.
static char *find_nearest(const struct tracefs *fs, const char *pattern)
{
	AUTO(strings_deinit) struct strings all = { 0 };
	selection_add_pattern(fs, "*/*", &all);
	const char *name;
	AUTO_FREE char *group = split(pattern, &name);
	// Users get the group wrong more often than the name, so only names are compared. If the
	// name is a glob, groups are compared instead.
	bool by_group = strpbrk(name, "*?[") && !text_equal(group, "*");
	struct nearest nearest = { .wanted = by_group ? group : name };
	const char *best_group = NULL;
	FOR_EACH(event, all.items, all.count) {
		char *slash = strchr(*event, '/');
		*slash = '\0';
		const char *candidate = by_group ? *event : slash + 1;
		nearest_consider(&nearest, candidate);
		if (nearest.best == candidate)
			best_group = *event;
	}
	if (!best_group)
		return NULL;
	return xasprintf("%s/%s", best_group, by_group ? "*" : nearest.best);
}

char *selection_explain_missing(const struct tracefs *fs, const char *pattern)
{
	if (strpbrk(pattern, TEXT_SPACE))
		return xstrdup("it is no event; a filter is written as 'EVENT if FILTER'");
	AUTO_FREE char *nearest = fs ? find_nearest(fs, pattern) : NULL;
	if (!nearest)
		return xstrdup("this kernel has none");
	return xasprintf("this kernel has none; the nearest is \"%s\"", nearest);
}

bool selection_matches_event(const char *pattern, const char *event)
{
	const char *name;
	AUTO_FREE char *group = split(event, &name);
	return selection_matches(pattern, group, name);
}
