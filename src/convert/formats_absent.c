// Stands in for the readers of other formats, in a build that reads only Perfetto traces.
#include "convert/capture.h"
#include "convert/ctf/boots.h"
#include "convert/dat/trace_dat.h"

static int refuse_format(const char *path, struct failure *err)
{
	return refuse(err,
		      "%s is no Perfetto trace, and this build reads no other format: configure it "
		      "with -Dconvert=enabled, or use another machine's traceferry",
		      path);
}

int capture_convert(struct conversion *conversion, const char *folder, struct failure *err)
{
	(void)conversion;
	return refuse_format(folder, err);
}

int trace_dat_convert(struct conversion *conversion, int fd, const char *path, struct failure *err)
{
	(void)conversion;
	(void)fd;
	return refuse_format(path, err);
}

int ctf_import_by_boots(struct conversion *conversion, const struct strings *folders,
			struct failure *err)
{
	(void)conversion;
	return refuse_format(folders->items[0], err);
}
