// Prints what base/system.h finds, and then the number of CPUs that the C library gives.
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/system.h"

int main(void)
{
	printf("%" PRIu64 " %" PRIu32 " %" PRIu32 " %ld\n", system_memory_bytes(),
	       system_cpu_count(), system_online_cpu_count(), sysconf(_SC_NPROCESSORS_CONF));
	return 0;
}
