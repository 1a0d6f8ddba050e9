#include "ipc/chunk_pool.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "producer_port.pb-c.h"
#include "wire/message.h"

enum {
	// Each commit wakes the service. Fewer cost less CPU, but keep more memory in use.
	COMMIT_BYTES = 256 << 10,
	MAX_MOVES = 64, // the chunks in one CommitData call
	// Any burst would make all the memory resident. So writers keep to its first bytes, until
	// one has had to wait LATE_MS for the service.
	FIRST_USABLE_SIZE = 3 * COMMIT_BYTES,
	LATE_MS = 10,
	// Past this backlog, private chunks stay in the pool. A slow link then makes the writers
	// wait or drop packets, and does not overflow the connection.
	MAX_BACKLOG = 512 << 10,
	BACKLOG_RETRY_MS = 10,
	FIRST_PAUSE_US = 100,
	LONGEST_PAUSE_US = 20000,
};

struct submitted {
	struct smb_chunk chunk;
	uint32_t target_buffer;
};

struct chunk_pool {
	struct smb smb;
	size_t usable_size;
	bool is_private;
	bool gave_up; // a wait has run out, and no chunk has come free since
	struct client *client;
	struct timer *timer;
	struct submitted *pending; // with room for every page
	size_t pending_count;
};

static void send_moves(struct chunk_pool *pool, const struct submitted *first, size_t count)
{
	Pb__CommitDataRequest__ChunksToMove moves[MAX_MOVES], *pointers[MAX_MOVES];
	for (size_t i = 0; i < count; i++) {
		pointers[i] = &moves[i];
		pb__commit_data_request__chunks_to_move__init(&moves[i]);
		PB_SET(&moves[i], page, first[i].chunk.page);
		PB_SET(&moves[i], chunk, 0);
		PB_SET(&moves[i], target_buffer, first[i].target_buffer);
		if (pool->is_private)
			PB_SET(&moves[i], data,
			       ((ProtobufCBinaryData){ first[i].chunk.size,
						       first[i].chunk.start }));
	}
	Pb__CommitDataRequest request = PB__COMMIT_DATA_REQUEST__INIT;
	request.chunks_to_move = pointers;
	request.n_chunks_to_move = count;
	client_call(pool->client, "CommitData", &request, NULL);
}

static void commit(struct chunk_pool *pool, bool despite_backlog)
{
	size_t done = 0;
	while (done < pool->pending_count) {
		if (pool->is_private && !despite_backlog &&
		    channel_backlog(client_channel(pool->client)) > MAX_BACKLOG)
			break;
		// A private chunk travels inside its call, and so has a frame to itself.
		size_t count = pool->is_private ? 1 : MIN(pool->pending_count - done, MAX_MOVES);
		send_moves(pool, pool->pending + done, count);
		if (pool->is_private)
			smb_recycle(&pool->smb, &pool->pending[done].chunk);
		done += count;
	}
	pool->pending_count -= done;
	memmove(pool->pending, pool->pending + done, pool->pending_count * sizeof(*pool->pending));
	if (pool->pending_count)
		timer_start(pool->timer, BACKLOG_RETRY_MS);
	else
		timer_stop(pool->timer);
}

static void on_timer(void *context)
{
	commit(context, false);
}

struct chunk_pool *chunk_pool_create(uv_loop_t *loop, struct client *client, struct smb smb,
				     bool is_private)
{
	struct chunk_pool *pool = xmalloc(sizeof(*pool));
	*pool = (struct chunk_pool){
		.smb = smb,
		.usable_size = is_private ? SIZE_MAX : FIRST_USABLE_SIZE,
		.is_private = is_private,
		.client = client,
		.timer = loop_timer_create(loop, on_timer, pool),
		.pending = xcalloc(smb.size / smb.page_size, sizeof(struct submitted)),
	};
	return pool;
}

void chunk_pool_destroy(struct chunk_pool *pool)
{
	if (!pool)
		return;
	loop_timer_destroy(pool->timer);
	smb_deinit(&pool->smb);
	free(pool->pending);
	free(pool);
}

bool chunk_pool_try(struct chunk_pool *pool, struct smb_chunk *chunk)
{
	if (!smb_acquire(&pool->smb, pool->usable_size, chunk))
		return false;
	pool->gave_up = false;
	return true;
}

bool chunk_pool_try_all(struct chunk_pool *pool, struct smb_chunk *chunk)
{
	pool->usable_size = SIZE_MAX;
	return chunk_pool_try(pool, chunk);
}

bool chunk_pool_wait(struct chunk_pool *pool, struct smb_chunk *chunk)
{
	uint64_t start = clock_ns(CLOCK_MONOTONIC);
	// Nothing announces a free chunk, so look again after growing pauses.
	for (long pause_us = FIRST_PAUSE_US;; pause_us = MIN(2 * pause_us, LONGEST_PAUSE_US)) {
		commit(pool, false);
		if (chunk_pool_try(pool, chunk))
			return true;
		if (pool->gave_up || !channel_pause(client_channel(pool->client), pause_us))
			return false;
		uint64_t waited_ms = (clock_ns(CLOCK_MONOTONIC) - start) / NS_PER_MS;
		if (waited_ms >= LATE_MS && chunk_pool_try_all(pool, chunk))
			return true;
		if (waited_ms >= CHUNK_POOL_MAX_WAIT_MS) {
			log_warning(
				"the service has freed no shared memory for %d ms; dropping data "
				"until it does",
				CHUNK_POOL_MAX_WAIT_MS);
			pool->gave_up = true;
		}
	}
}

void chunk_pool_submit(struct chunk_pool *pool, const struct smb_chunk *chunk,
		       struct smb_chunk_header header, uint32_t target_buffer)
{
	// The list has room for every page, so it is full here only if the service has freed chunks
	// that we have not committed.
	if (pool->pending_count == pool->smb.size / pool->smb.page_size)
		commit(pool, true);
	smb_complete(&pool->smb, chunk, header);
	pool->pending[pool->pending_count++] = (struct submitted){ *chunk, target_buffer };
	if (pool->pending_count * pool->smb.page_size >= MIN(COMMIT_BYTES, pool->smb.size / 4))
		commit(pool, false);
	else if (pool->pending_count == 1)
		timer_start(pool->timer, 0);
}

void chunk_pool_commit(struct chunk_pool *pool)
{
	commit(pool, true);
}
