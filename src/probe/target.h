// What probes are resolved against: a binary, the running kernel, or a kernel's image or module.
#pragma once

#include "probe/machine.h"
#include "symbols/debug_info.h"
#include "symbols/symbol_table.h"

// All may be NULL, and then it is the running kernel.
struct target_name {
	const char *binary;
	const char *vmlinux;
	const char *module; // a name, or the path of its file
};

// A zeroed struct is closed. It must not move while it is open.
struct target {
	bool is_kernel;
	char *module;
	struct elf_file elf, debug_elf; // neither is open for kallsyms
	const struct machine *machine;	// may be NULL
	struct symbols symbols;
	char *build_id; // NULL for kallsyms
	struct debug_info *debug;
	bool has_tried_debug;
	struct failure why_no_debug;
};

// A kernel's image is looked for only if it is `for_dwarf`. Whatever the outcome, target_close must
// follow.
int target_open(struct target *target, struct target_name name, bool for_dwarf,
		struct failure *err);
void target_close(struct target *target);
// Opens it on first use. NULL, with why_no_debug set, if there is none.
struct debug_info *target_debug(struct target *target);
const char *target_title(const struct target *target);

// Its build id, or for a file without one a sum of its contents. The caller frees it.
char *target_identity(const struct elf_file *elf);
// Of the running kernel, or of a loaded module. NULL if it is unknown.
char *target_running_build_id(const char *module);
