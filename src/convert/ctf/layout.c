#include "convert/ctf/layout.h"

#include "base/bytes.h"
#include "base/cleanup.h"
#include "base/map.h"
#include "base/text.h"
#include "reader/event.h"

#define METADATA_MAGIC UINT32_C(0x75d11d57)

enum {
	METADATA_HEADER_SIZE = 37,
	METADATA_AT_CONTENT_BITS = 24,
	METADATA_AT_PACKET_BITS = 28,
	MAX_DEPTH = 64,
	MAX_BITS = 1 << 24,
	MAX_NAMED = 1 << 16,
};

struct parser {
	struct span token; // empty at the end
	const char *rest;
	struct ctf_type *named;
	size_t named_count;
	struct map by_name; // one more than an index
	int depth;
	bool has_failed;
};

static const char *skip_blanks(const char *at)
{
	for (const char *end;;) {
		at += strspn(at, TEXT_SPACE);
		if (text_after(at, "//"))
			at = strchrnul(at, '\n');
		else if (text_after(at, "/*"))
			at = (end = strstr(at + 2, "*/")) ? end + 2 : at + strlen(at);
		else
			return at;
	}
}

static void advance(struct parser *p)
{
	const char *start = skip_blanks(p->rest), *end = start;
	if (*start == '"') {
		for (end++; *end && *end != '"'; end++)
			end += *end == '\\' && end[1];
		end += *end != '\0';
	} else if (!(end += strspn(start, TEXT_IDENTIFIER "."), end > start)) {
		end += text_after(start, ":=") ? 2 : *start != '\0';
	}
	p->token = (struct span){ start, p->has_failed ? 0 : (size_t)(end - start) };
	p->rest = end;
}

static bool is(const struct parser *p, const char *text)
{
	return span_equal(p->token, span_of_text(text));
}

static bool accept(struct parser *p, const char *text)
{
	bool is_there = is(p, text);
	if (is_there)
		advance(p);
	return is_there;
}

static void give_up(struct parser *p)
{
	p->has_failed = true;
	p->token.size = 0;
}

static void expect(struct parser *p, const char *text)
{
	if (!accept(p, text))
		give_up(p);
}

static bool is_one_of(const struct parser *p, const char *first_characters)
{
	return p->token.size && strchr(first_characters, *(const char *)p->token.data);
}

static struct span take(struct parser *p)
{
	struct span token = p->token;
	advance(p);
	return token;
}

static uint64_t number_of(struct span token)
{
	return strtoull(token.data, NULL, 0);
}

// Up to and including the closing mark, outside any braces.
static void skip_to(struct parser *p, const char *closing)
{
	for (int depth = 0; p->token.size && (depth || !is(p, closing)); advance(p))
		depth += is(p, "{") - is(p, "}");
	expect(p, closing);
}

static void define(struct parser *p, uint64_t name, struct ctf_type type)
{
	if (p->named_count == MAX_NAMED)
		give_up(p);
	*APPEND(p->named, p->named_count) = type;
	map_set(&p->by_name, name, p->named_count);
}

static struct ctf_type look_up(struct parser *p, uint64_t name)
{
	size_t place = (size_t)map_get(&p->by_name, name);
	if (!place)
		give_up(p);
	return place ? p->named[place - 1] : (struct ctf_type){ .alignment = 1 };
}

// A name of several words, such as "unsigned long". The last may be left for a declarator.
static uint64_t parse_name(struct parser *p, bool leaves_last)
{
	uint64_t name = 0;
	while (is_one_of(p, TEXT_IDENTIFIER) &&
	       (!leaves_last || strspn(skip_blanks(p->rest), TEXT_IDENTIFIER)))
		name = accept(p, "const") ? name : hash_bytes(name, take(p));
	return name;
}

static uint8_t order_of(struct span word)
{
	return span_equal(word, span_of_text("le"))	  ? ORDER_LITTLE
	       : span_equal(word, span_of_text("native")) ? ORDER_OF_TRACE
							  : ORDER_BIG;
}

static struct ctf_type parse_number_type(struct parser *p, bool is_integer)
{
	struct ctf_type type = { .is_fixed = true, .is_integer = is_integer };
	for (expect(p, "{"); p->token.size && !accept(p, "}"); skip_to(p, ";")) {
		bool is_size = is(p, "size") || is(p, "exp_dig") || is(p, "mant_dig");
		bool is_alignment = is(p, "align"), is_order = is(p, "byte_order");
		advance(p);
		expect(p, "=");
		type.bits += is_size ? MIN(number_of(p->token), MAX_BITS) : 0;
		if (is_alignment)
			type.alignment = (uint32_t)MIN(number_of(p->token), MAX_BITS);
		if (is_order)
			type.order = order_of(p->token);
	}
	type.alignment = type.alignment ? type.alignment : type.bits % 8 ? 1 : 8;
	return type;
}

// Takes a name, and the brackets that make the type an array or a sequence.
static struct span parse_declarator(struct parser *p, struct ctf_type *type)
{
	struct span name = take(p);
	for (; accept(p, "["); skip_to(p, "]")) {
		bool is_array = is_one_of(p, TEXT_DIGITS);
		uint64_t count = is_array ? MIN(number_of(p->token), MAX_BITS) : 0;
		uint64_t stride =
			(type->bits + type->alignment - 1) / type->alignment * type->alignment;
		uint64_t bits = count ? stride * (count - 1) + type->bits : 0;
		*type = (struct ctf_type){ MIN(bits, MAX_BITS), type->alignment,
					   .is_fixed =
						   type->is_fixed && is_array && bits < MAX_BITS };
	}
	return name;
}

// Gives its offset.
static uint64_t add_member(struct ctf_type *whole, const struct ctf_type *member)
{
	uint64_t offset =
		(whole->bits + member->alignment - 1) / member->alignment * member->alignment;
	whole->alignment = MAX(whole->alignment, member->alignment);
	whole->is_fixed &= member->is_fixed && offset + member->bits < MAX_BITS;
	whole->bits = whole->is_fixed ? offset + member->bits : whole->bits;
	return offset;
}

static struct ctf_type parse_type(struct parser *p, bool has_declarator);

static bool parse_definition(struct parser *p)
{
	bool is_alias = accept(p, "typealias");
	if (!is_alias && !accept(p, "typedef"))
		return false;
	struct ctf_type type = parse_type(p, !is_alias);
	if (is_alias)
		expect(p, ":=");
	uint64_t name = is_alias ? parse_name(p, false) : hash_bytes(0, parse_declarator(p, &type));
	define(p, name, type);
	expect(p, ";");
	return true;
}

static void parse_members(struct parser *p, struct ctf_type *whole)
{
	static const char *const wanted[] = { "magic", "stream_id", "packet_size", "content_size" };
	while (p->token.size && !accept(p, "}")) {
		if (parse_definition(p))
			continue;
		struct ctf_type base = parse_type(p, true);
		for (; p->token.size && !accept(p, ";"); accept(p, ",")) {
			struct ctf_type member = base;
			struct span name = parse_declarator(p, &member);
			name = span_from(name, name.size && *(const char *)name.data == '_');
			uint64_t offset = add_member(whole, &member);
			for (size_t i = 0; i < ARRAY_SIZE(wanted); i++)
				if (whole->is_fixed && member.is_integer && member.bits <= 64 &&
				    span_equal(name, span_of_text(wanted[i])))
					whole->places[i] =
						(struct field_place){ offset, (uint8_t)member.bits,
								      member.order };
		}
	}
}

// A structure, a variant or an enumeration, which may have a name, or be only a name.
static struct ctf_type parse_compound(struct parser *p)
{
	bool is_struct = is(p, "struct"), is_enum = is(p, "enum");
	uint64_t name = hash_bytes(0, take(p));
	bool is_named = is_one_of(p, TEXT_IDENTIFIER);
	name = is_named ? hash_bytes(name, take(p)) : name;
	if (accept(p, "<"))
		skip_to(p, ">");
	struct ctf_type type = { .alignment = 1, .is_fixed = is_struct };
	if (is_enum && accept(p, ":"))
		type = parse_type(p, false);
	else if (is_enum && is(p, "{"))
		type = look_up(p, hash_bytes(0, span_of_text("int")));
	if (!accept(p, "{"))
		return look_up(p, name);
	if (is_struct)
		parse_members(p, &type);
	else
		skip_to(p, "}");
	if (is_struct && accept(p, "align")) {
		expect(p, "(");
		type.alignment = (uint32_t)MAX(type.alignment, MIN(number_of(p->token), MAX_BITS));
		skip_to(p, ")");
	}
	if (is_named)
		define(p, name, type);
	return type;
}

static struct ctf_type parse_type(struct parser *p, bool has_declarator)
{
	struct ctf_type type = { .alignment = 8 };
	if (++p->depth > MAX_DEPTH)
		give_up(p);
	accept(p, "const");
	if (accept(p, "integer"))
		type = parse_number_type(p, true);
	else if (accept(p, "floating_point"))
		type = parse_number_type(p, false);
	else if (is(p, "struct") || is(p, "variant") || is(p, "enum"))
		type = parse_compound(p);
	else if (!accept(p, "string"))
		type = look_up(p, parse_name(p, has_declarator));
	else if (accept(p, "{"))
		skip_to(p, "}");
	p->depth--;
	return type;
}

// Of the trace or of a stream. Gives its packets' header or context.
static struct ctf_type parse_block(struct parser *p, struct ctf_layout *layout, uint64_t *id)
{
	struct ctf_type start = { .alignment = 1, .is_fixed = true };
	for (expect(p, "{"); p->token.size && !accept(p, "}");) {
		if (parse_definition(p))
			continue;
		if ((accept(p, "packet.header") || accept(p, "packet.context")) && accept(p, ":="))
			start = parse_type(p, false);
		else if (id && accept(p, "id") && accept(p, "="))
			*id = number_of(p->token);
		else if (!id && accept(p, "byte_order") && accept(p, "="))
			layout->big_endian = order_of(p->token) == ORDER_BIG;
		else if (!id && !layout->uuid && accept(p, "uuid") && accept(p, "="))
			layout->uuid = span_to_text(p->token);
		skip_to(p, ";");
	}
	expect(p, ";");
	return start;
}

static void put_header_first(struct ctf_type *context, struct ctf_type header)
{
	uint64_t offset = add_member(&header, context);
	for (int i = PACKET_SIZE; i <= PACKET_CONTENT_SIZE; i++) {
		header.places[i] = context->places[i];
		header.places[i].bit_offset += offset;
	}
	*context = header;
}

static void parse_text(struct ctf_layout *layout, const char *text)
{
	struct parser p = { .rest = text };
	struct ctf_type header = { .alignment = 1, .is_fixed = true };
	for (advance(&p); p.token.size;) {
		if (accept(&p, "trace")) {
			header = parse_block(&p, layout, NULL);
		} else if (accept(&p, "stream") && layout->stream_count < MAX_NAMED) {
			struct stream_layout *stream =
				APPEND(layout->streams, layout->stream_count);
			stream->start = parse_block(&p, layout, &stream->id);
		} else if (!parse_definition(&p)) {
			while (is(&p, "struct") || is(&p, "variant") || is(&p, "enum"))
				parse_type(&p, false);
			skip_to(&p, ";");
		}
	}
	if (p.has_failed || !header.is_fixed)
		layout->stream_count = 0;
	FOR_EACH(stream, layout->streams, layout->stream_count)
		put_header_first(&stream->start, header);
	free(p.named);
	map_deinit(&p.by_name);
}

void ctf_layout_init(struct ctf_layout *layout, struct span metadata)
{
	*layout = (struct ctf_layout){ 0 };
	AUTO(buffer_deinit) struct buffer text = { 0 };
	while (metadata.size >= METADATA_HEADER_SIZE) {
		const uint8_t *packet = metadata.data;
		bool big_endian = load_u32(packet, true) == METADATA_MAGIC;
		size_t content = MIN(load_u32(packet + METADATA_AT_CONTENT_BITS, big_endian) / 8,
				     metadata.size);
		size_t size = MIN(load_u32(packet + METADATA_AT_PACKET_BITS, big_endian) / 8,
				  metadata.size);
		if (load_u32(packet, big_endian) != METADATA_MAGIC ||
		    content < METADATA_HEADER_SIZE)
			break;
		buffer_append(&text, packet + METADATA_HEADER_SIZE, content - METADATA_HEADER_SIZE);
		metadata = span_from(metadata, MAX(size, content));
	}
	if (!text.size)
		buffer_append(&text, metadata.data, metadata.size);
	parse_text(layout, buffer_text(&text));
}

void ctf_layout_deinit(struct ctf_layout *layout)
{
	free(layout->uuid);
	free(layout->streams);
}
