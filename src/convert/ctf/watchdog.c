#include "convert/ctf/watchdog.h"

#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/macros.h"

// The library's slowest work is parsing metadata, and the rate leaves room for a board to do that.
enum {
	BASE_SECONDS = 10,
	BYTES_PER_SECOND = 256 << 10,
};

static sig_atomic_t allowed_seconds;
static volatile sig_atomic_t seconds_left;

static void on_second_used(int signal_number)
{
	(void)signal_number;
	if (--seconds_left <= 0)
		_exit(WATCHDOG_EXIT_STATUS);
}

void watchdog_start(uint64_t input_bytes)
{
	allowed_seconds =
		(sig_atomic_t)MIN(BASE_SECONDS + input_bytes / BYTES_PER_SECOND, SIG_ATOMIC_MAX);
	watchdog_feed();

	const struct sigaction action = { .sa_handler = on_second_used, .sa_flags = SA_RESTART };
	sigaction(SIGPROF, &action, NULL);
	// Whoever started us may have left the signal blocked.
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGPROF);
	sigprocmask(SIG_UNBLOCK, &signals, NULL);
	const struct timeval second = { .tv_sec = 1 };
	setitimer(ITIMER_PROF, &(struct itimerval){ second, second }, NULL);
}

void watchdog_feed(void)
{
	seconds_left = allowed_seconds;
}
