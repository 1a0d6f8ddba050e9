#include "ftrace/control/dynamic_events.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/hash.h"
#include "base/text.h"

enum {
	MAX_EVENT_NAME = 63
};

static const struct synthetic {
	const char *name, *fields, *trigger_path, *trigger;
} synthetics[] = {
	{
		// Fires only when a counter crosses a multiple of 512 KiB.
		"rss_stat_throttled",
		"unsigned int mm_id; unsigned int curr; int member; long size",
		"events/kmem/rss_stat/trigger",
		"hist:keys=mm_id,member:bucket=size/0x80000"
		":onchange($bucket).rss_stat_throttled(mm_id,curr,member,size)",
	},
	{
		// A suspend goes through exactly one of these two steps.
		"suspend_resume_minimal",
		"bool start",
		"events/power/suspend_resume/trigger",
		"hist:keys=start:size=128:onmatch(power.suspend_resume)"
		".trace(suspend_resume_minimal,start)"
		" if action == \"syscore_resume\" || action == \"timekeeping_freeze\"",
	},
};

static bool event_exists(const struct tracefs *top, const char *group, const char *name)
{
	AUTO_FREE char *path = xasprintf("events/%s/%s", group, name);
	return file_exists(top->fd, path);
}

// Tells apart long names that begin alike.
static uint32_t hash_of(const char *text)
{
	return (uint32_t)hash_bytes(0, (struct span){ text, strlen(text) });
}

int kprobe_check(const char *function, struct failure *err)
{
	// A leading digit would make it an address.
	if (!text_only_has(function, TEXT_IDENTIFIER ".") || strchr(TEXT_DIGITS ".", function[0]) ||
	    strlen(function) > MAX_EVENT_NAME)
		return refuse(err, "not a function name of up to %d characters", MAX_EVENT_NAME);
	return 0;
}

int kprobe_define(struct undo_log *definitions, const struct tracefs *top, const char *function,
		  bool on_return, uint32_t tag, char **event_name, struct failure *err)
{
	if (kprobe_check(function, err) < 0)
		return -EINVAL;
	// A compiler's clone, such as f.isra.0, is no legal event name.
	AUTO_FREE char *name = xasprintf("%.46s_%08" PRIx32, function, tag + hash_of(function));
	for (char *dot; (dot = strchr(name, '.'));)
		*dot = '_';

	const char *group = on_return ? KRETPROBE_GROUP : KPROBE_GROUP;
	// The default pool of return probes, two for each CPU, runs out on functions that sleep.
	AUTO_FREE char *text =
		xasprintf("%s:%s/%s %s\n", on_return ? "r1024" : "p", group, name, function);
	AUTO_FREE char *plain = xasprintf("r%s", strchr(text, ':'));
	AUTO_FREE char *undo_text = xasprintf("-:%s/%s\n", group, name);
	struct change change = { top, "kprobe_events", O_APPEND, text, undo_text };
	int result = 0;
	if (!event_exists(top, group, name))
		result = undo_apply(definitions, &change, NULL, err);
	if (result == -EINVAL && on_return) {
		change.text = plain; // before Linux 4.12 the pool has no size to set
		result = undo_apply(definitions, &change, NULL, err);
	}
	if (result == 0)
		*event_name = TAKE_PTR(name);
	return result;
}

void kprobe_read_totals(const struct tracefs *top, const struct strings *names, uint64_t *hits,
			uint64_t *misses)
{
	*hits = *misses = 0;
	AUTO_FREE char *profile = file_text(top->fd, "kprobe_profile");
	for (char *cursor = profile, *line; profile && (line = text_next_line(&cursor));) {
		char *words[3];
		if (text_split(line, words, 3) == 3 && strings_contain(names, words[0])) {
			*hits += text_leading_u64(words[1]);
			*misses += text_leading_u64(words[2]);
		}
	}
}

static const struct synthetic *find_synthetic(const char *name)
{
	FOR_EACH(synthetic, synthetics, ARRAY_SIZE(synthetics))
		if (text_equal(synthetic->name, name))
			return synthetic;
	return NULL;
}

bool synthetic_is_known(const char *name)
{
	return find_synthetic(name);
}

int synthetic_feed(struct undo_log *definitions, const struct tracefs *top, struct control *control,
		   const char *name, struct undo_refs *refs, struct failure *err)
{
	const struct synthetic *synthetic = find_synthetic(name);
	if (control->read_only || control->is_trial)
		return 0;

	// In both files, a line is taken back by repeating it after a "!".
	AUTO_FREE char *undefine = xasprintf("!%s %s\n", name, synthetic->fields);
	struct change definition = { top, "synthetic_events", O_APPEND, undefine + 1, undefine };
	if (!event_exists(top, SYNTHETIC_GROUP, name)) {
		int result = undo_apply(definitions, &definition, NULL, err);
		if (result < 0)
			return result;
	}

	AUTO_FREE char *remove = xasprintf("!%s\n", synthetic->trigger);
	struct change trigger = { &control->fs, synthetic->trigger_path, O_APPEND, remove + 1,
				  remove };
	if (undo_share(&control->undo, &trigger, refs))
		return 0;
	// The kernel lists a trigger with its defaults spelt out, so only the name can be compared.
	AUTO_FREE char *listed = file_text(control->fs.fd, "%s", synthetic->trigger_path);
	if (listed && strstr(listed, name))
		return 0;
	return undo_apply(&control->undo, &trigger, refs, err);
}
