// What every long-running command needs from its process.
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <uv.h>

#include "base/failure.h"

// Goes on in a detached child, which logs to syslog. The parent shows the child's log until it is
// ready, prints its pid and exits. If the child ends first, the parent exits with its status.
int daemon_detach(struct failure *err);

// Tells that parent, and systemd if it is listening, that we are ready.
void daemon_notify_manager(void);
// The same, and writes "1" to the descriptor that the environment variable names, if any,
// and closes it.
void daemon_notify(const char *variable);

// Asks the OOM killer to take almost any other process first, unless someone has already set that.
// It takes CAP_SYS_RESOURCE, and children inherit it.
void daemon_avoid_oom_killer(void);

// What to do on signals. Each may be NULL.
struct daemon_actions {
	void (*on_end)(void *context);	  // SIGTERM and SIGINT; the default stops the loop
	void (*on_hangup)(void *context); // the default is on_end, or under nohup nothing
	void (*on_user)(void *context);	  // SIGUSR1
	void (*on_child)(void *context);
	void *context;
};

// Keeps those signals waiting until daemon_run.
void daemon_hold_signals(void);
// Runs the loop until it is stopped. From then on the signals are held again, so that tidying up is
// not cut short.
void daemon_run(uv_loop_t *loop, const struct daemon_actions *actions);
