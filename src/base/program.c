#include "base/program.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/worker.h"

enum {
	STATUS_NOT_RUN = 127, // as in a shell
	// Between checks for the child's exit. Once it has closed its pipe, that is imminent.
	POLL_MS = 50,
	POLL_AFTER_CLOSE_MS = 1,
};

static void reset_signals(void)
{
	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigset_t none;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

static _Noreturn void execute(const char *path, char *const *arguments, int captured_fd,
			      int pipe_fd)
{
	int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(fd == captured_fd ? pipe_fd : null_fd, fd);
	reset_signals();
	execv(path, arguments);
	_exit(STATUS_NOT_RUN);
}

// A child process, and the pipe that it writes to.
struct child {
	const char *title;
	pid_t pid;
	int fd;
	unsigned timeout_s;
	size_t max_output;
};

// Reads from the pipe once, and closes it at the end of the output. False if nothing came.
static bool collect(struct child *child, int timeout_ms, struct buffer *output)
{
	char bytes[1024];
	if (poll(&(struct pollfd){ .fd = child->fd, .events = POLLIN }, 1, timeout_ms) <= 0)
		return false;
	ssize_t size = read(child->fd, bytes, sizeof(bytes));
	if (size <= 0)
		close_fd(&child->fd);
	else if (output->size < child->max_output)
		buffer_append(output, bytes, (size_t)size);
	return size > 0;
}

// Forks. In the child, `pid` is 0 and `fd` is the pipe's end for writing.
static int start(struct child *child, struct failure *err)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail(err, errno, "cannot run %s", child->title);
	AUTO_CLOSE int reading = ends[0], writing = ends[1];
	child->pid = fork();
	if (child->pid < 0)
		return fail(err, errno, "cannot run %s", child->title);
	child->fd = take_fd(child->pid ? &reading : &writing);
	return 0;
}

// Waits for the child's exit rather than for the end of its output, because a grandchild may hold
// the pipe open.
static int wait_for_exit(struct child *child, struct buffer *output, struct failure *err)
{
	uint64_t deadline = clock_ns(CLOCK_MONOTONIC) + child->timeout_s * NS_PER_S;
	int status = 0;
	while (waitpid(child->pid, &status, WNOHANG) == 0) {
		collect(child, child->fd < 0 ? POLL_AFTER_CLOSE_MS : POLL_MS, output);
		if (clock_ns(CLOCK_MONOTONIC) < deadline && !worker_is_cancelled())
			continue;
		kill(child->pid, SIGKILL);
		while (waitpid(child->pid, NULL, 0) < 0 && errno == EINTR)
			continue;
		if (worker_is_cancelled())
			return fail(err, ECANCELED, "%s was not waited for", child->title);
		failure_set(err, 0, "%s did not end within %u s", child->title, child->timeout_s);
		return -ETIMEDOUT;
	}
	while (output->size < child->max_output && collect(child, 0, output))
		continue;
	if (WIFSIGNALED(status))
		return refuse(err, "%s was ended by signal %d", child->title, WTERMSIG(status));
	if (status)
		return refuse(err, "%s exited with status %d", child->title, WEXITSTATUS(status));
	return 0;
}

static int finish(struct child *child, struct buffer *output, struct failure *err)
{
	int result = wait_for_exit(child, output, err);
	close_fd(&child->fd);
	return result;
}

int program_run(const char *path, const struct strings *arguments, int captured_fd,
		struct buffer *output, struct failure *err)
{
	AUTO_FREE char **list = xcalloc(arguments->count + 1, sizeof(*list));
	memcpy(list, arguments->items, arguments->count * sizeof(*list));
	struct child child = { .title = path,
			       .timeout_s = PROGRAM_TIMEOUT_S,
			       .max_output = PROGRAM_MAX_OUTPUT };
	int result = start(&child, err);
	if (result < 0)
		return result;
	if (!child.pid)
		execute(path, list, captured_fd, child.fd);
	return finish(&child, output, err);
}

// Closes what an exec would, so that the child holds none of its parent's locks, sockets or
// buffers.
static void close_private_descriptors(const int *kept_fds, size_t count)
{
	AUTO(numbers_deinit) struct numbers fds = file_list_numbered(AT_FDCWD, "/proc/self/fd", "");
	FOR_EACH(fd, fds.items, fds.count) {
		bool is_kept = (int)*fd <= STDERR_FILENO;
		FOR_EACH(kept, kept_fds, count)
			is_kept |= *kept == (int)*fd;
		if (!is_kept && fcntl((int)*fd, F_GETFD) == FD_CLOEXEC)
			close((int)*fd);
	}
}

void program_set_up_child(const int *kept_fds, size_t count)
{
	worker_disown();
	reset_signals();
	close_private_descriptors(kept_fds, count);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	file_write(AT_FDCWD, "/proc/self/oom_score_adj", O_TRUNC, "1000");
}

int program_call(const char *title, void (*function)(void *context, struct buffer *reply),
		 void *context, struct buffer *reply, struct failure *err)
{
	struct child child = { .title = title,
			       .timeout_s = PROGRAM_CALL_TIMEOUT_S,
			       .max_output = SIZE_MAX };
	int result = start(&child, err);
	if (result < 0)
		return result;
	if (child.pid)
		return finish(&child, reply, err);

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	program_set_up_child(&child.fd, 1);
	struct buffer own = { 0 };
	function(context, &own);
	_exit(fd_write_all(child.fd, own.data, own.size) < 0);
}
