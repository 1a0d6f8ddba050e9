#include "cli/daemon.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

int daemon_detach(struct failure *err)
{
	AUTO_CLOSE int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
	pid_t child = null_fd < 0 ? -1 : fork();
	if (child < 0)
		return fail(err, errno, "cannot go into the background");
	if (child) {
		printf("%d\n", (int)child);
		exit(EXIT_SUCCESS);
	}
	setsid();
	// Whoever waits for the pid on a pipe would otherwise wait for as long as we run.
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(null_fd, fd);
	return 0;
}

void daemon_notify(const char *variable)
{
	const char *text = getenv(variable);
	if (!text)
		return;
	uint64_t number;
	int result = text_to_u64(text, &number) && number <= INT_MAX
			     ? fd_write_all((int)number, "1", 1)
			     : -EBADF;
	if (result < 0)
		log_warning("cannot write to %s=%s: %s", variable, text, strerror(-result));
	else if (number > STDERR_FILENO)
		close((int)number);
}

static void on_signal(uv_signal_t *handle, int number)
{
	(void)number;
	uv_stop(handle->loop);
}

void daemon_run(uv_loop_t *loop)
{
	static const int numbers[] = { SIGTERM, SIGINT, SIGHUP };
	static uv_signal_t handles[ARRAY_SIZE(numbers)]; // the loop closes them after we return
	sigset_t all;
	sigemptyset(&all);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		struct sigaction inherited;
		sigaction(numbers[i], NULL, &inherited);
		sigaddset(&all, numbers[i]);
		uv_signal_init(loop, &handles[i]);
		if (numbers[i] != SIGHUP || inherited.sa_handler != SIG_IGN) // under nohup
			uv_signal_start(&handles[i], on_signal, numbers[i]);
	}
	uv_run(loop, UV_RUN_DEFAULT);
	sigprocmask(SIG_BLOCK, &all, NULL);
	FOR_EACH(handle, handles, ARRAY_SIZE(handles))
		uv_close((uv_handle_t *)handle, NULL);
}
