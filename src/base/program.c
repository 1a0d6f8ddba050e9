#include "base/program.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/worker.h"

enum {
	NOT_RUN = 127,
	FIRST_PAUSE_MS = 1,
	LONGEST_PAUSE_MS = 50,
};

static void reset_signals(void)
{
	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigset_t none;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

static _Noreturn void become(const char *path, char *const *arguments, int captured_fd, int pipe_fd)
{
	int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(fd == captured_fd ? pipe_fd : null_fd, fd);
	reset_signals();
	execv(path, arguments);
	_exit(NOT_RUN);
}

// Takes one read's worth, and closes the pipe at its end. False if nothing came.
static bool collect(int *fd, int timeout_ms, struct buffer *output)
{
	char bytes[1024];
	if (poll(&(struct pollfd){ .fd = *fd, .events = POLLIN }, 1, timeout_ms) <= 0)
		return false;
	ssize_t size = read(*fd, bytes, sizeof(bytes));
	if (size <= 0)
		close_fd(fd);
	else if (output->size < PROGRAM_MAX_OUTPUT)
		buffer_append(output, bytes, (size_t)size);
	return size > 0;
}

int program_run(const char *path, const struct strings *arguments, int captured_fd,
		struct buffer *output, struct failure *err)
{
	int ends[2], status = 0;
	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail(err, errno, "cannot run %s", path);
	AUTO_CLOSE int reading = ends[0], writing = ends[1];
	AUTO_FREE char **list = xcalloc(arguments->count + 1, sizeof(*list));
	memcpy(list, arguments->items, arguments->count * sizeof(*list));
	pid_t pid = fork();
	if (pid < 0)
		return fail(err, errno, "cannot run %s", path);
	if (!pid)
		become(path, list, captured_fd, writing);
	close_fd(&writing);

	// Its exit decides, not the pipe's end: a child of its own may hold that open.
	uint64_t deadline = clock_ns(CLOCK_MONOTONIC) + PROGRAM_TIMEOUT_S * NS_PER_S;
	while (waitpid(pid, &status, WNOHANG) == 0) {
		collect(&reading, reading < 0 ? FIRST_PAUSE_MS : LONGEST_PAUSE_MS, output);
		if (clock_ns(CLOCK_MONOTONIC) < deadline && !worker_is_cancelled())
			continue;
		kill(pid, SIGKILL);
		while (waitpid(pid, NULL, 0) < 0 && errno == EINTR)
			continue;
		if (worker_is_cancelled())
			return fail(err, ECANCELED, "%s was not waited for", path);
		failure_set(err, 0, "%s did not end within %d s", path, PROGRAM_TIMEOUT_S);
		return -ETIMEDOUT;
	}
	while (output->size < PROGRAM_MAX_OUTPUT && collect(&reading, 0, output))
		continue;
	if (WIFSIGNALED(status))
		return refuse(err, "%s was ended by signal %d", path, WTERMSIG(status));
	return status ? refuse(err, "%s exited with status %d", path, WEXITSTATUS(status)) : 0;
}
