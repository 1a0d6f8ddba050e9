#include "service/session_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/safe_path.h"
#include "base/worker.h"
#include "output/output.h"
#include "service/readout.h"
#include "trace_numbers.h"
#include "wire/buffer_sink.h"

enum {
	COPY_SIZE = 256 << 10,
	// How long a pipe or a socket may take nothing, once the session has ended.
	STALL_TIMEOUT_MS = 30000,
	STALL_CHECK_MS = 1000,
};

struct session_file {
	struct session *session; // NULL once it has gone, while a job still writes
	int fd, old_flags;
	off_t start; // the descriptor's first position; negative for a pipe
	struct worker *worker;
	struct output_chain chain;
	struct readout readout;
	struct buffer_sink unwritten; // what has been read from the session's buffers
	struct timer *stall_timer;
	session_file_done *on_done;
	unsigned stall_checks;
	bool is_draining; // another read pass is wanted after the present one
	bool is_done;	  // the file takes no more

	// For a clone: the range of its original's file that it has yet to copy.
	int copy_fd;
	uint64_t copy_at, copy_end;
};

static void copy_from_original(struct session_file *file)
{
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	while (file->copy_at < file->copy_end && !file->chain.error && file->session) {
		size_t wanted = (size_t)MIN(file->copy_end - file->copy_at, COPY_SIZE);
		uint8_t *place = buffer_reserve(&bytes, wanted);
		ssize_t size = WAIT_FOR(pread(file->copy_fd, place, wanted, (off_t)file->copy_at));
		if (size <= 0) {
			file->chain.error = size ? -errno : -ENODATA;
			return;
		}
		output_chain_write(&file->chain, (struct span){ place, (size_t)size });
		file->copy_at += (size_t)size;
	}
}

static void sync_file(struct session_file *file)
{
	// EINVAL and EROFS mean that the descriptor is of a kind that cannot be synced.
	if (!file->chain.error && WAIT_FOR(fdatasync(file->fd)) < 0 && errno != EINVAL &&
	    errno != EROFS)
		file->chain.error = -errno;
}

static bool is_full(const struct session_file *file)
{
	return file->chain.error || file->chain.is_at_max;
}

// True if the file is to take no more.
static bool is_over(const struct session_file *file)
{
	return is_full(file) || (file->readout.is_final && !file->readout.is_running);
}

// A job that writes one read pass. The session can go in any of its waits.
static void write_pass(void *context)
{
	struct session_file *file = context;
	copy_from_original(file);
	for (bool has_more = true; has_more && file->session && !is_full(file);) {
		has_more = !readout_step(&file->readout, file->session, &file->unwritten.sink);
		output_chain_write(&file->chain, span_of(&file->unwritten.trace));
		file->unwritten.trace.size = 0;
	}
	if (file->session &&
	    (is_over(file) ||
	     (int)file->session->config.message->fflush_post_write == TRACE_CONFIG_FFLUSH_ENABLED))
		sync_file(file);
}

static void free_file(struct session_file *file)
{
	worker_destroy(file->worker);
	readout_deinit(&file->readout);
	output_chain_deinit(&file->chain);
	buffer_deinit(&file->unwritten.trace);
	fcntl(file->fd, F_SETFL, file->old_flags); // the consumer's descriptor shares these flags
	close_fd(&file->fd);
	close_fd(&file->copy_fd);
	free(file);
}

static void on_pass_written(void *context)
{
	struct session_file *file = context;
	struct session *session = file->session;
	if (!session) {
		free_file(file);
		return;
	}
	timer_stop(file->stall_timer);
	if (!file->on_done)
		return;
	if (!is_over(file)) {
		// If the session ended while this pass ran, a final pass is still needed.
		if (file->is_draining || session->state >= SESSION_ENDED)
			session_file_drain(session);
		return;
	}

	file->is_done = true;
	if (file->chain.error) {
		failure_set(&session->error, -file->chain.error, "cannot write the trace");
		log_peer_warning("session %llu: %s", (unsigned long long)session->id,
				 session->error.message);
	}
	file->on_done(session);
}

// A stalled reader is given up only after the session's end. Before that, it merely makes the
// session's buffers overflow.
static void check_for_stall(void *context)
{
	struct session_file *file = context;
	if (file->stall_checks++ >= STALL_TIMEOUT_MS / STALL_CHECK_MS &&
	    worker_waiting_ms(file->worker) >= STALL_TIMEOUT_MS)
		worker_cancel(file->worker);
	timer_start(file->stall_timer, STALL_CHECK_MS);
}

void session_file_drain(struct session *session)
{
	struct session_file *file = session->file;
	if (file->is_done)
		return;
	if (session->state >= SESSION_ENDED)
		timer_start(file->stall_timer, STALL_CHECK_MS);
	file->is_draining = !worker_is_idle(file->worker);
	if (!file->is_draining)
		worker_post(file->worker, write_pass, on_pass_written, file);
}

static struct session_file *attach(struct session *session, int fd, session_file_done *on_done)
{
	uv_loop_t *loop = session->service->loop;
	struct session_file *file = session->file = xmalloc(sizeof(*file));
	*file = (struct session_file){
		.session = session,
		.fd = fd,
		.old_flags = fcntl(fd, F_GETFL),
		.worker = worker_create(loop),
		.on_done = on_done,
		.stall_timer = loop_timer_create(loop, check_for_stall, file),
		.copy_fd = -1,
	};
	file->start = lseek(fd, 0, file->old_flags & O_APPEND ? SEEK_END : SEEK_CUR);
	fcntl(fd, F_SETFL, file->old_flags | O_NONBLOCK); // so that a job can give up on a pipe
	buffer_sink_init(&file->unwritten);
	output_chain_init(&file->chain, fd, NULL);
	file->chain.max_size = session->config.message->max_file_size_bytes;
	return file;
}

static int create_output(const char *path, struct failure *err)
{
	const char *name;
	AUTO_CLOSE int folder_fd = safe_path_open_parent(path, &name, err);
	if (folder_fd < 0)
		return folder_fd;
	int fd = output_create_private(folder_fd, name);
	return fd < 0 ? fail(err, errno, "cannot create %.300s", path) : fd;
}

int session_file_open(struct session *session, int fd, session_file_done *on_done,
		      struct failure *err)
{
	const char *path = or_empty(session->config.message->output_path);
	bool has_fd = fd >= 0, has_path = *path != '\0';
	if (has_fd == has_path) {
		close_fd(&fd);
		return refuse(err, "write_into_file needs either a descriptor or output_path");
	}
	if (has_path) {
		if (!peer_is_trusted(session->consumer->peer))
			return refuse(err,
				      "output_path is only for root and the service's own user; "
				      "pass a descriptor");
		fd = create_output(path, err);
		if (fd < 0)
			return fd;
	}
	attach(session, fd, on_done);
	return 0;
}

int session_file_continue(struct session *clone, struct session *original, int fd,
			  session_file_done *on_done, struct failure *err)
{
	struct session_file *file = attach(clone, fd, on_done), *source = original->file;
	if (source->start < 0 || (file->copy_fd = fcntl(source->fd, F_DUPFD_CLOEXEC, 0)) < 0)
		return refuse(err, "the session writes to something that cannot be read back");
	file->copy_at = (uint64_t)source->start;
	file->copy_end = file->copy_at + source->chain.size;
	// What the original is writing just now is neither in its file nor in its buffers.
	buffer_append(&file->unwritten.trace, source->unwritten.trace.data,
		      source->unwritten.trace.size);
	return 0;
}

void session_file_close(struct session *session)
{
	struct session_file *file = TAKE_PTR(session->file);
	if (!file)
		return;
	file->session = NULL;
	loop_timer_destroy(file->stall_timer);
	worker_cancel(file->worker);
	if (worker_is_idle(file->worker))
		free_file(file);
}

void session_file_drain_if_filling(const struct session_buffer *buffer)
{
	struct session_file *file = buffer->session->file;
	if (file && worker_is_idle(file->worker) &&
	    trace_buffer_used(buffer->data) > trace_buffer_stats(buffer->data)->size / 4)
		session_file_drain(buffer->session);
}

void session_file_finish(struct session *session)
{
	if (session->file->is_done)
		session->file->on_done(session);
	else
		session_file_drain(session);
}

void session_file_write_last(struct session *session)
{
	struct session_file *file = session->file;
	if (!file || file->is_done)
		return;
	file->on_done = NULL;
	session->state = MAX(session->state, SESSION_ENDED);
	// A pass that began before the end is followed by a final one.
	while (!is_over(file) || !worker_is_idle(file->worker)) {
		session_file_drain(session);
		worker_cancel(file->worker);
		worker_finish(file->worker);
	}
}
