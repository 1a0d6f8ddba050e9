// Decides which recordings come from one boot of one machine and share a clock. Only those can be
// merged into one set of CPUs and threads. Each other boot gets a machine id of its own.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
	BOOTS_MAX = 256
};

// Clocks of one kind differ at most by the time that the machine was suspended.
enum clock_kind {
	CLOCK_KIND_UNKNOWN,
	CLOCK_KIND_SINCE_BOOT, // boot, mono and mono_raw
	CLOCK_KIND_SCHEDULER,  // local, global and perf
	CLOCK_KIND_OTHER,      // the date, or a counter whose start is not known
	CLOCK_KIND_TICKS,      // of an unknown length
};

// What a recording says about its boot. An empty or zero member is unknown.
struct boot {
	char id[40], release[65], machine[65], host_name[65];
	uint64_t text_start; // the kernel's address, which KASLR changes at each boot
	// The date of the boot: the wall clock minus the boot clock. It is a range if the wall
	// clock was set.
	bool has_date;
	int64_t earliest_date, latest_date;
	enum clock_kind clock;
	char clock_name[16]; // only for CLOCK_KIND_OTHER and CLOCK_KIND_TICKS
	uint64_t suspended;  // how far the boot clock is ahead of the monotonic one

	uint32_t machine_id; // set by boots_find
};

// A zeroed struct is empty.
struct boots {
	struct boot *items;
	size_t count;
};

void boots_deinit(struct boots *boots);

// Finds the first known boot that `boot` does not contradict, and fills in what that one lacked. If
// there is none, `boot` is added. Returns the index. The first boot has the machine id 0. Returns
// SIZE_MAX past BOOTS_MAX.
size_t boots_find(struct boots *boots, const struct boot *boot);

// Takes a name from trace_clock, or NULL. `has_rate` matters for a clock of ticks.
void boot_set_clock(struct boot *boot, const char *name, bool has_rate);
// Takes what uname said. Under linux32 that names a 32-bit machine, which `long_size` corrects.
void boot_set_kernel(struct boot *boot, const char *release, const char *machine, size_t long_size);
void boot_add_date(struct boot *boot, int64_t date);
// Sets one of the texts, cut to fit. A NULL text is unknown.
#define BOOT_SET(member, text) boot_set_text(member, sizeof(member), text)
void boot_set_text(char *member, size_t size, const char *text);
