#include "recorder/oneshot/workload.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/cleanup.h"

// The child waits for one byte on the socket, and exits if the socket closes first. If exec fails,
// the child answers with the errno. Otherwise exec closes the socket, and there is no answer.
static _Noreturn void wait_and_run(int fd, char **argv, bool keep_off_stdout)
{
	// traceferry ignores these signals, and the command would inherit that.
	signal(SIGPIPE, SIG_DFL);
	signal(SIGXFSZ, SIG_DFL);
	if (keep_off_stdout)
		dup2(STDERR_FILENO, STDOUT_FILENO);
	char go;
	if (read(fd, &go, 1) == 1) {
		execvp(argv[0], argv);
		int exec_errno = errno;
		send(fd, &exec_errno, sizeof(exec_errno), MSG_NOSIGNAL);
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
	if (send(fd, "!", 1, MSG_NOSIGNAL) < 0)
		return fail(err, errno, "cannot run %s", workload->name);
	int exec_errno = 0;
	while (recv(fd, &exec_errno, sizeof(exec_errno), MSG_WAITALL) < 0 && errno == EINTR)
		continue;
	if (exec_errno)
		return fail(err, exec_errno, "cannot run %s", workload->name);
	return 0;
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
