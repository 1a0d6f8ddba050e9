#include "ftrace/control/undo.h"

#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "ftrace/control/journal.h"

struct undo_step {
	struct undo_log *log;
	struct undo_step *older, *newer;
	const struct tracefs *fs;
	// Speeds up the search: a session can enable thousands of events, whose paths start alike.
	uint32_t path_hash;
	int mode;
	uint64_t journal_id;
	size_t ref_count;
	char *path, *text; // the write that undoes the change
};

static uint32_t hash(const char *text)
{
	uint32_t sum = 0;
	while (*text)
		sum = 31 * sum + (uint8_t)*text++;
	return sum;
}

static struct undo_step *find(const struct undo_log *log, const struct change *change)
{
	uint32_t path_hash = hash(change->path);
	for (struct undo_step *step = log->newest; step; step = step->older)
		if (step->path_hash == path_hash && step->mode == change->mode &&
		    text_equal(step->path, change->path) &&
		    (change->mode == O_TRUNC || text_equal(step->text, change->undo_text)))
			return step;
	return NULL;
}

// Call this before making the change, so that the journal never lacks a change that is in force.
static struct undo_step *record(struct undo_log *log, const struct change *change)
{
	struct undo_step *step = xmalloc(sizeof(*step));
	*step = (struct undo_step){
		.log = log,
		.older = log->newest,
		.fs = change->fs,
		.path_hash = hash(change->path),
		.mode = change->mode,
		.journal_id = journal_add_write(change->fs, change->path, change->mode,
						change->undo_text),
		.path = xstrdup(change->path),
		.text = xstrdup(change->undo_text),
	};
	if (log->newest)
		log->newest->newer = step;
	log->newest = step;
	return step;
}

static void forget(struct undo_log *log, struct undo_step *step)
{
	if (step->older)
		step->older->newer = step->newer;
	if (log->newest == step)
		log->newest = step->older;
	else
		step->newer->older = step->older;
	if (step->journal_id)
		journal_drop(step->journal_id);
	free(step->path);
	free(step->text);
	free(step);
}

static void revert(struct undo_log *log, struct undo_step *step)
{
	struct failure err;
	int result = tracefs_write(step->fs, step->path, step->mode, step->text, &err);
	// Another traceferry is using the definition. The journal keeps it for that one to remove.
	if (result == -EBUSY && text_equal(step->path, "synthetic_events")) {
		step->journal_id = 0;
		result = 0;
	}
	// An event whose module has been unloaded needs no disabling.
	if (result < 0 && result != -ENOENT && result != -ENODEV)
		log_error("cannot put tracefs back as it was: %s", err.message);
	forget(log, step);
}

static void add_ref(struct undo_step *step, struct undo_refs *refs)
{
	step->ref_count++;
	if (refs)
		*APPEND(refs->steps, refs->count) = step;
}

bool undo_share(struct undo_log *log, const struct change *change, struct undo_refs *refs)
{
	struct undo_step *step = find(log, change);
	if (step)
		add_ref(step, refs);
	return step;
}

int undo_apply(struct undo_log *log, const struct change *change, struct undo_refs *refs,
	       struct failure *err)
{
	if (undo_share(log, change, refs))
		return 0;
	struct undo_step *step = record(log, change);
	int result = tracefs_write(change->fs, change->path, change->mode, change->text, err);
	if (result < 0)
		forget(log, step);
	else
		add_ref(step, refs);
	return result;
}

int undo_set(struct undo_log *log, const struct tracefs *fs, const char *path, const char *text,
	     const char *undo_text, struct failure *err)
{
	struct change change = { fs, path, O_TRUNC, text, undo_text };
	if (find(log, &change))
		return tracefs_write(fs, path, O_TRUNC, text, err);
	AUTO_FREE char *current = NULL;
	if (!undo_text) {
		current = file_text(fs->fd, "%s", path);
		if (!current)
			return fail(err, errno, "cannot read %s/%s", fs->path, path);
		change.undo_text = current;
	}

	// Opening some files empties them, so even a refused value may have changed something.
	struct undo_step *step = record(log, &change);
	int result = tracefs_write(fs, path, O_TRUNC, text, err);
	if (result < 0) {
		file_write(fs->fd, path, O_TRUNC, step->text);
		forget(log, step);
	}
	return result;
}

bool undo_has_file(const struct undo_log *log, const char *path)
{
	return find(log, &(struct change){ .path = path, .mode = O_TRUNC });
}

void undo_file(struct undo_log *log, const char *path)
{
	struct undo_step *step = find(log, &(struct change){ .path = path, .mode = O_TRUNC });
	if (step)
		revert(log, step);
}

void undo_refs_release(struct undo_refs *refs, struct job_lock *lock)
{
	while (refs->count) {
		struct undo_step *step = refs->steps[--refs->count];
		if (--step->ref_count == 0)
			revert(step->log, step);
		job_lock_yield(lock);
	}
	free(TAKE_PTR(refs->steps));
}

void undo_all(struct undo_log *log, struct job_lock *lock)
{
	while (log->newest) {
		revert(log, log->newest);
		if (lock)
			job_lock_yield(lock);
	}
}
