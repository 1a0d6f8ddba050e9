#include "daemon/helper.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/log.h"
#include "base/loop.h"
#include "daemon/capabilities.h"
#include "producer/producer.h"
#include "producer/source_types.h"
#include "service/service.h"

// What a child process is given. It keeps only these descriptors, and -1 stands for none.
struct child {
	const struct helper_options *options;
	int control_fd;
	// Its ends of the connections to the service's two ports.
	int producer_fd, consumer_fds[2];
	struct service_sockets *sockets; // may be NULL
	pid_t producer_pid;
	uv_loop_t *loop;
	struct service *service; // NULL in the producer
};

static bool keeps_fd(const struct child *child, int fd)
{
	if (fd <= STDERR_FILENO || fd == child->control_fd || fd == child->producer_fd ||
	    fd == child->consumer_fds[0] || fd == child->consumer_fds[1])
		return true;
	if (!child->sockets)
		return false;
	FOR_EACH(listener, child->sockets->producers, child->sockets->producer_count)
		if (fd == listener->fd)
			return true;
	return fd == child->sockets->consumer.fd;
}

// The reader of a pipe or socket sees its end only when every copy is closed. So a child must not
// hold its parent's descriptors, least of all the parent's end of a control socket.
static void close_inherited_fds(const struct child *child)
{
	int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
	if (null_fd >= 0) {
		dup2(null_fd, STDIN_FILENO);
		dup2(null_fd, STDOUT_FILENO);
	}
	AUTO(numbers_deinit)
	struct numbers open_fds = file_list_numbered(AT_FDCWD, "/proc/self/fd", "");
	int highest = FD_SETSIZE; // a guess, for when /proc is not mounted
	if (open_fds.count)
		highest = (int)open_fds.items[open_fds.count - 1];
	for (int fd = 0; fd <= highest; fd++)
		if (!keeps_fd(child, fd))
			close(fd);
}

static void prepare_child(const struct child *child, const char *name)
{
	// The parent decides when a helper ends, even if a signal is sent to all of our processes.
	static const int ignored[] = { SIGINT, SIGTERM, SIGHUP, SIGUSR1 };
	FOR_EACH(number, ignored, ARRAY_SIZE(ignored))
		signal(*number, SIG_IGN);
	setsid();
	prctl(PR_SET_NAME, name);
	log_set_threshold(LOG_LEVEL_WARNING);
	close_inherited_fds(child);
}

static void notify_parent(void *context)
{
	const struct child *child = context;
	fd_write_all(child->control_fd, "1", 1);
}

static void on_parent_readable(void *context, int events)
{
	(void)events;
	struct child *child = context;
	uint64_t limit;
	if (read(child->control_fd, &limit, sizeof(limit)) != sizeof(limit)) {
		uv_stop(child->loop);
		return;
	}
	if (limit && child->service)
		service_set_buffer_limit(child->service, limit);
	notify_parent(child);
}

static void run_until_control_closes(uv_loop_t *loop, struct child *child)
{
	child->loop = loop;
	struct watch *watch = watch_create(loop, child->control_fd, on_parent_readable, child);
	if (!watch)
		return;
	watch_set(watch, UV_READABLE);
	uv_run(loop, UV_RUN_DEFAULT);
	watch_destroy(watch);
}

static void run_service(uv_loop_t *loop, struct child *child)
{
	capabilities_keep_for_files();
	struct service *service = service_create(loop, &child->options->service);
	child->service = service;
	server_adopt(service_producer_server(service), child->producer_fd, child->producer_pid);
	FOR_EACH(fd, child->consumer_fds, ARRAY_SIZE(child->consumer_fds))
		if (*fd >= 0)
			server_adopt(service_consumer_server(service), *fd, 0);
	if (child->sockets)
		service_sockets_hand_over(child->sockets, service);
	notify_parent(child);
	run_until_control_closes(loop, child);
	service_destroy(service);
}

static void run_producer(uv_loop_t *loop, struct child *child)
{
	const struct producer_options options = {
		.source_types = builtin_source_types,
		.source_settings = { .tracefs_path = child->options->tracefs_path,
				     .allows_probes = child->options->allows_probes,
				     .leaves_log_to_consumer = true },
		.connected_fd = &child->producer_fd,
		.on_ready = notify_parent,
		.context = child,
	};
	capabilities_keep_for_producer(child->options->tracefs_path);
	struct producer *producer = producer_create(loop, &options);
	run_until_control_closes(loop, child);
	producer_destroy(producer);
}

static int make_socket_pair(int *first, int *second, int flags, struct failure *err)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0, ends) < 0)
		return fail(err, errno, "cannot make a pair of sockets");
	*first = ends[0];
	*second = ends[1];
	return 0;
}

// Forks a process that calls `run`. `name` is "tf-" and its role.
static int start_helper(struct helper *helper, const char *name,
			void (*run)(uv_loop_t *loop, struct child *child), struct child *child,
			struct failure *err)
{
	AUTO_CLOSE int control_fd = -1;
	int result = make_socket_pair(&control_fd, &child->control_fd, 0, err);
	if (result < 0)
		return result;
	pid_t pid = fork();
	if (pid == 0) {
		prepare_child(child, name);
		uv_loop_t loop;
		if (loop_init(&loop, err) < 0)
			exit(EXIT_FAILURE);
		run(&loop, child);
		loop_finish(&loop);
		exit(EXIT_SUCCESS);
	}
	if (pid < 0)
		result = fail(err, errno, "cannot start %s", name);
	close_fd(&child->control_fd);
	if (result < 0)
		return result;

	*helper = (struct helper){ .role = name + strlen("tf-"),
				   .pid = pid,
				   .control_fd = take_fd(&control_fd) };
	return 0;
}

static int wait_until_ready(const struct helper *helper, struct failure *err)
{
	char ready;
	if (read(helper->control_fd, &ready, 1) != 1)
		return fail(err, ECHILD, "tf-%s ended as it started", helper->role);
	return 0;
}

int helpers_start(struct helpers *helpers, const struct helper_options *options,
		  struct failure *err)
{
	// Each connection has a client's end, and a port's end that goes to the service.
	AUTO_CLOSE int producer_client = -1, producer_port = -1;
	AUTO_CLOSE int consumer_client = -1, consumer_port = -1;
	AUTO_CLOSE int second_client = -1, second_port = -1;
	int result = make_socket_pair(&producer_client, &producer_port, SOCK_NONBLOCK, err);
	if (result == 0 && options->consumer_fds[0])
		result = make_socket_pair(&consumer_client, &consumer_port, SOCK_NONBLOCK, err);
	if (result == 0 && options->consumer_fds[1])
		result = make_socket_pair(&second_client, &second_port, SOCK_NONBLOCK, err);

	struct child service = {
		.options = options,
		.producer_fd = producer_port,
		.consumer_fds = { consumer_port, second_port },
		.sockets = options->sockets,
	};
	struct child producer = {
		.options = options,
		.producer_fd = producer_client,
		.consumer_fds = { -1, -1 },
	};
	// The producer comes first, so that the service can be told its pid.
	if (result == 0)
		result = start_helper(&helpers->producer, "tf-producer", run_producer, &producer,
				      err);
	service.producer_pid = helpers->producer.pid;
	if (result == 0)
		result = start_helper(&helpers->service, "tf-service", run_service, &service, err);
	if (result == 0)
		result = wait_until_ready(&helpers->service, err);
	if (result == 0)
		result = wait_until_ready(&helpers->producer, err);
	if (result < 0) {
		helpers_stop(helpers);
		return result;
	}
	if (options->consumer_fds[0])
		*options->consumer_fds[0] = take_fd(&consumer_client);
	if (options->consumer_fds[1])
		*options->consumer_fds[1] = take_fd(&second_client);
	return 0;
}

static void stop_watching(struct helpers *helpers)
{
	watch_destroy(TAKE_PTR(helpers->service.watch));
	watch_destroy(TAKE_PTR(helpers->producer.watch));
}

static void take_answers(struct helper *helper)
{
	char answers[16];
	if (!helper->pid)
		return;
	ssize_t count = recv(helper->control_fd, answers, sizeof(answers), MSG_DONTWAIT);
	if (count > 0)
		helper->unanswered -= MIN(helper->unanswered, (unsigned)count);
	else
		helper->has_died = count == 0 || (errno != EAGAIN && errno != EINTR);
}

static void on_control_readable(void *context, int events)
{
	(void)events;
	struct helpers *helpers = context;
	take_answers(&helpers->service);
	take_answers(&helpers->producer);
	if (helpers->service.has_died || helpers->producer.has_died) {
		stop_watching(helpers);
		helpers->on_death(helpers->context);
	} else if (helpers->on_answered && !helpers_find_silent(helpers)) {
		void (*on_answered)(void *context) = helpers->on_answered;
		helpers->on_answered = NULL;
		on_answered(helpers->pinger);
	}
}

// A helper that is stalled must not block us, so a message that finds no room is dropped.
static void send_message(struct helper *helper, uint64_t limit)
{
	if (send(helper->control_fd, &limit, sizeof(limit), MSG_DONTWAIT | MSG_NOSIGNAL) > 0)
		helper->unanswered++;
}

void helpers_ping(struct helpers *helpers, void (*on_answered)(void *context), void *context)
{
	helpers->on_answered = on_answered;
	helpers->pinger = context;
	send_message(&helpers->service, 0);
	send_message(&helpers->producer, 0);
}

const struct helper *helpers_find_silent(const struct helpers *helpers)
{
	if (!helpers->on_answered)
		return NULL;
	if (helpers->service.unanswered)
		return &helpers->service;
	return helpers->producer.unanswered ? &helpers->producer : NULL;
}

void helpers_set_buffer_limit(struct helpers *helpers, uint64_t bytes)
{
	send_message(&helpers->service, bytes);
}

static void watch_helper(struct helpers *helpers, struct helper *helper, uv_loop_t *loop)
{
	if (!helper->pid)
		return;
	helper->watch = watch_create(loop, helper->control_fd, on_control_readable, helpers);
	if (helper->watch)
		watch_set(helper->watch, UV_READABLE);
}

void helpers_watch(struct helpers *helpers, uv_loop_t *loop, void (*on_death)(void *context),
		   void *context)
{
	helpers->on_death = on_death;
	helpers->context = context;
	watch_helper(helpers, &helpers->service, loop);
	watch_helper(helpers, &helpers->producer, loop);
}

// True if the helper exited with status 0, or was not running.
static bool stop_helper(struct helper *helper)
{
	if (!helper->pid)
		return true;
	close_fd(&helper->control_fd);
	int status = 0;
	while (waitpid(helper->pid, &status, 0) < 0 && errno == EINTR)
		continue;
	helper->pid = 0;
	if (WIFSIGNALED(status))
		log_error("the %s was ended by signal %d", helper->role, WTERMSIG(status));
	else if (status)
		log_error("the %s exited with status %d", helper->role, WEXITSTATUS(status));
	return status == 0;
}

bool helpers_stop(struct helpers *helpers)
{
	stop_watching(helpers);
	// The producer ends first, so that the service is still there to take its last packets.
	bool producer_succeeded = stop_helper(&helpers->producer);
	bool service_succeeded = stop_helper(&helpers->service);
	return producer_succeeded && service_succeeded;
}
