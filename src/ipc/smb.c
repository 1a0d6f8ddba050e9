#include "ipc/smb.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/bytes.h"
#include "base/cleanup.h"
#include "base/macros.h"
#include "wire/varint.h"

enum {
	PAGE_HEADER_SIZE = 8,
	MIN_PAGE_SIZE = 4 << 10,
	MAX_PAGE_SIZE = 64 << 10,
	FLAGS_SHIFT = 10, // in a chunk header's `counts`
	SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL,
	// An honest producer changes a state word a few times for each chunk. A hostile one could
	// keep the service's compare-and-swap failing forever.
	MAX_SWAP_TRIES = 1000,
};

// The parts of a state word, which smb.h draws.
enum {
	STATE_BITS = 2,
	STATE_MASK = (1 << STATE_BITS) - 1,
	LAYOUT_SHIFT = 28,
	LAYOUT_MASK = 7,
	ALL_STATES_MASK = (1 << LAYOUT_SHIFT) - 1,
	LAYOUT_ONE_CHUNK = 1 << LAYOUT_SHIFT,
};

static _Atomic uint32_t *state_word(const struct smb *smb, uint32_t page)
{
	return (_Atomic uint32_t *)(smb->base + page * smb->page_size);
}

bool smb_sizes_are_valid(uint64_t size, size_t page_size)
{
	return page_size >= MIN_PAGE_SIZE && page_size <= MAX_PAGE_SIZE &&
	       !(page_size & (page_size - 1)) && size && size <= SMB_MAX_SIZE &&
	       size % page_size == 0;
}

// With a descriptor of -1, maps private memory.
static int map(struct smb *smb, int fd, uint64_t size, size_t page_size, struct failure *err)
{
	if (!smb_sizes_are_valid(size, page_size))
		return refuse(err, "shared memory of %llu bytes in pages of %zu is not valid",
			      (unsigned long long)size, page_size);
	void *base = mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE,
			  fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
	if (base == MAP_FAILED)
		return fail(err, errno, "cannot map the shared memory");
	*smb = (struct smb){ base, (size_t)size, page_size };
	return 0;
}

int smb_map(struct smb *smb, int fd, size_t page_size, struct failure *err)
{
	struct stat status;
	if (fstat(fd, &status) < 0)
		return fail(err, errno, "the peer sent no usable shared memory");
	return map(smb, fd, (uint64_t)status.st_size, page_size, err);
}

int smb_adopt(struct smb *smb, int fd, size_t page_size, struct failure *err)
{
	// Memory that can shrink, or huge pages that can run out, would end us with SIGBUS.
	struct stat status;
	int seals = fcntl(fd, F_GET_SEALS);
	if (seals < 0 || (seals & SEALS) != SEALS || fstat(fd, &status) < 0 ||
	    status.st_blksize > MAX_PAGE_SIZE)
		return refuse(err, "its shared memory is not a sealed memfd of ordinary pages");
	return smb_map(smb, fd, page_size, err);
}

int smb_create(struct smb *smb, size_t size, size_t page_size, struct failure *err)
{
	AUTO_CLOSE int fd = memfd_create("traceferry", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0 || ftruncate(fd, (off_t)size) < 0 || fcntl(fd, F_ADD_SEALS, SEALS) < 0)
		return fail(err, errno, "cannot create shared memory");
	int result = map(smb, fd, size, page_size, err);
	return result < 0 ? result : take_fd(&fd);
}

int smb_allocate(struct smb *smb, size_t size, size_t page_size, struct failure *err)
{
	return map(smb, -1, size, page_size, err);
}

void smb_deinit(struct smb *smb)
{
	if (smb->base)
		munmap(smb->base, smb->size);
	*smb = (struct smb){ 0 };
}

bool smb_acquire(const struct smb *smb, size_t usable_size, struct smb_chunk *chunk)
{
	for (uint32_t page = 0; page < MIN(usable_size, smb->size) / smb->page_size; page++) {
		uint32_t expected = 0;
		// Acquire pairs with the service's release, after it has copied the old contents.
		if (atomic_load_explicit(state_word(smb, page), memory_order_relaxed) != 0 ||
		    !atomic_compare_exchange_strong_explicit(
			    state_word(smb, page), &expected,
			    htole32(LAYOUT_ONE_CHUNK | SMB_BEING_WRITTEN), memory_order_acq_rel,
			    memory_order_relaxed))
			continue;
		*chunk = (struct smb_chunk){ smb->base + page * smb->page_size + PAGE_HEADER_SIZE,
					     smb->page_size - PAGE_HEADER_SIZE, page, 0 };
		return true;
	}
	return false;
}

void smb_publish(const struct smb_chunk *chunk, struct smb_chunk_header header)
{
	_Atomic uint32_t *words = (_Atomic uint32_t *)chunk->start;
	uint32_t counts = (uint32_t)(header.fragment_count | header.flags << FLAGS_SHIFT);
	atomic_store_explicit(words, htole32(header.chunk_id), memory_order_relaxed);
	// The count goes last, with release: smb_load_header is the other half.
	atomic_store_explicit(words + 1, htole32(header.writer_id | counts << 16),
			      memory_order_release);
}

void smb_complete(const struct smb *smb, const struct smb_chunk *chunk,
		  struct smb_chunk_header header)
{
	smb_publish(chunk, header);
	// The page has no other chunk, so nobody else changes its word now. Release publishes the
	// contents to the service, which loads the word with acquire.
	atomic_store_explicit(state_word(smb, chunk->page),
			      htole32(LAYOUT_ONE_CHUNK | SMB_COMPLETE), memory_order_release);
}

void smb_recycle(const struct smb *smb, const struct smb_chunk *chunk)
{
	atomic_store_explicit(state_word(smb, chunk->page), 0, memory_order_relaxed);
}

// Fills in the chunk's start and size by the layout in `word`, and returns its state there.
static enum smb_state locate(const struct smb *smb, uint32_t word, struct smb_chunk *chunk)
{
	static const uint8_t chunk_counts[LAYOUT_MASK + 1] = { 0, 1, 2, 4, 7, SMB_MAX_CHUNKS };
	uint32_t count = chunk_counts[(word >> LAYOUT_SHIFT) & LAYOUT_MASK];
	if (chunk->index >= count)
		return SMB_NO_CHUNK;
	// Rounded down, so that the words of every chunk's header are aligned.
	chunk->size = ((smb->page_size - PAGE_HEADER_SIZE) / count) & ~(size_t)3;
	chunk->start = smb->base + chunk->page * smb->page_size + PAGE_HEADER_SIZE +
		       chunk->index * chunk->size;
	return (word >> (STATE_BITS * chunk->index)) & STATE_MASK;
}

enum smb_state smb_peek(const struct smb *smb, struct smb_chunk *chunk)
{
	if (!smb->base || chunk->page >= smb->size / smb->page_size)
		return SMB_NO_CHUNK;
	uint32_t word = atomic_load_explicit(state_word(smb, chunk->page), memory_order_acquire);
	return locate(smb, le32toh(word), chunk);
}

// False if the chunk is not in the state `from`. The producer may be changing the page's other
// chunks, which share the word, so this retries.
static bool change_state(const struct smb *smb, struct smb_chunk *chunk, enum smb_state from,
			 enum smb_state to)
{
	_Atomic uint32_t *place = state_word(smb, chunk->page);
	uint32_t seen = atomic_load_explicit(place, memory_order_acquire);
	for (int i = 0; i < MAX_SWAP_TRIES && locate(smb, le32toh(seen), chunk) == from; i++) {
		uint32_t word =
			le32toh(seen) ^ ((uint32_t)(from ^ to) << (STATE_BITS * chunk->index));
		// With its last chunk the page becomes free, and can be divided anew.
		if (!(word & ALL_STATES_MASK))
			word = 0;
		if (atomic_compare_exchange_weak_explicit(place, &seen, htole32(word),
							  memory_order_acq_rel,
							  memory_order_acquire))
			return true;
	}
	return false;
}

bool smb_begin_read(const struct smb *smb, struct smb_chunk *chunk)
{
	return smb_peek(smb, chunk) == SMB_COMPLETE &&
	       change_state(smb, chunk, SMB_COMPLETE, SMB_BEING_READ);
}

void smb_end_read(const struct smb *smb, struct smb_chunk *chunk)
{
	// Otherwise a scrape could take this header for that of the chunk's next writer.
	memset(chunk->start, 0, SMB_CHUNK_HEADER_SIZE);
	change_state(smb, chunk, SMB_BEING_READ, SMB_FREE);
}

struct smb_chunk_header smb_decode_header(const uint8_t *start)
{
	uint16_t counts = load_u16(start + 6, false);
	return (struct smb_chunk_header){
		.chunk_id = load_u32(start, false),
		.writer_id = load_u16(start + 4, false),
		.fragment_count = counts & SMB_MAX_FRAGMENTS,
		.flags = (uint8_t)(counts >> FLAGS_SHIFT),
	};
}

struct smb_chunk_header smb_load_header(const struct smb_chunk *chunk)
{
	// Load the fragment count first. The producer raises it with release, after it has written
	// the chunk id and the fragments that it counts.
	const _Atomic uint32_t *place = (const _Atomic uint32_t *)chunk->start;
	uint32_t words[2];
	words[1] = atomic_load_explicit(place + 1, memory_order_acquire);
	words[0] = atomic_load_explicit(place, memory_order_relaxed);
	return smb_decode_header((const uint8_t *)words);
}

enum fragment_kind smb_take_fragment(struct span *rest, struct span *fragment)
{
	// Decode a copy of the size. If the compiler loaded it from shared memory a second time,
	// the producer could change it after the check.
	const volatile uint8_t *shared = rest->data;
	uint8_t copy[SMB_FRAGMENT_HEADER_SIZE];
	size_t copied = MIN(rest->size, sizeof(copy));
	for (size_t i = 0; i < copied; i++)
		copy[i] = shared[i];
	uint64_t size;
	size_t header_size = varint_decode(copy, copied, &size);
	if (!header_size)
		return FRAGMENT_MALFORMED;
	if (size == SMB_FRAGMENT_ABANDONED)
		return FRAGMENT_ABANDONED;
	struct span body = span_from(*rest, header_size);
	if (size > body.size)
		return FRAGMENT_MALFORMED;
	*fragment = (struct span){ body.data, (size_t)size };
	*rest = span_from(body, (size_t)size);
	return FRAGMENT_WHOLE;
}
