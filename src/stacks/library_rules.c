// libunwind does not hand out its rules; it only applies them. So it is asked to unwind one frame
// whose registers and stack hold placeholders. Each of a rule's values has a placeholder, far from
// the others and from the file's addresses. What the library loads, and what it leaves in each
// register, is then some placeholder plus an offset, and that is a step of the rule.
#include "stacks/library_rules.h"

#include <libunwind.h>

#include "base/cleanup.h"
#include "base/library.h"

#define FIRST_PLACEHOLDER (sizeof(unw_word_t) == 8 ? UINT64_C(1) << 46 : UINT64_C(1) << 31)
#define SPACING (UINT64_C(1) << 24)
// Where the library finds an index of one row, for the function that it asks about.
#define INDEX_ADDRESS (FIRST_PLACEHOLDER - SPACING)
#define BLOCK_SIZE 512

// The library's numbers of the registers.
#if defined(__x86_64__)
static const uint8_t numbers[REGISTER_COUNT] = { 0, 3, 2,  1,  4,  5,  6,  7, 16,
						 8, 9, 10, 11, 12, 13, 14, 15 };
#define NUMBER_OF(index) numbers[index]
#else
#define NUMBER_OF(index) (index)
#endif

// The library exports this for tools like perf, but declares it only in a private header.
#if defined(__arm__)
#define unw_search_table UNW_OBJ(search_unwind_table)
#else
#define unw_search_table UNW_OBJ(dwarf_search_unwind_table)
#endif
int unw_search_table(unw_addr_space_t space, unw_word_t address, unw_dyn_info_t *table,
		     unw_proc_info_t *info, int needs_rules, void *context);

#define FUNCTIONS(X, prefix)         \
	X(prefix, create_addr_space) \
	X(prefix, get_reg)           \
	X(prefix, get_save_loc)      \
	X(prefix, init_remote)       \
	X(prefix, is_signal_frame)   \
	X(prefix, search_table)      \
	X(prefix, step)
LIBRARY_DEFINE(unw, "libunwind-" LIBRARY_TEXT_OF(UNW_TARGET) ".so.8", FUNCTIONS, unw_)

static unw_addr_space_t address_space;

struct query {
	const struct elf_file *elf;
	const struct frame_table *table;
	unw_word_t address;
	struct rule *rule;
	bool has_entry;
	int32_t index[2];
	uint64_t block_offset; // of the bytes of the file that were read last
	struct buffer block;
};

static unw_word_t placeholder_of(int value)
{
	return (unw_word_t)(FIRST_PLACEHOLDER + (uint64_t)value * SPACING + SPACING / 2);
}

// False unless the word is near the placeholder of a value that the rule has.
static bool take_apart(const struct rule *rule, unw_word_t word, int *value, int32_t *offset)
{
	uint64_t number = (word - FIRST_PLACEHOLDER) / SPACING;
	if (number >= (uint64_t)REGISTER_COUNT + rule->loads)
		return false;
	*value = (int)number;
	*offset = (int32_t)(word - placeholder_of(*value));
	return true;
}

static bool load_from_stack(struct rule *rule, unw_word_t address, unw_word_t *word)
{
	int base, value = REGISTER_COUNT;
	int32_t offset;
	if (!take_apart(rule, address, &base, &offset))
		return false;
	FOR_EACH(step, rule->steps, rule->count) {
		*word = placeholder_of(value);
		if (step->target == RULE_LOAD && step->base == base && step->offset == offset)
			return true;
		value += step->target == RULE_LOAD;
	}
	if (rule->loads == RULE_MAX_LOADS)
		return false;
	*word = placeholder_of(rule_add_load(rule, base, offset));
	return true;
}

// The library reads whole aligned words, which can reach a little past the end of a segment.
static bool load_from_file(struct query *query, unw_word_t address, unw_word_t *word)
{
	uint64_t offset;
	if (!elf_offset_of(query->elf, address, &offset) || offset >= query->elf->size)
		return false;
	if (offset < query->block_offset ||
	    offset - query->block_offset + sizeof(*word) > query->block.size) {
		query->block_offset = offset;
		if (!elf_read(query->elf, offset, MIN(BLOCK_SIZE, query->elf->size - offset),
			      &query->block))
			return false;
	}
	struct span rest =
		span_from(span_of(&query->block), (size_t)(offset - query->block_offset));
	*word = 0;
	memcpy(word, rest.data, MIN(rest.size, sizeof(*word)));
	return true;
}

static int access_memory(unw_addr_space_t space, unw_word_t address, unw_word_t *word, int writes,
			 void *context)
{
	(void)space;
	struct query *query = context;
	if (writes)
		return -UNW_EINVAL;
	if (address - INDEX_ADDRESS <= sizeof(query->index) - sizeof(*word)) {
		memcpy(word, (const char *)query->index + (address - INDEX_ADDRESS), sizeof(*word));
		return 0;
	}
	bool is_read = address >= FIRST_PLACEHOLDER ? load_from_stack(query->rule, address, word)
						    : load_from_file(query, address, word);
	return is_read ? 0 : -UNW_EINVAL;
}

static int access_register(unw_addr_space_t space, unw_regnum_t number, unw_word_t *word,
			   int writes, void *context)
{
	(void)space;
	const struct query *query = context;
	*word = 0;
	for (int i = 0; i < REGISTER_COUNT; i++)
		if (NUMBER_OF(i) == number)
			*word = i == REGISTER_PC ? query->address : placeholder_of(i);
	return writes ? -UNW_EINVAL : 0;
}

static bool describe_index(struct query *query, unw_word_t address, unw_dyn_info_t *index)
{
	*index = (unw_dyn_info_t){ .end_ip = INDEX_ADDRESS };
#if defined(__arm__)
	(void)address;
	index->format = UNW_INFO_FORMAT_ARM_EXIDX;
	FOR_EACH(segment, query->elf->segments, query->elf->segment_count) {
		if (segment->type != PT_ARM_EXIDX)
			continue;
		index->u.rti.table_data = (unw_word_t)segment->address;
		index->u.rti.table_len = (unw_word_t)segment->file_size;
	}
	return index->u.rti.table_len;
#else
	struct frame_row row;
	if (!frame_table_search(query->table, address, &row))
		return false;
	query->index[1] = (int32_t)(row.entry - row.start);
	index->format = UNW_INFO_FORMAT_REMOTE_TABLE;
	index->u.rti.segbase = row.start;
	index->u.rti.table_data = INDEX_ADDRESS;
	index->u.rti.table_len = sizeof(query->index) / (sizeof(unw_word_t));
	return true;
#endif
}

// With any error other than UNW_ESTOPUNWIND, the library would guess a rule.
static int find_function(unw_addr_space_t space, unw_word_t address, unw_proc_info_t *info,
			 int needs_rules, void *context)
{
	struct query *query = context;
	unw_dyn_info_t index;
	query->has_entry = describe_index(query, address, &index) &&
			   unw.search_table(space, address, &index, info, needs_rules, query) == 0;
	return query->has_entry ? 0 : -UNW_ESTOPUNWIND;
}

static void put_function(unw_addr_space_t space, unw_proc_info_t *info, void *context)
{
	(void)space, (void)info, (void)context;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the library's type
static int find_no_generated_code(unw_addr_space_t space, unw_word_t *list, void *context)
{
	(void)space, (void)list, (void)context;
	return -UNW_ENOINFO;
}

int library_rules_load(struct failure *err)
{
	const char *why = load_unw();
	if (why)
		return refuse(err, "libunwind cannot be loaded: %s", why);
	// A new address space has no cache, so all files can share it.
	if (!address_space)
		address_space = unw.create_addr_space(
			&(unw_accessors_t){ .find_proc_info = find_function,
					    .put_unwind_info = put_function,
					    .get_dyn_info_list_addr = find_no_generated_code,
					    .access_mem = access_memory,
					    .access_reg = access_register },
			0);
	return address_space ? 0 : refuse(err, "libunwind does not work");
}

// Asked for the link register, the library gives the pc. So that register is loaded from where it
// was saved.
static bool read_register(unw_cursor_t *cursor, struct rule *rule, int index, unw_word_t *word)
{
	unw_save_loc_t place;
	if (index != REGISTER_LINK)
		return unw.get_reg(cursor, index == REGISTER_PC ? UNW_REG_IP : NUMBER_OF(index),
				   word) == 0;
	return unw.get_save_loc(cursor, NUMBER_OF(index), &place) == 0 &&
	       place.type == UNW_SLT_MEMORY && load_from_stack(rule, place.u.addr, word);
}

// Only the return from a signal's handler loads both the first register and the stack pointer.
static void take_registers(unw_cursor_t *cursor, struct rule *rule)
{
	uint64_t loaded = 0;
	for (int i = 0; i < REGISTER_COUNT; i++) {
		unw_word_t word;
		int base;
		int32_t offset;
		if (!read_register(cursor, rule, i, &word) ||
		    !take_apart(rule, word, &base, &offset) || (base == i && !offset))
			continue;
		rule_set(rule, i, base, offset);
		loaded |= (uint64_t)(base >= REGISTER_COUNT) << i;
	}
	rule->kind = loaded & 1 && loaded >> REGISTER_SP & 1 ? RULE_SIGNAL : RULE_CALL;
}

// On arm64 the code that returns from a handler has no rules, and is known by its instructions.
static bool start_at_signal_return(unw_cursor_t *cursor, struct query *query)
{
	return query->elf->machine == EM_AARCH64 &&
	       unw.init_remote(cursor, address_space, query) == 0 &&
	       unw.is_signal_frame(cursor) > 0;
}

void library_rules_find(const struct elf_file *elf, const struct frame_table *table,
			uint64_t address, bool is_return, struct rule *rule)
{
	*rule = (struct rule){ 0 };
	if (!address_space || address >= INDEX_ADDRESS)
		return;
	AUTO_FREE unw_cursor_t *cursor = xmalloc(sizeof(*cursor));
	struct query query = {
		.elf = elf, .table = table, .address = (unw_word_t)address + is_return, .rule = rule
	};
	// A signal's return is recognised at the return address, and any other code just before it.
	query.has_entry = start_at_signal_return(cursor, &query);
	if (!query.has_entry)
		query.address = (unw_word_t)address;
	int result = unw.init_remote(cursor, address_space, &query) < 0 ? -1 : unw.step(cursor);
	// Arm's tables mark the outermost function in the same way as one without rules.
	bool is_outermost = query.has_entry && result == 0 && elf->machine != EM_ARM;
	if (query.has_entry && result > 0)
		take_registers(cursor, rule);
	else
		*rule = (struct rule){ .kind = is_outermost ? RULE_OUTERMOST : RULE_NONE };
	buffer_deinit(&query.block);
}
