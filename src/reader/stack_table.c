#include "reader/stack_table.h"

#include "reader/event.h"
#include "trace_numbers.h"
#include "wire/reader.h"

enum {
	MAX_TEXT = 16 << 10,
	MAX_INLINED = 64,
	ENTRY_BYTES = 48, // that a string table takes for each string, besides its bytes
};

void stack_table_deinit(struct stack_table *table)
{
	string_table_deinit(&table->texts);
	string_table_deinit(&table->frames);
	string_table_deinit(&table->nodes);
	string_table_deinit(&table->places);
	map_deinit(&table->symbols);
}

static size_t bytes_of(const struct string_table *strings)
{
	return strings->bytes.size + strings->count * ENTRY_BYTES;
}

static uint32_t add(struct stack_table *table, struct string_table *strings, struct span string)
{
	if (bytes_of(&table->texts) + bytes_of(&table->frames) + bytes_of(&table->nodes) +
		    2 * bytes_of(&table->places) <
	    STACK_TABLE_MAX_BYTES)
		return (uint32_t)string_table_add(strings, string);
	size_t number = string_table_find(strings, string);
	table->is_full |= !number;
	return (uint32_t)number;
}

uint32_t stack_table_add_text(struct stack_table *table, struct span text)
{
	text.size = MIN(text.size, MAX_TEXT);
	return text.size ? add(table, &table->texts, text) : 0;
}

struct span stack_table_text(const struct stack_table *table, uint32_t number)
{
	return number ? string_table_get(&table->texts, number) : span_of_text("");
}

struct frame stack_table_frame(const struct stack_table *table, uint32_t number)
{
	return *(const struct frame *)string_table_get(&table->frames, number).data;
}

struct stack_node stack_table_node(const struct stack_table *table, uint32_t number)
{
	return *(const struct stack_node *)string_table_get(&table->nodes, number).data;
}

void stack_table_add_symbols(struct stack_table *table, struct span module)
{
	uint64_t build_id =
		stack_table_add_text(table, wire_get_bytes(module, MODULE_SYMBOLS_BUILD_ID));
	if (!build_id)
		return;
	FOR_EACH_NUMBERED(entry, module, MODULE_SYMBOLS_ADDRESS_SYMBOLS) {
		const uint64_t key[] = { build_id,
					 wire_get_uint(entry->bytes, ADDRESS_SYMBOLS_ADDRESS) };
		uint32_t place = add(table, &table->places, (struct span){ key, sizeof(key) });
		uint32_t message = add(table, &table->texts, entry->bytes);
		if (place && message)
			map_set(&table->symbols, place, message);
	}
}

static uint32_t push_one(struct stack_table *table, uint32_t caller, struct frame frame)
{
	const struct stack_node node = {
		add(table, &table->frames, (struct span){ &frame, sizeof(frame) }), caller
	};
	return node.frame ? add(table, &table->nodes, (struct span){ &node, sizeof(node) }) : 0;
}

uint32_t stack_table_push(struct stack_table *table, uint32_t caller, struct frame frame)
{
	const uint64_t key[] = { frame.build_id, frame.address };
	size_t place = string_table_find(&table->places, (struct span){ key, sizeof(key) });
	if (!place)
		return push_one(table, caller, frame);
	// A copy, since adding texts can move it.
	struct buffer message = { 0 };
	struct span stored = stack_table_text(table, (uint32_t)map_get(&table->symbols, place));
	buffer_append(&message, stored.data, stored.size);
	struct span lines[MAX_INLINED];
	size_t count = 0;
	FOR_EACH_NUMBERED(line, span_of(&message), ADDRESS_SYMBOLS_LINES) {
		lines[MIN(count, MAX_INLINED - 1)] = line->bytes;
		count++;
	}
	if (!count)
		caller = push_one(table, caller, frame);
	// The lines have the innermost function first, and the last is the one that was really
	// called.
	for (count = MIN(count, MAX_INLINED); count--; frame.is_inlined = true) {
		struct span name = wire_get_bytes(lines[count], LINE_FUNCTION_NAME);
		if (name.size || frame.is_inlined)
			frame.function = stack_table_add_text(table, name);
		frame.source = stack_table_add_text(
			table, wire_get_bytes(lines[count], LINE_SOURCE_FILE_NAME));
		frame.line = (uint32_t)wire_get_uint(lines[count], LINE_LINE_NUMBER);
		caller = push_one(table, caller, frame);
	}
	buffer_deinit(&message);
	return caller;
}

bool stack_table_is_in_kernel(const struct stack_table *table, struct frame frame)
{
	return span_equal(stack_table_text(table, frame.file), span_of_text("/kernel"));
}

struct span stack_table_file_name(const struct stack_table *table, struct frame frame)
{
	struct span path = stack_table_text(table, frame.file);
	const char *slash = memrchr(path.data, '/', path.size);
	return slash ? span_from(path, (size_t)(slash + 1 - (const char *)path.data)) : path;
}

void stack_table_append_label(const struct stack_table *table, struct frame frame,
			      struct buffer *out)
{
	struct span name = frame.function ? stack_table_text(table, frame.function)
					  : stack_table_file_name(table, frame);
	if (!name.size)
		name = span_of_text("unknown");
	bool needs_brackets = !frame.function && *(const char *)name.data != '[';
	buffer_append(out, "[", needs_brackets);
	buffer_append(out, name.data, name.size);
	buffer_append(out, "]", needs_brackets);
}
