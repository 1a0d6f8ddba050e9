#include "daemon/capabilities.h"

#include <linux/capability.h>
#include <linux/perf_event.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "base/users.h"
#include "ftrace/control/tracefs.h"
#include "symbols/kallsyms.h"

// From Linux 5.8 and 5.9, which the headers may predate.
enum {
	PERFMON = 38,
	CHECKPOINT_RESTORE = 40
};

#define BIT(capability) (UINT64_C(1) << (capability))

// With `for_good` false, they can be had again.
static void set_capabilities(uint64_t kept, bool for_good)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct sets[2] = { 0 };
	if (syscall(SYS_capget, &header, sets) < 0 || !(sets[0].permitted | sets[1].permitted))
		return;
	for (unsigned half = 0; half < 2; half++) {
		sets[half].effective = sets[half].permitted & (uint32_t)(kept >> 32 * half);
		if (for_good) {
			sets[half].permitted = sets[half].effective;
			sets[half].inheritable &= sets[half].effective;
		}
	}
	if (syscall(SYS_capset, &header, sets) < 0)
		log_warning("cannot give up capabilities: %s", strerror(errno));
}

static void keep_only(uint64_t kept)
{
	// Without this, root would have them all again in a program that it runs.
	for (unsigned long number = 0; number < 64; number++)
		if (!(kept & BIT(number)))
			prctl(PR_CAPBSET_DROP, number, 0UL, 0UL, 0UL);
	set_capabilities(kept, true);
}

// Before Linux 5.8, and with some distributions' patches, CAP_PERFMON is not enough.
static bool perf_needs_more_than(uint64_t kept)
{
	struct perf_event_attr nothing = { .type = PERF_TYPE_SOFTWARE,
					   .size = sizeof(nothing),
					   .config = PERF_COUNT_SW_CPU_CLOCK,
					   .disabled = true };
	set_capabilities(kept, false);
	AUTO_CLOSE int fd = (int)syscall(SYS_perf_event_open, &nothing, -1, 0, -1, 0UL);
	bool is_refused = fd < 0 && errno == EACCES;
	set_capabilities(UINT64_MAX, false);
	return is_refused;
}

static bool tracefs_is_anothers(const char *path)
{
	AUTO(tracefs_close) struct tracefs top;
	struct failure err;
	struct stat status;
	return tracefs_open(&top, path, &err) == 0 && fstat(top.fd, &status) == 0 &&
	       status.st_uid != geteuid();
}

void capabilities_keep_for_producer(const char *tracefs_path)
{
	uint64_t kept = BIT(CAP_DAC_READ_SEARCH) // binaries to probe, and the paths of inodes
			| BIT(CAP_SYS_PTRACE)	 // other users' processes in /proc
			| BIT(CAP_SYSLOG)	 // the addresses in kallsyms
			| BIT(PERFMON) | BIT(CAP_IPC_LOCK) // library loads, and their buffers
			| BIT(CHECKPOINT_RESTORE);	   // libraries that have been deleted
	uint64_t restriction = 0;
	file_number(AT_FDCWD, &restriction, KPTR_RESTRICT);
	if (restriction == 2 || perf_needs_more_than(kept))
		kept |= BIT(CAP_SYS_ADMIN);
	if (tracefs_is_anothers(tracefs_path))
		kept |= BIT(CAP_DAC_OVERRIDE);
	keep_only(kept);
}

void capabilities_keep_for_files(void)
{
	uid_t invoker;
	keep_only(BIT(CAP_DAC_OVERRIDE) | (user_of_sudo(&invoker) ? BIT(CAP_CHOWN) : 0));
}
