#include "convert/ctf/boots.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "convert/ctf/import.h"

enum {
	BOOT_ID_SIZE = 36
};

struct group {
	struct boot boot;
	struct strings folders;
};

struct groups {
	struct group *items;
	size_t count;
};

static void groups_deinit(struct groups *groups)
{
	FOR_EACH(group, groups->items, groups->count)
		strings_deinit(&group->folders);
	free(groups->items);
}

bool is_boot_id(const char *text)
{
	return text && strlen(text) == BOOT_ID_SIZE && text_only_has(text, TEXT_HEX_DIGITS "-");
}

// The bytes after the first occurrence of the text, or NULL data.
static struct span bytes_after(struct span bytes, const char *text)
{
	const char *found = bytes.size ? memmem(bytes.data, bytes.size, text, strlen(text)) : NULL;
	if (!found)
		return NO_BYTES;
	return span_from(bytes, (size_t)(found - (const char *)bytes.data) + strlen(text));
}

// The bytes from the start of the clock's UUID, in the metadata of CTF 1.8.
static struct span ctf1_clock_uuid(struct span metadata)
{
	struct span clock = bytes_after(bytes_after(metadata, "tracer_name = \"lttng-"), "clock {");
	const char *end = clock.size ? memchr(clock.data, '}', clock.size) : NULL;
	clock.size = end ? (size_t)(end - (const char *)clock.data) : 0;
	return bytes_after(clock, "uuid = \"");
}

// The same for CTF 2, where LTTng sorts the keys, so that the uid follows the type.
static struct span ctf2_clock_uuid(struct span metadata)
{
	struct span clock = bytes_after(bytes_after(metadata, "\"lttng-"), "\"clock-class\"");
	return bytes_after(bytes_after(clock, "\"uid\""), "\"");
}

// The metadata may be in packets, but these entries are in the first.
static struct boot boot_of(const char *folder)
{
	struct boot boot = { 0 };
	AUTO_FREE char *path = xasprintf("%s/metadata", folder);
	AUTO(buffer_deinit) struct buffer metadata = { 0 };
	file_read(AT_FDCWD, path, &metadata);
	struct span uuid = ctf1_clock_uuid(span_of(&metadata));
	if (!uuid.size)
		uuid = ctf2_clock_uuid(span_of(&metadata));
	AUTO_FREE char *id = uuid.size ? xstrndup(uuid.data, MIN(uuid.size, BOOT_ID_SIZE)) : NULL;
	if (is_boot_id(id)) {
		BOOT_SET(boot.id, id);
		boot.clock = CLOCK_KIND_SINCE_BOOT;
	}
	return boot;
}

// A trace that names no boot joins the first group.
static void add_folder(struct groups *groups, const char *folder)
{
	struct boot boot = boot_of(folder);
	FOR_EACH(group, groups->items, groups->count) {
		if (*boot.id && *group->boot.id && !text_equal(boot.id, group->boot.id))
			continue;
		if (*boot.id)
			group->boot = boot;
		strings_add(&group->folders, folder);
		return;
	}
	struct group *added = APPEND(groups->items, groups->count);
	added->boot = boot;
	strings_add(&added->folders, folder);
}

int ctf_import_by_boots(struct conversion *c, const struct strings *folders, struct failure *err)
{
	AUTO(groups_deinit) struct groups groups = { 0 };
	FOR_EACH(folder, folders->items, folders->count)
		add_folder(&groups, *folder);
	c->has_several_parts |= groups.count > 1;
	c->shares_clock = !c->counts_from_boot;
	for (size_t i = 0; i < groups.count && !c->stopped; i++) {
		const struct group *group = &groups.items[i];
		const struct boot *boot =
			conversion_begin_part(c, &group->boot, group->folders.items[0], err);
		if (!boot)
			return -EINVAL;
		int result = ctf_import(c, boot, &group->folders, err);
		if (result < 0 && groups.count == 1)
			return result;
		if (result < 0)
			conversion_damage(c, "%s", err->message);
	}
	return 0;
}
