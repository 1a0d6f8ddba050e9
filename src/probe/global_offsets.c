#include "probe/global_offsets.h"

#include <elf.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/random.h"
#include "base/text.h"
#include "ftrace/control/undo.h"
#include "probe/machine.h"
#include "symbols/mappings.h"

enum behaviour {
	BEHAVIOUR_UNKNOWN,
	ADDS_OFFSET_ONCE,
	ADDS_OFFSET_TWICE
};

// The test puts a probe on this function, and has it read this global.
static const uint32_t test_value = 0x7ace0ff5;

static NO_INLINE void test_site(void)
{
	__asm__ volatile("nop");
}

static uintptr_t test_address(void)
{
	bool has_thumb_bit = machine_of_this_program()->elf_machine == EM_ARM;
	return (uintptr_t)test_site & ~(uintptr_t)has_thumb_bit;
}

// Stops at the mapping of the test's function. `base` is then where offset 0 of our file would be.
static bool find_base(void *base, const struct mapping *mapping)
{
	*(uint64_t *)base = mapping->start - mapping->offset;
	return test_address() - mapping->start >= mapping->size;
}

// Hits the probe, and tells whether that field had the global's value. A perf event counts this
// thread's hits that pass a filter, which disturbs no trace buffer.
static bool reads_test_value(uint64_t event_id, const char *field)
{
	struct perf_event_attr attributes = { .type = PERF_TYPE_TRACEPOINT,
					      .size = sizeof(attributes),
					      .config = event_id };
	AUTO_CLOSE int fd =
		(int)syscall(SYS_perf_event_open, &attributes, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
	AUTO_FREE char *filter = xasprintf("%s == %" PRIu32, field, test_value);
	if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_FILTER, filter) < 0)
		return false;
	test_site();
	uint64_t hits;
	return read(fd, &hits, sizeof(hits)) == sizeof(hits) && hits;
}

// The probe reads at the global's offset and at half of it. One of the two finds the value.
static enum behaviour test_kernel(const struct tracefs *top)
{
	uint64_t base = 0, id;
	uint32_t tag;
	random_fill(&tag, sizeof(tag));
	mappings_visit((uint32_t)getpid(), find_base, &base);
	int64_t offset = (int64_t)((uintptr_t)&test_value - base);
	AUTO_FREE char *event = xasprintf("traceferry_%08" PRIx32 "/trial", tag);
	AUTO_FREE char *undo_text = xasprintf("-:%s\n", event);
	AUTO_FREE char *line = xasprintf("p:%s /proc/self/exe:0x%" PRIx64 " whole=@+%" PRId64
					 ":u32 half=@+%" PRId64 ":u32\n",
					 event, test_address() - base, offset, offset / 2);
	const struct change change = { top, "uprobe_events", O_APPEND, line, undo_text };
	struct undo_log log = { 0 };
	struct failure err;
	enum behaviour behaviour = BEHAVIOUR_UNKNOWN;
	if (undo_apply(&log, &change, NULL, &err) == 0 &&
	    file_number(top->fd, &id, "events/%s/id", event)) {
		if (reads_test_value(id, "whole"))
			behaviour = ADDS_OFFSET_ONCE;
		else if (reads_test_value(id, "half"))
			behaviour = ADDS_OFFSET_TWICE;
	}
	undo_all(&log, NULL);
	return behaviour;
}

// The register that holds the probe's own address when it fires. NULL for a return probe, which
// fires elsewhere, and for an architecture on which it is not known.
static const char *program_counter(const Pb__Probe *probe)
{
	const struct probe_machine *machine = machine_of_this_program();
	if (!machine || probe->on_return)
		return NULL;
	switch (machine->elf_machine) {
	case EM_386:
	case EM_X86_64:
		return "%ip";
	case EM_ARM:
	case EM_AARCH64:
		return "%pc";
	case EM_RISCV:
		return "%epc";
	default:
		return NULL;
	}
}

int global_offsets_adapt(const struct tracefs *top, Pb__Probe *probe, struct failure *err)
{
	static enum behaviour behaviour; // of the running kernel, once a test has told
	if (!probe->binary)
		return 0;
	FOR_EACH(argument, probe->argument, probe->n_argument) {
		char *fetch = (*argument)->fetch, *at = strstr(fetch, "@+"), *rest;
		if (!at)
			continue;
		if (behaviour == BEHAVIOUR_UNKNOWN && machine_of_this_program())
			behaviour = test_kernel(top);
		if (behaviour == ADDS_OFFSET_ONCE)
			return 0;
		int64_t offset = strtoll(at + 2, &rest, 0);
		int before = (int)(at - fetch);
		// An even offset can be halved. Any other global is read by its distance from the
		// probe's own address.
		if (behaviour == ADDS_OFFSET_TWICE && offset % 2 == 0)
			(*argument)->fetch =
				xasprintf("%.*s@+%" PRId64 "%s", before, fetch, offset / 2, rest);
		else if (program_counter(probe))
			(*argument)->fetch = xasprintf("%.*s%+" PRId64 "(%s)%s", before, fetch,
						       (int64_t)((uint64_t)offset - probe->offset),
						       program_counter(probe), rest);
		else
			return refuse(err, "%s cannot read %s: %s", probe->title, (*argument)->name,
				      behaviour == ADDS_OFFSET_TWICE
					      ? "this kernel misreads a global at an odd address"
					      : "some kernels misread globals, and without "
						"perf_event_open this one cannot be tried");
		free(fetch);
	}
	return 0;
}
