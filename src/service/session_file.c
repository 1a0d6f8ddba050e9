#include "service/session_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/safe_path.h"
#include "output/output.h"
#include "service/readout.h"
#include "trace_numbers.h"
#include "wire/file_sink.h"

enum {
	COPY_SIZE = 256 << 10,
	// How long a pipe or a socket may take nothing, once the session has ended.
	STALL_TIMEOUT_MS = 30000,
};

struct session_file {
	struct session *session;
	int fd, old_flags;
	struct watch *watch; // NULL for a regular file, which cannot be polled
	struct file_sink sink;
	struct readout readout;
	struct timer *step_timer, *stall_timer;
	session_file_done *on_done;
	bool is_draining; // a read pass is running, or is wanted
	bool is_done;	  // the file takes no more
	// For a clone: the range of its original's file that it has yet to copy.
	int copy_fd;
	uint64_t copy_at, copy_end;
};

static void copy_from_original(struct session_file *file)
{
	struct buffer *pending = &file->sink.pending;
	size_t wanted = (size_t)MIN(file->copy_end - file->copy_at, COPY_SIZE);
	ssize_t size =
		pread(file->copy_fd, buffer_reserve(pending, wanted), wanted, (off_t)file->copy_at);
	if (size <= 0) {
		file->sink.error = size ? -errno : -ENODATA;
		return;
	}
	pending->size += (size_t)size;
	file->sink.size += (size_t)size;
	file->copy_at += (size_t)size;
}

// Gives the sink the next part of the trace. True if the read pass is over.
static bool fill_sink(struct session_file *file)
{
	if (file->copy_at == file->copy_end)
		return readout_step(&file->readout, file->session, &file->sink.sink);
	copy_from_original(file);
	return false;
}

static void sync_file(struct session_file *file)
{
	// EINVAL and EROFS mean that the descriptor is of a kind that cannot be synced.
	if (!file->sink.error && fdatasync(file->fd) < 0 && errno != EINVAL && errno != EROFS)
		file->sink.error = -errno;
}

static void stop_writing(struct session_file *file)
{
	struct session *session = file->session;
	file->is_done = true;
	sync_file(file);
	if (file->sink.error) {
		failure_set(&session->error, -file->sink.error, "cannot write the trace");
		log_peer_warning("session %llu: %s", (unsigned long long)session->id,
				 session->error.message);
	}
	file->on_done(session);
}

// Writes as much as the descriptor takes without waiting. True if nothing is left pending.
static bool write_pending(struct session_file *file)
{
	size_t before = file->sink.pending.size;
	file_sink_flush(&file->sink);
	bool is_waiting = file->sink.pending.size > 0;
	if (file->watch)
		watch_set(file->watch, is_waiting ? UV_WRITABLE : 0);
	if (!is_waiting)
		timer_stop(file->stall_timer);
	else if (file->sink.pending.size != before || file->session->state >= SESSION_ENDED)
		timer_start(file->stall_timer, STALL_TIMEOUT_MS);
	return !is_waiting;
}

// One turn of the loop: writes what is pending, and then fetches more, or ends the pass or the
// file.
static void step(void *context)
{
	struct session_file *file = context;
	if (file->is_done || !write_pending(file))
		return;
	bool is_full = file->sink.error || file->sink.is_at_max;
	if (file->is_draining && !is_full) {
		file->is_draining = !fill_sink(file);
		timer_start(file->step_timer, 0);
	} else if (is_full || file->readout.is_final) {
		stop_writing(file);
	} else if (file->session->state == SESSION_ENDED) {
		// The session ended while the last pass ran, so a final pass is still needed.
		file->is_draining = true;
		timer_start(file->step_timer, 0);
	} else if ((int)file->session->config.message->fflush_post_write ==
		   TRACE_CONFIG_FFLUSH_ENABLED) {
		sync_file(file);
	}
}

static void on_writable(void *context, int events)
{
	(void)events;
	step(context);
}

// A stalled reader is given up only after the session's end. Before that, it merely makes the
// session's buffers overflow.
static void on_stall_timeout(void *context)
{
	struct session_file *file = context;
	if (file->session->state < SESSION_ENDED)
		return;
	file->sink.error = -ETIMEDOUT;
	file->sink.pending.size = 0;
	step(file);
}

void session_file_drain(struct session *session)
{
	session->file->is_draining = true;
	timer_start(session->file->step_timer, 0);
}

static struct session_file *attach(struct session *session, int fd, session_file_done *on_done)
{
	uv_loop_t *loop = session->service->loop;
	struct session_file *file = session->file = xmalloc(sizeof(*file));
	*file = (struct session_file){
		.session = session,
		.fd = fd,
		.old_flags = fcntl(fd, F_GETFL),
		.on_done = on_done,
		.step_timer = loop_timer_create(loop, step, file),
		.stall_timer = loop_timer_create(loop, on_stall_timeout, file),
		.copy_fd = -1,
	};
	file->watch = watch_create(loop, fd, on_writable, file); // which makes it non-blocking
	file_sink_init(&file->sink, fd);
	file->sink.never_waits = true;
	file->sink.max_size = session->config.message->max_file_size_bytes;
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
	file_sink_flush(&source->sink);
	// The original's trace is the sink.size bytes before its descriptor's position.
	off_t end = lseek(source->fd, 0, SEEK_CUR);
	if (end < 0 || (uint64_t)end < source->sink.size ||
	    (file->copy_fd = fcntl(source->fd, F_DUPFD_CLOEXEC, 0)) < 0)
		return refuse(err, "the session writes to something that cannot be read back");
	file->copy_end = (uint64_t)end;
	file->copy_at = file->copy_end - source->sink.size;
	return 0;
}

void session_file_close(struct session *session)
{
	AUTO_FREE struct session_file *file = TAKE_PTR(session->file);
	if (!file)
		return;
	readout_deinit(&file->readout);
	file_sink_deinit(&file->sink);
	loop_timer_destroy(file->step_timer);
	loop_timer_destroy(file->stall_timer);
	watch_destroy(file->watch);
	fcntl(file->fd, F_SETFL, file->old_flags); // the consumer's descriptor shares these flags
	close_fd(&file->fd);
	close_fd(&file->copy_fd);
}

void session_file_drain_if_filling(const struct session_buffer *buffer)
{
	struct session_file *file = buffer->session->file;
	if (file && !file->is_draining &&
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
	session->state = MAX(session->state, SESSION_ENDED);
	bool is_over = false;
	while (write_pending(file)) {
		if (is_over || file->sink.error || file->sink.is_at_max)
			break;
		// A pass that began before the end is followed by a final one.
		is_over = fill_sink(file) && file->readout.is_final;
	}
	sync_file(file);
}
