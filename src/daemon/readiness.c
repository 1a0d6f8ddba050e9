#include "daemon/readiness.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "ipc/address.h"

// True in a detached daemon that is not ready yet. Its standard error is then a pipe to its parent.
// A NUL byte, which no line of the log contains, tells the parent to exit, with the next byte as
// its status.
static bool parent_is_waiting;

// Copies the daemon's log until the daemon is ready or has ended. Returns the parent's exit status.
static int wait_until_ready(pid_t pid, int log_fd)
{
	char text[1024];
	for (ssize_t size; (size = read(log_fd, text, sizeof(text))) > 0;) {
		size_t log_size = strnlen(text, (size_t)size);
		fwrite(text, 1, log_size, stderr);
		bool has_nul = log_size < (size_t)size;
		if (has_nul) {
			printf("%d\n", (int)pid);
			char status = EXIT_FAILURE;
			if (log_size + 1 < (size_t)size)
				return text[log_size + 1];
			return read(log_fd, &status, 1) == 1 ? status : EXIT_FAILURE;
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
	AUTO_CLOSE int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
	int ends[2] = { -1, -1 };
	pid_t child = -1;
	if (null_fd >= 0 && pipe2(ends, O_CLOEXEC) == 0)
		child = fork();
	AUTO_CLOSE int read_fd = ends[0];
	AUTO_CLOSE int write_fd = ends[1];
	if (child < 0)
		return fail(err, errno, "cannot go into the background");
	if (child > 0) {
		close_fd(&write_fd);
		exit(wait_until_ready(child, read_fd));
	}
	setsid();
	// If the inherited descriptors are pipes, their reader would wait for as long as we run.
	dup2(null_fd, STDIN_FILENO);
	dup2(null_fd, STDOUT_FILENO);
	dup2(write_fd, STDERR_FILENO);
	parent_is_waiting = true;
	log_use_syslog();
	return 0;
}

void daemon_release_parent(char status)
{
	if (!parent_is_waiting)
		return;
	parent_is_waiting = false;
	fd_write_all(STDERR_FILENO, (char[]){ 0, status }, 2);
	dup2(STDOUT_FILENO, STDERR_FILENO); // replaces the pipe with /dev/null
}

// This is the protocol of sd_notify(3), which is too small to be worth linking libsystemd for.
void daemon_tell_systemd(const char *line)
{
	const char *name = getenv("NOTIFY_SOCKET");
	struct address address;
	struct failure err;
	if (!name || !address_is_local(name) || address_parse(name, &address, &err) < 0)
		return;
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0 || sendto(fd, line, strlen(line), 0, &address.any, address.size) < 0)
		log_warning("cannot write to NOTIFY_SOCKET=%s: %s", name, strerror(errno));
}

void daemon_notify_manager(void)
{
	daemon_release_parent(EXIT_SUCCESS);
	daemon_tell_systemd("READY=1");
}

void daemon_notify(const char *variable)
{
	daemon_notify_manager();
	const char *text = getenv(variable);
	if (!text)
		return;
	uint64_t fd;
	int result = -EBADF;
	if (text_to_u64(text, &fd) && fd <= INT_MAX)
		result = fd_write_all((int)fd, "1", 1);
	if (result < 0)
		log_warning("cannot write to %s=%s: %s", variable, text, strerror(-result));
	else if (fd > STDERR_FILENO)
		close((int)fd);
}
