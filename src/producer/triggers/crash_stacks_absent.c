// Stands in for crash_stacks.c in a build without stacks.
#include "producer/triggers/crash_stacks.h"

int crash_stacks_create(struct crash_stacks **out, struct trigger *trigger, struct failure *err)
{
	(void)out, (void)trigger;
	return refuse(err, "stacks are not in this build");
}

void crash_stacks_destroy(struct crash_stacks *stacks)
{
	(void)stacks;
}

void crash_stacks_stop(struct crash_stacks *stacks)
{
	(void)stacks;
}

void crash_stacks_identify(struct crash_stacks *stacks, struct crash *crash)
{
	(void)stacks, (void)crash;
}

void crash_stacks_unwind(struct crash_stacks *stacks, const struct crash *crash)
{
	(void)stacks, (void)crash;
}

void crash_stacks_follow_hotplug(struct crash_stacks *stacks)
{
	(void)stacks;
}
