#include "daemon/helper.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/loop.h"
#include "daemon/capabilities.h"
#include "producer/producer.h"
#include "producer/source_types.h"
#include "service/service.h"

// Descriptors that a child keeps; -1 where it has none.
struct job {
	const struct helper_options *options;
	int lifeline, producer_fd, consumer_fd;
	struct service_sockets *sockets;
};

static bool is_needed(const struct job *job, int fd)
{
	bool needed = fd <= STDERR_FILENO || fd == job->lifeline || fd == job->producer_fd ||
		      fd == job->consumer_fd;
	if (job->sockets) {
		needed |= fd == job->sockets->consumer.fd;
		FOR_EACH(listener, job->sockets->producers, job->sockets->producer_count)
			needed |= fd == listener->fd;
	}
	return needed;
}

// Whoever reads our parent's pipes, lifelines included, waits for every copy to close.
static void leave_parent(const struct job *job, const char *name)
{
	static const int ignored[] = { SIGINT, SIGTERM, SIGHUP, SIGUSR1 };
	FOR_EACH(number, ignored, ARRAY_SIZE(ignored))
		signal(*number, SIG_IGN);
	setsid();
	prctl(PR_SET_NAME, name);
	log_set_threshold(job->options->log_threshold);

	int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
	if (null_fd >= 0) {
		dup2(null_fd, STDIN_FILENO);
		dup2(null_fd, STDOUT_FILENO);
	}
	AUTO(numbers_deinit)
	struct numbers listed = file_list_numbered(AT_FDCWD, "/proc/self/fd", "");
	uint32_t end = listed.count ? listed.items[listed.count - 1] : FD_SETSIZE;
	for (int fd = 0; fd <= (int)end; fd++)
		if (!is_needed(job, fd))
			close(fd);
}

static void on_parent_gone(void *context, int events)
{
	(void)events;
	uv_stop(context);
}

static void run_while_wanted(uv_loop_t *loop, int lifeline)
{
	struct watch *watch = watch_create(loop, lifeline, on_parent_gone, loop);
	if (!watch)
		return;
	watch_set(watch, UV_READABLE);
	uv_run(loop, UV_RUN_DEFAULT);
	watch_destroy(watch);
}

static void tell_ready(void *context)
{
	fd_write_all(((const struct job *)context)->lifeline, "1", 1);
}

static void run_service(uv_loop_t *loop, struct job *job)
{
	capabilities_keep_for_files();
	struct service *service = service_create(loop, &job->options->service);
	server_adopt(service_producer_server(service), job->producer_fd);
	if (job->consumer_fd >= 0)
		server_adopt(service_consumer_server(service), job->consumer_fd);
	if (job->sockets)
		service_sockets_hand_over(job->sockets, service);
	tell_ready(job);
	run_while_wanted(loop, job->lifeline);
	service_destroy(service);
}

static void run_producer(uv_loop_t *loop, struct job *job)
{
	const struct producer_options options = {
		.source_types = builtin_source_types,
		.source_settings = { .tracefs_path = job->options->tracefs_path,
				     .allows_probes = job->options->allows_probes },
		.connected_fd = &job->producer_fd,
		.on_ready = tell_ready,
		.context = job,
	};
	capabilities_keep_for_producer(job->options->tracefs_path);
	struct producer *producer = producer_create(loop, &options);
	run_while_wanted(loop, job->lifeline);
	producer_destroy(producer);
}

static int make_pair(int *ours, int *theirs, int flags, struct failure *err)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0, ends) < 0)
		return fail(err, errno, "cannot make a pair of sockets");
	*ours = ends[0];
	*theirs = ends[1];
	return 0;
}

static int start(struct helper *helper, const char *name, void (*run)(uv_loop_t *, struct job *),
		 struct job job, struct failure *err)
{
	AUTO_CLOSE int lifeline = -1;
	int result = make_pair(&lifeline, &job.lifeline, 0, err);
	if (result < 0)
		return result;
	pid_t pid = fork();
	if (!pid) {
		leave_parent(&job, name);
		uv_loop_t loop;
		if (loop_init(&loop, err) < 0)
			exit(EXIT_FAILURE);
		run(&loop, &job);
		loop_finish(&loop);
		exit(EXIT_SUCCESS);
	}
	result = pid < 0 ? fail(err, errno, "cannot start %s", name) : 0;
	close_fd(&job.lifeline);
	if (result < 0)
		return result;
	*helper = (struct helper){ .pid = pid, .lifeline = take_fd(&lifeline) };
	char ready;
	return read(helper->lifeline, &ready, 1) == 1
		       ? 0
		       : fail(err, ECHILD, "%s ended as it started", name);
}

int helpers_start(struct helpers *helpers, const struct helper_options *options,
		  struct failure *err)
{
	AUTO_CLOSE int producer_end = -1, producer_port = -1, consumer_end = -1, consumer_port = -1;
	int result = make_pair(&producer_end, &producer_port, SOCK_NONBLOCK, err);
	if (result == 0 && options->consumer_fd)
		result = make_pair(&consumer_end, &consumer_port, SOCK_NONBLOCK, err);
	if (result == 0)
		result = start(
			&helpers->service, "tf-service", run_service,
			(struct job){ options, -1, producer_port, consumer_port, options->sockets },
			err);
	if (result == 0)
		result = start(&helpers->producer, "tf-producer", run_producer,
			       (struct job){ options, -1, producer_end, -1, NULL }, err);
	if (result < 0)
		helpers_stop(helpers);
	else if (options->consumer_fd)
		*options->consumer_fd = take_fd(&consumer_end);
	return result;
}

static void stop_watching(struct helpers *helpers)
{
	watch_destroy(TAKE_PTR(helpers->service.watch));
	watch_destroy(TAKE_PTR(helpers->producer.watch));
}

// A helper writes nothing after it is ready, so its lifeline is readable only once it has gone.
static bool has_died(const struct helper *helper)
{
	return helper->pid && poll(&(struct pollfd){ helper->lifeline, POLLIN, 0 }, 1, 0) > 0;
}

static void on_lifeline(void *context, int events)
{
	(void)events;
	struct helpers *helpers = context;
	stop_watching(helpers);
	helpers->service.has_died = has_died(&helpers->service);
	helpers->producer.has_died = has_died(&helpers->producer);
	helpers->on_death(helpers->context);
}

void helpers_watch(struct helpers *helpers, uv_loop_t *loop, void (*on_death)(void *context),
		   void *context)
{
	helpers->on_death = on_death;
	helpers->context = context;
	struct helper *both[] = { &helpers->service, &helpers->producer };
	FOR_EACH(helper, both, ARRAY_SIZE(both))
		if ((*helper)->pid && ((*helper)->watch = watch_create(loop, (*helper)->lifeline,
								       on_lifeline, helpers)))
			watch_set((*helper)->watch, UV_READABLE);
}

static bool stop(struct helper *helper, const char *name)
{
	int status = 0;
	if (!helper->pid)
		return true;
	close_fd(&helper->lifeline);
	while (waitpid(helper->pid, &status, 0) < 0 && errno == EINTR)
		continue;
	helper->pid = 0;
	if (WIFSIGNALED(status))
		log_error("the %s was ended by signal %d", name, WTERMSIG(status));
	else if (status)
		log_error("the %s exited with status %d", name, WEXITSTATUS(status));
	return !status;
}

bool helpers_stop(struct helpers *helpers)
{
	stop_watching(helpers);
	bool producer_was_well = stop(&helpers->producer, "producer");
	return stop(&helpers->service, "service") && producer_was_well;
}
