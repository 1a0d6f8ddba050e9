#include "cli/probe_target.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "symbols/binary_path.h"

void probe_requests_deinit(struct probe_requests *requests)
{
	free(requests->items);
}

void probe_requests_set_target(struct probe_requests *requests, int option, const char *value)
{
	struct target_name *name = &requests->current;
	if (option == 'x' && text_equal(value, "kernel"))
		*name = (struct target_name){ 0 };
	else if (option == 'x')
		*name = (struct target_name){ .binary = value };
	else if (option == 'k')
		*name = (struct target_name){ .vmlinux = value };
	else if (option == 'm')
		*name = (struct target_name){ .module = value };
}

void probe_requests_add(struct probe_requests *requests, const char *text, bool is_file)
{
	*APPEND(requests->items, requests->count) =
		(struct probe_request){ requests->current, text, is_file };
}

// Compares pointers, so two targets are the same only if they come from the same option.
static bool is_same_option(struct target_name a, struct target_name b)
{
	return a.binary == b.binary && a.vmlinux == b.vmlinux && a.module == b.module;
}

void probe_requests_finish(struct probe_requests *requests)
{
	if (requests->count &&
	    is_same_option(requests->items[requests->count - 1].target, requests->current))
		return;
	FOR_EACH(request, requests->items, requests->count)
		if (is_same_option(request->target, (struct target_name){ 0 }))
			request->target = requests->current;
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

int probe_requests_resolve(const struct probe_requests *requests, Pb__Probes *probes,
			   struct failure *err)
{
	AUTO(resolver_deinit) struct resolver resolver = { 0 };
	FOR_EACH(request, requests->items, requests->count) {
		int result;
		if (request->is_file)
			result = load_saved(request, probes, err);
		else
			result = resolver_add(&resolver, request->target, request->text, probes,
					      err);
		if (result < 0)
			return -EINVAL;
	}
	strings_sort(&resolver.notices);
	FOR_EACH(notice, resolver.notices.items, resolver.notices.count)
		log_warning("%s", *notice);
	return 0;
}
