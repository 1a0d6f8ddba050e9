#include "cli/probe_target.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"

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

int probe_requests_resolve(const struct probe_requests *requests, Pb__Probes *probes,
			   struct failure *err)
{
	AUTO(strings_deinit) struct strings notices = { 0 };
	AUTO(strings_deinit) struct strings failures = { 0 };
	isolated_resolve(requests->items, requests->count,
			 (struct resolved){ probes, &notices, &failures });
	if (failures.count)
		return refuse(err, "%s", failures.items[0]);
	strings_sort(&notices);
	FOR_EACH(notice, notices.items, notices.count)
		log_warning("%s", *notice);
	return 0;
}
