#include "daemon/daemon.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "ipc/address.h"

// In a detached daemon that is not ready yet, standard error is a pipe to the process that started
// it. A NUL, which no line of the log has, says that it is ready.
static bool is_awaited;

// Passes the daemon's log on until it is ready or has ended, and gives the exit status.
static int await_daemon(pid_t pid, int log_fd)
{
	char text[1024];
	for (ssize_t size; (size = read(log_fd, text, sizeof(text))) > 0;) {
		size_t log_size = strnlen(text, (size_t)size);
		fwrite(text, 1, log_size, stderr);
		if (log_size < (size_t)size) {
			printf("%d\n", (int)pid);
			return EXIT_SUCCESS;
		}
	}
	int status = 0;
	if (waitpid(pid, &status, 0) == pid && WIFEXITED(status) && WEXITSTATUS(status))
		return WEXITSTATUS(status);
	log_error("the daemon was ended before it was ready");
	return EXIT_FAILURE;
}

int daemon_detach(struct failure *err)
{
	int ends[2] = { -1, -1 };
	AUTO_CLOSE int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
	pid_t child = null_fd < 0 || pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
	AUTO_CLOSE int reading = ends[0], writing = ends[1];
	if (child < 0)
		return fail(err, errno, "cannot go into the background");
	if (child) {
		close_fd(&writing);
		exit(await_daemon(child, reading));
	}
	setsid();
	// Whoever reads our caller's pipes would otherwise wait for as long as we run.
	dup2(null_fd, STDIN_FILENO);
	dup2(null_fd, STDOUT_FILENO);
	dup2(writing, STDERR_FILENO);
	is_awaited = true;
	log_use_syslog();
	return 0;
}

static void release_starter(void)
{
	if (!is_awaited)
		return;
	is_awaited = false;
	fd_write_all(STDERR_FILENO, "", 1);
	dup2(STDOUT_FILENO, STDERR_FILENO);
}

void daemon_notify_manager(void)
{
	release_starter();
	static const char ready[] = "READY=1";
	const char *name = getenv("NOTIFY_SOCKET");
	struct address address;
	struct failure err;
	if (!name || !address_is_local(name) || address_parse(name, &address, &err) < 0)
		return;
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0 || sendto(fd, ready, strlen(ready), 0, &address.any, address.size) < 0)
		log_warning("cannot write to NOTIFY_SOCKET=%s: %s", name, strerror(errno));
}

void daemon_notify(const char *variable)
{
	daemon_notify_manager();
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

void daemon_avoid_oom_killer(void)
{
	static const char path[] = "/proc/self/oom_score_adj";
	uint64_t adjustment;
	if (file_number(AT_FDCWD, &adjustment, path) && !adjustment)
		file_write(AT_FDCWD, path, O_TRUNC, "-900");
}

static const int numbers[] = { SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGCHLD };

static void change_mask(int how)
{
	sigset_t all;
	sigemptyset(&all);
	FOR_EACH(number, numbers, ARRAY_SIZE(numbers))
		sigaddset(&all, *number);
	sigprocmask(how, &all, NULL);
}

void daemon_hold_signals(void)
{
	change_mask(SIG_BLOCK);
}

static void on_signal(uv_signal_t *handle, int number)
{
	const struct daemon_actions *actions = handle->data;
	void (*act)(void *) = number == SIGUSR1			       ? actions->on_user
			      : number == SIGCHLD		       ? actions->on_child
			      : number == SIGHUP && actions->on_hangup ? actions->on_hangup
								       : actions->on_end;
	if (act)
		act(actions->context);
	else if (number != SIGUSR1 && number != SIGCHLD)
		uv_stop(handle->loop);
}

void daemon_run(uv_loop_t *loop, const struct daemon_actions *actions)
{
	static uv_signal_t handles[ARRAY_SIZE(numbers)]; // the loop closes them after we return
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		struct sigaction inherited;
		sigaction(numbers[i], NULL, &inherited);
		uv_signal_init(loop, &handles[i]);
		handles[i].data = (void *)actions;
		if (numbers[i] != SIGHUP || actions->on_hangup || inherited.sa_handler != SIG_IGN)
			uv_signal_start(&handles[i], on_signal, numbers[i]);
	}
	change_mask(SIG_UNBLOCK);
	uv_run(loop, UV_RUN_DEFAULT);
	daemon_hold_signals();
	FOR_EACH(handle, handles, ARRAY_SIZE(handles))
		uv_close((uv_handle_t *)handle, NULL);
}
