#include "producer/ftrace/controller.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "ftrace/control/journal.h"
#include "ftrace/control/recovery.h"

// Before each first change, since another process of ours may have been killed meanwhile.
static int open_top(struct ftrace_controller *controller, struct failure *err)
{
	int result = tracefs_open(&controller->top, controller->tracefs_path, err);
	if (result == 0 && recovery_run(&controller->top, err) < 0)
		log_warning("%s", err->message);
	return result;
}

struct ftrace_controller *ftrace_controller_create(uv_loop_t *loop, const char *tracefs_path)
{
	struct ftrace_controller *controller = xmalloc(sizeof(*controller));
	*controller = (struct ftrace_controller){ .loop = loop,
						  .tracefs_path = tracefs_path,
						  .top.fd = -1 };
	open_top(controller, &(struct failure){ 0 }); // a session will say if there is no tracefs
	tracefs_close(&controller->top);
	return controller;
}

void ftrace_controller_destroy(struct ftrace_controller *controller)
{
	controller->retain_symbols = false;
	ftrace_controller_tidy(controller);
	free(controller);
}

static int open_instance(struct ftrace_controller *controller, const char *name, bool may_create,
			 struct ftrace_instance **out, struct failure *err)
{
	int made = may_create ? tracefs_make_instance(&controller->top, name, err) : -EEXIST;
	if (made < 0 && made != -EEXIST)
		return made == -ENOENT || made == -EACCES || made == -EPERM ? -EOPNOTSUPP : made;
	int result = ftrace_instance_create(out, controller->loop, &controller->top, name, err);
	if (result == 0)
		(*out)->is_ours = made == 0;
	else if (made == 0)
		tracefs_remove_instance(&controller->top, name);
	return result;
}

int ftrace_controller_instance(struct ftrace_controller *controller, const char *name,
			       bool may_create, struct ftrace_instance **out, struct failure *err)
{
	struct ftrace_instance **link = &controller->instances;
	while (*link && !text_equal((*link)->name, name))
		link = &(*link)->next;
	int result = controller->top.fd < 0 ? open_top(controller, err) : 0;
	if (result == 0 && !*link)
		result = open_instance(controller, name, may_create, link, err);
	*out = *link;
	return result;
}

void ftrace_controller_tidy(struct ftrace_controller *controller)
{
	for (struct ftrace_instance **link = &controller->instances, *instance;
	     (instance = *link);) {
		if (instance->subscribers) {
			link = &instance->next;
		} else {
			*link = instance->next;
			AUTO_FREE char *ours = instance->is_ours ? xstrdup(instance->name) : NULL;
			ftrace_instance_destroy(instance);
			if (ours)
				tracefs_remove_instance(&controller->top, ours);
		}
	}
	if (controller->instances)
		return;
	undo_all(&controller->definitions);
	probe_registry_deinit(&controller->probes);
	tracefs_close(&controller->top);
	if (!controller->retain_symbols)
		kallsyms_destroy(TAKE_PTR(controller->symbols));
}

int ftrace_controller_load_symbols(struct ftrace_controller *controller, bool retain,
				   struct failure *err)
{
	controller->retain_symbols = retain;
	if (controller->symbols)
		return 0;
	uint64_t level = 0;
	file_number(AT_FDCWD, &level, KPTR_RESTRICT);
	uint64_t entry =
		level == 2 ? journal_add_write(&controller->top, KPTR_RESTRICT, O_TRUNC, "2") : 0;
	int result = kallsyms_load_running(&controller->symbols, err);
	if (entry)
		journal_drop(entry);
	return result;
}
