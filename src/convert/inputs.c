#include "convert/inputs.h"

#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/scratch.h"
#include "base/text.h"
#include "convert/capture.h"
#include "convert/ctf/boots.h"
#include "convert/dat/dat_file.h"
#include "convert/dat/trace_dat.h"
#include "reader/perfetto_file.h"

enum {
	START_SIZE = 4096,
	COPY_SIZE = 64 << 10,
	// LTTng nests its traces five deep, and seven with rotation.
	MAX_FOLDER_DEPTH = 12,
};

enum input_kind {
	INPUT_CAPTURE,
	INPUT_TRACE_DAT,
	INPUT_PERFETTO
};

struct input {
	const char *path;
	enum input_kind kind;
	int fd;
};

void inputs_deinit(struct inputs *all)
{
	FOR_EACH(input, all->items, all->count)
		close_fd(&input->fd);
	free(all->items);
	strings_deinit(&all->ctf_folders);
}

static bool has_type(const char *path, mode_t type, int flags)
{
	struct stat status;
	return fstatat(AT_FDCWD, path, &status, flags) == 0 && (status.st_mode & S_IFMT) == type;
}

// Adds each folder that has a metadata file. Links to folders are not followed, since they may
// loop.
static void find_ctf(const char *folder, int depth, struct strings *found)
{
	AUTO_FREE char *metadata = xasprintf("%s/metadata", folder);
	if (has_type(metadata, S_IFREG, 0)) {
		strings_add(found, folder);
		return;
	}
	AUTO(strings_deinit) struct strings names = { 0 };
	if (depth < MAX_FOLDER_DEPTH)
		file_list(AT_FDCWD, folder, &names);
	FOR_EACH(name, names.items, names.count) {
		AUTO_FREE char *path = xasprintf("%s/%s", folder, *name);
		if (has_type(path, S_IFDIR, AT_SYMLINK_NOFOLLOW))
			find_ctf(path, depth + 1, found);
	}
}

static int add_folder(struct inputs *all, const char *path, int fd, struct failure *err)
{
	if (file_exists(fd, "per_cpu") || file_exists(fd, "events/header_page")) {
		*APPEND(all->items, all->count) = (struct input){ path, INPUT_CAPTURE, -1 };
		return 0;
	}
	size_t before = all->ctf_folders.count;
	find_ctf(path, 0, &all->ctf_folders);
	if (all->ctf_folders.count > before)
		return 0;
	return refuse(err,
		      "%s is not a capture, which has events/ and per_cpu/cpuN/, and no CTF "
		      "metadata is under it",
		      path);
}

static bool starts_with(struct span bytes, const char *magic)
{
	return bytes.size >= strlen(magic) && memcmp(bytes.data, magic, strlen(magic)) == 0;
}

// Returns an enum input_kind for a file that starts with these bytes, or a negative errno.
static int identify(struct span start, const char *path, struct failure *err)
{
	static const struct {
		const char *magic, *advice;
	} others[] = {
		{ "\x1f\x8b", "is compressed with gzip: unpack it, or pipe it in from zcat" },
		{ "\xfd\x37zXZ", "is compressed with xz: unpack it, or pipe it in from xzcat" },
		{ "\x28\xb5\x2f\xfd", "is compressed with zstd: unpack it, or pipe it in" },
		// Metadata as text, metadata in packets, and a stream, in either byte order.
		{ "\x1e{", "is part of a CTF trace: name its folder" },
		{ "/* CTF ", "is part of a CTF trace: name its folder" },
		{ "\x57\x1d\xd1\x75", "is part of a CTF trace: name its folder" },
		{ "\x75\xd1\x1d\x57", "is part of a CTF trace: name its folder" },
		{ "\xc1\x1f\xfc\xc1", "is part of a CTF trace: name its folder" },
		{ "\xc1\xfc\x1f\xc1", "is part of a CTF trace: name its folder" },
	};
	if (starts_with(start, DAT_MAGIC))
		return INPUT_TRACE_DAT;
	if (perfetto_file_may_start(start))
		return INPUT_PERFETTO;
	FOR_EACH(other, others, ARRAY_SIZE(others))
		if (starts_with(start, other->magic))
			return refuse(err, "%s %s", path, other->advice);
	if (!start.size)
		return refuse(err, "%s is empty", path);
	return refuse(err,
		      "%s is not a trace.dat file or a Perfetto trace, by its bytes at offset 0",
		      path);
}

// Reads until `out` has `size` bytes or the file ends.
static int read_up_to(int fd, size_t size, struct buffer *out)
{
	for (ssize_t got = 1; got && out->size < size;) {
		got = read(fd, buffer_reserve(out, size - out->size), size - out->size);
		if (got < 0 && errno != EINTR)
			return -errno;
		out->size += (size_t)MAX(got, 0);
	}
	return 0;
}

// The readers seek, which a pipe cannot, so a pipe is copied to a scratch file. `bytes` has what
// has already been read from the pipe. Returns the copy's descriptor.
static int copy_pipe(int fd, const char *path, struct buffer *bytes, struct failure *err)
{
	AUTO_CLOSE int copy = scratch_open(err);
	if (copy < 0)
		return copy;
	while (bytes->size) {
		int result = fd_write_all(copy, bytes->data, bytes->size);
		bytes->size = 0;
		if (result == 0)
			result = read_up_to(fd, COPY_SIZE, bytes);
		if (result < 0)
			return fail(err, -result, "cannot copy %s to %s", path, scratch_folder());
	}
	return take_fd(&copy);
}

static int add_input(struct inputs *all, const char *path, struct failure *err)
{
	bool is_stdin = text_equal(path, "-");
	if (is_stdin && isatty(STDIN_FILENO))
		return refuse(err, "a trace is binary: redirect standard input, or name a file");
	AUTO_CLOSE int fd = is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
				     : open(path, O_RDONLY | O_CLOEXEC);
	if (is_stdin)
		path = "standard input";
	struct stat status;
	if (fd < 0 || fstat(fd, &status) < 0)
		return fail(err, errno, "cannot open %s", path);
	if (S_ISDIR(status.st_mode))
		return add_folder(all, path, fd, err);

	AUTO(buffer_deinit) struct buffer start = { 0 };
	int result = read_up_to(fd, START_SIZE, &start);
	if (result < 0)
		return fail(err, -result, "cannot read %s", path);
	int kind = identify(span_of(&start), path, err);
	if (kind < 0)
		return kind;
	int seekable = S_ISREG(status.st_mode) ? take_fd(&fd) : copy_pipe(fd, path, &start, err);
	if (seekable < 0)
		return seekable;
	*APPEND(all->items, all->count) = (struct input){ path, (enum input_kind)kind, seekable };
	return 0;
}

static int convert_one(struct conversion *c, const struct input *input, struct failure *err)
{
	if (input->kind == INPUT_CAPTURE)
		return capture_convert(c, input->path, err);
	if (input->kind == INPUT_TRACE_DAT)
		return trace_dat_convert(c, input->fd, input->path, err);
	return perfetto_file_convert(c, input->fd, input->path, err);
}

// The packets of a Perfetto trace are copied as they are.
static int check_encoding(const struct convert_options *options, const struct inputs *all,
			  struct failure *err)
{
	const char *path = NULL;
	bool has_other_kind = all->ctf_folders.count;
	FOR_EACH(input, all->items, all->count) {
		if (input->kind == INPUT_PERFETTO)
			path = input->path;
		else
			has_other_kind = true;
	}
	const char *option = NULL;
	if (options->old_generic)
		option = "--old-generic";
	else if (!options->compact_sched)
		option = "--no-compact-sched";
	else if (options->self_describe.count && !has_other_kind)
		option = "--self-describe";
	if (!path || !option || options->purpose != FOR_PERFETTO)
		return 0;
	return refuse(err,
		      "%s cannot change %s, whose events are already encoded for Perfetto; choose "
		      "the encoding in the config that records it",
		      option, path);
}

int inputs_open(struct inputs *all, char *const *paths, size_t count, struct failure *err)
{
	int result = 0;
	for (size_t i = 0; i < count && result == 0; i++)
		result = add_input(all, paths[i], err);
	return result;
}

// Converts either the Perfetto traces or the other files and captures. `left` counts the inputs
// that have yet to be converted.
static int convert_some(struct conversion *c, const struct inputs *all, bool wants_perfetto,
			size_t *left, struct failure *err)
{
	FOR_EACH(input, all->items, all->count) {
		if (c->stopped || (input->kind == INPUT_PERFETTO) != wants_perfetto)
			continue;
		c->is_last_input = --*left == 0;
		int result = convert_one(c, input, err);
		if (result < 0)
			return result;
	}
	return 0;
}

int inputs_convert(struct conversion *c, const struct inputs *all, struct failure *err)
{
	int result = check_encoding(c->options, all, err);
	// CTF traces are read together, and their clocks agree on the date, so they count as one
	// input. Any two other inputs have only the time since boot in common.
	size_t left = all->count;
	if (all->ctf_folders.count)
		left++;
	c->counts_from_boot = c->has_several_parts = left > 1;
	// Perfetto traces come first: they say most about their boots and threads, and the other
	// inputs are placed by that.
	if (result == 0)
		result = convert_some(c, all, true, &left, err);
	if (result == 0)
		result = convert_some(c, all, false, &left, err);
	if (result == 0 && all->ctf_folders.count && !c->stopped)
		result = ctf_import_by_boots(c, &all->ctf_folders, err);
	if (result == 0 && c->repeats.is_full && c->repeats.has_found)
		return refuse(err,
			      "the inputs overlap, and have more than the %d packets that can be "
			      "compared; merge fewer at a time",
			      REPEATS_MAX_PACKETS);
	return result;
}
