#include "daemon/oneshot_process.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/loop.h"
#include "daemon/daemon.h"

static void on_end(void *context)
{
	oneshot_interrupt(context);
}

static void on_child(void *context)
{
	oneshot_poll_workload(context);
}

static void on_helper_death(void *context)
{
	oneshot_stop(context, "the recording ended early");
}

static bool run(uv_loop_t *loop, struct helpers *helpers, struct oneshot *oneshot)
{
	helpers_watch(helpers, loop, on_helper_death, oneshot);
	daemon_run(loop, &(struct daemon_actions){
				 .on_end = on_end, .on_child = on_child, .context = oneshot });
	// The thread that waits for the output cannot be stopped, and still uses our memory.
	if (oneshot_is_abandoned(oneshot)) {
		helpers_stop(helpers);
		_exit(EXIT_FAILURE);
	}
	return oneshot_finish(oneshot);
}

bool oneshot_process_run(int fd, struct helpers *helpers, const struct oneshot_options *options)
{
	uv_loop_t loop;
	struct failure err;
	if (loop_init(&loop, &err) < 0) {
		log_error("%s", err.message);
		return false;
	}
	struct oneshot *oneshot;
	bool is_done = false;
	if (oneshot_create(&oneshot, &loop, fd, options, &err) < 0)
		log_error("%s", err.message);
	else
		is_done = run(&loop, helpers, oneshot);
	is_done &= helpers_stop(helpers);
	loop_finish(&loop);
	return is_done;
}
