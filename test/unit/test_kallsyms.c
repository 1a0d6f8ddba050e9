#include "unit.h"

#include <string.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include <stdio.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "symbols/kallsyms_saved.h"

static int load(struct kallsyms **out, const char *text)
{
	AUTO_CLOSE int fd = memfd_create("kallsyms", 0);
	assert_int_equal(fd_write_all(fd, text, strlen(text)), 0);
	AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", fd);
	struct failure err;
	return kallsyms_load(out, AT_FDCWD, path, &err);
}

static void expect(const struct kallsyms *symbols, uint64_t address, const char *name)
{
	struct kernel_symbol symbol;
	assert_string_equal(kallsyms_find(symbols, address, &symbol) ? symbol.name : "-", name);
}

TEST(only_functions_count_and_modules_may_come_in_any_order)
{
	struct kallsyms *symbols;
	assert_int_equal(load(&symbols, "0000000000000000 T hidden_first\n"
					"ffffffff81000000 T first\n"
					"ffffffff81000000 T its_alias\n"
					"ffffffff81000100 t checked.cfi_jt\n"
					"ffffffff81000180 D data\n"
					"ffffffff81000190 t $x\n"
					"ffffffff81000200 W weak\n"
					"ffffffffc0002000 t late\t[module]\n"
					"ffffffffc0001000 t early\t[module]\n"
					"ffffffffc0003000 t unterminated"),
			 0);
	expect(symbols, 0x10, "-");
	expect(symbols, 0xffffffff810000ff, "first");
	expect(symbols, 0xffffffff8100017f, "checked");
	expect(symbols, 0xffffffff81000180, "-");
	expect(symbols, 0xffffffff810001a0, "-");
	expect(symbols, 0xffffffff81100200, "weak");
	expect(symbols, 0xffffffff81100201, "-");
	expect(symbols, 0xffffffffc0001fff, "early");
	expect(symbols, 0xffffffffc0002000, "late");
	expect(symbols, 0xffffffffc0003001, "unterminated");
	kallsyms_destroy(symbols);
}

TEST(every_symbol_of_a_long_file_is_found)
{
	AUTO(buffer_deinit) struct buffer text = { 0 };
	for (unsigned i = 0; i < 20000; i++)
		buffer_printf(&text, "%08x t function_%u\n", 0xc0000000 + 48 * i, i);
	struct kallsyms *symbols;
	assert_int_equal(load(&symbols, buffer_text(&text)), 0);
	for (unsigned i = 0; i < 20000; i++) {
		AUTO_FREE char *name = xasprintf("function_%u", i);
		expect(symbols, 0xc0000000 + 48 * i + i % 48, name);
	}
	kallsyms_destroy(symbols);
}

TEST(a_file_of_zero_addresses_is_restricted)
{
	struct kallsyms *symbols;
	assert_int_equal(load(&symbols, "0000000000000000 T a\n0000000000000000 t b\n"), -EPERM);
}

TEST(a_saved_table_is_the_same_but_only_whole_and_under_its_key)
{
	struct kallsyms *symbols;
	assert_int_equal(
		load(&symbols, "c0000000 T _stext\nc0000100 t own\nbf000000 t loaded\t[m]\n"), 0);
	const struct span key = { "key", 3 };
	FILE *file = tmpfile();
	int fd = fileno(file);
	assert_int_equal(kallsyms_save(symbols, key, fd), 0);
	kallsyms_destroy(symbols);

	symbols = kallsyms_map_saved(fd, key);
	expect(symbols, 0xc0000104, "own");
	expect(symbols, 0xbf000010, "loaded");
	expect(symbols, 0xbe000000, "-");
	assert_int_equal(kallsyms_text_start(symbols), 0xc0000000);
	kallsyms_destroy(symbols);

	assert_null(kallsyms_map_saved(fd, (struct span){ "kez", 3 }));
	for (off_t size = lseek(fd, 0, SEEK_END); size-- > 0;) {
		assert_int_equal(ftruncate(fd, size), 0);
		assert_null(kallsyms_map_saved(fd, key));
	}
	fclose(file);
}
