// An event's format, printk_formats and kallsyms, and one record of that event through the
// translator.
//
// Input: a byte for the kernel's word size and byte order, the options of translation.h, and these
// parts: the group, the name, the format, printk_formats, kallsyms, and the record.
#include "base/bytes.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "ftrace/translate/field_encoders.h"
#include "support/fuzz.h"
#include "support/translation.h"

enum {
	LONG_RECORD_HEADER = 8,
	MAX_OUTPUT_BOUND = 1 << 20, // larger ones only make the run slow
};

static struct kallsyms *load_symbols(struct span text)
{
	struct kallsyms *symbols = NULL;
	struct failure err;
	if (text.size)
		kallsyms_load(&symbols, AT_FDCWD, fuzz_file(text), &err);
	return symbols;
}

static uint8_t *make_page(const struct page_layout *layout, struct span record, uint16_t id)
{
	uint8_t *page = xcalloc(layout->size + PAGE_SLACK, 1);
	uint8_t *header = page + layout->size - page_capacity(layout);
	store_uint(page, 1, sizeof(uint64_t), layout->big_endian);
	store_uint(page + sizeof(uint64_t), page_capacity(layout), layout->long_size,
		   layout->big_endian);
	store_uint(header + 4, record.size + 4, 4, layout->big_endian);
	memcpy(header + LONG_RECORD_HEADER, record.data, record.size);
	store_uint(header + LONG_RECORD_HEADER, id, 2, layout->big_endian);
	return page;
}

// In a bundle, spare room would hide a write past field_output_bound from ASan. So each field is
// also encoded, for each of its targets, into a buffer of exactly that size.
static void encode_within_bounds(const struct event_format *format,
				 const struct page_layout *layout, struct page_record record,
				 struct field_context *context)
{
	FOR_EACH(field, format->fields, format->field_count) {
		struct field_access access = field_classify(format, field, layout);
		uint64_t bound = field_output_bound(&access, layout);
		if (access.offset + (access.trailing ? 0 : access.size) > record.size ||
		    bound > MAX_OUTPUT_BOUND)
			continue;
		AUTO_FREE uint8_t *out = xmalloc((size_t)bound);
		unsigned targets = field_types[access.type].targets | access.target | TO_DISPLAY;
		for (targets &= ~(unsigned)TO_REPEATED; targets; targets &= targets - 1) {
			access.target = (uint8_t)(targets & -targets);
			encode_field(out, (struct field_input){ &access, record, context });
		}
	}
}

bool fuzz_one(struct span input)
{
	uint8_t kernel = fuzz_take_byte(&input);
	struct span options = input;
	fuzz_take_number(&input, 3);
	AUTO_FREE char *group = span_to_text(fuzz_take_part(&input));
	AUTO_FREE char *name = span_to_text(fuzz_take_part(&input));
	AUTO_FREE char *text = span_to_text(fuzz_take_part(&input));
	AUTO_FREE char *strings = span_to_text(fuzz_take_part(&input));
	struct span kallsyms = fuzz_take_part(&input), record = input;

	struct failure err;
	AUTO(format_deinit) struct event_format format;
	if (format_parse(&format, group, name, text, &err) < 0 || record.size < 4)
		return false;
	struct page_layout layout = { .long_size = kernel & 1 ? 4 : 8, .big_endian = kernel & 2 };
	layout.size = sizeof(uint64_t) + layout.long_size + LONG_RECORD_HEADER + record.size;
	AUTO_FREE uint8_t *page = make_page(&layout, record, format.id);
	struct kallsyms *symbols = load_symbols(kallsyms);

	struct field_context context = { .pointers.policy =
						 pointer_policy_make(symbols, kernel & 4) };
	printk_formats_parse(&context.strings, strings);
	encode_within_bounds(&format, &layout,
			     (struct page_record){ page + layout.size - record.size, record.size },
			     &context);
	printk_formats_deinit(&context.strings);
	pointers_deinit(&context.pointers);

	struct translation translation;
	translation_init(&translation, &options, layout, symbols);
	translation_add_event(&translation, &format);
	struct printk_formats *wanted = translator_wanted_strings(translation.translator);
	if (wanted)
		printk_formats_parse(wanted, strings);
	bool is_written = translation_run(&translation, page);
	translation_deinit(&translation);
	kallsyms_destroy(symbols);
	return is_written;
}
