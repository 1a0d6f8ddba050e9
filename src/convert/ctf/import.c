#include "convert/ctf/import.h"

#include <ftw.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/random.h"
#include "base/scratch.h"
#include "base/text.h"
#include "convert/ctf/streams.h"
#include "convert/ctf/watchdog.h"
#include "output/output_chain.h"
#include "wire/reader.h"

enum {
	PIPE_BYTES = 1 << 20,
	READ_BYTES = 256 << 10,
	// The child's memory is limited because libbabeltrace2 allocates whatever the length of a
	// sequence claims.
	MEMORY_MB = 1024,
	MAX_OPEN_FOLDERS = 4,
};

// The child's results besides its packets, in memory that it shares with the parent.
struct child_report {
	struct conversion conversion;
	struct boot boot;
	struct failure failure;
	int result;
	bool is_complete; // false if the child died
};

static void limit_resources(void)
{
	AUTO_FREE char *status = file_text(AT_FDCWD, "/proc/self/status");
	uint64_t used_kb = status ? text_leading_u64(text_value_of(status, "VmData")) : 0;
	struct rlimit limit;
	if (getrlimit(RLIMIT_DATA, &limit) == 0) {
		limit.rlim_cur =
			(rlim_t)MIN(limit.rlim_cur, (used_kb << 10) + ((uint64_t)MEMORY_MB << 20));
		setrlimit(RLIMIT_DATA, &limit);
	}
	// The library keeps a file open for each stream.
	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
}

static _Noreturn void run_child(struct child_report *report, const struct strings *folders,
				const char *scratch, int fd)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	limit_resources();
	struct output_chain pipe;
	output_chain_init(&pipe, fd, NULL);
	report->conversion.consumer.sink = &pipe.sink;
	report->conversion.checker = NULL;
	report->result = ctf_read_streams(&report->conversion, &report->boot, folders, scratch,
					  &report->failure);
	output_chain_flush(&pipe);
	report->is_complete = true;
	_exit(0);
}

// Passes on whole packets until the pipe ends, so a packet that a dying child cut short is dropped.
static void relay_packets(struct conversion *c, int fd, const struct child_report *report)
{
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	while (!c->stopped) {
		ssize_t got = read(fd, buffer_reserve(&bytes, READ_BYTES), READ_BYTES);
		if (got == 0 || (got < 0 && errno != EINTR))
			break;
		bytes.size += (size_t)MAX(got, 0);
		struct span rest = span_of(&bytes);
		for (struct wire_field packet; wire_take_field(&rest, &packet);)
			conversion_write(c, &packet.bytes, 1);
		buffer_consume(&bytes, bytes.size - rest.size);
		conversion_progress(c, report->conversion.events, 0);
	}
	conversion_end_progress(c);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	(void)status;
	(void)type;
	(void)place;
	remove(path);
	return 0;
}

// The folder holds links to the user's files, which FTW_PHYS does not follow.
static void remove_scratch(const char *root)
{
	nftw(root, remove_entry, MAX_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

// `status` is from waitpid.
static void report_death(struct conversion *c, const char *folder, int status)
{
	if (WIFEXITED(status) && WEXITSTATUS(status) == WATCHDOG_EXIT_STATUS)
		conversion_damage(c, "the reader of %s made no progress, and the rest is missing",
				  folder);
	else
		conversion_damage(c, "the reader of %s crashed (%s), and the rest is missing",
				  folder,
				  WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it gave up");
}

static int import_in_child(struct conversion *c, const struct strings *folders,
			   struct child_report *report, struct failure *err)
{
	uint64_t number;
	random_fill(&number, sizeof(number));
	AUTO_FREE char *scratch = xasprintf("%s/traceferry-%016" PRIx64, scratch_folder(), number);
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail(err, errno, "cannot start the reader of CTF");
	AUTO_CLOSE int reading = ends[0];
	AUTO_CLOSE int writing = ends[1];
	fcntl(writing, F_SETPIPE_SZ, PIPE_BYTES);
	report->conversion = *c;
	pid_t child = fork();
	if (child < 0)
		return fail(err, errno, "cannot start the reader of CTF");
	if (child == 0) {
		close_fd(&reading);
		run_child(report, folders, scratch, writing);
	}
	close_fd(&writing);

	relay_packets(c, reading, report);
	if (c->stopped)
		kill(child, SIGKILL);
	int status = 0;
	while (waitpid(child, &status, 0) < 0 && errno == EINTR)
		continue;
	remove_scratch(scratch);
	c->events = report->conversion.events;
	c->sequence_count = report->conversion.sequence_count;
	c->damaged |= report->conversion.damaged;
	if (!report->is_complete && !c->stopped)
		report_death(c, folders->items[0], status);
	if (report->result < 0)
		*err = report->failure;
	return report->result;
}

int ctf_import(struct conversion *c, const struct boot *boot, const struct strings *folders,
	       struct failure *err)
{
	struct child_report *report = mmap(NULL, sizeof(*report), PROT_READ | PROT_WRITE,
					   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (report == MAP_FAILED)
		return fail(err, errno, "cannot start the reader of CTF");
	report->boot = *boot;
	int result = import_in_child(c, folders, report, err);
	munmap(report, sizeof(*report));
	return result;
}
