// Turns definitions into probes. It changes nothing in the kernel, and needs neither root nor
// tracefs.
#pragma once

#include "account/outcome.h"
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
int resolver_open(struct resolver *resolver, struct target_name name, bool for_dwarf,
		  struct failure *err);
// Appends a probe for each site of the definition, with names that are unique in the list. On
// failure the list is unchanged.
int resolver_add(struct resolver *resolver, struct target_name name, const char *definition,
		 Pb__Probes *probes, struct failure *err);
// Appends the probes of a config's definitions and saved files. Each of those that fails adds an
// outcome to `failures`, and the others go on.
void resolver_add_configured(struct resolver *resolver, const Pb__Options *options,
			     Pb__Probes *probes, struct outcomes *failures);
