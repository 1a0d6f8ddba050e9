// The kernel's function names, by address, in a compressed table. The caller frees a table with
// kallsyms_destroy.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/failure.h"

#define KPTR_RESTRICT "/proc/sys/kernel/kptr_restrict"

enum {
	KALLSYMS_MAX_NAME = 512
};

struct kallsyms;

struct kernel_symbol {
	uint64_t address;
	char name[KALLSYMS_MAX_NAME + 1];
};

// Reads a file in the form of /proc/kallsyms. Fails with -EPERM if the file shows no addresses.
int kallsyms_load(struct kallsyms **out, int dir_fd, const char *path, struct failure *err);

// Reads the same form from text, which it modifies. Returns NULL if the text shows no addresses.
struct kallsyms *kallsyms_parse(char *text);

// Reads /proc/kallsyms. If kptr_restrict hides addresses even from root, lowers it while reading.
int kallsyms_load_running(struct kallsyms **out, struct failure *err);

void kallsyms_destroy(struct kallsyms *symbols); // accepts NULL

// Finds the nearest function at or below the address. Returns false if there is none within 1 MiB.
bool kallsyms_find(const struct kallsyms *symbols, uint64_t address, struct kernel_symbol *out);

// A quick test that rules out most addresses that are not code.
bool kallsyms_may_cover(const struct kallsyms *symbols, uint64_t address);

size_t kallsyms_count(const struct kallsyms *symbols);
size_t kallsyms_bytes(const struct kallsyms *symbols); // the memory that the table uses
