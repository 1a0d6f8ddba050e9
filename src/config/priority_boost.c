#include "config/priority_boost.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/alloc.h"
#include "trace_numbers.h"

// A rank is 1 plus the negated nice value, or FIFO_RANK plus the real-time priority.
enum {
	MAX_NICE_BOOST = 20,
	MAX_FIFO_PRIORITY = 99,
	FIFO_RANK = 1 + MAX_NICE_BOOST,
};

struct scheduling {
	int policy, priority, nice;
};

static struct priority_boost *boosts;
static struct scheduling unboosted;
static int applied_nice; // any other value has been set from outside, as by a reload

// musl has no wrappers for the calls on a thread's policy.
static struct scheduling get_scheduling(void)
{
	struct sched_param param = { 0 };
	syscall(SYS_sched_getparam, 0, &param);
	return (struct scheduling){ (int)syscall(SYS_sched_getscheduler, 0) & ~SCHED_RESET_ON_FORK,
				    param.sched_priority, getpriority(PRIO_PROCESS, 0) };
}

// Never goes below the unboosted priority. New threads and programs do not inherit a boost.
static int apply_highest(void)
{
	unsigned rank = 0;
	FOR_EACH_LINKED(boost, boosts)
		rank = MAX(rank, boost->rank);
	int nice = getpriority(PRIO_PROCESS, 0);
	if (nice != applied_nice)
		unboosted.nice = nice;
	struct scheduling wanted = unboosted;
	if (rank > FIFO_RANK + (unsigned)wanted.priority)
		wanted = (struct scheduling){ SCHED_FIFO, (int)rank - FIFO_RANK, wanted.nice };
	else if (rank && !wanted.priority)
		wanted = (struct scheduling){ SCHED_OTHER, 0, MIN(wanted.nice, 1 - (int)rank) };
	const struct sched_param param = { .sched_priority = wanted.priority };
	applied_nice = nice;
	if (setpriority(PRIO_PROCESS, 0, wanted.nice) < 0)
		return -errno;
	applied_nice = wanted.nice;
	// Only a process with CAP_SYS_NICE can clear SCHED_RESET_ON_FORK; any other keeps it.
	if (!rank && syscall(SYS_sched_setscheduler, 0, wanted.policy, &param) == 0)
		return 0;
	return syscall(SYS_sched_setscheduler, 0, wanted.policy | SCHED_RESET_ON_FORK, &param) < 0
		       ? -errno
		       : 0;
}

static bool is_fifo(const Pb__PriorityBoostConfig *config)
{
	return (int)config->policy == PRIORITY_BOOST_CONFIG_POLICY_SCHED_FIFO;
}

int priority_boost_check(const Pb__PriorityBoostConfig *config, struct failure *err)
{
	if (!config ||
	    (is_fifo(config) && config->priority && config->priority <= MAX_FIFO_PRIORITY) ||
	    ((int)config->policy == PRIORITY_BOOST_CONFIG_POLICY_SCHED_OTHER &&
	     config->priority <= MAX_NICE_BOOST))
		return 0;
	return refuse(err,
		      "priority_boost needs POLICY_SCHED_OTHER with a priority from 0 to %d, or "
		      "POLICY_SCHED_FIFO with one from 1 to %d",
		      MAX_NICE_BOOST, MAX_FIFO_PRIORITY);
}

int priority_boost_begin(struct priority_boost *boost, const Pb__PriorityBoostConfig *config,
			 struct failure *err)
{
	if (!config)
		return 0;
	if (priority_boost_check(config, err) < 0)
		return -EINVAL;
	if (!boosts)
		unboosted = get_scheduling();
	*boost = (struct priority_boost){ config->priority + (is_fifo(config) ? FIFO_RANK : 1),
					  boosts };
	boosts = boost;
	int result = apply_highest();
	if (result == 0)
		return 0;
	priority_boost_end(boost);
	return fail(err, -result, "priority_boost needs %s",
		    is_fifo(config) ? "a higher RLIMIT_RTPRIO, and leave to run in real time"
				    : "a higher RLIMIT_NICE");
}

void priority_boost_end(struct priority_boost *boost)
{
	if (!boost->rank)
		return;
	UNLINK(boosts, boost);
	*boost = (struct priority_boost){ 0 };
	apply_highest();
}

void priority_boost_allow(void)
{
	const rlim_t nice = 2 * MAX_NICE_BOOST; // the limit counts from the lowest priority
	setrlimit(RLIMIT_NICE, &(struct rlimit){ nice, nice });
	setrlimit(RLIMIT_RTPRIO, &(struct rlimit){ MAX_FIFO_PRIORITY, MAX_FIFO_PRIORITY });
}
