#include "probe/install.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/random.h"
#include "base/text.h"
#include "probe/definition.h"
#include "probe/global_offsets.h"
#include "symbols/debug_file.h"
#include "wire/message.h"

enum {
	MAX_LINE = 4094, // the kernel's
	MAX_REGISTERED = 4096,
};

struct registered_probe {
	char *key, *event;
};

int probe_open_binary(const Pb__Probe *probe, struct elf_file *elf, struct failure *err)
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
	return refuse(err, "%s was resolved for the build id %.64s, but that of %s is %s",
		      probe->title, probe->build_id,
		      probe->binary ? probe->binary
		      : module	    ? module
				    : "the running kernel",
		      id ? id : "unknown");
}

static const char *list_of(bool is_user)
{
	return is_user ? "uprobe_events" : "kprobe_events";
}

// The last entry is three lines: the cause, the command, and a caret under the place.
static void explain(const struct tracefs *top, const char *line, int result, struct failure *err)
{
	AUTO_FREE char *log = file_text(top->fd, "error_log");
	char *last[3] = { 0 };
	for (char *cursor = log, *next; log && (next = text_next_line(&cursor)); last[2] = next)
		memmove(last, last + 1, 2 * sizeof(*last));
	AUTO_FREE char *command = xstrndup(line, strcspn(line, "\n"));
	const char *cause = last[0] ? strstr(last[0], "error: ") : NULL,
		   *caret = cause ? strchr(last[2], '^') : NULL;
	if (caret && strstr(last[1], command) && (size_t)(caret - last[2]) <= strlen(last[1]))
		failure_set(err, 0, "the kernel refuses \"%.200s\": %s, at \"%.60s\"", command,
			    cause + strlen("error: "), last[1] + (caret - last[2]));
	else if (result == -ENOENT &&
		 !file_exists(top->fd, list_of(strchr(command + strcspn(command, " "), '/'))))
		failure_set(
			err, 0,
			"this kernel has no such probes; `traceferry check` says what it lacks");
	else
		failure_set(err, -result, "the kernel refuses \"%.300s\"", command);
}

// With a log, the change goes through that.
static int define(const struct tracefs *top, struct undo_log *log, const Pb__Probe *probe,
		  const char *event, const char *body, struct failure *err)
{
	// The default pool of return probes, two for each CPU, runs out on functions that sleep.
	bool has_pool = probe->on_return && !probe->binary;
	AUTO_FREE char *undo_text = xasprintf("-:%s\n", event);
	for (;; has_pool = false) {
		AUTO_FREE char *line = xasprintf("%s:%s %s\n",
						 has_pool	    ? "r1024"
						 : probe->on_return ? "r"
								    : "p",
						 event, body);
		if (strlen(line) > MAX_LINE)
			return refuse(err,
				      "its line has %zu bytes, and the kernel takes %d; use fewer "
				      "arguments or shorter names",
				      strlen(line), MAX_LINE);
		const struct change change = { top, list_of(probe->binary), O_APPEND, line,
					       undo_text };
		int result = log ? undo_apply(log, &change, NULL, err)
				 : tracefs_write(top, change.path, O_APPEND, line, err);
		if (result < 0)
			explain(top, line, result, err);
		if (result != -EINVAL || !has_pool) // kernels before 4.12 know no pool size
			return result;
	}
}

int probe_install(const struct tracefs *top, Pb__Probe *probe, struct failure *err)
{
	AUTO(elf_close) struct elf_file elf;
	int result = probe_open_binary(probe, &elf, err);
	if (result < 0 || (result = global_offsets_adapt(top, probe, err)) < 0)
		return result;
	// The kernel would add our site to someone else's event of the same name.
	AUTO_FREE char *stem = xstrdup(probe->event);
	for (unsigned i = 1;; i++) {
		AUTO_FREE char *folder = xasprintf("events/%s/%s", probe->group, probe->event);
		if (!file_exists(top->fd, folder))
			break;
		free(probe->event);
		probe->event = xasprintf("%.56s_%u", stem, i);
	}
	// The real path where the kernel can take it, so that it shows in listings.
	AUTO_FREE char *path = !probe->binary || strpbrk(probe->binary, TEXT_SPACE "#")
				       ? xasprintf("/proc/self/fd/%d", elf.fd)
				       : xstrdup(probe->binary);
	AUTO(buffer_deinit) struct buffer body = { 0 };
	probe_write_body(probe, path, &body);
	AUTO_FREE char *event = xasprintf("%s/%s", probe->group, probe->event);
	result = define(top, NULL, probe, event, buffer_text(&body), err);

	struct stat checked, probed;
	if (result < 0 || !probe->binary ||
	    (fstat(elf.fd, &checked) == 0 && stat(path, &probed) == 0 &&
	     checked.st_ino == probed.st_ino))
		return result;
	probe_remove(top, true, event, err);
	return refuse(err, "%s was replaced while it was being probed", probe->binary);
}

int probe_remove(const struct tracefs *top, bool is_user, const char *event, struct failure *err)
{
	AUTO_FREE char *line = xasprintf("-:%s\n", event);
	int result = file_write(top->fd, list_of(is_user), O_APPEND, line);
	if (result == -EBUSY)
		return refuse(err, "cannot remove %s while something records it", event);
	return result < 0 ? fail(err, -result, "cannot remove %s", event) : 0;
}

int probe_registry_define(struct probe_registry *registry, struct undo_log *definitions,
			  const struct tracefs *top, const Pb__Probe *probe, bool with_stack,
			  const char **event, struct failure *err)
{
	AUTO(elf_close) struct elf_file elf;
	struct stat status = { 0 };
	int result = probe_open_binary(probe, &elf, err);
	if (result < 0)
		return result;
	if (probe->binary)
		fstat(elf.fd, &status);
	// The kernel holds on to the inode, so its number cannot come to mean another file.
	const char *extra = with_stack ? " " PROBE_STACK_FIELD "=$stack" : "";
	AUTO(buffer_deinit) struct buffer key = { 0 };
	probe_write_body(probe, "", &key);
	buffer_printf(&key, "%s %d %ju %ju", extra, probe->on_return, (uintmax_t)status.st_dev,
		      (uintmax_t)status.st_ino);
	FOR_EACH(item, registry->items, registry->count) {
		if (text_equal(item->key, buffer_text(&key))) {
			*event = item->event;
			return 0;
		}
	}
	if (registry->count == MAX_REGISTERED)
		return refuse(
			err, "%d probes are defined, and they go only when no session is recording",
			MAX_REGISTERED);
	if (!registry->group) {
		uint32_t tag;
		random_fill(&tag, sizeof(tag));
		registry->group = xasprintf("traceferry_%08" PRIx32, tag);
	}

	AUTO_FREE char *name = xasprintf("%.56s_%zu", probe->event, registry->count);
	AUTO_FREE char *full_name = xasprintf("%s/%s", registry->group, name);
	AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", elf.fd);
	AUTO_MESSAGE Pb__Probe *adapted = message_clone(probe);
	if ((result = global_offsets_adapt(top, adapted, err)) < 0)
		return result;
	AUTO(buffer_deinit) struct buffer body = { 0 };
	probe_write_body(adapted, path, &body);
	buffer_printf(&body, "%s", extra);
	if ((result = define(top, definitions, probe, full_name, buffer_text(&body), err)) < 0)
		return result;
	*event = name;
	*APPEND(registry->items, registry->count) =
		(struct registered_probe){ xstrdup(buffer_text(&key)), TAKE_PTR(name) };
	return 0;
}

void probe_registry_deinit(struct probe_registry *registry)
{
	FOR_EACH(item, registry->items, registry->count) {
		free(item->key);
		free(item->event);
	}
	free(registry->items);
	free(registry->group);
	*registry = (struct probe_registry){ 0 };
}
