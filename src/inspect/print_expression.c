#include "inspect/print_expression.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/text.h"
#include "ftrace/format/print_format.h"
#include "inspect/system_names.h"
#include "reader/types.h"

enum {
	MAX_DEPTH = 100,
	MAX_NODES = 1 << 16,
};

// The binary operators, with their precedences. They are tried in this order, so a token must not
// come before a longer one that starts with it.
// clang-format off
#define OPERATORS(X) \
	X(OR_ELSE, "||", 1) X(AND_ALSO, "&&", 2) X(OR, "|", 3) X(XOR, "^", 4) X(AND, "&", 5) \
	X(EQUAL, "==", 6) X(UNEQUAL, "!=", 6) X(LEFT, "<<", 8) X(RIGHT, ">>", 8) \
	X(AT_MOST, "<=", 7) X(AT_LEAST, ">=", 7) X(LESS, "<", 7) X(MORE, ">", 7) \
	X(PLUS, "+", 9) X(MINUS, "-", 9) X(TIMES, "*", 10) X(DIVIDE, "/", 10) X(REMAINDER, "%", 10)
// clang-format on

#define AS_KIND(id, ...) NODE_##id,
enum node_kind {
	OPERATORS(AS_KIND) NODE_CONSTANT,
	NODE_FIELD,   // `value` is its index
	NODE_ELEMENT, // of that field, at operand 0
	NODE_CAST,    // to `value` bits; a negative count is for a signed type
	NODE_CHOICE,
	NODE_TEXT,    // `value` is its offset in `texts`, as is the separator of flags
	NODE_FLAGS,   // operand 0 is looked up, and the other two are a range of entries
	NODE_SYMBOLS, // likewise
};

struct expression_node {
	uint64_t value;
	uint32_t operands[3];
	uint8_t kind, depth;
	bool is_text;
};

struct table_entry {
	uint64_t value;
	size_t name; // an offset in `texts`
};

struct parser {
	struct expressions *all;
	const struct event_type *type;
	const char *at;
	int depth;
	struct expression result;
};

void expressions_deinit(struct expressions *all)
{
	free(all->nodes);
	free(all->entries);
	buffer_deinit(&all->texts);
}

// Returns false for a division by 0.
static bool operate(enum node_kind kind, uint64_t a, uint64_t b, uint64_t *out)
{
	bool is_less = (int64_t)a < (int64_t)b;
	bool is_more = (int64_t)b < (int64_t)a;
	const uint64_t results[] = {
		[NODE_OR_ELSE] = a || b,
		[NODE_AND_ALSO] = a && b,
		[NODE_OR] = a | b,
		[NODE_XOR] = a ^ b,
		[NODE_AND] = a & b,
		[NODE_EQUAL] = a == b,
		[NODE_UNEQUAL] = a != b,
		[NODE_LEFT] = a << (b & 63),
		[NODE_RIGHT] = a >> (b & 63),
		[NODE_AT_MOST] = !is_more,
		[NODE_AT_LEAST] = !is_less,
		[NODE_LESS] = is_less,
		[NODE_MORE] = is_more,
		[NODE_PLUS] = a + b,
		[NODE_MINUS] = a - b,
		[NODE_TIMES] = a * b,
	};
	if (kind < NODE_DIVIDE)
		*out = results[kind];
	else if (b)
		*out = kind == NODE_DIVIDE ? a / b : a % b;
	return kind < NODE_DIVIDE || b;
}

static uint64_t cast(uint64_t value, int64_t bits)
{
	uint64_t sign = UINT64_C(1) << (llabs(bits) - 1);
	value &= 2 * sign - 1;
	return bits < 0 ? (value ^ sign) - sign : value;
}

static bool number_of(const struct value *value, uint64_t *out)
{
	*out = value->number;
	return value_is_integer(value);
}

// Returns false if the node has no number for this event. Without an event, only constants have
// one.
static bool evaluate(const struct expressions *all, uint32_t index, const struct event *event,
		     uint64_t *out)
{
	const struct expression_node *node = &all->nodes[index];
	uint64_t a, b;
	*out = node->value;
	if (node->kind == NODE_CONSTANT)
		return true;
	if (node->kind == NODE_FIELD)
		return event && number_of(&event->values[node->value], out);
	if (node->is_text || !evaluate(all, node->operands[0], event, &a))
		return false;
	if (node->kind == NODE_CHOICE)
		return evaluate(all, node->operands[a ? 1 : 2], event, out);
	if (node->kind == NODE_CAST) {
		*out = cast(a, (int64_t)node->value);
		return true;
	}
	if (node->kind != NODE_ELEMENT)
		return evaluate(all, node->operands[1], event, &b) &&
		       operate(node->kind, a, b, out);
	const struct value *list = event ? &event->values[node->value] : NULL;
	return list && list->kind == VALUE_LIST && a < list->count &&
	       number_of(&event->values[list->first + a], out);
}

// Returns 0 if one of its `count` operands is unknown. Constants are worked out at once.
static uint32_t add_node(struct parser *p, struct expression_node node, size_t count)
{
	struct expressions *all = p->all;
	bool is_constant = count && !node.is_text && node.kind != NODE_ELEMENT;
	FOR_EACH(operand, node.operands, count) {
		if (!*operand)
			return 0;
		node.depth = (uint8_t)MAX(node.depth, all->nodes[*operand].depth + 1);
		is_constant &= all->nodes[*operand].kind == NODE_CONSTANT;
	}
	if (node.depth > MAX_DEPTH || all->node_count == MAX_NODES)
		return 0;
	*APPEND(all->nodes, all->node_count) = node;
	uint64_t value;
	if (is_constant && evaluate(all, (uint32_t)all->node_count - 1, NULL, &value)) {
		all->node_count -= count; // each operand has shrunk to one node too
		all->nodes[all->node_count - 1] =
			(struct expression_node){ value, .kind = NODE_CONSTANT };
	}
	return (uint32_t)all->node_count - 1;
}

static uint32_t add_constant(struct parser *p, uint64_t value)
{
	return add_node(p, (struct expression_node){ value, .kind = NODE_CONSTANT }, 0);
}

static uint32_t add_operation(struct parser *p, enum node_kind kind, uint32_t a, uint32_t b)
{
	return add_node(p, (struct expression_node){ .operands = { a, b }, .kind = (uint8_t)kind },
			2);
}

// Takes the token if it comes next, and is not just the start of a longer word.
static bool accept(struct parser *p, const char *token)
{
	p->at += strspn(p->at, TEXT_SPACE);
	const char *rest = text_after(p->at, token);
	if (!rest || (strchr(TEXT_IDENTIFIER, rest[-1]) && strspn(rest, TEXT_IDENTIFIER)))
		return false;
	p->at = rest;
	return true;
}

// Takes strings that follow each other, and returns the offset of their text.
static bool take_text(struct parser *p, size_t *offset)
{
	struct buffer *texts = &p->all->texts;
	*offset = texts->size;
	bool has_any = false;
	for (; accept(p, "\""); has_any = true) {
		for (; *p->at && *p->at != '"'; p->at++) {
			p->at += *p->at == '\\' && p->at[1];
			buffer_append(texts, p->at, 1);
		}
		accept(p, "\"");
	}
	buffer_append(texts, "", has_any);
	return has_any;
}

static uint32_t parse_choice(struct parser *p);
static uint32_t parse_unary(struct parser *p);

static uint32_t parse_field(struct parser *p)
{
	size_t size = strspn(p->at, TEXT_IDENTIFIER);
	const char *name = p->at;
	p->at += size;
	FOR_EACH(field, p->type->fields, p->type->field_count) {
		if (strncmp(field->name, name, size) != 0 || field->name[size])
			continue;
		struct expression_node node = { (uint64_t)(field - p->type->fields),
						.kind = NODE_FIELD };
		if (p->result.field < 0)
			p->result.field = (int)node.value;
		if (!accept(p, "["))
			return add_node(p, node, 0);
		node.kind = NODE_ELEMENT;
		node.operands[0] = parse_choice(p);
		return accept(p, "]") ? add_node(p, node, 1) : 0;
	}
	return 0;
}

// An entry with an unknown value is left out, as is the one without a name that ends some tables.
static void parse_entry(struct parser *p)
{
	const char *end = print_format_argument_end(p->at);
	size_t node_count = p->all->node_count;
	uint32_t value = accept(p, "{") ? parse_choice(p) : 0;
	struct table_entry entry;
	if (value && evaluate(p->all, value, NULL, &entry.value) && accept(p, ",") &&
	    take_text(p, &entry.name))
		*APPEND(p->all->entries, p->all->entry_count) = entry;
	p->all->node_count = node_count;
	p->at = end;
}

static uint32_t parse_table(struct parser *p, enum node_kind kind)
{
	struct expression_node node = { .kind = (uint8_t)kind, .is_text = true };
	int outer_field = p->result.field;
	p->result.field = -1; // the field that is looked up wins over one in an outer condition
	node.operands[0] = accept(p, "(") ? parse_choice(p) : 0;
	p->result.field = p->result.field < 0 ? outer_field : p->result.field;
	size_t separator = 0;
	if (kind == NODE_FLAGS && (!accept(p, ",") || !take_text(p, &separator)))
		return 0;
	node.value = separator;
	node.operands[1] = (uint32_t)p->all->entry_count;
	while (accept(p, ","))
		parse_entry(p);
	node.operands[2] = (uint32_t)p->all->entry_count;
	p->result.has_table = true;
	return accept(p, ")") ? add_node(p, node, 1) : 0;
}

// After a "(". Takes a type and its ")", if an operand follows, and returns its bits as for
// NODE_CAST. A type of unknown width counts as 64 bits.
static int take_cast(struct parser *p)
{
	static const struct {
		const char *word;
		int bits;
	} widths[] = { { "char", -8 }, { "short", -16 }, { "int", -32 }, { "u8", 8 },
		       { "u16", 16 },  { "u32", 32 },	 { "s32", -32 }, { "long", -64 } };
	const char *end = p->at + strspn(p->at, TEXT_IDENTIFIER TEXT_SPACE "*");
	const char *word = p->at + strspn(p->at, TEXT_SPACE);
	if (*end != ')' || isdigit((unsigned char)*word))
		return 0;
	int bits = 0;
	bool is_unsigned = false, is_pointer = memchr(word, '*', (size_t)(end - word));
	for (struct parser words = *p; words.at < end;) {
		const char *start = words.at;
		is_unsigned |= accept(&words, "unsigned");
		FOR_EACH(width, widths, ARRAY_SIZE(widths))
			if (accept(&words, width->word) && (!bits || bits == -32))
				bits = width->bits;
		if (words.at == start)
			words.at += MAX(strspn(start, TEXT_IDENTIFIER), 1);
	}
	// (A) - B subtracts from an enum, unless A is known to be a type.
	const char *next = end + 1 + strspn(end + 1, TEXT_SPACE);
	if (!bits && !is_unsigned && !strspn(next, TEXT_IDENTIFIER "(~"))
		return 0;
	p->at = next;
	if (is_pointer || (!bits && !is_unsigned))
		return 64;
	return is_unsigned ? abs(bits ? bits : 32) : bits;
}

static uint32_t parse_parentheses(struct parser *p)
{
	int bits = take_cast(p);
	uint32_t inner = bits ? parse_unary(p) : parse_choice(p);
	if (!bits)
		return accept(p, ")") ? inner : 0;
	if (abs(bits) == 64)
		return inner;
	return add_node(p, (struct expression_node){ (uint64_t)bits, { inner }, .kind = NODE_CAST },
			1);
}

static uint32_t parse_operand(struct parser *p)
{
	size_t text;
	if (accept(p, "REC->") || accept(p, "(REC)->"))
		return parse_field(p);
	if (accept(p, "("))
		return parse_parentheses(p);
	if (accept(p, "__print_flags") || accept(p, "__print_flags_u64"))
		return parse_table(p, NODE_FLAGS);
	if (accept(p, "__print_symbolic") || accept(p, "__print_symbolic_u64"))
		return parse_table(p, NODE_SYMBOLS);
	if (take_text(p, &text))
		return add_node(
			p, (struct expression_node){ text, .kind = NODE_TEXT, .is_text = true }, 0);
	if (accept(p, "true"))
		return add_constant(p, true);
	if (accept(p, "false"))
		return add_constant(p, false);
	const char *at = p->at;
	if (at[0] == '\'' && at[1] && at[2] == '\'') {
		p->at += 3;
		return add_constant(p, (uint8_t)at[1]);
	}
	struct span word = { at, strspn(at, TEXT_IDENTIFIER) };
	uint64_t value = strtoull(at, NULL, 0);
	p->at += word.size;
	return isdigit((unsigned char)*at) || value_of_enum(word, p->all->kernel_version, &value)
		       ? add_constant(p, value)
		       : 0;
}

// -X is X * -1, ~X is X ^ -1, and !X is X == 0.
static uint32_t parse_unary(struct parser *p)
{
	if (p->depth == MAX_DEPTH)
		return 0;
	enum node_kind kind = NODE_CONSTANT;
	if (accept(p, "-"))
		kind = NODE_TIMES;
	else if (accept(p, "~"))
		kind = NODE_XOR;
	else if (accept(p, "!"))
		kind = NODE_EQUAL;
	p->depth++;
	uint32_t operand = kind == NODE_CONSTANT ? parse_operand(p) : parse_unary(p);
	p->depth--;
	if (kind == NODE_CONSTANT)
		return operand;
	return add_operation(p, kind, operand,
			     add_constant(p, kind == NODE_EQUAL ? 0 : UINT64_MAX));
}

static uint32_t parse_binary(struct parser *p, int least_precedence)
{
#define AS_ROW(id, token, precedence) { token, precedence },
	static const struct {
		char token[3];
		int8_t precedence;
	} operators[] = { OPERATORS(AS_ROW) };
	for (uint32_t left = parse_unary(p);;) {
		const char *start = p->at;
		size_t kind = 0;
		while (left && kind < ARRAY_SIZE(operators) && !accept(p, operators[kind].token))
			kind++;
		if (!left || kind == ARRAY_SIZE(operators) ||
		    operators[kind].precedence < least_precedence) {
			p->at = start;
			return left;
		}
		left = add_operation(p, (enum node_kind)kind, left,
				     parse_binary(p, operators[kind].precedence + 1));
	}
}

static uint32_t parse_choice(struct parser *p)
{
	struct expression_node node = { .operands = { parse_binary(p, 0) }, .kind = NODE_CHOICE };
	if (!node.operands[0] || !accept(p, "?"))
		return node.operands[0];
	if (p->depth == MAX_DEPTH)
		return 0;
	p->depth++;
	node.operands[1] = parse_choice(p);
	node.operands[2] = node.operands[1] && accept(p, ":") ? parse_choice(p) : 0;
	p->depth--;
	node.is_text =
		p->all->nodes[node.operands[1]].is_text || p->all->nodes[node.operands[2]].is_text;
	return add_node(p, node, 3);
}

static bool is_field(const struct expressions *all, uint32_t index)
{
	while (all->nodes[index].kind == NODE_CAST)
		index = all->nodes[index].operands[0];
	return all->nodes[index].kind == NODE_FIELD || all->nodes[index].kind == NODE_ELEMENT;
}

struct expression expression_parse(struct expressions *all, const struct event_type *type,
				   const char **text)
{
	if (!all->node_count)
		*APPEND(all->nodes, all->node_count) =
			(struct expression_node){ .kind = NODE_CONSTANT };
	struct parser p = { all, type, *text, .result.field = -1 };
	*text = print_format_argument_end(*text);
	uint32_t root = parse_choice(&p);
	if (!root || p.at + strspn(p.at, TEXT_SPACE) != *text)
		return (struct expression){ .field = -1 };
	const struct expression_node *node = &all->nodes[root];
	p.result.root = root;
	p.result.is_text = node->is_text;
	p.result.is_field = is_field(all, root);
	p.result.is_look_up = node->kind >= NODE_FLAGS && is_field(all, node->operands[0]);
	return p.result;
}

static void append_text(const struct expressions *all, size_t offset, struct buffer *out)
{
	const char *text = (const char *)all->texts.data + offset;
	buffer_append(out, text, strlen(text));
}

// The sign of an int is no flag, and is not always extended in a table.
static uint64_t without_sign(uint64_t value)
{
	return (int64_t)value == (int32_t)value ? (uint32_t)value : value;
}

// As in the kernel, an entry takes its bits, and those that are left are in hexadecimal.
static void append_flags(const struct expressions *all, const struct expression_node *node,
			 uint64_t flags, struct buffer *out)
{
	size_t start = out->size;
	for (uint32_t i = node->operands[1]; flags && i < node->operands[2]; i++) {
		uint64_t mask = without_sign(all->entries[i].value);
		if ((flags & mask) != mask)
			continue;
		flags &= ~mask;
		if (out->size > start)
			append_text(all, (size_t)node->value, out);
		append_text(all, all->entries[i].name, out);
	}
	if (flags && out->size > start)
		append_text(all, (size_t)node->value, out);
	if (flags)
		buffer_printf(out, "0x%" PRIx64, flags);
}

bool expression_append(const struct expressions *all, const struct expression *expression,
		       const struct event *event, struct buffer *out)
{
	const struct expression_node *node = &all->nodes[expression->root];
	uint64_t value;
	if (!node->is_text) {
		bool is_known = evaluate(all, expression->root, event, &value);
		buffer_append(out, &(uint8_t){ (uint8_t)value }, is_known);
		return is_known;
	}
	for (; node->kind != NODE_TEXT; node = &all->nodes[node->operands[value ? 1 : 2]]) {
		if (!node->is_text || !evaluate(all, node->operands[0], event, &value))
			return false;
		if (node->kind == NODE_FLAGS) {
			append_flags(all, node, without_sign(value), out);
			return true;
		}
		if (node->kind != NODE_SYMBOLS)
			continue;
		for (uint32_t i = node->operands[1]; i < node->operands[2]; i++) {
			if (without_sign(all->entries[i].value) == without_sign(value)) {
				append_text(all, all->entries[i].name, out);
				return true;
			}
		}
		return false;
	}
	append_text(all, (size_t)node->value, out);
	return true;
}
