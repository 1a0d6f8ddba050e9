#include "reader/names.h"

#include "base/cleanup.h"
#include "ftrace/translate/field_encoders.h"
#include "reader/event.h"
#include "trace_numbers.h"
#include "wire/reader.h"

enum {
	MAX_BYTES = 64 << 20,
	ENTRY_BYTES = 96, // an estimate of the tables' own
};

// Files and formats share one table. The key of a format is a text, and so never starts with a NUL.
struct file_key {
	uint64_t zero, device, inode;
};

void value_names_deinit(struct value_names *names)
{
	string_table_deinit(&names->keys);
	string_table_deinit(&names->texts);
	map_deinit(&names->texts_by_key);
}

static bool add(struct value_names *names, struct span key, struct span text)
{
	size_t bytes = names->bytes + key.size + text.size + ENTRY_BYTES;
	if (bytes > MAX_BYTES || !text.size || string_table_find(&names->keys, key))
		return false;
	names->bytes = bytes;
	map_set(&names->texts_by_key, string_table_add(&names->keys, key),
		string_table_add(&names->texts, text));
	return true;
}

static struct span find(const struct value_names *names, struct span key)
{
	size_t number = (size_t)map_get(&names->texts_by_key, string_table_find(&names->keys, key));
	return number ? string_table_get(&names->texts, number) : NO_BYTES;
}

void value_names_add_format(struct value_names *names, struct span format)
{
	AUTO_FREE char *group = wire_get_string(format, PRINT_FORMAT_GROUP);
	AUTO_FREE char *event = wire_get_string(format, PRINT_FORMAT_NAME);
	AUTO_FREE char *key = xasprintf("%s/%s", group, event);
	names->format_count += add(names, span_of_text(key), format);
	// The key "/NAME" is for events whose group the trace does not give.
	add(names, span_from(span_of_text(key), strlen(group)), format);
}

void value_names_add_files(struct value_names *names, struct span map)
{
	struct file_key key = { .device = wire_get_uint(map, INODE_FILE_MAP_BLOCK_DEVICE_ID) };
	FOR_EACH_NUMBERED(entry, map, INODE_FILE_MAP_ENTRIES) {
		key.inode = wire_get_uint(entry->bytes, INODE_FILE_MAP_ENTRY_INODE_NUMBER);
		add(names, (struct span){ &key, sizeof(key) },
		    wire_get_bytes(entry->bytes, INODE_FILE_MAP_ENTRY_PATHS));
	}
}

struct span value_names_format(const struct value_names *names, const char *group,
			       const char *event)
{
	AUTO_FREE char *key = xasprintf("%s/%s", group, event);
	return find(names, span_of_text(key));
}

struct span value_names_path(const struct value_names *names, uint64_t device, uint64_t inode)
{
	const struct file_key key = { 0, device, inode };
	return find(names, (struct span){ &key, sizeof(key) });
}

// A trace without the format is from Perfetto's producer, which has converted the device already.
uint64_t print_format_device(struct span format, uint64_t value)
{
	bool is_converted = wire_get_uint_or(format, PRINT_FORMAT_HAS_USER_DEVICES, true);
	return is_converted ? value : device_for_user_space(value);
}
