#include "reader/task_states.h"

#include <string.h>

#include "base/macros.h"
#include "base/text.h"

enum {
	RAW_NO_LOAD = 0x400,	   // TASK_NOLOAD
	RAW_UNCHANGED_BITS = 0x3f, // mean the same in every kernel, and in a reported state
};

unsigned kernel_version_of(const char *release)
{
	const char *dot = release ? strchr(release, '.') : NULL;
	if (!dot)
		return 0;
	uint64_t major = MIN(text_leading_u64(release), 999);
	uint64_t minor = MIN(text_leading_u64(dot + 1), 99);
	return (unsigned)(major * 100 + minor);
}

uint64_t reported_state_of(uint64_t raw, unsigned version)
{
	bool is_new = version >= KERNEL_REPORTS_STATES;
	// TASK_DEAD and TASK_PARKED moved in Linux 4.14.
	uint64_t dead = is_new ? 0x80 : 0x40;
	uint64_t parked = is_new ? 0x40 : 0x200;
	if ((raw & REPORTED_BLOCKED) && (raw & RAW_NO_LOAD))
		return REPORTED_IDLE;
	if (raw & dead)
		return REPORTED_DEAD;
	if (raw & parked)
		return REPORTED_PARKED;
	if (raw & RAW_UNCHANGED_BITS)
		return raw & RAW_UNCHANGED_BITS;
	// Preemption is the bit above all states, whose place differs from kernel to kernel.
	return raw >= RAW_NO_LOAD ? REPORTED_PREEMPTED : 0;
}

uint64_t reported_state_of_switch(uint64_t state, const char *letters, unsigned version)
{
	static const char reported[] = "SDTtXZPI"; // by their bits
	if (!letters)
		return version && version < KERNEL_REPORTS_STATES
			       ? reported_state_of(state, version)
			       : state;
	uint64_t result = 0;
	bool has_no_load = false;
	for (; *letters; letters++, state >>= 1) {
		// The other letters, such as K for a killable sleep, only qualify a state.
		const char *place = strchr(reported, *letters == 'x' ? 'X' : *letters);
		if (state & 1 && place)
			result = MAX(result, UINT64_C(1) << (place - reported));
		has_no_load |= state & 1 && *letters == 'N';
	}
	if (state & 1)
		return REPORTED_PREEMPTED;
	return result == REPORTED_BLOCKED && has_no_load ? REPORTED_IDLE : result;
}
