#include "perf/permission.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "perf/ring.h"

void perf_explain_refusal(int result, struct failure *err)
{
	AUTO_FREE char *level = file_text(AT_FDCWD, "/proc/sys/kernel/perf_event_paranoid");
	if (!level)
		failure_set(err, 0, "it needs CONFIG_PERF_EVENTS");
	else if (result == -EACCES)
		failure_set(
			err, 0,
			"kernel.perf_event_paranoid is %s; it needs root, or a level of 2 for a "
			"command alone and of -1 for all else",
			text_trim(level));
	else if (result == -EPERM || result == -ENOSYS)
		failure_set(
			err, 0,
			"perf_event_open is forbidden here, as by a container's seccomp filter, "
			"lockdown or a lack of privilege");
	else
		failure_set(err, -result, "the kernel refuses it");
}

int perf_check_sampling(bool all_threads, struct failure *err)
{
	const struct perf_event_attr attributes = { .type = PERF_TYPE_SOFTWARE,
						    .size = sizeof(attributes),
						    .config = PERF_COUNT_SW_CPU_CLOCK,
						    .disabled = true,
						    .exclude_kernel = !all_threads };
	AUTO_CLOSE int fd = perf_event_open(&attributes, all_threads ? -1 : 0, 0, -1);
	if (fd < 0)
		perf_explain_refusal(fd, err);
	return MIN(fd, 0);
}
