#include "ipc/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/bytes.h"
#include "base/cleanup.h"
#include "base/loop.h"
#include "base/span.h"

enum {
	LENGTH_SIZE = 4,
	READ_SIZE = 4096,
	KEPT_CAPACITY = 1 << 20, // a larger `out` is freed when it is empty
};

struct channel {
	int fd, received_fd, outgoing_fd;
	struct watch *watch;
	struct channel_handler handler;
	struct buffer in, out;
	size_t sent; // the bytes at the start of `out` that the socket has taken
	size_t max_backlog, burst;
	bool had_backlog; // on_drained is owed, even if a later send has emptied the backlog
	bool is_held;
	bool cannot_send; // the peer has gone, but the frames that it sent are still to be handled
	const char *closed_reason; // NULL while the connection is open
};

void channel_abort(struct channel *channel, const char *reason)
{
	if (channel->closed_reason)
		return;
	channel->closed_reason = reason;
	channel->out.size = channel->sent = 0;
	// This makes the socket readable, so the loop calls on_ready, which calls on_closed.
	shutdown(channel->fd, SHUT_RDWR);
	watch_set(channel->watch, UV_READABLE);
}

union descriptor_control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

static int wanted_events(const struct channel *channel)
{
	return (channel->is_held ? 0 : UV_READABLE) | (channel->had_backlog ? UV_WRITABLE : 0);
}

// A descriptor may go with an earlier frame than its own: the peer keeps it until it is needed.
static ssize_t send_some(struct channel *channel, struct span after)
{
	struct iovec vectors[] = { { channel->out.data + channel->sent, channel_backlog(channel) },
				   { (void *)after.data, after.size } };
	struct msghdr message = { .msg_iov = vectors, .msg_iovlen = ARRAY_SIZE(vectors) };
	union descriptor_control control = { .bytes = { 0 } };
	if (channel->outgoing_fd >= 0) {
		control.header.cmsg_len = CMSG_LEN(sizeof(int));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), &channel->outgoing_fd, sizeof(int));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
	}
	return sendmsg(channel->fd, &message, MSG_NOSIGNAL);
}

// What the socket does not take of `after` joins the backlog.
static void send_backlog(struct channel *channel, struct span after)
{
	ssize_t sent = send_some(channel, after);
	size_t from_backlog = MIN((size_t)MAX(sent, 0), channel_backlog(channel));
	after = span_from(after, (size_t)MAX(sent, 0) - from_backlog);
	buffer_append(&channel->out, after.data, after.size);
	if (sent > 0) {
		channel->sent += from_backlog;
		close_fd(&channel->outgoing_fd);
	} else if (errno != EAGAIN && errno != EINTR) {
		channel->cannot_send = true;
		channel->sent = channel->out.size;
		shutdown(channel->fd, SHUT_RD); // so that reading ends after what has arrived
	}
	// Move the backlog to the front only once half has been sent, so that the cost stays
	// linear.
	if (channel->sent >= channel_backlog(channel)) {
		buffer_consume(&channel->out, channel->sent);
		channel->sent = 0;
	}
	if (channel->out.size) {
		channel->had_backlog = true;
	} else {
		channel->burst = 0;
		if (channel->out.capacity > KEPT_CAPACITY)
			buffer_deinit(&channel->out);
	}
	watch_set(channel->watch, wanted_events(channel));
}

// musl's CMSG_NXTHDR mixes signs.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsign-conversion"
#pragma GCC diagnostic ignored "-Wsign-compare"
static struct cmsghdr *next_part(struct msghdr *message, struct cmsghdr *part)
{
	return CMSG_NXTHDR(message, part);
}
#pragma GCC diagnostic pop

// Keeps the last descriptor and closes the others.
static void keep_descriptor(struct channel *channel, struct msghdr *message)
{
	for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part; part = next_part(message, part)) {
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
	union descriptor_control control;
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
		channel_abort(channel, CHANNEL_PEER_GONE);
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
		send_backlog(channel, NO_BYTES);
	if (channel->had_backlog && !channel->out.size) {
		channel->had_backlog = false;
		if (channel->handler.on_drained)
			channel->handler.on_drained(channel->handler.context);
	}
	if ((events & UV_READABLE) && !channel->closed_reason) {
		receive(channel);
		handle_frames(channel);
	}
	// Set the watch anew each time: libuv stops it after an error on the socket, although
	// frames may be left to read.
	watch_set(channel->watch, channel->closed_reason ? 0 : wanted_events(channel));
	if (channel->closed_reason)
		channel->handler.on_closed(channel->handler.context, channel->closed_reason);
}

struct channel *channel_create(uv_loop_t *loop, int fd, struct channel_handler handler)
{
	struct channel *channel = xmalloc(sizeof(*channel));
	*channel = (struct channel){ .fd = fd,
				     .received_fd = -1,
				     .outgoing_fd = -1,
				     .max_backlog = CHANNEL_MAX_BACKLOG,
				     .handler = handler };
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
	close_fd(&channel->outgoing_fd);
	buffer_deinit(&channel->in);
	buffer_deinit(&channel->out);
	free(channel);
}

struct frame_packer {
	ProtobufCBuffer base;
	struct channel *channel;
	size_t left;
	struct span last;
};

// A large piece at the end, such as a reply with a part of the trace, is sent without a copy. Only
// the frame's own bytes and strings are large, so it outlasts this call.
static void pack_piece(ProtobufCBuffer *buffer, size_t size, const uint8_t *bytes)
{
	struct frame_packer *packer = (struct frame_packer *)buffer;
	packer->left -= size;
	if (!packer->left && size >= READ_SIZE)
		packer->last = (struct span){ bytes, size };
	else
		buffer_append(&packer->channel->out, bytes, size);
}

void channel_send(struct channel *channel, const Pb__IPCFrame *frame, int fd)
{
	size_t size = pb__ipcframe__get_packed_size(frame);
	if (LENGTH_SIZE + size > CHANNEL_MAX_FRAME)
		channel_abort(channel, "a frame for the peer would be larger than 128 KiB");
	if (channel_backlog(channel) + size > channel->max_backlog + channel->burst)
		channel_abort(channel, "the peer has stopped reading");
	if (fd >= 0) {
		channel->outgoing_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
		if (channel->outgoing_fd < 0)
			channel_abort(channel, "there are no descriptors left");
	}
	if (channel->closed_reason || channel->cannot_send)
		return;

	store_le32(buffer_reserve(&channel->out, LENGTH_SIZE), (uint32_t)size);
	channel->out.size += LENGTH_SIZE;
	struct frame_packer packer = { { pack_piece }, channel, size, NO_BYTES };
	pb__ipcframe__pack_to_buffer(frame, &packer.base);
	send_backlog(channel, packer.last);
}

void channel_hold(struct channel *channel, bool is_held)
{
	channel->is_held = is_held;
	if (!channel->closed_reason)
		watch_set(channel->watch, wanted_events(channel));
}

int channel_take_fd(struct channel *channel)
{
	return take_fd(&channel->received_fd);
}

size_t channel_backlog(const struct channel *channel)
{
	return channel->out.size - channel->sent;
}

void channel_limit_backlog(struct channel *channel, size_t size)
{
	channel->max_backlog = size;
}

void channel_allow_burst(struct channel *channel, size_t size)
{
	channel->burst = MAX(channel->burst, size);
}

bool channel_pause(struct channel *channel, long microseconds)
{
	struct pollfd wanted = { channel->fd, POLLRDHUP | (channel->out.size ? POLLOUT : 0), 0 };
	struct timespec timeout = { microseconds / 1000000, microseconds % 1000000 * 1000 };
	if (ppoll(&wanted, 1, &timeout, NULL) > 0 && (wanted.revents & ~POLLOUT))
		return false;
	if (channel->out.size)
		send_backlog(channel, NO_BYTES);
	return !channel->closed_reason && !channel->cannot_send;
}
