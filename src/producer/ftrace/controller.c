#include "producer/ftrace/controller.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"
#include "ftrace/control/recovery.h"
#include "ftrace/control/tracefs_instances.h"
#include "ipc/producer_port.h"
#include "producer/ftrace/on_demand.h"

enum {
	CLONE_POLL_MS = 2
};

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

// Frees the symbols while every instance leaves its events in the kernel. They would be most of the
// producer's memory.
static void empty_unneeded_symbols(struct ftrace_controller *controller)
{
	FOR_EACH_LINKED(instance, controller->instances)
		if (!instance->on_demand)
			return;
	if (controller->instances && !controller->retain_symbols)
		live_symbols_empty(&controller->symbols);
}

// Translates one part of a backlog in each turn of the loop, so that other sessions go on. The
// oldest part of all instances comes first, since a session can have two instances.
static void translate_backlog(void *context)
{
	struct ftrace_controller *controller = context;
	struct ftrace_instance *oldest = NULL;
	FOR_EACH_LINKED(instance, controller->instances)
		if (on_demand_next_part(instance) &&
		    (!oldest || on_demand_next_part(instance) < on_demand_next_part(oldest)))
			oldest = instance;
	if (!oldest) {
		empty_unneeded_symbols(controller);
		return;
	}
	// The service must not drop the data of a clone that it has yet to make.
	bool waits = on_demand_has_overwritten(oldest) &&
		     producer_port_awaits_clone(controller->host->port);
	timer_start(controller->backlog_timer, waits ? CLONE_POLL_MS : 0);
	if (!waits)
		on_demand_translate_part(oldest);
}

struct ftrace_controller *ftrace_controller_create(const struct source_host *host)
{
	struct ftrace_controller *controller = xmalloc(sizeof(*controller));
	*controller = (struct ftrace_controller){ .loop = host->loop,
						  .host = host,
						  .tracefs_path = host->settings.tracefs_path,
						  .is_trial = host->settings.is_trial,
						  .lock = JOB_LOCK_INIT,
						  .atrace.lock = JOB_LOCK_INIT,
						  .top.fd = -1 };
	if (!controller->is_trial)
		controller->backlog_timer =
			loop_timer_create(host->loop, translate_backlog, controller);

	// This is only for the recovery. If tracefs is missing, the first session reports that.
	ftrace_controller_open(controller, &(struct failure){ 0 });
	tracefs_close(&controller->top);
	return controller;
}

void ftrace_controller_destroy(struct ftrace_controller *controller)
{
	controller->retain_symbols = false;
	ftrace_controller_release_unused(controller);
	loop_timer_destroy(controller->backlog_timer);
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
		(*out)->backlog_timer = controller->backlog_timer;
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

// Removing probes is slow. No session can join an instance that has been removed, so other jobs may
// then run meanwhile.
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

	// Another traceferry may have defined a synthetic event, and failed to remove it because we
	// were using it. Its journal still has the definition.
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
