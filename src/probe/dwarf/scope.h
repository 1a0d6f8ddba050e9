// The variables that DWARF describes at a site. Both functions need a target for which target_debug
// has succeeded.
#pragma once

#include "probe/target.h"
#include "probe/values/scope.h"
#include "symbols/debug_sites.h"

// Fills an empty scope with the parameters, variables and results of the site's function. Fails if
// the DWARF does not describe the site.
int dwarf_scope_read(struct target *target, const struct site *site, struct variable_scope *scope,
		     struct failure *err);
// Adds the global of that name, if there is one.
void dwarf_scope_add_global(struct target *target, const struct site *site, const char *name,
			    struct variable_scope *scope);
