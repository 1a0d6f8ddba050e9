#include "producer/ftrace/controller.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "ftrace/control/journal.h"
#include "ftrace/control/recovery.h"

// Before each first change, since another process of ours may have been killed meanwhile.
static int open_top(struct ftrace_hub *hub, struct failure *err)
{
	int result = tracefs_open(&hub->top, hub->tracefs_path, err);
	if (result == 0 && recovery_run(&hub->top, err) < 0)
		log_warning("%s", err->message);
	return result;
}

struct ftrace_hub *ftrace_hub_create(uv_loop_t *loop, const char *tracefs_path)
{
	struct ftrace_hub *hub = xmalloc(sizeof(*hub));
	*hub = (struct ftrace_hub){ .loop = loop, .tracefs_path = tracefs_path, .top.fd = -1 };
	open_top(hub, &(struct failure){ 0 }); // a session will say if there is no tracefs
	tracefs_close(&hub->top);
	return hub;
}

void ftrace_hub_destroy(struct ftrace_hub *hub)
{
	hub->retain_symbols = false;
	ftrace_hub_tidy(hub);
	free(hub);
}

static int open_instance(struct ftrace_hub *hub, const char *name, bool may_create,
			 struct ftrace_instance **out, struct failure *err)
{
	int made = may_create ? tracefs_make_instance(&hub->top, name, err) : -EEXIST;
	if (made < 0 && made != -EEXIST)
		return made == -ENOENT || made == -EACCES || made == -EPERM ? -EOPNOTSUPP : made;
	int result = ftrace_instance_create(out, hub->loop, &hub->top, name, err);
	if (result == 0)
		(*out)->is_ours = made == 0;
	else if (made == 0)
		tracefs_remove_instance(&hub->top, name);
	return result;
}

int ftrace_hub_instance(struct ftrace_hub *hub, const char *name, bool may_create,
			struct ftrace_instance **out, struct failure *err)
{
	struct ftrace_instance **link = &hub->instances;
	while (*link && !text_equal((*link)->name, name))
		link = &(*link)->next;
	int result = hub->top.fd < 0 ? open_top(hub, err) : 0;
	if (result == 0 && !*link)
		result = open_instance(hub, name, may_create, link, err);
	*out = *link;
	return result;
}

void ftrace_hub_tidy(struct ftrace_hub *hub)
{
	for (struct ftrace_instance **link = &hub->instances, *instance; (instance = *link);) {
		if (instance->subscribers) {
			link = &instance->next;
		} else {
			*link = instance->next;
			AUTO_FREE char *ours = instance->is_ours ? xstrdup(instance->name) : NULL;
			ftrace_instance_destroy(instance);
			if (ours)
				tracefs_remove_instance(&hub->top, ours);
		}
	}
	if (hub->instances)
		return;
	undo_all(&hub->definitions);
	probe_registry_deinit(&hub->probes);
	tracefs_close(&hub->top);
	if (!hub->retain_symbols)
		kallsyms_destroy(TAKE_PTR(hub->symbols));
}

int ftrace_hub_load_symbols(struct ftrace_hub *hub, bool retain, struct failure *err)
{
	hub->retain_symbols = retain;
	if (hub->symbols)
		return 0;
	uint64_t level = 0;
	file_number(AT_FDCWD, &level, KPTR_RESTRICT);
	uint64_t entry = level == 2 ? journal_add_write(&hub->top, KPTR_RESTRICT, O_TRUNC, "2") : 0;
	int result = kallsyms_load_running(&hub->symbols, err);
	if (entry)
		journal_drop(entry);
	return result;
}
