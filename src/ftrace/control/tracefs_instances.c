#include "ftrace/control/tracefs_instances.h"

#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/random.h"
#include "ftrace/control/journal.h"

char *tracefs_new_instance_name(void)
{
	uint32_t tag; // pids repeat between containers, which share the kernel
	random_fill(&tag, sizeof(tag));
	return xasprintf("traceferry-%d-%08x", (int)getpid(), (unsigned)tag);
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
	if (mkdirat(top->fd, path, 0750) == 0)
		return 0;
	int result = fail(err, errno, "cannot create %s/%s", top->path, path);
	journal_drop(entry);
	return result;
}

void tracefs_remove_instance(const struct tracefs *top, const char *name)
{
	AUTO_FREE char *path = xasprintf("instances/%s", name);
	// After a failure the instance stays in the journal, so that a later start tries again.
	if (unlinkat(top->fd, path, AT_REMOVEDIR) < 0)
		log_error("cannot remove %s/%s: %s", top->path, path, strerror(errno));
	else
		journal_drop_instance(path);
}
