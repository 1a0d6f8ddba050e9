// Resolves definitions in a child process. A damaged or crafted file can make libdw or the
// demangler crash, hang or use up memory, and then costs only its own probes.
#pragma once

#include "base/string_list.h"
#include "probe/probe.h"
#include "probe/target.h"

// What resolving adds to. All three are borrowed.
struct resolved {
	Pb__Probes *probes;
	struct strings *notices;
	struct strings *failures; // a message for each definition or file that gave no probes
};

// A definition, or the path of saved probes, with what it is about. The texts are borrowed.
struct probe_request {
	struct target_name target;
	const char *text;
	bool is_file;
};

// If saved probes have a binary as their target, it replaces the one that they were saved with.
// Any return in the list that was saved without its exits gets them.
void isolated_resolve(const struct probe_request *requests, size_t count, struct resolved out);
// The same for a config's definitions and saved files.
void isolated_resolve_options(const Pb__Options *options, struct resolved out);
// Finds the markers of traceferry.h in each binary, in its libraries, and in all that is mapped by
// the processes that run it.
void isolated_find_markers(char *const *binaries, size_t count, struct resolved out);
