#include "ftrace/control/tracefs_instances.h"

#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "base/worker.h"
#include "ftrace/control/journal.h"

char *tracefs_new_instance_name(const char *owner)
{
	uint32_t tag; // pids repeat between containers, which share the kernel
	random_fill(&tag, sizeof(tag));
	return xasprintf("traceferry-%d-%08x%s%s", (int)getpid(), (unsigned)tag, *owner ? "-" : "",
			 owner);
}

bool tracefs_is_instance_of(const char *name, pid_t pid, const char *owner)
{
	AUTO_FREE char *prefix = xasprintf("traceferry-%d-", (int)pid);
	const char *tag = text_after(name, prefix), *dash = tag ? strchr(tag, '-') : NULL;
	return dash && text_equal(dash + 1, owner);
}

int tracefs_make_instance(const struct tracefs *top, const char *name, struct failure *err)
{
	if (!tracefs_is_safe_name(name))
		return refuse(err, "\"%.100s\" cannot be the name of an instance", name);
	AUTO_FREE char *path = xasprintf("instances/%s", name);
	// Look first: someone else's instance must not be in our journal even for a moment.
	if (file_exists(top->fd, path))
		return fail(err, EEXIST, "cannot create %s/%s", top->path, path);
	uint64_t entry = journal_add_instance(top, path);
	if (WAIT_FOR(mkdirat(top->fd, path, 0750)) == 0)
		return 0;
	int result = fail(err, errno, "cannot create %s/%s", top->path, path);
	journal_drop(entry);
	return result;
}

// Another program may have one of the instance's files open for a moment.
static int remove_folder(const struct tracefs *top, const char *path)
{
	enum {
		ATTEMPTS = 20,
		PAUSE_US = 10000
	};
	for (int attempt = 1;; attempt++) {
		int result = unlinkat(top->fd, path, AT_REMOVEDIR);
		if (result == 0 || errno != EBUSY || attempt == ATTEMPTS)
			return result;
		usleep(PAUSE_US);
	}
}

void tracefs_remove_instance(const struct tracefs *top, const char *name)
{
	AUTO_FREE char *path = xasprintf("instances/%s", name);
	// After a failure the instance stays in the journal, so that a later start tries again.
	if (WAIT_FOR(remove_folder(top, path)) < 0)
		log_error("cannot remove %s/%s: %s", top->path, path, strerror(errno));
	else
		journal_drop_instance(path);
}
