// What probes are resolved against: a program or library, the running kernel, or a kernel's image
// or module. A target holds the files, their symbols and, once it is asked for, their DWARF.
#pragma once

#include "probe/machine.h"
#include "symbols/debug_info.h"
#include "symbols/symbol_table.h"

// If all three are NULL, the target is the running kernel.
struct target_name {
	const char *binary;
	const char *vmlinux;
	const char *module; // a name, or the path of its file
};

// A zeroed struct is closed. A target must not move while it is open.
struct target {
	bool is_kernel;
	char *module;		       // the kernel's name for it, or NULL
	struct elf_file elf;	       // not open if the symbols come from /proc/kallsyms
	struct elf_file debug_elf;     // open if a separate debug file was found
	const struct machine *machine; // NULL for an architecture that we do not know
	struct symbols symbols;
	char *build_id; // NULL if `elf` is not open, or is a kernel's file that has none
	struct debug_info *debug;
	bool has_tried_debug;
	struct failure why_no_debug;
};

// A kernel's file that is not named is searched for only with `for_dwarf`. Whatever the outcome,
// target_close must follow.
int target_open(struct target *target, struct target_name name, bool for_dwarf,
		struct failure *err);
void target_close(struct target *target);

// Opens the DWARF on first use. NULL, with why_no_debug set, if there is none.
struct debug_info *target_debug(struct target *target);
// What messages call the target.
const char *target_title(const struct target *target);
