#include "probe/isolated.h"

#include "base/cleanup.h"
#include "base/program.h"
#include "base/text.h"
#include "probe/header_markers.h"
#include "probe/resolve.h"
#include "probe/returns.h"
#include "symbols/binary_path.h"
#include "wire/message.h"
#include "wire/reader.h"
#include "wire/writer.h"

// The fields of the child's reply.
enum {
	REPLY_PROBE = 1,
	REPLY_NOTICE,
	REPLY_FAILURE
};

struct task {
	const struct probe_request *requests;
	size_t count;
	// The probes to upgrade, or else those whose names the new ones must avoid. The child
	// changes only its own copy.
	Pb__Probes *probes;
};

static void write_reply(const Pb__Probes *probes, size_t first, const struct strings *notices,
			struct buffer *reply)
{
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	for (size_t i = first; i < probes->n_probe; i++)
		wire_span(reply, REPLY_PROBE, message_span(message_pack(probes->probe[i], &bytes)));
	FOR_EACH(notice, notices->items, notices->count)
		wire_string(reply, REPLY_NOTICE, *notice);
}

static void resolve_in_child(void *context, struct buffer *reply)
{
	const struct task *task = context;
	AUTO(resolver_deinit) struct resolver resolver = { 0 };
	size_t first = task->probes->n_probe;
	struct failure err;
	FOR_EACH(request, task->requests, task->count)
		if (resolver_add(&resolver, request->target, request->text, task->probes, &err) < 0)
			wire_string(reply, REPLY_FAILURE, err.message);
	write_reply(task->probes, first, &resolver.notices, reply);
}

// Runs the function in a child process, and adds its reply to `out`. `file` is for messages.
static void run(void (*function)(void *, struct buffer *), const struct task *task,
		const char *file, struct resolved out)
{
	AUTO(buffer_deinit) struct buffer reply = { 0 };
	AUTO_FREE char *title = xasprintf("the process that reads %.300s", file);
	struct failure err;
	if (program_call(title, function, (void *)task, &reply, &err) < 0) {
		strings_addf(out.failures, "%s; the file may be damaged", err.message);
		reply.size = 0;
	}
	FOR_EACH_FIELD(field, span_of(&reply)) {
		AUTO_FREE char *text = span_to_text(field->bytes);
		Pb__Probe *probe =
			field->number == REPLY_PROBE
				? pb__probe__unpack(NULL, field->bytes.size, field->bytes.data)
				: NULL;
		if (probe)
			*APPEND(out.probes->probe, out.probes->n_probe) = probe;
		else
			strings_add(field->number == REPLY_NOTICE ? out.notices : out.failures,
				    text);
	}
}

static bool lacks_exits(const Pb__Probe *probe)
{
	return probe->binary && probe->on_return && !probe->n_exit;
}

static void upgrade_in_child(void *context, struct buffer *reply)
{
	const struct task *task = context;
	AUTO_MESSAGE Pb__Probes *kept = probes_create();
	AUTO(strings_deinit) struct strings notices = { 0 };
	struct failure err;
	FOR_EACH(probe, task->probes->probe, task->probes->n_probe) {
		if (lacks_exits(*probe) && returns_upgrade(*probe, &notices, &err) < 0)
			wire_string(reply, REPLY_FAILURE, err.message);
		else
			probes_add_copy(kept, *probe);
	}
	write_reply(kept, 0, &notices, reply);
}

// Gives exits to the returns that were saved without them. The list is built again in its order,
// and one child takes a run of probes that are in one binary.
static void upgrade(struct resolved out)
{
	AUTO_MESSAGE Pb__Probes *old = message_clone(out.probes);
	probes_truncate(out.probes, 0);
	for (size_t at = 0, end = 0; at < old->n_probe; at = end) {
		const char *binary = or_empty(old->probe[at]->binary);
		bool needs_child = false;
		while (end < old->n_probe && text_equal(or_empty(old->probe[end]->binary), binary))
			needs_child |= lacks_exits(old->probe[end++]);
		Pb__Probes part = { .probe = &old->probe[at], .n_probe = end - at };
		if (needs_child) {
			run(upgrade_in_child, &(struct task){ .probes = &part }, binary, out);
			continue;
		}
		FOR_EACH(probe, part.probe, part.n_probe)
			probes_add_copy(out.probes, *probe);
	}
}

static int load_saved(const struct probe_request *request, Pb__Probes *probes, struct failure *err)
{
	size_t first = probes->n_probe;
	int result = probes_load(probes, request->text, err);
	if (result < 0 || !request->target.binary)
		return result;
	for (size_t i = first; i < probes->n_probe; i++) {
		Pb__Probe *probe = probes->probe[i];
		if (!probe->binary)
			continue;
		char *path = binary_find(request->target.binary);
		if (!path)
			return refuse(err, "no program or library is called %s",
				      request->target.binary);
		free(probe->binary);
		probe->binary = path;
	}
	return 0;
}

static const char *file_of(const struct probe_request *request)
{
	const struct target_name *name = &request->target;
	if (name->binary)
		return name->binary;
	if (name->module)
		return name->module;
	return name->vmlinux ? name->vmlinux : "the kernel's symbols";
}

// One child takes a run of definitions that are about one file, and so reads that once.
void isolated_resolve(const struct probe_request *requests, size_t count, struct resolved out)
{
	for (size_t at = 0, end; at < count; at = end) {
		const struct probe_request *first = &requests[at];
		struct failure err;
		end = at + 1;
		if (first->is_file) {
			size_t before = out.probes->n_probe;
			if (load_saved(first, out.probes, &err) < 0) {
				probes_truncate(out.probes, before);
				strings_add(out.failures, err.message);
			}
			continue;
		}
		while (end < count && !requests[end].is_file &&
		       text_equal(file_of(&requests[end]), file_of(first)))
			end++;
		run(resolve_in_child, &(struct task){ first, end - at, out.probes }, file_of(first),
		    out);
	}
	upgrade(out);
}

void isolated_resolve_options(const Pb__Options *options, struct resolved out)
{
	AUTO_FREE struct probe_request *requests = NULL;
	size_t count = 0;
	FOR_EACH(entry, options->probe, options->n_probe)
		*APPEND(requests, count) =
			(struct probe_request){ .target = { (*entry)->binary, (*entry)->vmlinux,
							    (*entry)->module },
						.text = or_empty((*entry)->definition) };
	FOR_EACH(path, options->saved_probes, options->n_saved_probes) {
		if (text_equal(*path, "-")) // probes_load would read our standard input
			strings_add(out.failures, "saved probes must be a file");
		else
			*APPEND(requests, count) =
				(struct probe_request){ .text = *path, .is_file = true };
	}
	isolated_resolve(requests, count, out);
}

static bool has_binary(const Pb__Probes *probes, const char *path)
{
	FOR_EACH(probe, probes->probe, probes->n_probe)
		if (text_equal((*probe)->binary, path))
			return true;
	return false;
}

static void find_markers_in_child(void *context, struct buffer *reply)
{
	const struct task *task = context;
	AUTO(strings_deinit) struct strings paths = { 0 };
	AUTO(strings_deinit) struct strings notices = { 0 };
	size_t first = task->probes->n_probe;
	struct failure err;
	if (header_markers_find(task->requests->text, &paths, &err) < 0)
		wire_string(reply, REPLY_FAILURE, err.message);
	FOR_EACH(path, paths.items, paths.count)
		if (!has_binary(task->probes, *path) &&
		    header_markers_add(*path, task->probes, &notices, &err) < 0)
			wire_string(reply, REPLY_FAILURE, err.message);
	write_reply(task->probes, first, &notices, reply);
}

void isolated_find_markers(char *const *binaries, size_t count, struct resolved out)
{
	FOR_EACH(binary, binaries, count)
		run(find_markers_in_child,
		    &(struct task){ &(struct probe_request){ .text = *binary }, 1, out.probes },
		    *binary, out);
}
