#include "producer/ftrace/controller.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "ftrace/control/recovery.h"
#include "ftrace/control/tracefs_instances.h"

// This runs for each session, since another process of ours may have been killed meanwhile.
static void recover(const struct ftrace_controller *controller)
{
	struct failure err;
	if (!controller->is_trial && recovery_run(&controller->top, &err) < 0)
		log_warning("%s", err.message);
}

int ftrace_controller_open(struct ftrace_controller *controller, struct failure *err)
{
	int result = 0;
	if (controller->top.fd < 0)
		result = tracefs_open(&controller->top, controller->tracefs_path, err);
	if (result == 0)
		recover(controller);
	return result;
}

struct ftrace_controller *ftrace_controller_create(uv_loop_t *loop, const char *tracefs_path,
						   bool is_trial)
{
	struct ftrace_controller *controller = xmalloc(sizeof(*controller));
	*controller = (struct ftrace_controller){ .loop = loop,
						  .tracefs_path = tracefs_path,
						  .is_trial = is_trial,
						  .lock = JOB_LOCK_INIT,
						  .atrace.lock = JOB_LOCK_INIT,
						  .top.fd = -1 };

	// This is only for the recovery. If tracefs is missing, the first session reports that.
	ftrace_controller_open(controller, &(struct failure){ 0 });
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
	if (result == 0) {
		(*out)->is_ours = is_ours;
		(*out)->control.is_trial = controller->is_trial;
	} else if (is_ours) {
		tracefs_remove_instance(&controller->top, name);
	}
	return result;
}

int ftrace_controller_get_instance(struct ftrace_controller *controller, const char *name,
				   bool may_create, struct ftrace_instance **out,
				   struct failure *err)
{
	struct ftrace_instance **link = &controller->instances;
	while (*link && !text_equal((*link)->name, name))
		link = &(*link)->next;
	int result = *link ? 0 : open_instance(controller, name, may_create, link, err);
	*out = *link;
	return result;
}

// Other jobs may run while the probes of an instance of our own go, since none can join that.
static void close_instance(struct ftrace_controller *controller, struct ftrace_instance *instance)
{
	UNLINK(controller->instances, instance);
	controller->closing_count++;
	ftrace_instance_restore(instance);
	if (instance->is_ours)
		tracefs_remove_instance(&controller->top, instance->name);
	ftrace_instance_destroy(instance, instance->is_ours ? &controller->lock : NULL);
	controller->closing_count--;
}

static struct ftrace_instance *find_unused(const struct ftrace_controller *controller)
{
	struct ftrace_instance *instance = controller->instances;
	while (instance && instance->subscribers)
		instance = instance->next;
	return instance;
}

void ftrace_controller_release_unused(struct ftrace_controller *controller)
{
	for (struct ftrace_instance *unused; (unused = find_unused(controller));)
		close_instance(controller, unused);
	if (controller->instances || controller->closing_count)
		return;

	// A synthetic event that another traceferry has defined could not go while we used it.
	bool used_synthetic = controller->uses_synthetic;
	controller->uses_synthetic = false;
	undo_all(&controller->definitions, NULL);
	if (used_synthetic)
		recover(controller);
	tracefs_close(&controller->top);
	if (!controller->retain_symbols)
		live_symbols_deinit(&controller->symbols);
}

int ftrace_controller_load_symbols(struct ftrace_controller *controller, bool retain,
				   struct failure *err)
{
	controller->retain_symbols = retain;
	return live_symbols_load(&controller->symbols, &controller->top, err);
}
