// The shared memory buffer (SMB) between a producer and a service: its layout, which is Perfetto's
// ABI, and the states of its chunks. No other module touches a state word.
//
// The memory is an array of pages. A page is divided into 1, 2, 4, 7 or 14 chunks of equal size,
// and a chunk holds fragments of the packets of one writer. All numbers are little-endian.
//
//   page       | state word (4) | reserved (4) | chunk 0 | chunk 1 | ...
//
//   state word   bit 31   30..28   27..26           3..2      1..0
//              | unused | layout | chunk 13 | ... | chunk 1 | chunk 0 |
//              Layouts 1 to 5 are the five divisions, and each chunk has an enum smb_state. The
//              word of a free page is 0.
//
//   chunk      | chunk id (4) | writer id (2) | counts (2) | fragment | fragment | ... | unused |
//              The low 10 bits of `counts` are the number of fragments, the high 6 are flags.
//
//   fragment   | size (a varint, usually padded to 4 bytes) | a packet, or a part of one |
//
// A writer numbers its chunks from 0. Only a chunk's first fragment can continue a packet, and only
// its last can be continued. A chunk's state says who may touch the chunk:
//
//                    smb_acquire (producer)
//             FREE -------------------------> BEING_WRITTEN
//              ^                                    |
//              | smb_end_read (service)             | smb_complete (producer), then CommitData
//              |                                    v
//         BEING_READ <-------------------------  COMPLETE
//                    smb_begin_read (service)
//
// The service may also scrape a chunk: copy what a BEING_WRITTEN or COMPLETE chunk holds so far,
// without waiting for its commit and without changing its state.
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
	SMB_FRAGMENT_HEADER_SIZE = 4, // at most
	SMB_MAX_CHUNKS = 14,	      // in a page
	SMB_MAX_FRAGMENTS = 1023,     // in a chunk
	SMB_MAX_WRITER_ID = 32767,
	// In place of a fragment's size: the writer has given up the packet.
	SMB_FRAGMENT_ABANDONED = 0x0fffffff,
};

enum smb_chunk_flag {
	SMB_CONTINUES_PREVIOUS = 1 << 0, // the first fragment is not the start of its packet
	SMB_CONTINUES_IN_NEXT = 1 << 1,	 // the last fragment is not the end of its packet
	SMB_NEEDS_PATCHING = 1 << 2,	 // a later CommitData fills in lengths in the last fragment
};

enum smb_state {
	SMB_FREE,
	SMB_BEING_WRITTEN,
	SMB_BEING_READ,
	SMB_COMPLETE,
	SMB_NO_CHUNK, // never stored: the page does not exist, or has no chunk of that index
};

struct smb {
	uint8_t *base; // NULL if nothing is mapped
	size_t size, page_size;
};

struct smb_chunk {
	uint8_t *start; // of the header; NULL for no chunk
	size_t size;	// with the header
	uint32_t page, index;
};

struct smb_chunk_header {
	uint32_t chunk_id;
	uint16_t writer_id, fragment_count;
	uint8_t flags;
};

// The page size must be a power of two from 4 to 64 KiB, and divide a size of up to SMB_MAX_SIZE.
bool smb_sizes_are_valid(uint64_t size, size_t page_size);

// For a producer: maps the memory that the service has sent. The descriptor is borrowed.
int smb_map(struct smb *smb, int fd, size_t page_size, struct failure *err);
// For a producer that cannot share memory with its service: private memory with the same layout.
int smb_allocate(struct smb *smb, size_t size, size_t page_size, struct failure *err);
// For the service: maps memory that a producer has provided, unless an access to it could raise
// SIGBUS. The descriptor is borrowed.
int smb_adopt(struct smb *smb, int fd, size_t page_size, struct failure *err);
// For the service: makes and maps new memory. Returns its descriptor, for the caller to close, or a
// negative errno.
int smb_create(struct smb *smb, size_t size, size_t page_size, struct failure *err);
void smb_deinit(struct smb *smb); // accepts a zeroed struct

// The producer's side. Our producer always uses a whole page as one chunk.

// Takes the lowest free page within the first `usable_size` bytes, so that pages that are never
// needed never become resident. False if there is none.
bool smb_acquire(const struct smb *smb, size_t usable_size, struct smb_chunk *chunk);
// Writes the header of a chunk that is still being written, for a service that scrapes it.
void smb_publish(const struct smb_chunk *chunk, struct smb_chunk_header header);
// Writes the header and marks the chunk complete. The caller must not touch the chunk again.
void smb_complete(const struct smb *smb, const struct smb_chunk *chunk,
		  struct smb_chunk_header header);
// Frees the page of a complete chunk in private memory, where no service can do so.
void smb_recycle(const struct smb *smb, const struct smb_chunk *chunk);

// The service's side. These are safe although the producer can change any byte at any moment.

// Returns the state of the chunk that chunk->page and chunk->index name, and fills in its start and
// size if it exists.
enum smb_state smb_peek(const struct smb *smb, struct smb_chunk *chunk);
// As smb_peek, but takes the chunk for reading. False unless it was complete.
bool smb_begin_read(const struct smb *smb, struct smb_chunk *chunk);
// Frees the chunk, and its page too if all the other chunks of that page are free.
void smb_end_read(const struct smb *smb, struct smb_chunk *chunk);
struct smb_chunk_header smb_load_header(const struct smb_chunk *chunk);
// The same for a chunk that came over the socket, and so cannot change.
struct smb_chunk_header smb_decode_header(const uint8_t *start);

enum fragment_kind {
	FRAGMENT_WHOLE,
	FRAGMENT_ABANDONED,
	FRAGMENT_MALFORMED
};

// Takes a fragment off the front of `rest`, which is part of a chunk's body and may be in shared
// memory. Changes *rest and *fragment only if it returns FRAGMENT_WHOLE.
enum fragment_kind smb_take_fragment(struct span *rest, struct span *fragment);
