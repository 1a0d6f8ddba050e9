// Finds the SDT markers that include/traceferry.h leaves in a program, and makes probes of them.
//
// The provider is "traceferry", and the marker's name says what happens there. Its operands are:
//
//   name  value...  keys  types
//
// `name` and `keys` point at strings, and each key ends with a tab. `types` is a constant with
// three bits for the version of this format, and then three for each value. A scope's end has only
// `name` and `types`.
#pragma once

#include "base/string_list.h"
#include "probe/probe.h"

#define HEADER_PROVIDER "traceferry"
// The arguments of such a probe. The values come between the first two.
#define HEADER_NAME "name"
#define HEADER_KEYS "keys"
#define HEADER_SCOPE "scope" // the same number at both ends of a scope

enum {
	HEADER_MAX_SITES = 16384, // of one session
	// The name and each value may have an equal share of this. Of a longer string, the program
	// passes that many of the last bytes.
	HEADER_TEXT_BUDGET = 2048,
};

// Adds to `paths` the files that have such markers: of the program or library that a user calls
// `name`, of its libraries, and of all that is mapped by the processes that run it. Fails with
// -ENODATA if the binary exists, but none of these files has markers.
int header_markers_find(const char *name, struct strings *paths, struct failure *err);
// Adds to `paths` those of the candidates that have such markers, unless they are listed already.
// False if none has any. Any path is safe input.
bool header_markers_select(const struct strings *candidates, struct strings *paths);
// Appends a probe for each marker of the binary. The title is the marker's name, such as "begin".
int header_markers_add(const char *path, Pb__Probes *probes, struct strings *notices,
		       struct failure *err);
