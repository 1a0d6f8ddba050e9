// For LD_PRELOAD. Counts CPUs as musl's sysconf does, by the calling thread's affinity mask.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

long sysconf(int name)
{
	cpu_set_t allowed;
	if ((name == _SC_NPROCESSORS_CONF || name == _SC_NPROCESSORS_ONLN) &&
	    sched_getaffinity(0, sizeof(allowed), &allowed) == 0)
		return CPU_COUNT(&allowed);
	return ((long (*)(int))dlsym(RTLD_NEXT, "sysconf"))(name);
}
