#include "daemon/capabilities.h"

#include <linux/capability.h>
#include <linux/perf_event.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/system.h"
#include "base/text.h"
#include "base/users.h"
#include "config/priority_boost.h"
#include "ftrace/control/tracefs.h"
#include "symbols/kallsyms.h"

// CAP_PERFMON and CAP_CHECKPOINT_RESTORE came with Linux 5.8 and 5.9. The headers may be older.
enum {
	PERFMON = 38,
	CHECKPOINT_RESTORE = 40
};

#define BIT(capability) (UINT64_C(1) << (capability))

// Limits the effective set to `kept`. Unless the change is permanent, the permitted set stays as it
// is, so a later call can raise the others again. The kernel takes each set as two 32-bit halves.
static void set_capabilities(uint64_t kept, bool is_permanent)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct sets[2] = { 0 };
	if (syscall(SYS_capget, &header, sets) < 0 || !(sets[0].permitted | sets[1].permitted))
		return;
	for (unsigned half = 0; half < 2; half++) {
		sets[half].effective = sets[half].permitted & (uint32_t)(kept >> (32 * half));
		if (is_permanent) {
			sets[half].permitted = sets[half].effective;
			sets[half].inheritable &= sets[half].effective;
		}
	}
	if (syscall(SYS_capset, &header, sets) < 0)
		log_warning("cannot give up capabilities: %s", strerror(errno));
}

static void keep_only(uint64_t kept)
{
	priority_boost_allow();
	// The bounding set must shrink too, or a program that root runs would regain everything.
	for (unsigned long number = 0; number < 64; number++)
		if (!(kept & BIT(number)))
			prctl(PR_CAPBSET_DROP, number, 0UL, 0UL, 0UL);
	set_capabilities(kept, true);
}

// Before Linux 5.8, and with some distributions' patches, CAP_PERFMON is not enough for perf
// events. To find out, this opens a disabled event with only the `kept` capabilities in effect.
static bool perf_needs_more_than(uint64_t kept)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
					.size = sizeof(attr),
					.config = PERF_COUNT_SW_CPU_CLOCK,
					.disabled = true };
	set_capabilities(kept, false);
	AUTO_CLOSE int fd = (int)syscall(SYS_perf_event_open, &attr, -1, 0, -1, 0UL);
	bool is_refused = fd < 0 && errno == EACCES;
	set_capabilities(UINT64_MAX, false);
	return is_refused;
}

static bool tracefs_belongs_to_another_user(const char *path)
{
	AUTO(tracefs_close) struct tracefs top;
	struct failure err;
	struct stat status;
	return tracefs_open(&top, path, &err) == 0 && fstat(top.fd, &status) == 0 &&
	       status.st_uid != geteuid();
}

// At level 2, kallsyms shows addresses only if we lower the level, which needs CAP_SYS_ADMIN.
static uint64_t for_kernel_symbols(void)
{
	uint64_t kptr_restrict = 0;
	file_number(AT_FDCWD, &kptr_restrict, KPTR_RESTRICT);
	return BIT(CAP_SYSLOG) | (kptr_restrict == 2 ? BIT(CAP_SYS_ADMIN) : 0);
}

void capabilities_keep_for_producer(const char *tracefs_path)
{
	uint64_t kept = for_kernel_symbols();
	kept |= BIT(CAP_DAC_READ_SEARCH); // binaries to probe, and the paths of inodes
	kept |= BIT(CAP_SYS_PTRACE);	  // other users' processes in /proc
	kept |= BIT(PERFMON);		  // the perf events that report library loads
	kept |= BIT(CAP_IPC_LOCK);	  // the buffers of those events
	kept |= BIT(CHECKPOINT_RESTORE);  // libraries that have been deleted

	if (perf_needs_more_than(kept))
		kept |= BIT(CAP_SYS_ADMIN);
	if (!system_kernel_is_at_least(6, 5))
		kept |= BIT(CAP_SYS_RESOURCE); // thresholds in /proc/pressure
	if (tracefs_belongs_to_another_user(tracefs_path))
		kept |= BIT(CAP_DAC_OVERRIDE);
	keep_only(kept);
}

void capabilities_keep_for_files(void)
{
	uint64_t kept = BIT(CAP_DAC_OVERRIDE);
	uid_t sudo_user;
	if (user_of_sudo(&sudo_user))
		kept |= BIT(CAP_CHOWN);
	keep_only(kept);
}

void capabilities_keep_for_standing(const struct tracefs *top)
{
	uint64_t kept = BIT(CAP_DAC_OVERRIDE) | BIT(CAP_CHOWN) | BIT(CAP_SYS_NICE);
	AUTO(strings_deinit) struct strings instances = { 0 };
	if (top)
		file_list(top->fd, "instances", &instances);
	FOR_EACH(name, instances.items, instances.count)
		if (tracefs_is_persistent(top, *name))
			kept |= for_kernel_symbols(); // which are saved for the trace of a reset
	keep_only(kept);
}
