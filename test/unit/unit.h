// cmocka, with tests that register themselves.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#undef fail // base/failure.h has its own

static struct CMUnitTest unit_tests[64];
static size_t unit_test_count;

#define TEST(name)                                                                         \
	static void name(void **state);                                                    \
	__attribute__((constructor)) static void register_##name(void)                     \
	{                                                                                  \
		unit_tests[unit_test_count++] = (struct CMUnitTest)cmocka_unit_test(name); \
	}                                                                                  \
	static void name(__attribute__((unused)) void **state)

int main(int argc, char **argv)
{
	(void)argc;
	return _cmocka_run_group_tests(argv[0], unit_tests, unit_test_count, NULL, NULL);
}
