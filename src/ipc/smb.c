#include "ipc/smb.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/bytes.h"

enum {
	PAGE_HEADER_SIZE = 8,
	MIN_PAGE_SIZE = 4 << 10,
	MAX_PAGE_SIZE = 64 << 10,
	FLAGS_SHIFT = 10
};

// A state word has two bits for each chunk, and above them how the page is divided. 0 is a free
// page.
enum {
	CHUNK_FREE,
	CHUNK_BEING_WRITTEN,
	CHUNK_BEING_READ,
	CHUNK_COMPLETE
};
enum {
	LAYOUT_SHIFT = 28,
	ONE_CHUNK = 1 << LAYOUT_SHIFT
};

static _Atomic uint32_t *state_word(const struct smb *smb, uint32_t page)
{
	return (_Atomic uint32_t *)(smb->base + page * smb->page_size);
}

static int map(struct smb *smb, int fd, uint64_t size, size_t page_size, struct failure *err)
{
	if (page_size < MIN_PAGE_SIZE || page_size > MAX_PAGE_SIZE ||
	    (page_size & (page_size - 1)) || !size || size > SMB_MAX_SIZE || size % page_size)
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
		return fail(err, errno, "the service sent no usable shared memory");
	return map(smb, fd, (uint64_t)status.st_size, page_size, err);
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

bool smb_acquire(const struct smb *smb, struct smb_chunk *chunk)
{
	for (uint32_t page = 0; page < smb->size / smb->page_size; page++) {
		uint32_t expected = 0;
		// Acquire pairs with the service's release, after it has copied the old contents.
		if (atomic_load_explicit(state_word(smb, page), memory_order_relaxed) != 0 ||
		    !atomic_compare_exchange_strong_explicit(
			    state_word(smb, page), &expected,
			    htole32(ONE_CHUNK | CHUNK_BEING_WRITTEN), memory_order_acq_rel,
			    memory_order_relaxed))
			continue;
		*chunk = (struct smb_chunk){ smb->base + page * smb->page_size + PAGE_HEADER_SIZE,
					     smb->page_size - PAGE_HEADER_SIZE, page };
		return true;
	}
	return false;
}

void smb_complete(const struct smb *smb, const struct smb_chunk *chunk,
		  struct smb_chunk_header header)
{
	store_le32(chunk->start, header.chunk_id);
	store_le16(chunk->start + 4, header.writer_id);
	store_le16(chunk->start + 6,
		   (uint16_t)(header.fragment_count | header.flags << FLAGS_SHIFT));
	// The page has no other chunk, so nobody else changes its word now. Release publishes the
	// contents to the service, which loads the word with acquire.
	atomic_store_explicit(state_word(smb, chunk->page), htole32(ONE_CHUNK | CHUNK_COMPLETE),
			      memory_order_release);
}

void smb_recycle(const struct smb *smb, const struct smb_chunk *chunk)
{
	atomic_store_explicit(state_word(smb, chunk->page), 0, memory_order_relaxed);
}

void smb_put_fragment_size(uint8_t *out, uint32_t size)
{
	store_le32(out, 0x808080 | (size & 0x7f) | (size << 1 & 0x7f00) | (size << 2 & 0x7f0000) |
				(size << 3 & 0x7f000000));
}
