// The shared memory buffer between a producer and a service: its layout, and the states of its
// chunks. No other module touches a state word.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/bytes.h"
#include "base/failure.h"
#include "base/span.h"

enum {
	SMB_MAX_SIZE = 32 << 20,
	SMB_CHUNK_HEADER_SIZE = 8,
	SMB_FRAGMENT_HEADER_SIZE = 4, // its size, as a padded varint
	SMB_MAX_CHUNKS = 14,	      // of a page
	SMB_MAX_FRAGMENTS = 1023,
	SMB_MAX_WRITER_ID = 32767,
	// As the size of a fragment: its packet was given up.
	SMB_FRAGMENT_ABANDONED = 0x0fffffff,
};

enum smb_chunk_flag {
	SMB_CONTINUES_PREVIOUS = 1 << 0,
	SMB_CONTINUES_IN_NEXT = 1 << 1,
	SMB_NEEDS_PATCHING = 1 << 2,
};

enum smb_state {
	SMB_FREE,
	SMB_BEING_WRITTEN,
	SMB_BEING_READ,
	SMB_COMPLETE,
	SMB_NO_CHUNK, // there is no such page, or it is not divided that way
};

struct smb {
	uint8_t *base;
	size_t size, page_size;
};

struct smb_chunk {
	uint8_t *start; // its header; NULL for no chunk
	size_t size;
	uint32_t page, index;
};

struct smb_chunk_header {
	uint32_t chunk_id;
	uint16_t writer_id, fragment_count;
	uint8_t flags;
};

bool smb_sizes_are_valid(uint64_t size, size_t page_size);

// Maps the service's memory. The descriptor is borrowed.
int smb_map(struct smb *smb, int fd, size_t page_size, struct failure *err);

// Private memory with the same layout, for a service on another machine.
int smb_allocate(struct smb *smb, size_t size, size_t page_size, struct failure *err);

// Maps memory that a producer has provided, if it cannot be pulled from under us.
int smb_adopt(struct smb *smb, int fd, size_t page_size, struct failure *err);
// Makes and maps new memory. Returns its descriptor, for the caller to close, or a negative errno.
int smb_create(struct smb *smb, size_t size, size_t page_size, struct failure *err);
void smb_deinit(struct smb *smb); // accepts a zeroed struct

// Takes a free page as one chunk, "being written". It takes the lowest within the first
// `usable_size` bytes, so pages that are never needed never become resident.
bool smb_acquire(const struct smb *smb, size_t usable_size, struct smb_chunk *chunk);

// Writes the header of a chunk that is still being written, for a service that scrapes it.
void smb_publish(const struct smb_chunk *chunk, struct smb_chunk_header header);
// Writes the header and marks the chunk complete. It must not be touched again.
void smb_complete(const struct smb *smb, const struct smb_chunk *chunk,
		  struct smb_chunk_header header);

// Frees the page of a complete chunk in private memory.
void smb_recycle(const struct smb *smb, const struct smb_chunk *chunk);

// The service's side. The producer can change any byte at any moment, and none of these rely on it.
// The first two take a chunk's page and index, and fill in the rest.
enum smb_state smb_peek(const struct smb *smb, struct smb_chunk *chunk);
// Takes a complete chunk for reading. False if there is none.
bool smb_begin_read(const struct smb *smb, struct smb_chunk *chunk);
void smb_end_read(const struct smb *smb, struct smb_chunk *chunk);
struct smb_chunk_header smb_load_header(const struct smb_chunk *chunk);
// For a chunk that came over the socket.
struct smb_chunk_header smb_decode_header(const uint8_t *start);

enum fragment_kind {
	FRAGMENT_WHOLE,
	FRAGMENT_ABANDONED,
	FRAGMENT_MALFORMED
};
// Takes a fragment off the front of `rest`. It reads each byte once, so they may be changing.
enum fragment_kind smb_take_fragment(struct span *rest, struct span *fragment);
