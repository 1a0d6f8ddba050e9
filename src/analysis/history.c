#include "analysis/history.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/scratch.h"

// 20 MiB of steps are in memory. Block N can only be in place N % PLACES.
enum {
	BLOCK_STEPS = 1024,
	BLOCK_BYTES = BLOCK_STEPS * sizeof(struct history_step),
	PLACES = 512,
};

struct history_block {
	struct history_step *steps; // NULL until it is used
	uint32_t number;
	bool is_changed;
};

void history_deinit(struct step_history *history)
{
	if (history->blocks)
		FOR_EACH(block, history->blocks, PLACES)
			free(block->steps);
	free(history->blocks);
	if (history->has_file)
		close(history->fd);
}

static int store(struct step_history *history, const struct history_block *block)
{
	if (!history->has_file && (history->fd = scratch_open(&history->failure)) < 0)
		return history->fd;
	history->has_file = true;
	int result = lseek(history->fd, (off_t)block->number * BLOCK_BYTES, SEEK_SET) < 0
			     ? -errno
			     : fd_write_all(history->fd, block->steps, BLOCK_BYTES);
	if (result < 0)
		return fail(&history->failure, -result, "cannot write a temporary file in %s",
			    scratch_folder());
	return 0;
}

// Brings a block into memory, after writing out the one that has its place. A new block is not in
// the file yet. Returns NULL after an error.
static struct history_block *load(struct step_history *history, uint32_t number, bool is_new)
{
	if (!history->blocks)
		history->blocks = xcalloc(PLACES, sizeof(*history->blocks));
	struct history_block *block = &history->blocks[number % PLACES];
	if (!block->steps)
		*block = (struct history_block){ xcalloc(1, BLOCK_BYTES), number, false };
	if (block->number != number && !history->error) {
		history->error = block->is_changed ? store(history, block) : 0;
		if (!history->error && !is_new &&
		    pread(history->fd, block->steps, BLOCK_BYTES, (off_t)number * BLOCK_BYTES) !=
			    BLOCK_BYTES)
			history->error =
				fail(&history->failure, EIO, "cannot read a temporary file");
		block->number = number;
		block->is_changed = false;
	}
	return history->error ? NULL : block;
}

uint32_t history_add(struct step_history *history, const struct history_step *step)
{
	uint32_t index = history->count;
	if (index == UINT32_MAX && !history->error)
		history->error = refuse(&history->failure,
					"that time has too many events; give a shorter one");
	struct history_block *block = load(history, index / BLOCK_STEPS, index % BLOCK_STEPS == 0);
	if (!block)
		return 0;
	block->steps[index % BLOCK_STEPS] = *step;
	block->is_changed = true;
	return ++history->count;
}

struct history_step history_get(struct step_history *history, uint32_t number)
{
	const struct history_block *block =
		number ? load(history, (number - 1) / BLOCK_STEPS, false) : NULL;
	return block ? block->steps[(number - 1) % BLOCK_STEPS] : (struct history_step){ 0 };
}
