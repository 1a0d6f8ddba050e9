#include "producer/ftrace_hub.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

struct ftrace_hub *ftrace_hub_create(uv_loop_t *loop, const char *tracefs_path)
{
	struct ftrace_hub *hub = xmalloc(sizeof(*hub));
	*hub = (struct ftrace_hub){ .loop = loop, .tracefs_path = tracefs_path, .top.fd = -1 };
	return hub;
}

void ftrace_hub_destroy(struct ftrace_hub *hub)
{
	hub->retain_symbols = false;
	ftrace_hub_tidy(hub);
	free(hub);
}

int ftrace_hub_instance(struct ftrace_hub *hub, const char *name, struct ftrace_instance **out,
			struct failure *err)
{
	for (*out = hub->instances; *out; *out = (*out)->next)
		if (text_equal((*out)->name, name))
			return 0;
	int result = hub->top.fd < 0 ? tracefs_open(&hub->top, hub->tracefs_path, err) : 0;
	if (result == 0)
		result = ftrace_instance_create(out, hub->loop, &hub->top, name, err);
	if (result < 0)
		return result;
	(*out)->next = hub->instances;
	hub->instances = *out;
	return 0;
}

void ftrace_hub_tidy(struct ftrace_hub *hub)
{
	for (struct ftrace_instance **link = &hub->instances, *instance; (instance = *link);) {
		if (instance->subscribers) {
			link = &instance->next;
		} else {
			*link = instance->next;
			ftrace_instance_destroy(instance);
		}
	}
	if (hub->instances)
		return;
	undo_all(&hub->definitions);
	tracefs_close(&hub->top);
	if (!hub->retain_symbols)
		kallsyms_destroy(TAKE_PTR(hub->symbols));
}

int ftrace_hub_load_symbols(struct ftrace_hub *hub, bool retain, struct failure *err)
{
	hub->retain_symbols = retain;
	return hub->symbols ? 0 : kallsyms_load_running(&hub->symbols, err);
}
