#include "base/system.h"

#include <sys/stat.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/program.h"
#include "base/text.h"

#define FIRST_PID_NAMESPACE_INODE 0xeffffffcU // the kernel's PROC_PID_INIT_INO
#define GETPROP "/system/bin/getprop"

// Returns NULL for a text that is NULL or blank.
static char *trimmed_copy(char *text)
{
	if (!text)
		return NULL;
	text = text_trim(text);
	return *text ? xstrdup(text) : NULL;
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
