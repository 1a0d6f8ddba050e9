#include "base/clock.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/file.h"

// How far our time namespace's clocks are ahead of the kernel's, in two's complement.
static uint64_t monotonic_offset, boot_offset;

// A line is "CLOCK SECONDS NANOSECONDS".
static uint64_t parse_offset(const char *offsets, const char *clock)
{
	char *rest = strstr(offsets, clock);
	if (!rest)
		return 0;
	uint64_t seconds = (uint64_t)strtoll(rest + strlen(clock), &rest, 10);
	return seconds * NS_PER_S + strtoull(rest, NULL, 10);
}

// timens_offsets describes the time namespace of our children, which is also ours except after an
// unshare. In that case our own offsets stay as they are, and each child of fork reads the file.
static void read_offsets(void)
{
	AUTO_FREE char *offsets = file_text(AT_FDCWD, "/proc/self/timens_offsets");
	struct stat own, children;
	if (!offsets || (!parse_offset(offsets, "monotonic") && !parse_offset(offsets, "boottime")))
		return;
	if (stat("/proc/self/ns/time", &own) == 0 &&
	    stat("/proc/self/ns/time_for_children", &children) == 0 &&
	    own.st_ino != children.st_ino) {
		pthread_atfork(NULL, NULL, read_offsets);
		return;
	}
	monotonic_offset = parse_offset(offsets, "monotonic");
	boot_offset = parse_offset(offsets, "boottime");
}

uint64_t clock_namespace_offset(clockid_t clock)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, read_offsets);
	if (clock == CLOCK_BOOTTIME)
		return boot_offset;
	return clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE ? 0 : monotonic_offset;
}

uint64_t clock_suspended_ns(void)
{
	uint64_t boot_time = clock_boot_ns();
	return boot_time - clock_kernel_ns(CLOCK_MONOTONIC);
}
