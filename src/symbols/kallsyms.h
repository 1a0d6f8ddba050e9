// The kernel's function names, by address, in a compressed table. The caller frees a table with
// kallsyms_destroy.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/failure.h"
#include "symbols/kernel_symbol.h"

#define KPTR_RESTRICT "/proc/sys/kernel/kptr_restrict"

struct kallsyms;

// Reads a file in the form of /proc/kallsyms. Fails with -EPERM if the file shows no addresses.
int kallsyms_load(struct kallsyms **out, int dir_fd, const char *path, struct failure *err);
// The same for a file that is open. `path` is for messages.
int kallsyms_read(struct kallsyms **out, int fd, const char *path, struct failure *err);

// Reads the same form from text, which it modifies. Returns NULL if the text shows no addresses.
struct kallsyms *kallsyms_parse(char *text);

// These open and read /proc/kallsyms. If kptr_restrict hides addresses even from root, they lower
// it for a moment.
int kallsyms_open_running(struct failure *err);
int kallsyms_load_running(struct kallsyms **out, struct failure *err);

void kallsyms_destroy(struct kallsyms *symbols); // accepts NULL

void kallsyms_keep_current(struct kallsyms *symbols, kallsyms_refresher *refresh, void *context);
// Frees the functions, so that the refresher is called for the next address.
void kallsyms_empty(struct kallsyms *symbols);
// Gives the table the contents of `newer`, which is destroyed.
void kallsyms_replace(struct kallsyms *symbols, struct kallsyms *newer);

// Finds the function that has the address: the nearest at or below it, within 1 MiB, unless data or
// the end of code lies between.
bool kallsyms_find(const struct kallsyms *symbols, uint64_t address, struct kernel_symbol *out);

// A quick test that rules out most addresses that are not code.
bool kallsyms_may_cover(const struct kallsyms *symbols, uint64_t address);

// The address of _stext, or 0. It differs from boot to boot if the kernel is placed at random.
uint64_t kallsyms_text_start(const struct kallsyms *symbols);

size_t kallsyms_count(const struct kallsyms *symbols);
size_t kallsyms_bytes(const struct kallsyms *symbols); // the memory that the table uses
