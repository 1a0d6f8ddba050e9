#include "probe/probe.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "config/config_file.h"
#include "probe/definition.h"
#include "wire/message.h"
#include "wire/text_format.h"

enum {
	MAX_ARGUMENT_NAME = 28 // the kernel allows 32, which leaves room for a suffix
};

Pb__Probes *probes_create(void)
{
	Pb__Probes *probes = xmalloc(sizeof(*probes));
	pb__probes__init(probes);
	PB_SET(probes, version, PROBES_FORMAT_VERSION);
	return probes;
}

Pb__Probe *probes_add(Pb__Probes *probes)
{
	Pb__Probe *probe = *APPEND(probes->probe, probes->n_probe) = xmalloc(sizeof(*probe));
	pb__probe__init(probe);
	return probe;
}

Pb__Probe *probes_add_copy(Pb__Probes *probes, const Pb__Probe *probe)
{
	return *APPEND(probes->probe, probes->n_probe) = message_clone(probe);
}

void probes_truncate(Pb__Probes *probes, size_t count)
{
	while (probes->n_probe > count)
		message_free(probes->probe[--probes->n_probe]);
}

// Each run of other characters between two legal ones becomes one '_'.
char *probe_legal_name(const char *text, size_t max_size)
{
	// The leading '_' stays only if the name would be empty, or would start with a digit.
	char *name = xasprintf("_%s", text), *out = name;
	if (!*text || strchr(TEXT_DIGITS, *text))
		out++;
	for (; *text; text++) {
		if (strchr(TEXT_IDENTIFIER, *text))
			*out++ = *text;
		else if (out > name && out[-1] != '_' && strpbrk(text, TEXT_IDENTIFIER))
			*out++ = '_';
	}
	size_t size = MIN((size_t)(out - name), max_size);
	name[MAX(size, 1)] = '\0';
	return name;
}

const Pb__Probe__Argument *probe_argument_named(const Pb__Probe *probe, const char *name)
{
	if (!probe)
		return NULL;
	FOR_EACH(argument, probe->argument, probe->n_argument)
		if (text_equal((*argument)->name, name))
			return *argument;
	return NULL;
}

static bool name_is_taken(const Pb__Probe *probe, const char *name)
{
	// The kernel's own fields.
	static const char *const reserved[] = {
		"common_type", "common_flags", "common_preempt_count", "common_pid",
		"common_tgid", "__probe_ip",   "__probe_func",	       "__probe_ret_ip",
	};
	FOR_EACH(word, reserved, ARRAY_SIZE(reserved))
		if (text_equal(*word, name))
			return true;
	return probe_argument_named(probe, name);
}

Pb__Probe__Argument *probe_add_argument(Pb__Probe *probe, const char *name, char *fetch)
{
	AUTO_FREE char *legal = probe_legal_name(name, MAX_ARGUMENT_NAME);
	Pb__Probe__Argument *argument = xmalloc(sizeof(*argument));
	pb__probe__argument__init(argument);
	argument->fetch = fetch;
	argument->name = xstrdup(legal);
	for (unsigned i = 1; name_is_taken(probe, argument->name); i++) {
		free(argument->name);
		argument->name = xasprintf("%s_%u", legal, i);
	}
	// APPEND would count on spare room, which the array of an unpacked probe lacks.
	probe->argument = xrealloc(probe->argument, (probe->n_argument + 1) * sizeof(void *));
	return probe->argument[probe->n_argument++] = argument;
}

static bool is_name(const char *text)
{
	return text && text_only_has(text, TEXT_IDENTIFIER) && strlen(text) < 64;
}

// "[MODULE:]NAME". The kernel would take a name alone that starts with a digit for an address.
static bool is_kernel_symbol(const char *text)
{
	return text_only_has(text, TEXT_IDENTIFIER ".:$") &&
	       (strchr(text, ':') || !strchr(TEXT_DIGITS, *text));
}

int probe_check(const Pb__Probe *probe, struct failure *err)
{
	if (!is_name(probe->group) || !is_name(probe->event) || !probe->title)
		return refuse(err, "a resolved probe needs a group, an event and a title");
	bool is_uprobe = probe->binary && !probe->symbol;
	bool is_kprobe = !probe->binary && probe->symbol && is_kernel_symbol(probe->symbol);
	if (!is_uprobe && !is_kprobe)
		return refuse(err,
			      "the probe %s needs either a binary or the name of a kernel symbol",
			      probe->event);
	if (probe->binary && !probe->build_id)
		return refuse(err, "the probe %s has no build_id, so its offset cannot be trusted",
			      probe->event);
	if (probe->n_argument > PROBE_MAX_ARGUMENTS)
		return refuse(err, "the probe %s has %zu arguments, and the limit is %d",
			      probe->event, probe->n_argument, PROBE_MAX_ARGUMENTS);
	FOR_EACH(argument, probe->argument, probe->n_argument)
		if (!is_name((*argument)->name) || !(*argument)->fetch ||
		    !definition_is_fetch((*argument)->fetch) || (*argument)->signed_bits > 64)
			return refuse(err, "the probe %s has a malformed argument", probe->event);
	if ((probe->n_exit &&
	     (!is_uprobe || !probe->on_return || !probe->function || !probe->result)) ||
	    probe->n_exit > PROBE_MAX_EXITS ||
	    (probe->result && !definition_is_fetch(probe->result)) ||
	    (probe->goroutine && !definition_is_fetch(probe->goroutine)))
		return refuse(err, "the probe %s has malformed exits", probe->event);
	return 0;
}

void probe_write_body(const Pb__Probe *probe, const char *path, struct buffer *out)
{
	if (probe->binary)
		buffer_printf(out, "%s:0x%" PRIx64, path, probe->offset);
	else
		buffer_printf(out, "%s+%" PRIu64, probe->symbol, probe->offset);
	if (probe->semaphore)
		buffer_printf(out, "(0x%" PRIx64 ")", probe->semaphore);
	FOR_EACH(argument, probe->argument, probe->n_argument)
		buffer_printf(out, " %s=%s", (*argument)->name, (*argument)->fetch);
}

void probes_write_text(const Pb__Probes *probes, struct buffer *out)
{
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	text_format_write("Probes", message_span(message_pack(probes, &bytes)), out);
}

int probes_load(Pb__Probes *probes, const char *path, struct failure *err)
{
	AUTO(config_file_deinit) struct config_file file;
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	if (config_file_read(&file, path, err) < 0 ||
	    text_format_parse("Probes", file.name, buffer_text(&file.content), file.content.size,
			      &bytes, err) < 0)
		return -EINVAL;
	AUTO_MESSAGE Pb__Probes *saved = pb__probes__unpack(NULL, bytes.size, bytes.data);
	if (!saved || saved->version > PROBES_FORMAT_VERSION)
		return refuse(err, "%s is of a later version than %d, which this traceferry reads",
			      path, PROBES_FORMAT_VERSION);
	if (!saved->n_probe || probes->n_probe + saved->n_probe > PROBES_MAX)
		return refuse(err, "%s must have from 1 to %d probes, with any others", path,
			      PROBES_MAX);
	FOR_EACH(probe, saved->probe, saved->n_probe) {
		if (probe_check(*probe, err) < 0) {
			failure_add_context(err, "%s", path);
			return -EINVAL;
		}
		probes_add_copy(probes, *probe);
	}
	return 0;
}
