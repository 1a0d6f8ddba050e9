#include "ipc/channel.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/bytes.h"
#include "base/cleanup.h"
#include "base/loop.h"

enum {
	LENGTH_SIZE = 4,
	READ_SIZE = 4096
};

struct channel {
	int fd, received_fd;
	struct watch *watch;
	struct channel_handler handler;
	struct buffer in, out;
	const char *closed_reason;
};

void channel_abort(struct channel *channel, const char *reason)
{
	if (channel->closed_reason)
		return;
	channel->closed_reason = reason;
	channel->out.size = 0;
	shutdown(channel->fd, SHUT_RDWR); // which makes it readable
}

static void send_backlog(struct channel *channel)
{
	ssize_t sent = send(channel->fd, channel->out.data, channel->out.size, MSG_NOSIGNAL);
	if (sent > 0)
		buffer_consume(&channel->out, (size_t)sent);
	else if (errno != EAGAIN && errno != EINTR)
		channel_abort(channel, "the peer has gone");
	watch_set(channel->watch, UV_READABLE | (channel->out.size ? UV_WRITABLE : 0));
}

// Keeps the last descriptor and closes the others.
static void keep_descriptor(struct channel *channel, struct msghdr *message)
{
	for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part;
	     part = CMSG_NXTHDR(message, part)) {
		if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
			continue;
		for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len;
		     at += sizeof(int)) {
			close_fd(&channel->received_fd);
			memcpy(&channel->received_fd, CMSG_DATA(part) + at, sizeof(int));
		}
	}
}

static void receive(struct channel *channel)
{
	union {
		struct cmsghdr aligned;
		char bytes[CMSG_SPACE(sizeof(int))];
	} control;
	uint8_t *end = buffer_reserve(&channel->in, READ_SIZE);
	struct iovec vector = { end, channel->in.capacity - channel->in.size };
	struct msghdr message = { .msg_iov = &vector,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	ssize_t size = recvmsg(channel->fd, &message, MSG_CMSG_CLOEXEC);
	if (size > 0) {
		channel->in.size += (size_t)size;
		keep_descriptor(channel, &message);
	} else if (size == 0 || (errno != EAGAIN && errno != EINTR)) {
		channel_abort(channel, "the peer has gone");
	}
}

static void handle_frames(struct channel *channel)
{
	size_t done = 0;
	while (!channel->closed_reason && channel->in.size - done >= LENGTH_SIZE) {
		const uint8_t *start = channel->in.data + done;
		size_t size = load_u32(start, false);
		if (size > CHANNEL_MAX_FRAME - LENGTH_SIZE) {
			channel_abort(channel, "the peer sent a frame of more than 128 KiB");
			break;
		}
		if (channel->in.size - done < LENGTH_SIZE + size)
			break;
		done += LENGTH_SIZE + size;
		Pb__IPCFrame *frame = pb__ipcframe__unpack(NULL, size, start + LENGTH_SIZE);
		if (!frame) {
			channel_abort(channel, "the peer sent a malformed frame");
			break;
		}
		channel->handler.on_frame(channel->handler.context, frame);
		pb__ipcframe__free_unpacked(frame, NULL);
	}
	buffer_consume(&channel->in, done);
}

static void on_ready(void *context, int events)
{
	struct channel *channel = context;
	if ((events & UV_WRITABLE) && channel->out.size)
		send_backlog(channel);
	if ((events & UV_READABLE) && !channel->closed_reason) {
		receive(channel);
		handle_frames(channel);
	}
	if (channel->closed_reason) {
		watch_set(channel->watch, 0);
		channel->handler.on_closed(channel->handler.context, channel->closed_reason);
	}
}

struct channel *channel_create(uv_loop_t *loop, int fd, struct channel_handler handler)
{
	struct channel *channel = xmalloc(sizeof(*channel));
	*channel = (struct channel){ .fd = fd, .received_fd = -1, .handler = handler };
	channel->watch = watch_create(loop, fd, on_ready, channel);
	if (!channel->watch) {
		channel_destroy(channel);
		return NULL;
	}
	watch_set(channel->watch, UV_READABLE);
	return channel;
}

void channel_destroy(struct channel *channel)
{
	watch_destroy(channel->watch);
	close_fd(&channel->fd);
	close_fd(&channel->received_fd);
	buffer_deinit(&channel->in);
	buffer_deinit(&channel->out);
	free(channel);
}

void channel_send(struct channel *channel, const Pb__IPCFrame *frame)
{
	size_t size = pb__ipcframe__get_packed_size(frame);
	if (LENGTH_SIZE + size > CHANNEL_MAX_FRAME)
		channel_abort(channel, "a frame for the peer would be larger than 128 KiB");
	if (channel->out.size + size > CHANNEL_MAX_BACKLOG)
		channel_abort(channel, "the peer has stopped reading");
	if (channel->closed_reason)
		return;
	uint8_t *start = buffer_reserve(&channel->out, LENGTH_SIZE + size);
	store_le32(start, (uint32_t)size);
	channel->out.size += LENGTH_SIZE + pb__ipcframe__pack(frame, start + LENGTH_SIZE);
	send_backlog(channel);
}

int channel_take_fd(struct channel *channel)
{
	return take_fd(&channel->received_fd);
}

size_t channel_backlog(const struct channel *channel)
{
	return channel->out.size;
}

bool channel_pause(struct channel *channel, long microseconds)
{
	struct pollfd wanted = { channel->fd, POLLRDHUP | (channel->out.size ? POLLOUT : 0), 0 };
	struct timespec timeout = { microseconds / 1000000, microseconds % 1000000 * 1000 };
	if (ppoll(&wanted, 1, &timeout, NULL) > 0 && (wanted.revents & ~POLLOUT))
		return false;
	if (channel->out.size)
		send_backlog(channel);
	return !channel->closed_reason;
}
