#include "cli/record_timeline.h"

#include "account/outcome.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "config/options.h"
#include "probe/header_markers.h"
#include "symbols/binary_path.h"
#include "symbols/dependencies.h"
#include "version.h"
#include "wire/message.h"

enum {
	MAX_COMMAND_WORDS = 32 // that are tried as programs
};

void timeline_request_deinit(struct timeline_request *request)
{
	probe_requests_deinit(&request->probes);
	strings_deinit(&request->binaries);
	strings_deinit(&request->plots);
	strings_deinit(&request->slices);
}

static int add_counter(Pb__Options *options, const char *plot, struct failure *err)
{
	const char *dot = strrchr(plot, '.');
	if (!dot)
		return refuse(err, "--plot needs EVENT.FIELD, not \"%s\"", plot);
	Pb__Options__Counter *counter = xmalloc(sizeof(*counter));
	pb__options__counter__init(counter);
	counter->event = xstrndup(plot, (size_t)(dot - plot));
	counter->field = xstrdup(dot + 1);
	*APPEND(options->counter, options->n_counter) = counter;
	return 0;
}

static int add_slice(Pb__Options *options, const char *text, struct failure *err)
{
	AUTO_FREE char *copy = xstrdup(text);
	char *rest = copy, *begin = strsep(&rest, ","), *end = strsep(&rest, ",");
	if (!*begin || !end || !*end || (rest && !text_only_has(rest, TEXT_IDENTIFIER)))
		return refuse(err, "--slice needs BEGIN,END or BEGIN,END,KEY, not \"%s\"", text);
	Pb__Options__Slice *slice = xmalloc(sizeof(*slice));
	pb__options__slice__init(slice);
	slice->begin = xstrdup(begin);
	slice->end = xstrdup(end);
	slice->key = rest ? xstrdup(rest) : NULL;
	PB_SET(slice, nests, !rest);
	*APPEND(options->slice, options->n_slice) = slice;
	return 0;
}

// The program that has markers may be a later word, as in `taskset 1 app` or `sh -c 'app 3'`.
static void add_markers_of_command(char **command, struct strings *marked)
{
	AUTO(strings_deinit) struct strings words = { 0 };
	AUTO(strings_deinit) struct strings paths = { 0 };
	for (; *command && words.count < MAX_COMMAND_WORDS; command++) {
		strings_add(&words, *command);
		AUTO_FREE char *copy = xstrdup(*command);
		for (char *rest = copy, *word; (word = strsep(&rest, TEXT_SPACE ";&|()=\"'"));)
			if (*word && !strings_contain(&words, word))
				strings_add(&words, word);
	}
	FOR_EACH(word, words.items, MIN(words.count, MAX_COMMAND_WORDS)) {
		AUTO_FREE char *path = binary_find_command(*word);
		if (path)
			dependencies_add(path, &paths);
	}
	header_markers_select(&paths, marked);
}

// A binary of -x needs no markers if there are probes, since it may be only their target.
static int add_markers(const struct timeline_request *request, bool has_own_producer,
		       Pb__Options *options, struct failure *err)
{
	AUTO(strings_deinit) struct strings marked = { 0 };
	FOR_EACH(name, request->binaries.items, request->binaries.count) {
		struct failure why;
		int result = header_markers_find(*name, &marked, &why);
		if (result < 0 && !request->probes.count)
			return refuse(err, "%s%s", why.message,
				      result == -ENODATA
					      ? "; name a function or another marker with -p"
					      : "");
	}
	if (has_own_producer)
		add_markers_of_command(request->command, &marked);
	options->markers = TAKE_PTR(marked.items);
	options->n_markers = marked.count;
	marked.count = 0;
	return 0;
}

int timeline_request_fill(const struct timeline_request *request, bool has_own_producer,
			  Pb__Options *options, struct failure *err)
{
	if (!HAS_PROBES) {
		bool needs_probes = timeline_request_kinds(request) || request->with_libraries;
		return needs_probes ? refuse(err, PROBES_ARE_ABSENT) : 0;
	}
	AUTO_MESSAGE Pb__Probes *probes = probes_create();
	if (probe_requests_resolve(&request->probes, probes, err) < 0)
		return -EINVAL;
	options->resolved_probe = TAKE_PTR(probes->probe);
	options->n_resolved_probe = probes->n_probe;
	probes->n_probe = 0;

	if (add_markers(request, has_own_producer, options, err) < 0)
		return -EINVAL;
	FOR_EACH(slice, request->slices.items, request->slices.count)
		if (add_slice(options, *slice, err) < 0)
			return -EINVAL;
	FOR_EACH(plot, request->plots.items, request->plots.count)
		if (add_counter(options, *plot, err) < 0)
			return -EINVAL;
	if (request->with_libraries)
		PB_SET(options, libraries, true);
	return 0;
}

unsigned timeline_request_kinds(const struct timeline_request *request)
{
	return (request->probes.count || request->binaries.count ? 1U << OUTCOME_PROBE : 0) |
	       (request->slices.count ? 1U << OUTCOME_SLICE : 0) |
	       (request->plots.count ? 1U << OUTCOME_COUNTER : 0);
}
