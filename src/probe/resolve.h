// Turns definitions into probes. It changes nothing in the kernel, and needs neither root nor
// tracefs. A damaged file can crash libdw, so commands and the producer use isolated.h.
#pragma once

#include "base/string_list.h"
#include "probe/definition.h"
#include "probe/probe.h"
#include "probe/target.h"

// Keeps the last target open, since reading symbols and DWARF is slow. A zeroed struct is ready. It
// must not move.
struct resolver {
	struct target target;
	char *key;		// says which target is open, or is NULL
	struct strings notices; // warnings about definitions that were resolved all the same
};

void resolver_deinit(struct resolver *resolver);
// Opens resolver->target as target_open does, unless that target is open already.
int resolver_open(struct resolver *resolver, struct target_name name, struct target_needs needs,
		  struct failure *err);
// Appends a probe for each site of the definition, with names that are unique in the list. A match
// of a glob that cannot be probed gets a notice. On failure the list is unchanged.
int resolver_add(struct resolver *resolver, struct target_name name, const char *definition,
		 Pb__Probes *probes, struct failure *err);
// Appends "SITE\tNAME\tTYPE" for each variable that can be read at a location, or for each operand
// of a marker. Returns -ENOENT if nothing describes them.
int resolver_list_variables(struct resolver *resolver, struct target_name name,
			    const char *location, struct strings *out, struct failure *err);
