#include "inspect/field_names.h"

#include <arpa/inet.h>
#include <sys/sysmacros.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "ftrace/format/print_format.h"
#include "ftrace/translate/field_encoders.h"
#include "inspect/print_expression.h"
#include "inspect/system_names.h"
#include "wire/reader.h"

enum {
	MAX_PIECES = 256, // of one event
	NUMBER_BYTES = 64,
};

enum notation {
	AS_STORED,
	AS_DECIMAL,
	AS_HEXADECIMAL,
	AS_OCTAL,
	AS_DEVICE,
	AS_IP_ADDRESS,
	AS_MAC_ADDRESS,
	// These follow the number.
	AS_SYSCALL,
	AS_ERRNO,
	AS_SIGNAL,
};

// An argument of the print format that gives names for a field.
struct piece {
	struct expression expression;
	bool joins;	   // nothing is printed between it and the argument before
	struct span label; // such as " mode=", if the kernel prints it under another name than the
			   // field's
};

struct field_rule {
	size_t index; // of the field
	enum notation notation;
	bool is_printed_as_number;
	struct piece *pieces;
	size_t piece_count;
	size_t text_end; // for the present event
};

struct type_rules {
	size_t format_count; // that the machine had when these were made
	bool has_format;
	bool has_user_devices;
	struct field_rule *fields;
	size_t count;
	char *text; // of the print format
	struct expressions expressions;
};

static void rules_destroy(struct type_rules *rules)
{
	if (!rules)
		return;
	FOR_EACH(field, rules->fields, rules->count)
		free(field->pieces);
	free(rules->fields);
	free(rules->text);
	expressions_deinit(&rules->expressions);
	free(rules);
}

void field_names_deinit(struct field_names *names)
{
	FOR_EACH(slot, names->by_type.slots, names->by_type.capacity)
		if (slot->value)
			rules_destroy(map_get_pointer(&names->by_type, slot->key));
	map_deinit(&names->by_type);
	buffer_deinit(&names->texts);
}

static enum notation notation_of(const char *conversion, bool is_list)
{
	if (text_after(conversion, "pI4") || text_after(conversion, "pI6"))
		return is_list ? AS_IP_ADDRESS : AS_STORED;
	if (text_after(conversion, "pM"))
		return is_list && conversion[2] != 'R' ? AS_MAC_ADDRESS : AS_STORED;
	if (strchr("xXp", *conversion))
		return AS_HEXADECIMAL;
	return *conversion == 'o' && !is_list ? AS_OCTAL : AS_DECIMAL;
}

static void add_argument(struct field_rule *rule, const struct type_field *field,
			 const struct conversion_spec *spec, struct piece piece)
{
	const struct expression *expression = &piece.expression;
	if (expression->is_text || (*spec->letters == 'c' && field->form != FORM_TEXT_LIST)) {
		*APPEND(rule->pieces, rule->piece_count) = piece;
		return;
	}
	if (*spec->letters == 's')
		return;
	rule->is_printed_as_number = true;
	bool is_list = field->form != FORM_PLAIN && field->form != FORM_ZIGZAG;
	enum notation notation = notation_of(spec->letters, is_list);
	if (!rule->notation && (expression->is_field || notation == AS_HEXADECIMAL))
		rule->notation = notation;
}

// Returns the " NAME=" in which the text before a conversion ends, unless NAME is the field's own.
static struct span label_in(const char *start, const char *end, struct span field)
{
	const char *space = memrchr(start, ' ', (size_t)(end - start));
	size_t size = space ? strspn(space + 1, TEXT_IDENTIFIER) : 0;
	if (!size || space + size + 2 != end || end[-1] != '=' ||
	    span_equal((struct span){ space + 1, size }, field))
		return NO_BYTES;
	return (struct span){ space, size + 2 };
}

// Pairs each conversion of a print format with its argument, and adds that to the rule of the field
// that it is about. `rules` must have a rule for each field.
static void read_format(struct type_rules *rules, const struct event_type *type, struct span format)
{
	const char *text = rules->text = wire_get_string(format, PRINT_FORMAT_TEXT);
	const char *string = text, *string_end = print_format_argument_end(text), *at = string_end;
	int previous_field = -1;
	struct piece constant = { 0 };
	for (size_t count = 0; *at == ',' && count < MAX_PIECES; count++) {
		const char *previous_end = string;
		struct conversion_spec spec = print_format_next_conversion(&string, string_end);
		for (; spec.stars && *at == ','; spec.stars--)
			at = print_format_argument_end(at + 1);
		if (!spec.letters || *at++ != ',')
			break;
		struct piece piece = { expression_parse(&rules->expressions, type, &at),
				       .joins = false };
		int field = piece.expression.field;
		piece.joins = spec.start == previous_end && field == previous_field;
		previous_field = field;
		piece.label = label_in(previous_end, spec.start,
				       field < 0 ? NO_BYTES : type->blank[field].name);
		// A constant stands for a part of the next value that the kernel no longer stores.
		struct piece before = constant;
		constant = field < 0 && piece.expression.is_text ? piece : (struct piece){ 0 };
		if (field < 0 || type->fields[field].kind == VALUE_TEXT)
			continue;
		if (before.expression.root && piece.expression.has_table)
			add_argument(&rules->fields[field], &type->fields[field], &spec, before);
		add_argument(&rules->fields[field], &type->fields[field], &spec, piece);
	}
	FOR_EACH_NUMBERED(device, format, PRINT_FORMAT_DEVICE_FIELD)
		for (size_t i = 0; i < type->field_count; i++)
			if (span_equal(device->bytes, type->blank[i].name))
				rules->fields[i].notation = AS_DEVICE;
	rules->has_user_devices = wire_get_uint(format, PRINT_FORMAT_HAS_USER_DEVICES);
}

// The notation for a system call, an errno or a signal, which no print format gives.
static enum notation meaning_of(const struct event_type *type, const char *field)
{
	bool is_raw_call = type->role == ROLE_SYSCALL_ENTER || type->role == ROLE_SYSCALL_EXIT;
	bool is_call = is_raw_call || text_equal(type->group, "syscalls");
	if (is_raw_call && text_equal(field, "id"))
		return AS_SYSCALL;
	if ((is_call && text_equal(field, "ret")) || text_equal(field, "err") ||
	    text_equal(field, "error"))
		return AS_ERRNO;
	return text_equal(field, "sig") ? AS_SIGNAL : AS_STORED;
}

static struct type_rules *make_rules(const struct machine *machine, const struct event_type *type)
{
	struct type_rules *rules = xcalloc(1, sizeof(*rules));
	struct span format = value_names_format(&machine->names, type->group, type->name);
	rules->format_count = machine->names.format_count;
	rules->has_format = format.data;
	rules->fields = xcalloc(type->field_count + 1, sizeof(*rules->fields));
	rules->expressions.kernel_version = machine->threads.kernel_version;
	read_format(rules, type, format);
	for (size_t i = 0; i < type->field_count; i++) {
		struct field_rule rule = rules->fields[i];
		enum notation meaning = meaning_of(type, type->fields[i].name);
		rule.index = i;
		if (meaning && !rule.piece_count && system_names_hold_for(machine->architecture))
			rule.notation = meaning;
		if (rule.notation > AS_DECIMAL || rule.piece_count)
			rules->fields[rules->count++] = rule;
	}
	return rules;
}

static void append_number(const struct field_rule *rule, const struct value *value,
			  struct buffer *out)
{
	uint8_t *start = buffer_reserve(out, NUMBER_BYTES);
	uint8_t *end = rule->notation == AS_HEXADECIMAL
			       ? put_hex(start, value->number)
			       : put_decimal(start, value->number, value->kind == VALUE_SIGNED);
	out->size += (size_t)(end - start);
}

// Appends a field's names. They replace its number if the kernel prints only names from a table, or
// if the one table is for the whole field: "READ|WRITE". Otherwise they follow it: "3(READ)".
// Returns false if there is no name.
static bool append_pieces(const struct type_rules *rules, const struct field_rule *rule,
			  const struct event *event, struct buffer *out)
{
	bool replaces = rule->piece_count == 1 && rule->pieces->expression.is_look_up;
	FOR_EACH(piece, rule->pieces, rule->piece_count)
		replaces |= piece->expression.has_table && !rule->is_printed_as_number;
	if (!replaces) {
		append_number(rule, &event->values[rule->index], out);
		buffer_append(out, "(", 1);
	}
	size_t start = out->size;
	bool is_whole = true;
	FOR_EACH(piece, rule->pieces, rule->piece_count) {
		size_t before = out->size;
		if (before > start && piece->label.size)
			buffer_append(out, piece->label.data, piece->label.size);
		else
			buffer_append(out, ",", before > start && !piece->joins);
		size_t text_start = out->size;
		bool is_known =
			expression_append(&rules->expressions, &piece->expression, event, out);
		is_whole &= is_known;
		// A name may be padded for a column of the kernel's line.
		while (out->size > text_start && out->data[out->size - 1] == ' ')
			out->size--;
		if (!is_known || out->size == text_start)
			out->size = before;
	}
	bool has_names = out->size > start;
	if (!replaces) {
		buffer_append(out, ")", 1);
	} else if (!is_whole) {
		buffer_append(out, "(", 1);
		append_number(rule, &event->values[rule->index], out);
		buffer_append(out, ")", 1);
	}
	return has_names;
}

static bool append_address(const struct field_rule *rule, const struct event *event,
			   struct buffer *out)
{
	const struct value *list = &event->values[rule->index];
	uint8_t bytes[16];
	if (list->count > sizeof(bytes))
		return false;
	for (uint32_t i = 0; i < list->count; i++)
		bytes[i] = (uint8_t)event->values[list->first + i].number;
	if (rule->notation == AS_MAC_ADDRESS) {
		for (uint32_t i = 0; i < list->count; i++)
			buffer_printf(out, "%s%02x", i ? ":" : "", bytes[i]);
		return list->count == 6;
	}
	char text[INET6_ADDRSTRLEN];
	if (list->size != 1 || (list->count != 4 && list->count != sizeof(bytes)) ||
	    !inet_ntop(list->count == 4 ? AF_INET : AF_INET6, bytes, text, sizeof(text)))
		return false;
	buffer_append(out, text, strlen(text));
	return true;
}

static bool append_meaning(struct field_names *names, struct machine *machine,
			   const struct field_rule *rule, const struct event *event)
{
	const struct value *value = &event->values[rule->index];
	const char *prefix = "(";
	struct span name = NO_BYTES;
	if (rule->notation == AS_SYSCALL) {
		name = span_of_text(
			or_empty(machine_syscall_name(machine, event->thread, value->number)));
	} else if (rule->notation == AS_SIGNAL) {
		prefix = "(SIG";
		name = name_of_signal(value->number);
	} else if (value->kind == VALUE_SIGNED && (int64_t)value->number < 0) {
		prefix = "(E";
		name = name_of_errno(-value->number);
	}
	append_number(rule, value, &names->texts);
	buffer_append(&names->texts, prefix, strlen(prefix));
	buffer_append(&names->texts, name.data, name.size);
	buffer_append(&names->texts, ")", 1);
	return name.size;
}

// Returns false if the field is to keep its value.
static bool append_field(struct field_names *names, struct machine *machine,
			 const struct type_rules *rules, const struct field_rule *rule,
			 const struct event *event)
{
	const struct value *value = &event->values[rule->index];
	struct buffer *out = &names->texts;
	if (rule->notation == AS_IP_ADDRESS || rule->notation == AS_MAC_ADDRESS)
		return value->kind == VALUE_LIST && append_address(rule, event, out);
	if (!value_is_integer(value))
		return false;
	if (rule->piece_count)
		return append_pieces(rules, rule, event, out);
	if (rule->notation >= AS_SYSCALL)
		return append_meaning(names, machine, rule, event);
	if (rule->notation == AS_OCTAL) {
		buffer_printf(out, "%#llo", (unsigned long long)value->number);
	} else if (rule->notation == AS_DEVICE) {
		uint64_t device = rules->has_user_devices ? value->number
							  : device_for_user_space(value->number);
		buffer_printf(out, "%u:%u", major(device), minor(device));
	}
	return rule->notation != AS_HEXADECIMAL;
}

static void make_hexadecimal(struct value *value, uint8_t size)
{
	if (value->kind == VALUE_SIGNED && size && size < sizeof(value->number))
		value->number &= (UINT64_C(1) << 8 * size) - 1;
	if (value->kind == VALUE_SIGNED || value->kind == VALUE_UNSIGNED)
		value->kind = VALUE_ADDRESS;
}

void field_names_apply(struct field_names *names, struct machine *machine, struct event *event)
{
	if (!event->type)
		return;
	uint64_t key = (uint64_t)machine->index << 32 | event->type->index;
	struct type_rules *rules = map_get_pointer(&names->by_type, key);
	if (UNLIKELY(!rules ||
		     (!rules->has_format && rules->format_count != machine->names.format_count))) {
		rules_destroy(rules);
		rules = make_rules(machine, event->type);
		map_set(&names->by_type, key, (uintptr_t)rules);
	}
	// No value changes before all texts are made, since an argument may read any of them.
	names->texts.size = 0;
	FOR_EACH(rule, rules->fields, rules->count) {
		size_t start = names->texts.size;
		if (!append_field(names, machine, rules, rule, event))
			names->texts.size = start;
		rule->text_end = names->texts.size;
	}
	size_t start = 0;
	FOR_EACH(rule, rules->fields, rules->count) {
		struct value *value = &event->values[rule->index];
		if (rule->text_end > start) {
			value->kind = VALUE_TEXT;
			value->text =
				(struct span){ names->texts.data + start, rule->text_end - start };
		} else if (rule->notation == AS_HEXADECIMAL && value->kind == VALUE_LIST) {
			FOR_EACH(element, event->values + value->first, value->count)
				make_hexadecimal(element, value->size);
		} else if (rule->notation == AS_HEXADECIMAL) {
			make_hexadecimal(value, value->size);
		}
		start = rule->text_end;
	}
}
