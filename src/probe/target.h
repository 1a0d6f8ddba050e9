// What probes are resolved against: a program or library, the running kernel, or a kernel's image
// or module. A target holds the files, their symbols and, once they are asked for, their DWARF or
// BTF.
#pragma once

#include "probe/machine.h"
#include "symbols/btf.h"
#include "symbols/debug_info.h"
#include "symbols/elf_dynamic.h"
#include "symbols/symbol_table.h"

// If all three are NULL, the target is the running kernel.
struct target_name {
	const char *binary;
	const char *vmlinux; // or a file of BTF
	const char *module;  // a name, or the path of its file
};

// The last answer of import_calls_of.
struct import_calls {
	const struct elf_import *import;
	uint64_t *addresses;
	size_t count;
};

// A zeroed struct is closed. A target must not move while it is open.
struct target {
	bool is_kernel;
	char *module;			     // the kernel's name for it, or NULL
	struct elf_file elf;		     // not open if the symbols come from /proc/kallsyms
	struct elf_file debug_elf;	     // open if a separate debug file was found
	const struct probe_machine *machine; // NULL for an architecture that we do not know
	struct symbols symbols;
	char *build_id; // NULL if `elf` is not open, or is a kernel's file that has none
	struct debug_info *debug;
	bool has_tried_debug;
	struct failure why_no_debug;
	char *why_symbols_lack; // or NULL
	// probe/imports.c fills these.
	struct elf_imports imports;
	struct import_calls import_calls;

	char *btf_path;
	struct btf *btf;
	struct btf *module_btf; // of the module that was asked for last
	char *btf_module;
};

// What a caller is going to ask of a kernel. A zeroed struct stands for its symbols alone.
struct target_needs {
	bool types; // so a file with the kernel's DWARF is searched for
	// If BTF has this function, no other symbol is needed. Reading them all takes the kernel
	// several times as long as the rest. May be NULL.
	const char *only_function;
};

// Whatever the outcome, target_close must follow.
int target_open(struct target *target, struct target_name name, struct target_needs needs,
		struct failure *err);
void target_close(struct target *target);

// Opens the DWARF on first use. NULL, with why_no_debug set, if there is none.
struct debug_info *target_debug(struct target *target);
// Opens the BTF of the kernel, or of one of its modules, on first use. NULL if there is none.
struct btf *target_btf(struct target *target, const char *module, struct failure *err);
// Reads the bytes at an address, as elf_read does.
bool target_read(const struct target *target, uint64_t address, uint64_t size, struct buffer *out);
// What messages call the target.
const char *target_title(const struct target *target);
