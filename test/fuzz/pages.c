// A ring-buffer page through the translator, with the formats and symbols of a real kernel.
//
// Input: a byte that picks the kernel, one that says whether the page's length is put right, the
// options of translation.h, and the page, which is as long as the rest.
#include "base/bytes.h"
#include "base/cleanup.h"
#include "ftrace/control/selection.h"
#include "support/fuzz.h"
#include "support/translation.h"

static struct kernel {
	const char *capture;
	bool big_endian;
	struct page_layout layout;
	struct kallsyms *symbols;
	char *strings;
	struct map formats; // by id
} kernels[] = {
	// In the order of pages.py.
	{ .capture = "captures/x86_64-6.1-dynamic" },
	{ .capture = "captures/armhf-6.1-mixed" },
	{ .capture = "captures/s390x-6.1-mixed", .big_endian = true },
	{ .capture = "captures/x86_64-7.2-arrays" },
};

static void load(struct kernel *kernel)
{
	struct failure err;
	AUTO(tracefs_close) struct tracefs fs;
	REQUIRE(tracefs_open_folder(&fs, kernel->capture, &err) == 0);
	REQUIRE(tracefs_page_layout(&fs, &kernel->layout, &err) == 0);
	REQUIRE(kallsyms_load(&kernel->symbols, fs.fd, "kallsyms", &err) == 0);
	kernel->layout.big_endian = kernel->big_endian;
	kernel->strings = file_text(fs.fd, "printk_formats");

	AUTO(strings_deinit) struct strings events = { 0 };
	selection_add_pattern(&fs, "*/*", &events);
	selection_add_pattern(&fs, "ftrace/*", &events);
	FOR_EACH(event, events.items, events.count) {
		char *name = strchr(*event, '/');
		*name++ = '\0';
		AUTO_FREE struct event_format *format = xmalloc(sizeof(*format));
		REQUIRE(tracefs_load_format(&fs, &kernel->layout, *event, name, format, &err) == 0);
		uint16_t id = format->id;
		if (map_get(&kernel->formats, id))
			format_deinit(format);
		else
			map_set(&kernel->formats, id, (uintptr_t)TAKE_PTR(format));
	}
}

// Adds only the events that occur in the page, since planning all would take most of the time.
static void add_events(struct translation *translation, const struct kernel *kernel,
		       const uint8_t *page)
{
	struct page_cursor cursor;
	struct page_record record;
	AUTO(map_deinit) struct map added = { 0 };
	page_open(&cursor, &translation->layout, page, &(struct page_loss){ 0 });
	while (page_next(&cursor, kernel->big_endian, &record) == PAGE_RECORD) {
		uint16_t id = load_u16(record.data, kernel->big_endian);
		const struct event_format *format = map_get_pointer(&kernel->formats, id);
		if (format && !map_get(&added, id))
			REQUIRE(translation_add_event(translation, format));
		map_set(&added, id, true);
	}
	struct printk_formats *strings = translator_wanted_strings(translation->translator);
	if (strings && kernel->strings)
		printk_formats_parse(strings, kernel->strings);
}

bool fuzz_one(struct span input)
{
	struct kernel *kernel = &kernels[fuzz_take_byte(&input) % ARRAY_SIZE(kernels)];
	if (!kernel->symbols)
		load(kernel);
	bool fixes_length = fuzz_take_byte(&input) & 1;
	struct span options = input;
	fuzz_take_number(&input, 3);

	// The page ends with the input, so that ASan sees a read past the last record.
	struct page_layout layout = kernel->layout;
	layout.size = input.size;
	if (layout.size < sizeof(uint64_t) + layout.long_size)
		return false;
	AUTO_FREE uint8_t *page = xcalloc(layout.size + PAGE_SLACK, 1);
	memcpy(page, input.data, input.size);
	if (fixes_length)
		store_uint(page + sizeof(uint64_t), page_capacity(&layout), layout.long_size,
			   layout.big_endian);

	AUTO(translation_deinit) struct translation translation;
	translation_init(&translation, &options, layout, kernel->symbols);
	add_events(&translation, kernel, page);
	return translation_run(&translation, page);
}
