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
	else
		return;
	requests->has_target = requests->ends_with_target = true;
}

void probe_requests_add(struct probe_requests *requests, const char *text, bool is_file)
{
	*APPEND(requests->items, requests->count) =
		(struct probe_request){ requests->current, text, is_file };
	requests->ends_with_target = false;
	if (!requests->has_target)
		requests->untargeted_count++;
}

void probe_requests_finish(struct probe_requests *requests)
{
	if (!requests->ends_with_target)
		return;
	FOR_EACH(request, requests->items, requests->untargeted_count)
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
