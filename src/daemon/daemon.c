#include "daemon/daemon.h"

#include <signal.h>
#include <stdbool.h>
#include <sys/stat.h>

#include "base/macros.h"

static const int signals[] = { SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGCHLD };

static void change_mask(int how)
{
	sigset_t set;
	sigemptyset(&set);
	FOR_EACH(number, signals, ARRAY_SIZE(signals))
		sigaddset(&set, *number);
	pthread_sigmask(how, &set, NULL);
}

void daemon_hold_signals(void)
{
	change_mask(SIG_BLOCK);
}

static void on_signal(uv_signal_t *handle, int number)
{
	const struct daemon_actions *actions = handle->data;
	void (*action)(void *context) = actions->on_end;
	if (number == SIGUSR1)
		action = actions->on_user;
	else if (number == SIGCHLD)
		action = actions->on_child;
	else if (number == SIGHUP && actions->on_hangup)
		action = actions->on_hangup;

	if (action)
		action(actions->context);
	else if (number != SIGUSR1 && number != SIGCHLD)
		uv_stop(handle->loop);
}

static bool is_ignored(int number)
{
	struct sigaction current;
	sigaction(number, NULL, &current);
	return current.sa_handler == SIG_IGN;
}

void daemon_run(uv_loop_t *loop, const struct daemon_actions *actions)
{
	// The handles are static because libuv finishes closing them after this function returns.
	static uv_signal_t handles[ARRAY_SIZE(signals)];
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++) {
		uv_signal_init(loop, &handles[i]);
		handles[i].data = (void *)actions;
		if (signals[i] == SIGHUP && !actions->on_hangup && is_ignored(SIGHUP))
			continue;
		uv_signal_start(&handles[i], on_signal, signals[i]);
	}
	change_mask(SIG_UNBLOCK);
	uv_run(loop, UV_RUN_DEFAULT);
	daemon_hold_signals();
	FOR_EACH(handle, handles, ARRAY_SIZE(handles))
		uv_close((uv_handle_t *)handle, NULL);
}

int daemon_open_trace(struct output *output, const char *path,
		      const struct trace_encoding *encoding, struct failure *err)
{
	struct stat status;
	if (stat(path, &status) < 0 || !S_ISFIFO(status.st_mode))
		daemon_hold_signals();
	int result = output_open_trace(output, path, encoding, err);
	daemon_hold_signals();
	return result;
}
