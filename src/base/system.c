#include "base/system.h"

#include <stdlib.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/program.h"
#include "base/text.h"

#define FIRST_PID_NAMESPACE_INODE 0xeffffffcU // the kernel's PROC_PID_INIT_INO
#define CPU_FOLDER "/sys/devices/system/cpu"
#define GETPROP "/system/bin/getprop"

// Returns NULL for a text that is NULL or blank.
static char *trimmed_copy(char *text)
{
	if (!text)
		return NULL;
	text = text_trim(text);
	return *text ? xstrdup(text) : NULL;
}

bool system_uname(struct utsname *system)
{
	// linux32 sets a personality under which uname reports a 32-bit machine. It is dropped only
	// for this call and this thread, since the programs that we start must inherit it.
	int persona = personality(0xffffffff);
	bool has_changed = persona > 0 && personality(PER_LINUX) >= 0;
	bool has_worked = uname(system) == 0;
	if (has_changed)
		personality((unsigned long)persona);
	return has_worked;
}

char *system_boot_id(void)
{
	AUTO_FREE char *text = file_text(AT_FDCWD, "/proc/sys/kernel/random/boot_id");
	return trimmed_copy(text);
}

bool system_is_in_pid_namespace(void)
{
	struct stat status;
	return stat("/proc/self/ns/pid", &status) == 0 &&
	       status.st_ino != FIRST_PID_NAMESPACE_INODE;
}

struct cpu_set {
	uint32_t count;
	uint32_t end; // one more than the highest number
};

static void add_cpus(struct cpu_set *set, unsigned long first, unsigned long last)
{
	set->count += (uint32_t)(last - first + 1);
	set->end = (uint32_t)last + 1;
}

// Reads one of sysfs's lists of CPUs, such as "0-3,8". Without sysfs it takes the CPUs of
// /proc/stat, which are the online ones, and without that too it has to trust the C library.
static struct cpu_set read_cpus(const char *list_name)
{
	struct cpu_set set = { 0 };
	AUTO_FREE char *list = file_text(AT_FDCWD, CPU_FOLDER "/%s", list_name);
	for (char *at = list; at && strspn(at, TEXT_DIGITS); at += *at == ',') {
		unsigned long first = strtoul(at, &at, 10);
		add_cpus(&set, first, *at == '-' ? strtoul(at + 1, &at, 10) : first);
	}
	if (set.count)
		return set;

	AUTO_FREE char *stat = file_text(AT_FDCWD, "/proc/stat");
	for (char *cursor = stat, *line; stat && (line = text_next_line(&cursor));) {
		const char *number = text_after(line, "cpu");
		if (!number || !strspn(number, TEXT_DIGITS))
			continue;
		unsigned long cpu = strtoul(number, NULL, 10);
		add_cpus(&set, cpu, cpu);
	}
	if (!set.count)
		add_cpus(&set, 0, (unsigned long)MAX(sysconf(_SC_NPROCESSORS_CONF), 1) - 1);
	return set;
}

uint32_t system_cpu_count(void)
{
	return read_cpus("possible").end;
}

uint32_t system_online_cpu_count(void)
{
	return read_cpus("online").count;
}

// `list` has commas between its items.
static bool lists_memory(const char *list)
{
	AUTO_FREE char *enclosed = xasprintf(",%s,", list);
	return strstr(enclosed, ",memory,");
}

// The folder of a cgroup of version 1 that has the memory controller, or else of one of version 2,
// for the caller to free. Its first *mount_size bytes are the mount point. NULL if no mount has it.
static char *find_cgroup_folder(const char *cgroup, bool is_version_1, size_t *mount_size)
{
	// A line is "ID PARENT_ID DEVICE ROOT MOUNT_POINT ... - TYPE SOURCE OPTIONS". In a
	// container, ROOT may be the container's own cgroup.
	enum {
		ROOT = 3,
		MOUNT_POINT = 4
	};
	AUTO_FREE char *mounts = file_text(AT_FDCWD, "/proc/self/mountinfo");
	for (char *cursor = mounts, *line; mounts && (line = text_next_line(&cursor));) {
		if (!strstr(line, is_version_1 ? " - cgroup " : " - cgroup2 ") ||
		    (is_version_1 && !lists_memory(strrchr(line, ' ') + 1)))
			continue;
		char *words[MOUNT_POINT + 1];
		if (text_split(line, words, ARRAY_SIZE(words)) < ARRAY_SIZE(words))
			continue;
		text_unescape_octal(words[ROOT]);
		text_unescape_octal(words[MOUNT_POINT]);
		const char *below = cgroup;
		if (!text_equal(words[ROOT], "/"))
			below = text_after(cgroup, words[ROOT]);
		if (!below || (*below && *below != '/'))
			continue;
		*mount_size = strlen(words[MOUNT_POINT]);
		return xasprintf("%s%s", words[MOUNT_POINT], below);
	}
	return NULL;
}

// The lowest limit of the cgroup and its ancestors, or UINT64_MAX.
static uint64_t cgroup_memory_limit(const char *cgroup, bool is_version_1)
{
	size_t mount_size = 0;
	AUTO_FREE char *folder = find_cgroup_folder(cgroup, is_version_1, &mount_size);
	if (!folder)
		return UINT64_MAX;
	if (is_version_1) {
		// The kernel works it out, also from the ancestors that the mount does not show.
		static const char key[] = "\nhierarchical_memory_limit ";
		AUTO_FREE char *stat = file_text(AT_FDCWD, "%s/memory.stat", folder);
		const char *found = strstr(or_empty(stat), key);
		return found ? text_leading_u64(found + strlen(key)) : UINT64_MAX;
	}

	// Above memory.high a process is not killed, but without swap it all but stops.
	static const char *const names[] = { "max", "high" };
	uint64_t lowest = UINT64_MAX;
	for (;;) {
		FOR_EACH(name, names, ARRAY_SIZE(names)) {
			uint64_t limit;
			if (file_number(AT_FDCWD, &limit, "%s/memory.%s", folder, *name))
				lowest = MIN(lowest, limit);
		}
		char *slash = strrchr(folder + mount_size, '/');
		if (!slash)
			return lowest;
		*slash = '\0';
	}
}

uint64_t system_memory_bytes(void)
{
	uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
	// A line is "ID:CONTROLLERS:PATH". That of version 2 names no controllers.
	AUTO_FREE char *cgroups = file_text(AT_FDCWD, "/proc/self/cgroup");
	for (char *cursor = cgroups, *line; cgroups && (line = text_next_line(&cursor));) {
		strsep(&line, ":");
		const char *controllers = strsep(&line, ":");
		if (!line || (*controllers && !lists_memory(controllers)))
			continue;
		uint64_t limit = cgroup_memory_limit(line, *controllers != '\0');
		bytes = MIN(bytes, limit);
	}
	return bytes;
}

bool system_is_android(void)
{
	return access(GETPROP, X_OK) == 0;
}

// This runs getprop, because a static binary cannot call into Android's C library.
char *system_android_property(const char *name)
{
	AUTO(buffer_deinit) struct buffer value = { 0 };
	const struct strings arguments = { (char *[]){ "getprop", (char *)name }, 2 };
	struct failure err;
	if (!system_is_android() ||
	    program_run(GETPROP, &arguments, STDOUT_FILENO, &value, &err) < 0)
		return NULL;
	return trimmed_copy(buffer_text(&value));
}

int system_set_nice(pid_t pid, int nice)
{
	// The main thread comes first, so that a thread which it starts meanwhile inherits the
	// value.
	if (setpriority(PRIO_PROCESS, (id_t)pid, nice) < 0)
		return -errno;
	AUTO_FREE char *path = xasprintf("/proc/%d/task", (int)pid);
	AUTO(numbers_deinit) struct numbers threads = file_list_numbered(AT_FDCWD, path, "");
	FOR_EACH(tid, threads.items, threads.count)
		setpriority(PRIO_PROCESS, *tid, nice);
	return 0;
}

bool system_kernel_is_at_least(unsigned long major, unsigned long minor)
{
	struct utsname system;
	if (!system_uname(&system))
		return false;
	char *rest;
	unsigned long found = strtoul(system.release, &rest, 10);
	if (found != major)
		return found > major;
	return *rest == '.' && strtoul(rest + 1, NULL, 10) >= minor;
}
