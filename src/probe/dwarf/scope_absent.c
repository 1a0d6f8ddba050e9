// Stands in for scope.c in a build without libdw. No target has DWARF there, so these functions are
// never called.
#include "probe/dwarf/scope.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

int dwarf_scope_read(struct target *target, const struct site *site, struct variable_scope *scope,
		     struct failure *err)
{
	return -ENOSYS;
}

void dwarf_scope_add_global(struct target *target, const struct site *site, const char *name,
			    struct variable_scope *scope)
{
}
// NOLINTEND(misc-unused-parameters)
