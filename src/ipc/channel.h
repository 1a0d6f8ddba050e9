// A stream socket that carries Perfetto's IPCFrames, and descriptors beside them. It never blocks
// the loop: what the socket does not take at once is queued as the channel's backlog.
//
//   | length (4 bytes, little-endian) | IPCFrame | length | IPCFrame | ...
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <uv.h>

#include "ipc.pb-c.h"

enum {
	CHANNEL_MAX_FRAME = 128 << 10, // with its length
	CHANNEL_MAX_BACKLOG = 8 << 20,
};

// The reason that on_closed gives when the other side has closed the connection.
#define CHANNEL_PEER_GONE "the peer has gone"

struct channel;

struct channel_handler {
	// The frame is borrowed. This must not destroy the channel, but may call channel_abort.
	void (*on_frame)(void *context, const Pb__IPCFrame *frame);
	// The last call. It may destroy the channel.
	void (*on_closed)(void *context, const char *reason);
	void *context;
	void (*on_drained)(void *context); // a backlog has been sent in full; may be NULL
};

// Takes the socket, which must be non-blocking, even on failure. NULL if the loop cannot watch it.
struct channel *channel_create(uv_loop_t *loop, int fd, struct channel_handler handler);
void channel_destroy(struct channel *channel);

// Sends the frame or queues it, with a copy of `fd` unless that is -1. A failure shows up later, as
// on_closed.
void channel_send(struct channel *channel, const Pb__IPCFrame *frame, int fd);

// Ends the connection and drops the backlog. on_closed follows from the loop with this reason,
// which must stay valid until then. Only the first call counts.
void channel_abort(struct channel *channel, const char *reason);

// While it is held, the channel takes nothing from its socket, so that the peer has to wait. Frames
// that it has already taken are still handled.
void channel_hold(struct channel *channel, bool is_held);
// The descriptor that came with this or an earlier frame, or -1. The caller owns it.
int channel_take_fd(struct channel *channel);

// The bytes that the socket has not taken yet.
size_t channel_backlog(const struct channel *channel);
// A backlog that passes its limit ends the connection. The default is CHANNEL_MAX_BACKLOG.
void channel_limit_backlog(struct channel *channel, size_t size);
// Raises that limit by `size` until the backlog is next empty.
void channel_allow_burst(struct channel *channel, size_t size);

// Blocks for up to the given time, or until some of the backlog has been sent. No frame is handled
// meanwhile. False if the peer has gone.
bool channel_pause(struct channel *channel, long microseconds);
