// The producer's side of the shared memory: hands out chunks to the writers of one connection, and
// commits the finished ones to the service in batches.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

#include "ipc/client.h"
#include "ipc/smb.h"

// How long a writer waits for the service to free a chunk. The kernel's buffer fills meanwhile, and
// the service gives up on a flush after 5 s.
enum {
	CHUNK_POOL_MAX_WAIT_MS = 2000
};

struct chunk_pool;

// Takes the memory. If it is private, commits carry the chunks' bytes. The client is borrowed.
struct chunk_pool *chunk_pool_create(uv_loop_t *loop, struct client *client, struct smb smb,
				     bool is_private);
void chunk_pool_destroy(struct chunk_pool *pool); // accepts NULL

// Takes a chunk if one is free right now. At first the pool uses only the start of the shared
// memory, so that the rest does not become resident.
bool chunk_pool_try(struct chunk_pool *pool, struct smb_chunk *chunk);
// The same, but makes the pool use all the memory from now on.
bool chunk_pool_try_all(struct chunk_pool *pool, struct smb_chunk *chunk);

// Commits what is pending, and blocks for up to CHUNK_POOL_MAX_WAIT_MS until a chunk is free. After
// a timeout, later calls fail without waiting until the service has freed a chunk.
bool chunk_pool_wait(struct chunk_pool *pool, struct smb_chunk *chunk);

// Completes a chunk. It is committed along with others, by the loop's next turn at the latest,
// unless the memory is private and the connection has a large backlog.
void chunk_pool_submit(struct chunk_pool *pool, const struct smb_chunk *chunk,
		       struct smb_chunk_header header, uint32_t target_buffer);

// Commits every submitted chunk now, whatever the backlog.
void chunk_pool_commit(struct chunk_pool *pool);
