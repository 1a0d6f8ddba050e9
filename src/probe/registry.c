#include "probe/registry.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/random.h"
#include "base/text.h"
#include "probe/definition.h"
#include "probe/install.h"
#include "wire/message.h"

enum {
	MAX_REGISTERED = 4096
};

struct registered_probe {
	char *key; // the same for probes that can share an event
	char *event;
};

int probe_registry_define(struct probe_registry *registry, struct undo_log *definitions,
			  const struct tracefs *top, const Pb__Probes *sites, const char **event,
			  struct failure *err)
{
	const Pb__Probe *probe = sites->probe[0];
	AUTO(elf_close) struct elf_file elf;
	struct stat status = { 0 };
	int result = probe_open_checked(probe, &elf, err);
	if (result < 0)
		return result;
	if (probe->binary)
		fstat(elf.fd, &status);
	// The key names the binary by device and inode. The kernel holds on to a probed inode, so
	// its number cannot come to mean another file.
	AUTO(buffer_deinit) struct buffer key = { 0 };
	FOR_EACH(site, sites->probe, sites->n_probe)
		probe_write_body(*site, " ", &key);
	buffer_printf(&key, " %d %ju %ju", probe->on_return, (uintmax_t)status.st_dev,
		      (uintmax_t)status.st_ino);
	FOR_EACH(item, registry->items, registry->count) {
		if (text_equal(item->key, buffer_text(&key))) {
			*event = item->event;
			return 0;
		}
	}
	if (registry->count == MAX_REGISTERED)
		return refuse(err,
			      "this instance has %d probes, which go only when its last session "
			      "has ended",
			      MAX_REGISTERED);
	if (!registry->group) {
		uint32_t tag;
		random_fill(&tag, sizeof(tag));
		registry->group = xasprintf("traceferry_%08" PRIx32, tag);
	}

	AUTO_FREE char *name = xasprintf("%.56s_%zu", probe->event, registry->count);
	AUTO_FREE char *full_name = xasprintf("%s/%s", registry->group, name);
	AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", elf.fd);
	AUTO_MESSAGE Pb__Probes *adapted = message_clone(sites);
	result = probe_define_sites(top, definitions, adapted->probe, adapted->n_probe, full_name,
				    path, err);
	if (result < 0 && sites->n_probe == 1)
		return result;
	// An event that has got only some of its sites keeps its name, and is never used.
	*event = name;
	*APPEND(registry->items, registry->count) =
		(struct registered_probe){ xstrdup(result < 0 ? "" : buffer_text(&key)),
					   TAKE_PTR(name) };
	return result;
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
