#include "ftrace/control/tracefs.h"

#include <linux/magic.h>
#include <string.h>
#include <sys/utsname.h>
#include <sys/vfs.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/system.h"
#include "base/text.h"
#include "base/worker.h"

enum {
	MIN_PAGE_SIZE = 64,
	USUAL_PRINT_ID = 5,
};

int tracefs_open_folder(struct tracefs *fs, const char *path, struct failure *err)
{
	// O_PATH, because Android lets us pass through folders that it will not let us list.
	*fs = (struct tracefs){ .fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) };
	if (fs->fd < 0)
		return fail(err, errno, "cannot open %s", path);
	fs->path = xstrdup(path);
	return 0;
}

static int open_tracing_folder(struct tracefs *fs, const char *path, struct failure *err)
{
	*fs = (struct tracefs){ .fd = -1 };
	AUTO_FREE char *switch_path = xasprintf("%s/tracing_on", path);
	AUTO_FREE char *header_path = xasprintf("%s/events/header_page", path); // of saved formats
	if (!file_exists(AT_FDCWD, header_path) && !file_exists(AT_FDCWD, switch_path))
		return fail(err, errno, "cannot find %s", switch_path);
	return tracefs_open_folder(fs, path, err);
}

int tracefs_open(struct tracefs *fs, const char *path, struct failure *err)
{
	if (path)
		return open_tracing_folder(fs, path, err);
	int result = open_tracing_folder(fs, "/sys/kernel/tracing", err);
	if (result == 0 || open_tracing_folder(fs, "/sys/kernel/debug/tracing", err) == 0)
		return 0;
	if (result == -EACCES)
		failure_set(err, 0,
			    "no permission to use /sys/kernel/tracing; run as root, as with sudo");
	else
		failure_set(err, 0,
			    "tracefs is not mounted; as root, run: "
			    "mount -t tracefs nodev /sys/kernel/tracing");
	return result;
}

int tracefs_open_instance(struct tracefs *fs, const struct tracefs *top, const char *name,
			  struct failure *err)
{
	*fs = (struct tracefs){ .fd = -1 };
	if (!*name)
		return open_tracing_folder(fs, top->path, err);
	if (!tracefs_is_safe_name(name))
		return refuse(err, "\"%.100s\" cannot be the name of an instance", name);
	// The hypervisor's buffer is not among the other instances.
	bool is_hypervisor = text_equal(name, "hyp") || text_equal(name, "hypervisor");
	AUTO_FREE char *path =
		xasprintf("%s/%s%s", top->path, is_hypervisor ? "" : "instances/", name);
	int result = open_tracing_folder(fs, path, err);
	fs->top = top;
	return result;
}

void tracefs_close(struct tracefs *fs)
{
	close_fd(&fs->fd);
	free(fs->path);
	fs->path = NULL;
}

bool tracefs_is_live(const struct tracefs *fs)
{
	struct statfs system;
	return fstatfs(fs->fd, &system) == 0 &&
	       (system.f_type == TRACEFS_MAGIC || system.f_type == DEBUGFS_MAGIC);
}

bool tracefs_is_saved(const struct tracefs *fs)
{
	return !file_exists(fs->fd, "tracing_on");
}

bool tracefs_has_foreign_pids(const struct tracefs *fs)
{
	return system_is_in_pid_namespace() && tracefs_is_live(fs);
}

bool tracefs_is_safe_name(const char *name)
{
	return text_only_has(name, TEXT_IDENTIFIER "-.+@") && name[0] != '.' && name[0] != '-' &&
	       strlen(name) <= FORMAT_MAX_NAME;
}

int tracefs_write(const struct tracefs *fs, const char *path, int mode, const char *text,
		  struct failure *err)
{
	int result = WAIT_FOR(file_write(fs->fd, path, mode, text));
	if (result < 0)
		return fail(err, -result, "cannot write \"%.*s\" to %s/%s",
			    (int)MIN(strcspn(text, "\n"), 200), text, fs->path, path);
	return 0;
}

// Some files exist only at the top level, depending on the kernel.
static char *read_here_or_at_top(const struct tracefs *fs, const char *path)
{
	char *text = WAIT_FOR(file_text(fs->fd, "%s", path));
	if (!text && fs->top)
		return file_text(fs->top->fd, "%s", path);
	return text;
}

static size_t running_long_size(void)
{
	struct utsname system;
	if (sizeof(long) == 8 || !system_uname(&system))
		return sizeof(long);
	return strstr(system.machine, "64") ? 8 : 4;
}

int tracefs_page_layout(const struct tracefs *fs, struct page_layout *layout, struct failure *err)
{
	uint32_t long_size, data_offset, data_size;
	uint64_t size_kb;
	AUTO_FREE char *header = read_here_or_at_top(fs, "events/header_page");
	const char *commit = header ? strstr(header, " commit;") : NULL;
	const char *data = header ? strstr(header, " data;") : NULL;
	if (commit && data && format_attribute(commit, "size:", &long_size) &&
	    format_attribute(data, "offset:", &data_offset) &&
	    format_attribute(data, "size:", &data_size)) {
		*layout = (struct page_layout){ data_offset + data_size, long_size,
						HOST_IS_BIG_ENDIAN };
	} else {
		*layout = (struct page_layout){ (size_t)sysconf(_SC_PAGESIZE), running_long_size(),
						HOST_IS_BIG_ENDIAN };
		log_warning("cannot read %s/events/header_page; assuming a %zu-bit kernel",
			    fs->path, 8 * layout->long_size);
	}
	if (file_number(fs->fd, &size_kb, "buffer_subbuf_size_kb"))
		layout->size = (size_t)MIN(size_kb, PAGE_MAX_SIZE) * 1024;

	if (layout->long_size != 4 && layout->long_size != 8)
		return refuse(err,
			      "%s/events/header_page: the commit word has %zu bytes, not 4 or 8",
			      fs->path, layout->long_size);
	if (layout->size < MIN_PAGE_SIZE || layout->size > PAGE_MAX_SIZE)
		return refuse(err,
			      "%s: a sub-buffer must have from %d bytes to %d MiB, not %zu bytes",
			      fs->path, MIN_PAGE_SIZE, PAGE_MAX_SIZE >> 20, layout->size);
	return 0;
}

// SELinux hides this format on some Android builds. It has not changed since Linux 3.10.
static char *built_in_print_format(const struct page_layout *layout)
{
	return xasprintf("ID: %d\n"
			 "field:int common_pid; offset:4; size:4; signed:1;\n"
			 "field:char buf[]; offset:%zu; size:0; signed:0;\n",
			 USUAL_PRINT_ID, 8 + layout->long_size);
}

// The built-in layout's ID is only what print usually has.
static bool is_print_id_taken(const struct tracefs *fs)
{
	AUTO(strings_deinit) struct strings groups = { 0 };
	file_list(fs->fd, "events", &groups);
	FOR_EACH(group, groups.items, groups.count) {
		AUTO_FREE char *folder = xasprintf("events/%s", *group);
		AUTO(strings_deinit) struct strings names = { 0 };
		file_list(fs->fd, folder, &names);
		FOR_EACH(name, names.items, names.count) {
			AUTO_FREE char *text = file_text(fs->fd, "%s/%s/format", folder, *name);
			if (text && text_leading_u64(text_value_of(text, "ID")) == USUAL_PRINT_ID)
				return true;
		}
	}
	return false;
}

int tracefs_load_format(const struct tracefs *fs, const struct page_layout *layout,
			const char *group, const char *name, struct event_format *format,
			struct failure *err)
{
	if (!tracefs_is_safe_name(group) || !tracefs_is_safe_name(name))
		return fail(err, ENOENT, "\"%.100s/%.100s\" cannot be an event", group, name);
	AUTO_FREE char *path = xasprintf("events/%s/%s/format", group, name);
	AUTO_FREE char *text = read_here_or_at_top(fs, path);
	int cause = errno == ENOTDIR ? ENOENT : errno;
	if (!text && text_equal(path, "events/ftrace/print/format") &&
	    !WAIT_FOR(is_print_id_taken(fs))) {
		log_warning("cannot read %s/%s; using the built-in layout", fs->path, path);
		text = built_in_print_format(layout);
	}
	if (!text)
		return fail(err, cause, "cannot read %s/%s", fs->path, path);
	return format_parse(format, group, name, text, err);
}

void tracefs_load_strings(const struct tracefs *fs, struct printk_formats *strings)
{
	AUTO_FREE char *text = read_here_or_at_top(fs, "printk_formats");
	if (text)
		printk_formats_parse(strings, text);
}

struct numbers tracefs_cpus(const struct tracefs *fs)
{
	struct numbers cpus = file_list_numbered(fs->fd, "per_cpu", "cpu");
	return cpus.count ? cpus : file_list_numbered(AT_FDCWD, "/sys/devices/system/cpu", "cpu");
}

bool tracefs_is_persistent(const struct tracefs *top, const char *instance)
{
	AUTO_FREE char *path = xasprintf("instances/%s/last_boot_info", instance);
	return top && tracefs_is_safe_name(instance) && file_exists(top->fd, path);
}
