#include "recorder/oneshot/workload.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/cleanup.h"

static _Noreturn void wait_and_run(int fd, char **argv, bool keep_off_stdout)
{
	// We ignore both, and the command would inherit that.
	signal(SIGPIPE, SIG_DFL);
	signal(SIGXFSZ, SIG_DFL);
	if (keep_off_stdout)
		dup2(STDERR_FILENO, STDOUT_FILENO);
	char go;
	if (read(fd, &go, 1) == 1) {
		execvp(argv[0], argv);
		send(fd, &(int){ errno }, sizeof(int), MSG_NOSIGNAL);
	}
	_exit(127);
}

int workload_prepare(struct workload *workload, char **argv, bool keep_off_stdout,
		     struct failure *err)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail(err, errno, "cannot start %s", argv[0]);
	AUTO_CLOSE int ours = ends[0], theirs = ends[1];
	pid_t pid = fork();
	if (pid < 0)
		return fail(err, errno, "cannot start %s", argv[0]);
	if (!pid) {
		close_fd(&ours);
		wait_and_run(theirs, argv, keep_off_stdout);
	}
	*workload = (struct workload){ .pid = pid, .name = argv[0], .fd = take_fd(&ours) };
	return 0;
}

int workload_release(struct workload *workload, struct failure *err)
{
	AUTO_CLOSE int fd = take_fd(&workload->fd);
	int cause = 0;
	if (send(fd, "!", 1, MSG_NOSIGNAL) < 0)
		cause = errno;
	else
		while (recv(fd, &cause, sizeof(cause), MSG_WAITALL) < 0 && errno == EINTR)
			continue;
	return cause ? fail(err, cause, "cannot run %s", workload->name) : 0;
}

bool workload_poll(struct workload *workload)
{
	if (workload->pid && !workload->has_exited)
		workload->has_exited = waitpid(workload->pid, &workload->status, WNOHANG) != 0;
	return workload->has_exited;
}

void workload_deinit(struct workload *workload)
{
	if (workload->pid)
		close_fd(&workload->fd);
}
