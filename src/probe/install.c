#include "probe/install.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/random.h"
#include "base/scratch.h"
#include "base/system.h"
#include "base/text.h"
#include "probe/definition.h"
#include "probe/global_offsets.h"
#include "symbols/build_id.h"
#include "wire/message.h"

#define SPELLING_MARK "-traceferry="

enum {
	MAX_LINE = 4094, // the longest command that the kernel takes
};

int probe_open_checked(const Pb__Probe *probe, struct elf_file *elf, struct failure *err)
{
	*elf = (struct elf_file){ 0 };
	int result = probe->binary ? elf_open(elf, probe->binary, probe->binary, err) : 0;
	if (result < 0 || !probe->build_id)
		return result;
	const char *colon = probe->binary ? NULL : strchr(probe->symbol, ':');
	AUTO_FREE char *module =
		colon ? xstrndup(probe->symbol, (size_t)(colon - probe->symbol)) : NULL;
	AUTO_FREE char *id =
		probe->binary ? build_id_or_checksum(elf) : build_id_of_running_kernel(module);
	if (id && text_equal(id, probe->build_id))
		return 0;
	const char *subject = probe->binary;
	if (!subject)
		subject = module ? module : "the running kernel";
	return refuse(err, "%s was resolved for the build id %.64s, but that of %s is %s",
		      probe->title, probe->build_id, subject, id ? id : "unknown");
}

static const char *events_file(bool is_user)
{
	return is_user ? "uprobe_events" : "kprobe_events";
}

// Quotes the last entry of error_log, if it is about that command. An entry has three lines:
//
//   [  12.345678] trace_uprobe: error: Invalid register name
//     Command: p:group/event /bin/app:0x1139 n=%zz
//                                              ^
static bool explain_from_log(const struct tracefs *top, const char *command, struct failure *err)
{
	AUTO_FREE char *log = file_text(top->fd, "error_log");
	const char *cause_line = NULL, *command_line = NULL, *caret_line = NULL;
	for (char *cursor = log, *line; log && (line = text_next_line(&cursor));) {
		cause_line = command_line;
		command_line = caret_line;
		caret_line = line;
	}
	if (!cause_line || !strstr(command_line, command))
		return false;
	const char *cause = strstr(cause_line, "error: "), *caret = strchr(caret_line, '^');
	if (!cause || !caret || (size_t)(caret - caret_line) > strlen(command_line))
		return false;
	failure_set(err, 0, "the kernel refuses \"%.200s\": %s, at \"%.60s\"", command,
		    cause + strlen("error: "), command_line + (caret - caret_line));
	return true;
}

static void explain_refusal(const struct tracefs *top, const char *line, int result,
			    struct failure *err)
{
	AUTO_FREE char *command = xstrndup(line, strcspn(line, "\n"));
	if (explain_from_log(top, command, err))
		return;
	bool has_path = strchr(command + strcspn(command, " "), '/');
	if (result == -ENOENT && !file_exists(top->fd, events_file(has_path)))
		failure_set(
			err, 0,
			"this kernel has no such probes; `traceferry check` says what it lacks");
	else
		failure_set(err, -result, "the kernel refuses \"%.300s\"", command);
}

// Writes the probe's command. If `log` is not NULL, it records how to remove the probe.
static int define(const struct tracefs *top, struct undo_log *log, const Pb__Probe *probe,
		  const char *event, const char *body, struct failure *err)
{
	// A kretprobe follows only `maxactive` calls at once. The default, two for each CPU, runs
	// out on functions that sleep.
	bool sets_maxactive = probe->on_return && !probe->binary;
	AUTO_FREE char *undo_text = xasprintf("-:%s\n", event);
	for (;;) {
		AUTO_FREE char *line = xasprintf("%c%s:%s %s\n", probe->on_return ? 'r' : 'p',
						 sets_maxactive ? "1024" : "", event, body);
		if (strlen(line) > MAX_LINE)
			return refuse(err,
				      "its line has %zu bytes, and the kernel takes %d; use fewer "
				      "arguments or shorter names",
				      strlen(line), MAX_LINE);
		const struct change change = { top, events_file(probe->binary), O_APPEND, line,
					       undo_text };
		int result = log ? undo_apply(log, &change, NULL, err)
				 : tracefs_write(top, change.path, O_APPEND, line, err);
		if (result < 0)
			explain_refusal(top, line, result, err);
		if (result != -EINVAL || !sets_maxactive)
			return result;
		sets_maxactive = false; // kernels before 4.12 do not know it, so try without
	}
}

// Given a name that exists, the kernel would add our site to someone else's event.
static void choose_free_name(const struct tracefs *top, Pb__Probe *probe)
{
	AUTO_FREE char *stem = xstrdup(probe->event);
	for (unsigned i = 1;; i++) {
		AUTO_FREE char *folder = xasprintf("events/%s/%s", probe->group, probe->event);
		if (!file_exists(top->fd, folder))
			return;
		free(probe->event);
		probe->event = xasprintf("%.56s_%u", stem, i);
	}
}

static bool is_same_file(int fd, const char *path)
{
	struct stat opened, named;
	return fstat(fd, &opened) == 0 && stat(path, &named) == 0 && opened.st_ino == named.st_ino;
}

bool probe_events_have_sites(void)
{
	return system_kernel_is_at_least(5, 4);
}

int probe_define_sites(const struct tracefs *top, struct undo_log *log, Pb__Probe **sites,
		       size_t count, const char *event, const char *path, struct failure *err)
{
	FOR_EACH(site, sites, count) {
		AUTO(buffer_deinit) struct buffer body = { 0 };
		int result = global_offsets_adapt(top, *site, err);
		probe_write_body(*site, path, &body);
		if (result == 0)
			result = define(top, site == sites ? log : NULL, *site, event,
					buffer_text(&body), err);
		if (result < 0 && site > sites && !log)
			probe_remove(top, (*site)->binary, event, &(struct failure){ 0 });
		if (result < 0)
			return result;
	}
	return 0;
}

// The kernel lists a binary by the path that it was given, in which a blank or '#' would end the
// command. Such a binary is given by a temporary link, whose name has the real path in octal
// escapes. Returns the link's path for the caller to remove and free, or NULL.
static char *make_spelling_link(const char *binary, const char *target)
{
	uint32_t tag;
	random_fill(&tag, sizeof(tag));
	struct buffer link = { 0 };
	buffer_printf(&link, "%s/%08" PRIx32 SPELLING_MARK, scratch_folder(), tag);
	for (const char *at = binary; *at; at++)
		buffer_printf(&link,
			      strchr(TEXT_SPACE "\v\f#/\\", *at) || *at & 0x80 ? "\\%03o" : "%c",
			      (unsigned char)*at);
	if (!strpbrk(buffer_text(&link), TEXT_SPACE "#") &&
	    symlink(target, buffer_text(&link)) == 0)
		return buffer_text(&link);
	buffer_deinit(&link);
	return NULL;
}

char *probe_path_as_given(char *listed)
{
	char *mark = strstr(listed, SPELLING_MARK);
	if (!mark)
		return listed;
	text_unescape_octal(mark);
	return mark + strlen(SPELLING_MARK);
}

int probe_install(const struct tracefs *top, Pb__Probe **sites, size_t count, struct failure *err)
{
	Pb__Probe *probe = *sites;
	AUTO(elf_close) struct elf_file elf;
	int result = probe_open_checked(probe, &elf, err);
	if (result < 0)
		return result;
	choose_free_name(top, probe);
	FOR_EACH(site, sites + 1, count - 1) {
		free((*site)->event);
		(*site)->event = xstrdup(probe->event);
	}
	const char *path = probe->binary;
	AUTO_FREE char *by_descriptor = xasprintf("/proc/self/fd/%d", elf.fd);
	AUTO_FREE char *link = NULL;
	if (path && strpbrk(path, TEXT_SPACE "\v\f\xa0#")) {
		link = make_spelling_link(path, by_descriptor);
		path = link ? link : by_descriptor;
	}
	AUTO_FREE char *event = xasprintf("%s/%s", probe->group, probe->event);
	result = probe_define_sites(top, NULL, sites, count, event, path, err);
	// The kernel has opened the path anew. In another file than the one that was checked, the
	// offset could be inside an instruction.
	bool is_same = !probe->binary || is_same_file(elf.fd, path);
	if (link)
		unlink(link);
	if (result < 0 || is_same)
		return result;
	probe_remove(top, true, event, err);
	return refuse(err, "%s was replaced while it was being probed", probe->binary);
}

int probe_remove(const struct tracefs *top, bool is_user, const char *event, struct failure *err)
{
	AUTO_FREE char *line = xasprintf("-:%s\n", event);
	int result = file_write(top->fd, events_file(is_user), O_APPEND, line);
	if (result == -EBUSY)
		return refuse(err, "cannot remove %s while something records it", event);
	return result < 0 ? fail(err, -result, "cannot remove %s", event) : 0;
}
