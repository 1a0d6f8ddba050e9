// Prints the nanoseconds that one turn of a loop takes. The loop has one marker, whose kind is
// chosen when this is built: -DTRACEFERRY, -DLTTNG, -DTRACE_MARKER, or none.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#if defined(TRACEFERRY)
#include <traceferry.h>
#define MARK(n) TRACEFERRY_INSTANT("tick", "n", n)
#elif defined(LTTNG)
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "lttng_app.h"
#define MARK(n) lttng_ust_tracepoint(app, tick, n)
#elif defined(TRACE_MARKER)
#define MARK(n) dprintf(3, "tick n=%d", n)
#else
#define MARK(n)
#endif

static double now_ns(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

int main(int argc, char **argv)
{
	int turns = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 1;
	double start = now_ns();
	for (int n = 0; n < turns; n++) {
		MARK(n);
		__asm__ volatile("" : : "r"(n));
	}
	printf("%f\n", (now_ns() - start) / turns);
	return 0;
}
