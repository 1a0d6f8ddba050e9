#include "convert/ctf/import.h"

#include <inttypes.h>
#include <signal.h>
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
#include "wire/file_sink.h"
#include "wire/reader.h"

enum {
	PIPE_BYTES = 1 << 20,
	READ_BYTES = 256 << 10,
	// libbabeltrace2 allocates whatever the length of a sequence claims.
	MEMORY_MB = 1024,
};

// What the child has to say besides its packets.
struct outcome {
	struct conversion conversion;
	struct failure failure;
	int result;
	bool is_complete;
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
	// It keeps a file open for each stream.
	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
}

static _Noreturn void run_child(struct outcome *outcome, const struct strings *folders,
				const char *scratch, int fd)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	limit_resources();
	struct file_sink pipe;
	file_sink_init(&pipe, fd);
	outcome->conversion.consumer.sink = &pipe.sink;
	outcome->result =
		ctf_read_streams(&outcome->conversion, folders, scratch, &outcome->failure);
	file_sink_flush(&pipe);
	outcome->is_complete = true;
	_exit(0);
}

static void relay_packets(struct conversion *c, int fd, const struct outcome *outcome)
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
		conversion_progress(c, outcome->conversion.events, 0);
	}
	conversion_end_progress(c);
}

static void remove_scratch(const char *root)
{
	AUTO(strings_deinit) struct strings names = { 0 };
	file_list(AT_FDCWD, root, &names);
	FOR_EACH(name, names.items, names.count) {
		AUTO_FREE char *path = xasprintf("%s/%s", root, *name);
		folder_remove(path);
	}
	rmdir(root);
}

static int run(struct conversion *c, const struct strings *folders, struct outcome *outcome,
	       struct failure *err)
{
	uint64_t number;
	random_fill(&number, sizeof(number));
	AUTO_FREE char *scratch =
		xasprintf("%s/traceferry-%016" PRIx64, file_scratch_folder(), number);
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail(err, errno, "cannot start the reader of CTF");
	AUTO_CLOSE int reading = ends[0];
	AUTO_CLOSE int writing = ends[1];
	fcntl(writing, F_SETPIPE_SZ, PIPE_BYTES);
	outcome->conversion = *c;
	pid_t child = fork();
	if (child < 0)
		return fail(err, errno, "cannot start the reader of CTF");
	close_fd(child ? &writing : &reading);
	if (!child)
		run_child(outcome, folders, scratch, writing);

	relay_packets(c, reading, outcome);
	if (c->stopped)
		kill(child, SIGKILL);
	int status = 0;
	while (waitpid(child, &status, 0) < 0 && errno == EINTR)
		continue;
	remove_scratch(scratch);
	c->events = outcome->conversion.events;
	c->damaged |= outcome->conversion.damaged;
	if (!outcome->is_complete && !c->stopped)
		conversion_damage(c, "the reader of %s crashed (%s), and the rest is missing",
				  folders->items[0],
				  WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it gave up");
	if (outcome->result < 0)
		*err = outcome->failure;
	return outcome->result;
}

int ctf_import(struct conversion *c, const struct strings *folders, struct failure *err)
{
	struct outcome *outcome = mmap(NULL, sizeof(*outcome), PROT_READ | PROT_WRITE,
				       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (outcome == MAP_FAILED)
		return fail(err, errno, "cannot start the reader of CTF");
	int result = run(c, folders, outcome, err);
	munmap(outcome, sizeof(*outcome));
	return result;
}
