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

enum reading {
	READING_UNKNOWN,
	READS_ONCE,
	READS_TWICE
};

static const uint32_t witness = 0x7ace0ff5;

static NO_INLINE void trial_site(void)
{
	__asm__ volatile("nop");
}

static uintptr_t trial_address(void)
{
	bool has_thumb_bit = machine_of_this_program()->elf_machine == EM_ARM;
	return (uintptr_t)trial_site & ~(uintptr_t)has_thumb_bit;
}

static bool find_base(void *base, const struct mapping *mapping)
{
	*(uint64_t *)base = mapping->start - mapping->offset;
	return trial_address() - mapping->start >= mapping->size;
}

// perf can count this thread's hits that pass a filter, and disturbs no buffer.
static bool reads_witness(uint64_t event_id, const char *field)
{
	struct perf_event_attr attributes = { .type = PERF_TYPE_TRACEPOINT,
					      .size = sizeof(attributes),
					      .config = event_id };
	AUTO_CLOSE int fd =
		(int)syscall(SYS_perf_event_open, &attributes, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
	AUTO_FREE char *filter = xasprintf("%s == %" PRIu32, field, witness);
	if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_FILTER, filter) < 0)
		return false;
	trial_site();
	uint64_t hits;
	return read(fd, &hits, sizeof(hits)) == sizeof(hits) && hits;
}

static enum reading try_kernel(const struct tracefs *top)
{
	uint64_t base = 0, id;
	uint32_t tag;
	random_fill(&tag, sizeof(tag));
	mappings_visit((uint32_t)getpid(), find_base, &base);
	int64_t offset = (int64_t)((uintptr_t)&witness - base);
	AUTO_FREE char *event = xasprintf("traceferry_%08" PRIx32 "/trial", tag);
	AUTO_FREE char *undo_text = xasprintf("-:%s\n", event);
	AUTO_FREE char *line = xasprintf("p:%s /proc/self/exe:0x%" PRIx64 " whole=@+%" PRId64
					 ":u32 half=@+%" PRId64 ":u32\n",
					 event, trial_address() - base, offset, offset / 2);
	const struct change change = { top, "uprobe_events", O_APPEND, line, undo_text };
	struct undo_log log = { 0 };
	struct failure err;
	enum reading reading = READING_UNKNOWN;
	if (undo_apply(&log, &change, NULL, &err) == 0 &&
	    file_number(top->fd, &id, "events/%s/id", event))
		reading = reads_witness(id, "whole")  ? READS_ONCE
			  : reads_witness(id, "half") ? READS_TWICE
						      : READING_UNKNOWN;
	undo_all(&log);
	return reading;
}

// At a probe, other than on a return, that register holds the probe's own address.
static const char *program_counter(const Pb__Probe *probe)
{
	const struct machine *machine = machine_of_this_program();
	switch (machine && !probe->on_return ? machine->elf_machine : EM_NONE) {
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
	static enum reading reading;
	FOR_EACH(argument, probe->argument, probe->binary ? probe->n_argument : 0) {
		char *fetch = (*argument)->fetch, *at = strstr(fetch, "@+"), *rest;
		if (!at)
			continue;
		if (reading == READING_UNKNOWN && machine_of_this_program())
			reading = try_kernel(top);
		if (reading == READS_ONCE)
			return 0;
		int64_t offset = strtoll(at + 2, &rest, 0);
		int before = (int)(at - fetch);
		if (reading == READS_TWICE && offset % 2 == 0)
			(*argument)->fetch =
				xasprintf("%.*s@+%" PRId64 "%s", before, fetch, offset / 2, rest);
		else if (program_counter(probe))
			(*argument)->fetch = xasprintf("%.*s%+" PRId64 "(%s)%s", before, fetch,
						       (int64_t)((uint64_t)offset - probe->offset),
						       program_counter(probe), rest);
		else
			return refuse(err, "%s cannot read %s: %s", probe->title, (*argument)->name,
				      reading == READS_TWICE
					      ? "this kernel misreads a global at an odd address"
					      : "some kernels misread globals, and without "
						"perf_event_open this one cannot be tried");
		free(fetch);
	}
	return 0;
}
