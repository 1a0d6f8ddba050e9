// A header of u32 words gives the places of the types and of the names, counted from its own end:
//
//   | magic, version | header size | types: offset | size | names: offset | size |
//
// Types are numbered from 1 in the order of the file. Each is three words, and then more by kind:
//
//   | name | flag:1, kind:7, count:24 | size, or the number of another type |
#include "symbols/btf.h"

#include "base/bytes.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"

enum {
	MAGIC = 0xeb9f,
	HEADER_SIZE = 24,
	ENTRY_WORDS = 3,
	INT_IS_SIGNED = 1 << 24,
	INT_IS_BOOL = 4 << 24,
};

enum {
	INT = 1,
	PTR,
	ARRAY,
	STRUCT,
	UNION,
	ENUM,
	FWD,
	TYPEDEF,
	VOLATILE,
	CONST,
	RESTRICT,
	FUNC,
	FUNC_PROTO,
	VAR,
	DATASEC,
	FLOAT,
	DECL_TAG,
	TYPE_TAG,
	ENUM64,
	KIND_COUNT
};

static const struct {
	uint8_t type;	    // enum type_kind
	uint8_t more_words; // after the first three
	uint8_t words_each; // and this many for each member
} kinds[KIND_COUNT] = {
	[INT] = { TYPE_INTEGER, 1, 0 },		[PTR] = { TYPE_POINTER, 0, 0 },
	[ARRAY] = { TYPE_ARRAY, 3, 0 },		[STRUCT] = { TYPE_STRUCT, 0, 3 },
	[UNION] = { TYPE_UNION, 0, 3 },		[ENUM] = { TYPE_ENUM, 0, 2 },
	[FWD] = { TYPE_STRUCT, 0, 0 },		[TYPEDEF] = { TYPE_ALIAS, 0, 0 },
	[VOLATILE] = { TYPE_QUALIFIED, 0, 0 },	[CONST] = { TYPE_CONST, 0, 0 },
	[RESTRICT] = { TYPE_QUALIFIED, 0, 0 },	[FUNC] = { TYPE_OTHER, 0, 0 },
	[FUNC_PROTO] = { TYPE_FUNCTION, 0, 2 }, [VAR] = { TYPE_OTHER, 1, 0 },
	[DATASEC] = { TYPE_OTHER, 0, 3 },	[FLOAT] = { TYPE_REAL, 0, 0 },
	[DECL_TAG] = { TYPE_OTHER, 1, 0 },	[TYPE_TAG] = { TYPE_QUALIFIED, 0, 0 },
	[ENUM64] = { TYPE_ENUM, 0, 3 },
};

struct btf {
	struct btf *base;
	struct buffer bytes;
	struct span names;
	uint32_t *offsets; // of each type in `bytes`
	size_t count;
	bool big_endian;
	unsigned word_size;
};

static uint32_t word_of(const struct btf *btf, const uint8_t *entry, size_t index)
{
	return load_u32(entry + 4 * index, btf->big_endian);
}

static uint32_t kind_of(const struct btf *btf, const uint8_t *entry)
{
	return word_of(btf, entry, 1) >> 24 & 0x7f;
}

static uint32_t count_of(const struct btf *btf, const uint8_t *entry)
{
	return word_of(btf, entry, 1) & 0xffffff;
}

static bool has_flag(const struct btf *btf, const uint8_t *entry)
{
	return word_of(btf, entry, 1) >> 31;
}

// NULL for an empty name.
static const char *name_at(const struct btf *btf, size_t offset)
{
	if (btf->base && offset < btf->base->names.size)
		return name_at(btf->base, offset);
	offset -= btf->base ? btf->base->names.size : 0;
	const char *names = btf->names.data;
	return offset < btf->names.size && names[offset] ? names + offset : NULL;
}

// NULL for void, and if there is no such type.
static uint8_t *entry_numbered(const struct btf *btf, size_t number)
{
	if (btf->base && number <= btf->base->count)
		return entry_numbered(btf->base, number);
	number -= btf->base ? btf->base->count : 0;
	return number && number <= btf->count ? btf->bytes.data + btf->offsets[number - 1] : NULL;
}

static const struct type_reader reader;

static struct type type_numbered(struct btf *btf, uint32_t number)
{
	uint8_t *entry = entry_numbered(btf, number);
	if (!entry)
		return (struct type){ 0 };
	uint32_t kind = kind_of(btf, entry);
	struct type type = {
		.kind = kinds[kind].type, .reader = &reader, .source = btf, .entry = entry
	};
	if (type.kind != TYPE_QUALIFIED) // the name of a tag is not that of a type
		type.name = name_at(btf, word_of(btf, entry, 0));
	if (kind == PTR)
		type.size = btf->word_size;
	else if (kind == ARRAY)
		type.size = word_of(btf, entry, 5);
	else if (type.kind < TYPE_FUNCTION)
		type.size = word_of(btf, entry, 2);
	if (kind == INT && word_of(btf, entry, 3) & INT_IS_BOOL)
		type.kind = TYPE_BOOL;
	type.is_signed = kind == INT ? word_of(btf, entry, 3) & INT_IS_SIGNED
				     : type.kind == TYPE_ENUM && has_flag(btf, entry);
	return type;
}

static struct type read_inner(const struct type *type)
{
	return type_numbered(type->source,
			     word_of(type->source, type->entry, type->kind == TYPE_ARRAY ? 3 : 2));
}

static void list_members(const struct type *type, struct type_members *out)
{
	struct btf *btf = type->source;
	size_t step = kinds[kind_of(btf, type->entry)].words_each;
	for (size_t i = 0; step && i < count_of(btf, type->entry); i++) {
		const uint8_t *row = (const uint8_t *)type->entry + 4 * (ENTRY_WORDS + i * step);
		struct type_member *member = APPEND(out->items, out->count);
		member->name = name_at(btf, word_of(btf, row, 0));
		uint32_t second = word_of(btf, row, 1), third = step > 2 ? word_of(btf, row, 2) : 0;
		if (type->kind == TYPE_ENUM) {
			member->number = step == 2 && type->is_signed
						 ? sign_extend(second, 4)
						 : (uint64_t)third << 32 | second;
			continue;
		}
		member->type = type_numbered(btf, second);
		member->number = third;
		// A bitfield's width is beside its offset, or in old files, in its integer type.
		struct type bare = type_bare(member->type);
		if (has_flag(btf, type->entry)) {
			member->number = third & 0xffffff;
			member->bits = third >> 24;
		} else if (bare.kind == TYPE_INTEGER &&
			   (word_of(btf, bare.entry, 3) & 0xff) < 8 * bare.size) {
			member->bits = word_of(btf, bare.entry, 3) & 0xff;
		}
	}
}

static const struct type_reader reader = { read_inner, list_members };

static int index_types(struct btf *btf, uint64_t at, uint64_t end, struct failure *err)
{
	while (at + sizeof(uint32_t[ENTRY_WORDS]) <= end) {
		const uint8_t *entry = btf->bytes.data + at;
		uint32_t kind = kind_of(btf, entry);
		if (!kind || kind >= KIND_COUNT)
			return refuse(err, "it has a type of the unknown kind %u", kind);
		*APPEND(btf->offsets, btf->count) = (uint32_t)at;
		at += 4 * (ENTRY_WORDS + kinds[kind].more_words +
			   (uint64_t)kinds[kind].words_each * count_of(btf, entry));
		// BTF does not state the size of a pointer, but it is that of a long.
		const char *name = kind == INT ? name_at(btf, word_of(btf, entry, 0)) : NULL;
		if (name &&
		    (text_equal(name, "long unsigned int") || text_equal(name, "unsigned long")))
			btf->word_size = word_of(btf, entry, 2) == 4 ? 4 : 8;
	}
	return at == end ? 0 : refuse(err, "it is cut short");
}

static int parse(struct btf *btf, struct failure *err)
{
	const uint8_t *header = (const uint8_t *)buffer_text(&btf->bytes);
	btf->big_endian = btf->bytes.size >= HEADER_SIZE && load_u16(header, true) == MAGIC;
	if (btf->bytes.size < HEADER_SIZE || load_u16(header, btf->big_endian) != MAGIC)
		return refuse(err, "it is not in that format");
	uint64_t start = word_of(btf, header, 1);
	uint64_t types = start + word_of(btf, header, 2), names = start + word_of(btf, header, 4);
	if (MAX(types + word_of(btf, header, 3), names + word_of(btf, header, 5)) > btf->bytes.size)
		return refuse(err, "it is cut short");
	if (btf->base && btf->base->big_endian != btf->big_endian)
		return refuse(err, "it is of another kernel");
	btf->names = (struct span){ header + names, word_of(btf, header, 5) };
	btf->word_size = btf->base ? btf->base->word_size : sizeof(long);
	return index_types(btf, types, types + word_of(btf, header, 3), err);
}

static int read_bytes(const char *path, struct buffer *out, struct failure *err)
{
	AUTO(elf_close) struct elf_file elf;
	if (elf_open(&elf, path, path, err) == 0) {
		if (!elf_read_section(&elf, elf_section(&elf, ".BTF"), out))
			return refuse(err, "%s has no BTF", path);
		return 0;
	}
	if (elf.fd < 0)
		return -ENOENT;
	int result = fd_read_all(elf.fd, out);
	return result < 0 ? fail(err, -result, "cannot read %s", path) : 0;
}

int btf_open(struct btf **out, const char *path, struct btf *base, struct failure *err)
{
	struct btf *btf = xcalloc(1, sizeof(*btf));
	btf->base = base;
	int result = read_bytes(path, &btf->bytes, err);
	if (result == 0 && (result = parse(btf, err)) < 0)
		failure_add_context(err, "%s is neither an ELF file nor usable as BTF", path);
	if (result < 0)
		btf_close(btf);
	else
		*out = btf;
	return result;
}

void btf_close(struct btf *btf)
{
	if (!btf)
		return;
	buffer_deinit(&btf->bytes);
	free(btf->offsets);
	free(btf);
}

// NULL if the type is no function.
static const char *function_name(const struct btf *btf, const uint8_t *entry)
{
	return kind_of(btf, entry) == FUNC ? name_at(btf, word_of(btf, entry, 0)) : NULL;
}

size_t btf_find_function(struct btf *btf, const char *name, struct type *out)
{
	size_t count = 0;
	FOR_EACH(offset, btf->offsets, btf->count) {
		const uint8_t *entry = btf->bytes.data + *offset;
		const char *own = function_name(btf, entry);
		if (own && text_equal(own, name)) {
			*out = type_numbered(btf, word_of(btf, entry, 2));
			count++;
		}
	}
	return count;
}

void btf_add_symbols(const struct btf *btf, struct symbols *symbols)
{
	FOR_EACH(offset, btf->offsets, btf->count) {
		const char *name = function_name(btf, btf->bytes.data + *offset);
		if (name)
			*APPEND(symbols->items, symbols->count) =
				(struct symbol){ .name = name, .type = STT_FUNC };
	}
}

unsigned btf_word_size(const struct btf *btf)
{
	return btf->word_size;
}

bool btf_is_big_endian(const struct btf *btf)
{
	return btf->big_endian;
}
