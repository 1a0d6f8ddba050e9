#include "base/scratch.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/cleanup.h"

const char *scratch_folder(void)
{
	// /tmp is often held in memory, which is what a temporary file is meant to spare.
	const char *named = getenv("TMPDIR");
	if (named && *named)
		return named;
	if (access("/var/tmp", W_OK) == 0)
		return "/var/tmp";
	if (access("/data/local/tmp", W_OK) == 0) // Android's
		return "/data/local/tmp";
	return "/tmp";
}

int scratch_open(struct failure *err)
{
	AUTO_FREE char *path = xasprintf("%s/traceferry-XXXXXX", scratch_folder());
	int fd = mkostemp(path, O_CLOEXEC);
	if (fd < 0)
		return fail(err, errno, "cannot create a temporary file in %s (set TMPDIR)",
			    scratch_folder());
	unlink(path);
	return fd;
}
