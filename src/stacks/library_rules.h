// Takes the unwinding rules of a file's .eh_frame or .ARM.exidx from libunwind, which is loaded on
// first use. A damaged file can make the library crash or spin.
#pragma once

#include "stacks/rule.h"
#include "symbols/frame_table.h"

// Fails if the library is missing. Then no file has rules.
int library_rules_load(struct failure *err);

// `address` is the file's own. `is_return` says that it is one less than a return address.
void library_rules_find(const struct elf_file *elf, const struct frame_table *table,
			uint64_t address, bool is_return, struct rule *rule);
