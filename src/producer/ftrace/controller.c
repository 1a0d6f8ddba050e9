#include "producer/ftrace/controller.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "ftrace/control/journal.h"
#include "ftrace/control/recovery.h"
#include "ftrace/control/tracefs_instances.h"

// Recovery runs each time, since another process of ours may have been killed while we were idle.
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
	// This is only for the recovery. If tracefs is missing, the first session reports that.
	open_top(controller, &(struct failure){ 0 });
	tracefs_close(&controller->top);
	return controller;
}

void ftrace_controller_destroy(struct ftrace_controller *controller)
{
	controller->retain_symbols = false;
	ftrace_controller_release_unused(controller);
	free(controller);
}

static int open_instance(struct ftrace_controller *controller, const char *name, bool may_create,
			 struct ftrace_instance **out, struct failure *err)
{
	bool is_ours = false;
	if (may_create) {
		int result = tracefs_make_instance(&controller->top, name, err);
		if (result == -ENOENT || result == -EACCES || result == -EPERM)
			return -EOPNOTSUPP;
		if (result < 0 && result != -EEXIST)
			return result;
		is_ours = result == 0;
	}
	int result = ftrace_instance_create(out, controller->loop, &controller->top, name, err);
	if (result == 0)
		(*out)->is_ours = is_ours;
	else if (is_ours)
		tracefs_remove_instance(&controller->top, name);
	return result;
}

int ftrace_controller_get_instance(struct ftrace_controller *controller, const char *name,
				   bool may_create, struct ftrace_instance **out,
				   struct failure *err)
{
	struct ftrace_instance **link = &controller->instances;
	while (*link && !text_equal((*link)->name, name))
		link = &(*link)->next;
	int result = 0;
	if (controller->top.fd < 0)
		result = open_top(controller, err);
	if (result == 0 && !*link)
		result = open_instance(controller, name, may_create, link, err);
	*out = *link;
	return result;
}

static void close_instance(struct ftrace_controller *controller, struct ftrace_instance *instance)
{
	// The kernel removes an instance only after all its files are closed.
	AUTO_FREE char *name_to_remove = instance->is_ours ? xstrdup(instance->name) : NULL;
	ftrace_instance_destroy(instance);
	if (name_to_remove)
		tracefs_remove_instance(&controller->top, name_to_remove);
}

void ftrace_controller_release_unused(struct ftrace_controller *controller)
{
	struct ftrace_instance **link = &controller->instances;
	while (*link) {
		struct ftrace_instance *instance = *link;
		if (instance->subscribers) {
			link = &instance->next;
		} else {
			*link = instance->next;
			close_instance(controller, instance);
		}
	}
	// Removing a definition can wipe every instance's buffer, so that waits for the last one.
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
	// At level 2, loading lowers kptr_restrict for a moment. If we are killed just then, the
	// journal has the level restored.
	uint64_t level = 0;
	file_number(AT_FDCWD, &level, KPTR_RESTRICT);
	uint64_t journal_id = 0;
	if (level == 2)
		journal_id = journal_add_write(&controller->top, KPTR_RESTRICT, O_TRUNC, "2");
	int result = kallsyms_load_running(&controller->symbols, err);
	if (journal_id)
		journal_drop(journal_id);
	return result;
}
